package admission

import "github.com/fluxseal/fluxseal/reason"

// Refusals that concern a program.
const (
	// ProgramNotFound is a program that is not registered for the tenant.
	ProgramNotFound reason.Code = "program_not_found"
	// ProgramExists is a program whose digest or id is registered already.
	ProgramExists reason.Code = "program_exists"
	// ProgramRequired is a program's admission or authorization on the ordinary path, or an ordinary admission on a program's.
	ProgramRequired reason.Code = "program_required"
	// BindingMismatch is an action or authorization that is not the one the program allows, or an authorization that is taken.
	BindingMismatch reason.Code = "program_binding_mismatch"
	// ExpirationMismatch is an admission that would outlast its program.
	ExpirationMismatch reason.Code = "program_expiration_mismatch"
	// StatusIndeterminate is a program with no current status, such as one that was never activated.
	StatusIndeterminate reason.Code = "program_status_indeterminate"
	// ProgramSuspended is a program that is suspended, or whose authorizer key is.
	ProgramSuspended reason.Code = "program_suspended"
	// ProgramRevoked is a program that is revoked, or whose authorizer key is.
	ProgramRevoked reason.Code = "program_revoked"
	// ProgramSuperseded is a program that a later version has replaced.
	ProgramSuperseded reason.Code = "program_superseded"
	// SupersessionInvalid is a program that is not the next version of an active one, or a later version registered as a first.
	SupersessionInvalid reason.Code = "program_supersession_invalid"
	// ReservedWorkExists is a program that cannot be superseded while it has a reservation.
	ReservedWorkExists reason.Code = "program_reserved_work_exists"
	// OccurrenceConflict is an occurrence id that the program has used before.
	OccurrenceConflict reason.Code = "program_occurrence_conflict"
	// TotalExhausted is a program that has had all the reservations it allows, released ones included.
	TotalExhausted reason.Code = "program_total_occurrence_exhausted"
	// OccurrenceExhausted is a node that has had all the occurrences it allows.
	OccurrenceExhausted reason.Code = "program_occurrence_exhausted"
	// NodeUnreachable is a node that depends on an outcome which has not been recorded.
	NodeUnreachable reason.Code = "program_node_unreachable"
	// BudgetExhausted is a charge that is more than what remains of its budget.
	BudgetExhausted reason.Code = "program_budget_exhausted"
	// ConcurrencyExhausted is a program with as many unresolved occurrences as it allows at once.
	ConcurrencyExhausted reason.Code = "program_concurrency_exhausted"
)

// Refusals that concern one admission.
const (
	// NotFound is an admission, occurrence, snapshot or counter that the store does not hold.
	NotFound reason.Code = "admission_not_found"
	// Exists is an admission id that has been used before.
	Exists reason.Code = "admission_exists"
	// Expired is an admission whose snapshot has expired.
	Expired reason.Code = "admission_expired"
	// OperationExists is an operation id that has been used before.
	OperationExists reason.Code = "operation_exists"
	// OperationConflict is a successor admission that is not for the same operation as its predecessor.
	OperationConflict reason.Code = "operation_conflict"
	// RelationNotFound is a remedy for an admission that does not exist with that snapshot digest.
	RelationNotFound reason.Code = "relation_not_found"
	// RelationConflict is a remedy or supersession that does not fit the admission it names.
	RelationConflict reason.Code = "relation_conflict"
	// ResourceConflict is a resource that another admission holds, or a counter that is not at the expected value.
	ResourceConflict reason.Code = "resource_conflict"
	// RevisionConflict is a record that has changed since the caller read it.
	RevisionConflict reason.Code = "revision_conflict"
	// OwnerConflict is an owner token that is not the admission's.
	OwnerConflict reason.Code = "owner_conflict"
	// StateConflict is an operation that the admission's state does not allow.
	StateConflict reason.Code = "state_conflict"
	// CurrentnessRefused is an admission whose evidence could not be confirmed as still current when it was to begin.
	CurrentnessRefused reason.Code = "currentness_refused"
	// RightConsumed is an attempt to release an admission that has begun.
	RightConsumed reason.Code = "execution_right_consumed"
	// InvocationTokenConflict is an outcome for an admission that has not begun, or with a token that is not its current one.
	InvocationTokenConflict reason.Code = "invocation_token_conflict"
	// EvidenceRequired is a final outcome or effect relation with no evidence.
	EvidenceRequired reason.Code = "evidence_required"
	// OutcomeConflict is an outcome or effect relation that contradicts a final one.
	OutcomeConflict reason.Code = "outcome_conflict"
)

