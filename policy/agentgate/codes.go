package agentgate

import "github.com/fluxseal/fluxseal/reason"

const (
	// CodeInvalidPolicy is an agent policy or skill that is malformed, so that every call is denied.
	CodeInvalidPolicy reason.Code = "invalid_policy"
	// CodeInvalidRequest is a gate request that is malformed or too large.
	CodeInvalidRequest reason.Code = "invalid_request"
	// CodeModelNotAllowed is a gate request for a model outside the policy's allowedModels.
	CodeModelNotAllowed reason.Code = "model_not_allowed"
	// CodeUseCaseDenied is a gate request whose use case is in the policy's deniedUseCases.
	CodeUseCaseDenied reason.Code = "use_case_denied"
	// CodeUseCaseNotAllowed is a gate request whose use case is outside the policy's allowedUseCases.
	CodeUseCaseNotAllowed reason.Code = "use_case_not_allowed"
	// CodePurposeRequired is a gate request with no purpose, under a policy that wants one.
	CodePurposeRequired reason.Code = "purpose_required"
	// CodeTokenBudgetExceeded is a gate request for more tokens than the policy or the skill allows.
	CodeTokenBudgetExceeded reason.Code = "token_budget_exceeded"
	// VectorsInvalid is a file of gate vectors that is malformed or empty.
	VectorsInvalid reason.Code = "vectors_invalid"
	// VectorsFailed is a gate that answered at least one conformance vector wrongly.
	VectorsFailed reason.Code = "vectors_failed"
)
