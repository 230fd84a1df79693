package flux

import "github.com/fluxseal/fluxseal/reason"

// InvalidDocuments is a bundle whose FLUX documents, contracts or lockfile break a rule.
const InvalidDocuments reason.Code = "invalid_documents"
