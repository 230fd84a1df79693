package agentgate_test

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/policy/agentgate"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

const (
	supportPolicy  = `{"allowedModels":["small","large"],"tokenBudget":4000,"allowedUseCases":["summary","triage"],"deniedUseCases":["marketing"]}`
	supportRequest = `{"model":"small","useCase":"triage","purpose":"route a support ticket","tokens":900}`
)

func policyWith(members string) string {
	return `{"allowedModels":["small"],"tokenBudget":4000,` + members + `}`
}

func requestFor(members string) string {
	return `{"model":"small","useCase":"triage","purpose":"p",` + members + `}`
}

// cases go beyond the published vectors. An empty policy or request is the support one.
var cases = []struct {
	name, policy, skill, request string
	want                         agentgate.Code
}{
	{name: "exponent", request: requestFor(`"tokens":4e3`), want: agentgate.Allowed},
	{name: "negative zero", request: requestFor(`"tokens":-0.0`), want: agentgate.Allowed},
	{name: "fraction", request: requestFor(`"tokens":1.5`), want: agentgate.InvalidRequest},
	{name: "largest tokens", request: requestFor(`"tokens":9007199254740991`), want: agentgate.TokenBudgetExceeded},
	{name: "too many tokens", request: requestFor(`"tokens":9007199254740992`), want: agentgate.InvalidRequest},
	{name: "infinite tokens", request: requestFor(`"tokens":1e999`), want: agentgate.InvalidRequest},
	{name: "no tokens", request: requestFor(`"Tokens":1`), want: agentgate.InvalidRequest},
	{name: "tokens in a list", request: requestFor(`"tokens":[1]`), want: agentgate.InvalidRequest},
	{name: "repeated member", request: requestFor(`"tokens":9999,"tok\u0065ns":1`), want: agentgate.InvalidRequest},
	{name: "escaped name", request: requestFor(`"tok\u0065ns":1`), want: agentgate.Allowed},
	{name: "other members", request: requestFor(`"id":{"tokens":[9999]},"tokens":1`), want: agentgate.Allowed},
	{name: "too deep", request: requestFor(`"tokens":1,"x":` + strings.Repeat("[", 64) + strings.Repeat("]", 64)), want: agentgate.InvalidRequest},
	{name: "too long", request: supportRequest + strings.Repeat(" ", agentgate.MaxRequestBytes), want: agentgate.InvalidRequest},
	{name: "two requests", request: supportRequest + supportRequest, want: agentgate.InvalidRequest},
	{name: "cut short", request: supportRequest[:len(supportRequest)-1], want: agentgate.InvalidRequest},
	{name: "no object", request: `[]`, want: agentgate.InvalidRequest},
	{name: "null purpose", request: `{"model":"small","useCase":"triage","purpose":null,"tokens":1}`, want: agentgate.InvalidRequest},
	{name: "separators are whitespace", request: `{"model":"\u001fsmall\u3000","useCase":"\u001cmarketing\u0085","tokens":1}`, want: agentgate.UseCaseDenied},
	{name: "zero width is not", request: `{"model":"small\u200b","useCase":"triage","tokens":1}`, want: agentgate.ModelNotAllowed},
	{name: "the policy is normalised too", policy: policyWith(`"deniedUseCases":[" triage\t"]`), want: agentgate.UseCaseDenied},
	{name: "misspelt deny list", policy: policyWith(`"deniedUsecases":["triage"]`), want: agentgate.InvalidPolicy},
	{name: "null list", policy: policyWith(`"deniedUseCases":null`), want: agentgate.InvalidPolicy},
	{name: "null in a list", policy: policyWith(`"deniedUseCases":["a",null]`), want: agentgate.InvalidPolicy},
	{name: "null limitation", policy: policyWith(`"purposeLimitation":null`), want: agentgate.InvalidPolicy},
	{name: "repeated name", policy: policyWith(`"deniedUseCases":["a","a"]`), want: agentgate.Allowed},
	{name: "repeated budget", policy: policyWith(`"tokenBudget":5000`), want: agentgate.InvalidPolicy},
	{name: "policy before request", policy: `null`, request: `null`, want: agentgate.InvalidPolicy},
	{name: "null skill", skill: `null`, want: agentgate.Allowed},
	{name: "empty skill", skill: `{}`, want: agentgate.Allowed},
	{name: "zero skill budget", skill: `{"tokenBudget":0}`, want: agentgate.TokenBudgetExceeded},
	{name: "vast skill budget", skill: `{"tokenBudget":1` + strings.Repeat("0", 400) + `}`, want: agentgate.Allowed},
	{name: "infinite skill budget", skill: `{"tokenBudget":1e999}`, want: agentgate.InvalidPolicy},
	{name: "null skill budget", skill: `{"name":"s","tokenBudget":null}`, want: agentgate.InvalidPolicy},
}