// Malformed input.
const (
	// InvalidSnapshot is an admission snapshot that is not JSON, or has an unknown or missing member.
	InvalidSnapshot reason.Code = "invalid_snapshot"
	// SnapshotDigestMismatch is a sealed snapshot whose body does not give its digest.
	SnapshotDigestMismatch reason.Code = "snapshot_digest_mismatch"
	// InvalidInstant is a time in an admission that is malformed or does not exist.
	InvalidInstant reason.Code = "invalid_instant"
	// InvalidExpiration is a snapshot that does not expire after it was admitted.
	InvalidExpiration reason.Code = "invalid_expiration"
	// ExpirationExceedsEvidence is a snapshot that outlasts its qualification status, an input or a resource.
	ExpirationExceedsEvidence reason.Code = "expiration_exceeds_evidence"
	// InvalidIdentifier is a malformed id in an admission or a call.
	InvalidIdentifier reason.Code = "invalid_identifier"
	// InvalidDigest is a malformed digest in a snapshot.
	InvalidDigest reason.Code = "invalid_digest"
	// InvalidInteger is a number in an admission that is not whole, or is out of range.
	InvalidInteger reason.Code = "invalid_integer"
	// InvalidCAID is a malformed action identifier in a snapshot.
	InvalidCAID reason.Code = "invalid_caid"
	// InvalidDigestList is a list of digests in a snapshot that is empty or too long.
	InvalidDigestList reason.Code = "invalid_digest_list"
	// DuplicateDigest is a list of digests in a snapshot that holds one twice.
	DuplicateDigest reason.Code = "duplicate_digest"
	// InvalidInputs is a snapshot whose inputs are not a list of at most 128.
	InvalidInputs reason.Code = "invalid_inputs"
	// InvalidInput is an input of a snapshot that has the wrong shape.
	InvalidInput reason.Code = "invalid_input"
	// InvalidInputRole is an input of a snapshot whose role is unknown.
	InvalidInputRole reason.Code = "invalid_input_role"
	// ExpiredInput is an input of a snapshot that had expired when it was admitted.
	ExpiredInput reason.Code = "expired_input"
	// DuplicateInput is a snapshot with two identical inputs.
	DuplicateInput reason.Code = "duplicate_input"
	// DuplicateInputRole is a snapshot with two inputs in a role that takes one.
	DuplicateInputRole reason.Code = "duplicate_input_role"
	// MissingInputRole is a snapshot with no input in one of the ten roles.
	MissingInputRole reason.Code = "missing_input_role"
	// InvalidResources is a snapshot whose resources are not a list of 1 to 64.
	InvalidResources reason.Code = "invalid_resources"
	// InvalidResource is a resource of a snapshot with the wrong shape, kind or counter values.
	InvalidResource reason.Code = "invalid_resource"
	// ExpiredResource is a resource of a snapshot that had expired when it was admitted.
	ExpiredResource reason.Code = "expired_resource"
	// DuplicateResource is a snapshot that reserves one resource twice.
	DuplicateResource reason.Code = "duplicate_resource"
	// InvalidStatusBinding is a snapshot whose qualification status has the wrong shape.
	InvalidStatusBinding reason.Code = "invalid_status_binding"
	// InvalidCustody is a snapshot whose candidate custody has the wrong shape or an unknown value.
	InvalidCustody reason.Code = "invalid_custody"
	// InvalidProvider is a snapshot whose provider has the wrong shape.
	InvalidProvider reason.Code = "invalid_provider"
	// InvalidRelation is a snapshot whose remedy_for has the wrong shape.
	InvalidRelation reason.Code = "invalid_relation"
	// InvalidOwnerToken is a malformed owner token.
	InvalidOwnerToken reason.Code = "invalid_owner_token"
	// InvalidInvocationToken is a malformed invocation token that a caller prepared.
	InvalidInvocationToken reason.Code = "invalid_invocation_token"
	// InvalidOutcome is an outcome other than COMMITTED, PROVEN_NOT_COMMITTED or INDETERMINATE.
	InvalidOutcome reason.Code = "invalid_provider_outcome"
	// InvalidEffectRelation is an effect relation other than OBSERVED_AS_REQUESTED, DIVERGED or INDETERMINATE.
	InvalidEffectRelation reason.Code = "invalid_effect_relation"
)
