package agt

import (
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// MaxInputBytes is the most that a policy input may measure in its [Canonical] form: room for the
// engine's largest snapshot, the target's copy of it, and the most annotations that it accepts.
const MaxInputBytes = 8 << 20

// A Point is a place in an agent's run at which a policy is asked.
type Point string

// The eight intervention points.
const (
	AgentStartup  Point = "agent_startup"
	AgentInput    Point = "input"
	PreModelCall  Point = "pre_model_call"
	PostModelCall Point = "post_model_call"
	PreToolCall   Point = "pre_tool_call"
	PostToolCall  Point = "post_tool_call"
	AgentOutput   Point = "output"
	AgentShutdown Point = "agent_shutdown"
)

func (p Point) check() error {
	points := []Point{AgentStartup, AgentInput, PreModelCall, PostModelCall, PreToolCall, PostToolCall, AgentOutput, AgentShutdown}
	if !slices.Contains(points, p) {
		return reason.Refuse(RequestInvalid, "%.80q is not an intervention point", p).WithHint("use one of %v", points)
	}
	return nil
}

// A Mode says whether the host acts on a verdict.
type Mode string

// The two modes. Under [EvaluateOnly] a transform is checked but not applied.
const (
	Enforce      Mode = "enforce"
	EvaluateOnly Mode = "evaluate_only"
)

func (m Mode) check() error {
	if m != Enforce && m != EvaluateOnly {
		return reason.Refuse(RequestInvalid, "the mode %.80q is neither %s nor %s", m, Enforce, EvaluateOnly)
	}
	return nil
}

// An Input is what a dispatcher judges.
type Input struct {
	Point       Point                     `json:"intervention_point"`
	Target      Target                    `json:"policy_target"`
	Snapshot    jsontext.Value            `json:"snapshot"`
	Annotations map[string]jsontext.Value `json:"annotations"`
	// Tool is the catalogue entry, with its name, at the two tool points.
	Tool jsontext.Value `json:"tool"`
}

// A Target is the part of a snapshot that a policy is about.
type Target struct {
	Kind  *string        `json:"kind"`
	Path  string         `json:"path"`
	Value jsontext.Value `json:"value"`
}

// Identity returns the digest of the input's [Canonical] form.
func (in Input) Identity() (predicate.Digest, error) {
	if err := in.Point.check(); err != nil {
		return predicate.Digest{}, err
	}
	if in.Snapshot.Kind() != '{' || in.Target.Path == "" {
		return predicate.Digest{}, reason.Refuse(RequestInvalid, "a policy input needs a snapshot object and a policy_target with a path")
	}
	data, err := json.Marshal(in)
	if err != nil {
		return predicate.Digest{}, reason.Refuse(RequestInvalid, "the policy input is not valid JSON: %w", err)
	}
	canonical, err := canonicalWithin(data, "the policy input", MaxInputBytes, RequestInvalid)
	if err != nil {
		return predicate.Digest{}, err
	}
	return predicate.DigestOf(canonical), nil
}

// A Result is the outcome of one evaluation. After a runtime error it has only a verdict.
type Result struct {
	Verdict Verdict `json:"verdict"`
	// TransformedTarget is what the host must go on with, if Applied.
	TransformedTarget jsontext.Value    `json:"transformed_policy_target"`
	Applied           bool              `json:"transformed_policy_target_applied"`
	Input             *Input            `json:"policy_input"`
	InputIdentity     *predicate.Digest `json:"input_identity"`
	// EnforcedIdentity is the identity of the input with its target transformed.
	EnforcedIdentity *predicate.Digest `json:"enforced_identity"`
	// ActionIdentity is an older name for EnforcedIdentity.
	ActionIdentity *predicate.Digest `json:"action_identity"`
}

// Evaluate turns what a dispatcher answered about an input into a result. It fails closed: any fault
// gives a denial whose reason is one of this package's codes.
func Evaluate(in Input, mode Mode, output []byte) Result {
	var result Result
	verdict, err := ParseVerdict(output)
	if err == nil {
		result, err = resolve(in, mode, verdict)
	}
	if failure := reason.Of(err); failure != nil {
		return Result{Verdict: Verdict{Decision: Deny, Reason: string(failure.Code), Message: failure.Message}}
	}
	return result
}

func resolve(in Input, mode Mode, verdict Verdict) (Result, error) {
	if err := mode.check(); err != nil {
		return Result{}, err
	}
	identity, err := in.Identity()
	if err != nil {
		return Result{}, err
	}
	enforced := identity
	result := Result{Verdict: verdict, Input: &in, InputIdentity: &identity, EnforcedIdentity: &enforced, ActionIdentity: &enforced}
	if verdict.Transform == nil {
		return result, nil
	}
	// Only the target changes; its copy inside the snapshot stays as it was.
	changed := in
	changed.Target.Value, err = verdict.Transform.Apply(in.Target.Value)
	if err == nil && mode == Enforce {
		result.TransformedTarget, result.Applied = changed.Target.Value, true
		enforced, err = changed.Identity()
	}
	return result, err
}