func TestDecide(t *testing.T) {
	for _, tc := range cases {
		got := agentgate.Decide([]byte(cmp.Or(tc.policy, supportPolicy)), []byte(tc.skill), []byte(cmp.Or(tc.request, supportRequest)))
		if got.Code != tc.want || got.Allow != (tc.want == agentgate.Allowed) || got.Allow != (got.Err() == nil) {
			t.Errorf("%s: got %s (%s), want %s", tc.name, got.Code, got.Reason, tc.want)
		}
		if !got.Allow && !reason.Is(got.Err(), reason.Code(strings.ToLower(string(tc.want)))) {
			t.Errorf("%s: the error's code is %s", tc.name, reason.Of(got.Err()).Code)
		}
	}
}

func TestDecisionsMeetThePublishedSchema(t *testing.T) {
	schema, err := jsonschema.NewCompiler().Compile(testenv.Shared(t, "published/flux/schema/flux-enforcement-0.5.0.json") + "#/$defs/decision")
	if err != nil {
		t.Fatal(err)
	}
	for _, skill := range []string{``, `{"name":""}`, `{"name":"s","tokenBudget":-1}`} {
		for _, tc := range cases {
			policy := agentgate.Load([]byte(cmp.Or(tc.policy, supportPolicy)), []byte(cmp.Or(tc.skill, skill)))
			data, err := json.Marshal(policy.Decide([]byte(cmp.Or(tc.request, supportRequest))))
			if err != nil {
				t.Fatal(tc.name, err)
			}
			decision, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
			if err = cmp.Or(err, schema.Validate(decision)); err != nil {
				t.Errorf("%s: %v", tc.name, err)
			}
		}
	}
}

func TestPolicyDigest(t *testing.T) {
	for policy, canonical := range map[string]string{
		`{"tokenBudget": 1.0e3, "allowedModels": ["\u00e9"]}`: `{"allowedModels":["é"],"tokenBudget":1000}`,
		`{"unknown":true}`:                   `{"unknown":true}`,
		`{"tokenBudget":9007199254740992.0}`: `{"tokenBudget":9007199254740992}`,
		`{"tokenBudget":9007199254740992}`:   `{}`,
		`{"tokenBudget":1e999}`:              `{}`,
		`{"allowedModels":["\ud800"]}`:       `{}`,
		`["a"]`:                              `{}`,
	} {
		p := agentgate.Load([]byte(policy), nil)
		if string(p.Bytes()) != canonical || p.Digest() != predicate.DigestOf([]byte(canonical)) {
			t.Errorf("%s is digested as %s, want %s", policy, p.Bytes(), canonical)
		}
	}
}

func TestLoadRefusesSkillsThatWouldMislead(t *testing.T) {
	for skill, tc := range map[string]struct {
		contract agentgate.Code
		problem  string
	}{
		`{"name":"s","tokenBudget":-1}`: {agentgate.TokenBudgetExceeded, "negative tokenBudget"},
		`{"name":""}`:                   {agentgate.Allowed, "name that is blank"},
		`{"name":"s","token_budget":1}`: {agentgate.Allowed, `did you mean "tokenBudget"?`},
	} {
		if got := agentgate.Decide([]byte(supportPolicy), []byte(skill), []byte(supportRequest)); got.Code != tc.contract {
			t.Errorf("%s: Decide gives %s, want %s", skill, got.Code, tc.contract)
		}
		p := agentgate.Load([]byte(supportPolicy), []byte(skill))
		if !strings.Contains(fmt.Sprint(p.Err()), tc.problem) || p.Decide([]byte(supportRequest)).Code != agentgate.InvalidPolicy {
			t.Errorf("%s: Load gives %v", skill, p.Err())
		}
	}
}

