package agentgate

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// MaxVectorsBytes is the largest file of vectors that the command line reads.
const MaxVectorsBytes = 64 << 20

// A VectorReport counts the conformance vectors that a gate answered.
type VectorReport struct {
	Total  int `json:"total"`
	Passed int `json:"passed"`
	Failed int `json:"failed"`
}

// A vector keeps its inputs as written, since how a number is spelt is part of the test.
type vector struct {
	Name    string         `json:"name"`
	Policy  jsontext.Value `json:"policy"`
	Skill   jsontext.Value `json:"skill"`
	Request jsontext.Value `json:"request"`
	Expect  struct {
		Allow           *bool             `json:"allow"`
		Code            Code              `json:"reasonCode"`
		PolicyDigest    *predicate.Digest `json:"policyDigest"`
		EffectiveBudget *float64          `json:"effectiveBudget"`
	} `json:"expect"`
}

// RunVectors puts each vector of an RFC-04 vector file to a gate, such as [Decide]. If the gate
// answers any wrongly, it returns the report and an error with a finding for each.
func RunVectors(file []byte, gate func(policy, skill, request []byte) Decision) (*VectorReport, error) {
	vectors, err := parseVectors(file)
	if err != nil {
		return nil, err
	}
	var failures []reason.Finding
	for i, v := range vectors {
		if wrong := v.compare(gate(v.Policy, v.Skill, v.Request)); len(wrong) > 0 {
			failures = append(failures, reason.Finding{Message: fmt.Sprintf("vector %d, %q: %s", i+1, v.Name, strings.Join(wrong, "; "))})
		}
	}
	report := &VectorReport{Total: len(vectors), Passed: len(vectors) - len(failures), Failed: len(failures)}
	if failures != nil {
		return report, reason.Refuse(VectorsFailed, "%d of %s failed", report.Failed, text.Count(report.Total, "vector")).WithFindings(failures...)
	}
	return report, nil
}

func parseVectors(file []byte) ([]vector, error) {
	var parsed struct {
		Vectors []vector `json:"vectors"`
	}
	file, err := text.Decode(file)
	// A lone surrogate in a policy is for the gate to judge.
	if err = cmp.Or(err, json.Unmarshal(file, &parsed, jsontext.AllowInvalidUTF8(true))); err != nil {
		return nil, reason.Refuse(VectorsInvalid, "not a file of vectors: %w", err)
	}
	if len(parsed.Vectors) == 0 {
		return nil, reason.Refuse(VectorsInvalid, "the file holds no vectors").WithHint(`list them in a member named "vectors"`)
	}
	for i, v := range parsed.Vectors {
		if v.Policy == nil || v.Request == nil || v.Expect.Allow == nil || v.Expect.Code == "" {
			return nil, reason.Refuse(VectorsInvalid, "vector %d, %q, needs policy, request, expect.allow and expect.reasonCode", i+1, v.Name)
		}
	}
	return parsed.Vectors, nil
}

func (v vector) compare(got Decision) (wrong []string) {
	differs := func(member string, got, want any) {
		if got != want {
			wrong = append(wrong, fmt.Sprintf("%s is %v, want %v", member, got, want))
		}
	}
	differs("allow", got.Allow, *v.Expect.Allow)
	differs("reasonCode", got.Code, v.Expect.Code)
	if want := v.Expect.PolicyDigest; want != nil {
		differs("policyDigest", got.PolicyDigest, *want)
	}
	if want := v.Expect.EffectiveBudget; want != nil {
		budget := "absent"
		if got.EffectiveBudget != nil {
			budget = fmt.Sprintf("%.0f", float64(*got.EffectiveBudget))
		}
		differs("effectiveBudget", budget, strconv.FormatFloat(*want, 'f', -1, 64))
	}
	return wrong
}
