package keys

import "github.com/fluxseal/fluxseal/reason"

// The codes that this package returns.
const (
	// InvalidKey is a file or text that is not a key of the kind needed.
	InvalidKey reason.Code = "invalid_key"
	// WeakKey is a key that anyone could forge signatures for, or that is too short to trust.
	WeakKey reason.Code = "weak_key"
	// KeyExists is a path for a new key at which there is a file already.
	KeyExists reason.Code = "key_exists"
	// WrongPassword is a password that does not open an encrypted key.
	WrongPassword reason.Code = "wrong_password"
	// SignerUnavailable is an agent, plugin or signing service that could not be reached or would not sign.
	SignerUnavailable reason.Code = "signer_unavailable"
	// MalformedSignature is a file that is in none of the signature formats, or breaks the rules of its own.
	MalformedSignature reason.Code = "malformed_signature"
	// BadSignature is a signature that names a trusted key but does not verify: it was made for other bytes, or altered.
	BadSignature reason.Code = "bad_signature"
	// UnknownSigner is a signature that no trusted key, authority or identity made for these bytes.
	UnknownSigner reason.Code = "unknown_signer"
	// WrongNamespace is an SSH signature that was made for another namespace.
	WrongNamespace reason.Code = "wrong_namespace"
	// WrongSubject is a signed Statement that is about some other file.
	WrongSubject reason.Code = "wrong_subject"
	// WrongPurpose is a message or payload that belongs to another signing protocol.
	WrongPurpose reason.Code = "wrong_purpose"
	// InvalidCertificate is an SSH certificate that is forged, out of date or not meant for signing.
	InvalidCertificate reason.Code = "invalid_certificate"
	// InvalidTrustedRoot is a file that is not a Sigstore trusted root.
	InvalidTrustedRoot reason.Code = "invalid_trusted_root"
	// InvalidSigningConfig is a file that does not name the services that keyless signing needs.
	InvalidSigningConfig reason.Code = "invalid_signing_config"
	// UnprovenSignature is a Sigstore bundle whose certificate, log entry or timestamp the trusted root does not vouch for.
	UnprovenSignature reason.Code = "unproven_signature"
)
