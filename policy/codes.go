package policy

import "github.com/fluxseal/fluxseal/reason"

const (
	// Invalid is a policy file, or an edit of one, that breaks the format's rules.
	Invalid reason.Code = "policy_invalid"
	// Exists is a file that starting a new policy would overwrite.
	Exists reason.Code = "policy_exists"
	// DigestMismatch is a policy file whose digest is not the pinned one.
	DigestMismatch reason.Code = "policy_digest_mismatch"
	// NoSuchSigner is an id that the policy does not list.
	NoSuchSigner reason.Code = "no_such_signer"
	// NotRepresentable is trust that the format being imported to or exported to cannot state exactly.
	NotRepresentable reason.Code = "not_representable"

	// KeyRevoked is a signer that this policy, or an earlier version that the ledger has seen, revokes.
	KeyRevoked reason.Code = "key_revoked"
	// KeySuspended is a signer that the policy suspends.
	KeySuspended reason.Code = "key_suspended"
	// KeyExpired is a signer past its not_after time, with no evidence that it signed before then.
	KeyExpired reason.Code = "key_expired"
	// KeyNotYetValid is a signer whose not_before time has not come.
	KeyNotYetValid reason.Code = "key_not_yet_valid"
	// WrongRole is a signer that lacks the role for what it signed.
	WrongRole reason.Code = "wrong_role"

	// OwnerNotAmong is a signature by an owner whom the policy's among list leaves out.
	OwnerNotAmong reason.Code = "owner_not_among"
	// ThresholdNotMet means that too few distinct owners signed.
	ThresholdNotMet reason.Code = "threshold_not_met"
	// RequiredOwnerMissing means that an owner whom the policy requires did not sign.
	RequiredOwnerMissing reason.Code = "required_owner_missing"
	// ProfileTooLow is a bundle whose FLUX profile is below the policy's min_profile.
	ProfileTooLow reason.Code = "profile_too_low"
)
