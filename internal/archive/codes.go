package archive

import "github.com/fluxseal/fluxseal/reason"

// The reasons for which an archive is refused.
const (
	// Malformed is an archive that is not one whole gzip member holding one whole tar stream.
	Malformed reason.Code = "archive_malformed"
	// UnsafeMember is a link, device, sparse file, special mode bit, extended attribute or ambiguous header.
	UnsafeMember reason.Code = "unsafe_member"
)