func TestWarnings(t *testing.T) {
	for _, tc := range []struct{ policy, skill, want string }{
		{policy: supportPolicy},
		{policy: policyWith(`"allowedUseCases":["triage"]`), skill: `{"name":"s","model":"small","purpose":"triage","tokenBudget":4000}`},
		{policy: policyWith(`"purposeLimitation":true`), want: "allows every use case"},
		{policy: policyWith(`"deniedUseCases":["ads"]`), want: "any other spelling"},
		{policy: policyWith(`"allowedUseCases":["ads"],"deniedUseCases":["ads"]`), want: "both allowed and denied"},
		{policy: policyWith(`"allowedUseCases":["Cold-Calls"],"deniedUseCases":["cold_calls"]`), want: "looks like the denied"},
		{policy: policyWith(`"allowedUseCases":["a"],"deniedUseCases":["ads\u200b"]`), want: "invisible character"},
		{policy: supportPolicy, skill: `{"model":"small"}`, want: `model "small" binds nothing`},
		{policy: supportPolicy, skill: `{"purpose":"triage"}`, want: `purpose "triage" binds nothing`},
		{policy: supportPolicy, skill: `{"tokenBudget":4001}`, want: "the policy's 4000 applies"},
	} {
		p := agentgate.Load([]byte(tc.policy), []byte(tc.skill))
		got := p.Warnings()
		if p.Err() != nil || len(got) != min(len(tc.want), 1) || !strings.Contains(fmt.Sprint(got), tc.want) {
			t.Errorf("%s %s: got %v, %v; want %q", tc.policy, tc.skill, got, p.Err(), tc.want)
		}
	}
}

func TestLookalikeOfADeniedUseCaseIsAllowedWithAWarning(t *testing.T) {
	p := agentgate.Load([]byte(policyWith(`"deniedUseCases":["marketing"]`)), nil)
	for useCase, warned := range map[string]bool{
		"Marketing": true, `m\u0430rketing`: true, `marketing\u200b`: true, "ｍarketing": true,
		"summaries": false, "маркетинг": false, "market": false,
	} {
		got := p.Decide([]byte(`{"model":"small","purpose":"p","tokens":1,"useCase":"` + useCase + `"}`))
		if !got.Allow || (got.Warning != "") != warned {
			t.Errorf("%s: %s, warning %q", useCase, got.Code, got.Warning)
		}
	}
}

// FuzzDecide checks the hand-written request reader against a plain decoding of the same bytes.
func FuzzDecide(f *testing.F) {
	for _, tc := range cases {
		if len(tc.request) < 1000 {
			f.Add(cmp.Or(tc.policy, supportPolicy), tc.skill, cmp.Or(tc.request, supportRequest))
		}
	}
	f.Fuzz(func(t *testing.T, policy, skill, request string) {
		p := agentgate.Load([]byte(policy), []byte(skill))
		got := p.Decide([]byte(request))
		if _, err := json.Marshal(got); err != nil {
			t.Fatalf("the decision cannot be written: %v", err)
		}
		if got.EffectiveBudget == nil {
			if got.Allow {
				t.Fatal("allowed with no budget")
			}
			return
		}
		var plain struct {
			agentgate.Call
			Tokens float64 `json:"tokens"`
		}
		err := json.Unmarshal([]byte(request), &plain)
		plain.Call.Tokens = int64(plain.Tokens)
		if err != nil || plain.Call != got.Call || p.Check(plain.Call) != got.Code {
			t.Fatalf("read as %+v and %s, but it says %+v (%v)", got.Call, got.Code, plain, err)
		}
		if got.Allow && !agentgate.Decide([]byte(policy), nil, []byte(request)).Allow {
			t.Fatal("the skill widened the policy")
		}
	})
}

func BenchmarkDecide(b *testing.B) {
	p, request := agentgate.Load([]byte(supportPolicy), nil), []byte(supportRequest)
	for b.Loop() {
		p.Decide(request)
	}
}

func BenchmarkCheck(b *testing.B) {
	p := agentgate.Load([]byte(supportPolicy), nil)
	for b.Loop() {
		p.Check(agentgate.Call{Model: "small", UseCase: "triage", Purpose: "route a support ticket", Tokens: 900})
	}
}
