package flux

import "github.com/fluxseal/fluxseal/reason"

// The reasons for which a bundle's documents are refused.
const (
	// InvalidDocuments is a bundle whose FLUX documents, contracts or lockfile break a rule.
	InvalidDocuments reason.Code = "invalid_documents"
	// AlreadyBundle is a folder that was to be made a bundle, but has a FLUX document already.
	AlreadyBundle reason.Code = "already_bundle"
)
