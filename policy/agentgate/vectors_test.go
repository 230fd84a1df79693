package agentgate_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/policy/agentgate"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

type gate = func(policy, skill, request []byte) agentgate.Decision

func publishedVectors(t *testing.T) []byte {
	return testenv.ReadShared(t, "published/flux/enforcement-vectors.json")
}

func TestPublishedVectors(t *testing.T) {
	loaded := func(policy, skill, request []byte) agentgate.Decision {
		return agentgate.Load(policy, skill).Decide(request)
	}
	for name, gate := range map[string]gate{"at once": agentgate.Decide, "loaded": loaded} {
		report, err := agentgate.RunVectors(publishedVectors(t), gate)
		if err != nil {
			t.Fatal(name, err, reason.Of(err).Findings)
		}
		if *report != (agentgate.VectorReport{Total: 37, Passed: 37}) {
			t.Errorf("%s: report is %+v", name, report)
		}
	}
}

type object = map[string]jsontext.Value

// misreading returns a gate that edits its inputs before deciding. It still gives the true digest,
// so that only the misreading can give it away.
func misreading(edit func(policy, skill, request object)) gate {
	return func(policy, skill, request []byte) agentgate.Decision {
		inputs, objects := [][]byte{policy, skill, request}, make([]object, 3)
		for i, input := range inputs {
			_ = json.Unmarshal(input, &objects[i]) // What is no object stays as it is.
		}
		edit(objects[0], objects[1], objects[2])
		for i, members := range objects {
			if members != nil {
				inputs[i], _ = json.Marshal(members)
			}
		}
		decision := agentgate.Decide(inputs[0], inputs[1], inputs[2])
		decision.PolicyDigest = agentgate.Load(policy, nil).Digest()
		return decision
	}
}

func TestVectorsCatchDefectiveGates(t *testing.T) {
	vectors := publishedVectors(t)
	if _, err := agentgate.RunVectors(vectors, misreading(func(_, _, _ object) {})); err != nil {
		t.Fatalf("a gate with no defect fails: %v", err)
	}
	for defect, tc := range map[string]struct {
		gate   gate
		caught string
	}{
		"purposeLimitation defaults to off": {misreading(func(policy, _, _ object) {
			if policy["purposeLimitation"] == nil {
				policy["purposeLimitation"] = []byte("false")
			}
		}), "reasonCode is ALLOWED, want PURPOSE_REQUIRED"},
		"a skill replaces the budget": {misreading(func(policy, skill, _ object) {
			if skill["tokenBudget"].Kind() == '0' {
				policy["tokenBudget"] = skill["tokenBudget"]
			}
		}), "effectiveBudget is 500000, want 200000"},
		"200000.0 is no integer": {misreading(func(policy, _, _ object) {
			if bytes.Contains(policy["tokenBudget"], []byte(".")) {
				policy["tokenBudget"] = []byte("0.5")
			}
		}), "reasonCode is INVALID_POLICY, want ALLOWED"},
		"matching folds case": {misreading(func(policy, _, request object) {
			for _, members := range []object{policy, request} {
				for name, value := range members {
					members[name] = bytes.ToLower(value)
				}
			}
		}), "reasonCode is USE_CASE_DENIED, want USE_CASE_NOT_ALLOWED"},
		"off-spec policies are read leniently": {misreading(func(policy, _, _ object) {
			if policy["tokenBudget"].Kind() != '0' {
				policy["tokenBudget"] = []byte("9007199254740991")
			}
		}), "reasonCode is ALLOWED, want INVALID_POLICY"},
		"the digest is made up": {func(policy, skill, request []byte) agentgate.Decision {
			decision := agentgate.Decide(policy, skill, request)
			decision.PolicyDigest = predicate.DigestOf(policy)
			return decision
		}, "policyDigest is sha256:"},
	} {
		t.Run(defect, func(t *testing.T) {
			report, err := agentgate.RunVectors(vectors, tc.gate)
			if !reason.Is(err, agentgate.VectorsFailed) || report.Failed == 0 {
				t.Fatalf("not caught: %+v, %v", report, err)
			}
			for _, finding := range reason.Of(err).Findings {
				if strings.Contains(finding.Message, tc.caught) {
					return
				}
			}
			t.Errorf("caught for another reason than %q: %v", tc.caught, reason.Of(err).Findings)
		})
	}
}

func TestVectorsThatTestNothingAreRefused(t *testing.T) {
	for _, file := range []string{
		``, `[]`, `{}`, `{"vectors":[]}`,
		`{"vectors":[{"policy":{},"request":{}}]}`,
		`{"vectors":[{"policy":{},"request":{},"expect":{"reasonCode":"INVALID_POLICY"}}]}`,
		`{"vectors":[{"policy":{},"expect":{"allow":false,"reasonCode":"INVALID_POLICY"}}]}`,
		`{"vectors":[{"policy":{},"request":{},"expect":{"allow":false}}]}`,
		`{"vectors":[{"policy":{},"request":{},"expect":{"allow":false,"reasonCode":"INVALID_POLICY"}}]} and more`,
		`{"vectors":[{"request":{},"expect":{"allow":false,"reasonCode":"INVALID_POLICY"}}]}`,
	} {
		if _, err := agentgate.RunVectors([]byte(file), agentgate.Decide); !reason.Is(err, agentgate.VectorsInvalid) {
			t.Errorf("%s: got %v", file, err)
		}
	}
}
