package verifier

import "github.com/fluxseal/fluxseal/reason"

// The reasons for which signatures do not add up. Those about a signer's standing are in package
// policy, and those about one signature in package keys.
const (
	// NoSignature means that no signature was given, or found beside the archive.
	NoSignature reason.Code = "no_signature"
	// DuplicateKey is a second signature by a key that has counted already, in any format or certificate.
	DuplicateKey reason.Code = "duplicate_key"
	// DuplicateOwner is a signature by another key of an owner who has counted already.
	DuplicateOwner reason.Code = "duplicate_owner"
	// WrongPrincipal is an SSH signature under a principal that the policy does not allow its key or authority.
	WrongPrincipal reason.Code = "wrong_principal"
	// TextChanged is a file that matches its signature only with other line endings, byte order mark or encoding.
	TextChanged reason.Code = "text_changed"
	// NameMismatch is a bundle whose name is not the expected one.
	NameMismatch reason.Code = "name_mismatch"
	// NameUnsigned means that a name was expected, and no signed Statement vouches for it.
	NameUnsigned reason.Code = "name_unsigned"
	// RootMismatch is a bundle whose Merkle root is not the expected one.
	RootMismatch reason.Code = "root_mismatch"
	// NeedsWholeBundle is a policy whose rule cannot be applied to the one signature that a stock tool shows.
	NeedsWholeBundle reason.Code = "needs_whole_bundle"
	// WrongKey is a private key that is not the one that the policy lists under the id.
	WrongKey reason.Code = "wrong_key"
)
