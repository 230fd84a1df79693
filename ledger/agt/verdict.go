package agt

import (
	"errors"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/reason"
)

// MaxVerdictBytes is the most that a dispatcher's answer may measure in its [Canonical] form.
const MaxVerdictBytes = 256 << 10

// A Decision tells the host what to do.
type Decision string

// The five decisions.
const (
	Allow     Decision = "allow"
	Warn      Decision = "warn"
	Transform Decision = "transform"
	Deny      Decision = "deny"
	Escalate  Decision = "escalate"
)

// Permits reports whether the host may go ahead without anyone's approval.
func (d Decision) Permits() bool { return d == Allow || d == Warn || d == Transform }

// A Verdict is a dispatcher's answer, in its normal form.
type Verdict struct {
	Decision Decision `json:"decision"`
	Reason   string   `json:"reason,omitzero"`
	Message  string   `json:"message,omitzero"`
	// Transform is set exactly when the decision is [Transform].
	Transform    *Replacement `json:"transform,omitzero"`
	Evidence     *Evidence    `json:"evidence,omitzero"`
	ResultLabels []string     `json:"result_labels,omitempty"`
}

// ParseVerdict checks and normalises what a dispatcher answered. A null member counts as absent, and
// an unknown one is dropped. The code of an error is the reserved reason that a runtime denies with.
func ParseVerdict(output []byte) (Verdict, error) {
	return parseVerdict(output, false)
}

// parseVerdict is [ParseVerdict]; fromRuntime admits the reasons that only a runtime may give.
func parseVerdict(output []byte, fromRuntime bool) (Verdict, error) {
	canonical, err := canonicalWithin(output, "the verdict", MaxVerdictBytes, PolicyOutputInvalid)
	if err != nil {
		return Verdict{}, err
	}
	var members map[string]jsontext.Value
	if json.Unmarshal(canonical, &members) != nil || members == nil {
		return Verdict{}, invalidOutput("the verdict is not a JSON object")
	}
	optional := func(name string, into any) bool {
		return isAbsent(members[name]) || json.Unmarshal(members[name], into) == nil
	}

	var v Verdict
	var labels []*string
	switch {
	case !optional("decision", &v.Decision) || !slices.Contains([]Decision{Allow, Warn, Transform, Deny, Escalate}, v.Decision):
		err = invalidOutput("the decision must be allow, warn, transform, deny or escalate")
	case !optional("reason", &v.Reason):
		err = invalidOutput("the reason is not a string")
	case isReserved(v.Reason) && !fromRuntime:
		err = invalidOutput("the reason %.80q is reserved for the runtime", v.Reason)
	case !optional("message", &v.Message):
		err = invalidOutput("the message is not a string")
	case members["effects"] != nil:
		err = invalidOutput("a verdict may not have effects").WithHint("use the transform decision")
	case !optional("result_labels", &labels) || slices.Contains(labels, nil):
		err = invalidOutput("result_labels is not an array of strings")
	case isAbsent(members["transform"]) == (v.Decision == Transform):
		err = invalidOutput("a verdict has a transform exactly when its decision is transform")
	case v.Decision == Transform:
		v.Transform, err = parseReplacement(members["transform"])
	}
	if err == nil && !isAbsent(members["evidence"]) {
		v.Evidence, err = parseEvidence(members["evidence"])
	}
	if err != nil {
		return Verdict{}, err
	}
	for _, label := range labels {
		v.ResultLabels = append(v.ResultLabels, *label)
	}
	return v, nil
}

// canonicalWithin is [Canonical] with a limit on the size. Text that is not JSON gets the given code.
func canonicalWithin(data []byte, what string, limit int, malformed reason.Code) ([]byte, error) {
	canonical, err := Canonical(data)
	switch {
	case errors.Is(err, errTooDeep):
		return nil, reason.Refuse(ResourceLimitExceeded, "%s is refused: %w", what, err)
	case err != nil:
		return nil, reason.Refuse(malformed, "%s is not valid JSON: %w", what, err)
	case len(canonical) > limit:
		return nil, reason.Refuse(ResourceLimitExceeded, "%s is %d bytes, and the limit is %d", what, len(canonical), limit)
	}
	return canonical, nil
}
