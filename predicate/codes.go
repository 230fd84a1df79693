package predicate

import "github.com/fluxseal/fluxseal/reason"

// The reasons for which a claim is refused.
const (
	// ManifestInvalid is a manifest that is missing, is not strict JSON, or has the wrong shape.
	ManifestInvalid reason.Code = "manifest_invalid"
	// MerkleRootMismatch is a manifest whose Merkle root is not that of the files it lists.
	MerkleRootMismatch reason.Code = "merkle_root_mismatch"
	// StatementInvalid is a signed payload that is not an in-toto Statement with a well-formed FLUX predicate.
	StatementInvalid reason.Code = "statement_invalid"
	// PredicateTypeMismatch is a Statement of some other kind than a FLUX attestation.
	PredicateTypeMismatch reason.Code = "predicate_type_mismatch"
	// SubjectMismatch is a Statement about some other archive.
	SubjectMismatch reason.Code = "subject_mismatch"
	// StatementMismatch is a Statement whose claims disagree with the archive that it names.
	StatementMismatch reason.Code = "statement_mismatch"
	// ProofInvalid is a proof file that cannot be read.
	ProofInvalid reason.Code = "proof_invalid"
	// ProofMismatch is a proof that does not lead from the file and its path to the signed Merkle root.
	ProofMismatch reason.Code = "proof_mismatch"
)
