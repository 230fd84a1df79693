package agentgate

import (
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// A Code is RFC-04's name for an outcome.
type Code string

// The outcomes, in the order of the checks. Only the last allows.
const (
	InvalidPolicy       Code = "INVALID_POLICY"
	InvalidRequest      Code = "INVALID_REQUEST"
	ModelNotAllowed     Code = "MODEL_NOT_ALLOWED"
	UseCaseDenied       Code = "USE_CASE_DENIED"
	UseCaseNotAllowed   Code = "USE_CASE_NOT_ALLOWED"
	PurposeRequired     Code = "PURPOSE_REQUIRED"
	TokenBudgetExceeded Code = "TOKEN_BUDGET_EXCEEDED"
	Allowed             Code = "ALLOWED"
)

// Reason returns the code that fluxseal's errors and records give a denial. It is empty for [Allowed].
func (c Code) Reason() reason.Code {
	switch c {
	case Allowed:
		return ""
	case InvalidRequest:
		return CodeInvalidRequest
	case ModelNotAllowed:
		return CodeModelNotAllowed
	case UseCaseDenied:
		return CodeUseCaseDenied
	case UseCaseNotAllowed:
		return CodeUseCaseNotAllowed
	case PurposeRequired:
		return CodePurposeRequired
	case TokenBudgetExceeded:
		return CodeTokenBudgetExceeded
	default:
		return CodeInvalidPolicy
	}
}

// A Decision is the gate's answer. Its JSON is RFC-04's decision object.
type Decision struct {
	Allow  bool   `json:"allow"`
	Code   Code   `json:"reasonCode"`
	Reason string `json:"reason"`
	// PolicyDigest is the digest of the RFC 8785 form of the policy as given, or of {} if it has none.
	PolicyDigest predicate.Digest `json:"policyDigest"`
	// Request is the request as given, or {} if it is no JSON object. It shares the caller's bytes.
	Request jsontext.Value `json:"request"`
	// EffectiveBudget is the budget that applied. It is nil if the policy or the request is invalid.
	EffectiveBudget *int64 `json:"effectiveBudget,omitzero"`
	// Skill is the name of the skill that the call went through.
	Skill *string `json:"skillRef,omitzero"`

	// Call is the request as the gate read it. It is zero if the request is invalid.
	Call Call `json:"-"`
	// Warning is set when a use case was allowed though it looks like a denied one.
	Warning string `json:"-"`
}

// Err returns nil if the call is allowed, and otherwise the denial as a refusal.
func (d *Decision) Err() error {
	if d.Allow {
		return nil
	}
	return reason.Refuse(d.Code.Reason(), "the call is denied: %s", d.Reason)
}
