package packer

import "github.com/fluxseal/fluxseal/reason"

// The reasons for which a folder is not packed, beside those that would make its archive fail to verify.
const (
	// NotRegularFile is a symbolic link, device, socket or pipe in the folder.
	NotRegularFile reason.Code = "not_regular_file"
	// SecretFound is a private key or .env file that was neither excluded nor allowed.
	SecretFound reason.Code = "secret_found"
	// IgnoreInvalid is a pattern in .fluxignore that cannot be read.
	IgnoreInvalid reason.Code = "ignore_invalid"
	// SourceChanged is a file that changed while it was being packed.
	SourceChanged reason.Code = "source_changed"
)
