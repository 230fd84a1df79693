package ledger

import "github.com/fluxseal/fluxseal/reason"

const (
	// Unavailable is a ledger that could not be reached, read or written; nothing was recorded.
	Unavailable reason.Code = "ledger_unavailable"
	// CommitUnknown is a commit that may or may not have been recorded, so the log must be read to find out.
	CommitUnknown reason.Code = "ledger_commit_unknown"
	// NotFound is a ledger that does not exist, named to a command that does not create one.
	NotFound reason.Code = "ledger_not_found"
	// NotALedger is a file that holds something other than a ledger.
	NotALedger reason.Code = "not_a_ledger"
	// NewerSchema is a ledger that a later release wrote.
	NewerSchema reason.Code = "ledger_schema_newer"
	// Damaged is a ledger whose contents cannot be used.
	Damaged reason.Code = "ledger_damaged"
	// Tampered is a ledger whose records, index, evidence or state are not what its log says.
	Tampered reason.Code = "ledger_tampered"
	// CheckpointInvalid is a checkpoint that is malformed or lacks a good signature.
	CheckpointInvalid reason.Code = "checkpoint_invalid"
	// CheckpointMismatch is a log that does not continue a checkpoint: it is shorter, rewritten or another ledger's.
	CheckpointMismatch reason.Code = "checkpoint_mismatch"
	// Empty is a ledger with no records, of which there can be no checkpoint or export.
	Empty reason.Code = "ledger_empty"
	// ExportInvalid is an export that is malformed, cut short, or changed since it was written.
	ExportInvalid reason.Code = "export_invalid"
	// ProofMissing is a partial export with no consistency proof for the checkpoint that it is checked against.
	ProofMissing reason.Code = "consistency_proof_missing"
	// NotInitialized is a ledger with no stored policy and audience, which programs need.
	NotInitialized reason.Code = "ledger_not_initialized"
	// AlreadyInitialized is an attempt to give a ledger a second audience or first policy.
	AlreadyInitialized reason.Code = "ledger_already_initialized"
	// PolicyRollback is a policy with a lower serial than the ledger has seen for its id.
	PolicyRollback reason.Code = "policy_rollback"
	// PolicyConflict is a policy that differs from the one the ledger has seen with the same id and serial.
	PolicyConflict reason.Code = "policy_conflict"
	// ArtefactMissing is a content-addressed artefact that no file in the artefact folder matches.
	ArtefactMissing reason.Code = "artefact_missing"
)
