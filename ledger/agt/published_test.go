package agt_test

import (
	"bytes"
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/ledger/agt"
	"github.com/fluxseal/fluxseal/reason"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func decoded[T any](t *testing.T, data []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(data, &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func canonical(value any) string {
	return string(must(agt.Canonical(must(json.Marshal(value)))))
}

func TestPublishedRows(t *testing.T) {
	rows := decoded[struct {
		Rows []struct {
			ID       string         `json:"id"`
			Input    jsontext.Value `json:"input"`
			Decision agt.Decision   `json:"normalized_decision"`
			Permits  bool           `json:"permits"`
			Reason   reason.Code    `json:"expected_error_reason"`
		} `json:"rows"`
	}](t, testenv.ReadShared(t, "published/agt/parity/verdict_dispatch_canonical.json")).Rows
	if len(rows) != 7 {
		t.Fatalf("found %d rows", len(rows))
	}
	for _, row := range rows {
		verdict, err := agt.ParseVerdict(row.Input)
		if verdict.Decision != row.Decision || verdict.Decision.Permits() != row.Permits || codeOf(err) != row.Reason {
			t.Errorf("%s: got %+v, %v", row.ID, verdict, err)
		}
	}
}

func codeOf(err error) reason.Code {
	if err == nil {
		return ""
	}
	return reason.Of(err).Code
}

type publishedCase struct {
	ID       string                    `json:"id"`
	Manifest string                    `json:"manifest_yaml"`
	Point    agt.Point                 `json:"intervention_point"`
	Mode     agt.Mode                  `json:"mode"`
	Snapshot jsontext.Value            `json:"snapshot"`
	Response jsontext.Value            `json:"policy_response"`
	Expected map[string]jsontext.Value `json:"expected"`
}

// input does the part of a runtime that is not this package's: it finds the target and the tool.
func (c publishedCase) input(t *testing.T) agt.Input {
	member := func(path ...string) jsontext.Value {
		value := c.Snapshot
		for _, name := range path {
			value = decoded[map[string]jsontext.Value](t, value)[name]
		}
		return value
	}
	_, path, _ := strings.Cut(c.Manifest, "policy_target: ")
	path, _, _ = strings.Cut(path, "\n")
	in := agt.Input{Point: c.Point, Snapshot: c.Snapshot, Target: agt.Target{Path: path, Value: member(strings.Split(path, ".")[1:]...)}}
	if c.Point == agt.PreToolCall || c.Point == agt.PostToolCall {
		in.Tool = jsontext.Value(`{"name":` + string(member("tool_call", "name")) + `}`)
	}
	return in
}

func resultSchema(t *testing.T) *jsonschema.Schema {
	const base = "https://agent-control-specification.test/wire/"
	compiler := jsonschema.NewCompiler()
	for _, name := range []string{"result.schema.json", "policy-input.schema.json"} {
		schema := must(jsonschema.UnmarshalJSON(bytes.NewReader(testenv.ReadShared(t, "published/agt/schema/"+name))))
		if err := compiler.AddResource(base+name, schema); err != nil {
			t.Fatal(err)
		}
	}
	return must(compiler.Compile(base + "result.schema.json"))
}

func TestPublishedCases(t *testing.T) {
	paths := must(filepath.Glob(filepath.Join(testenv.Shared(t, "published/agt/cases"), "*.json")))
	if len(paths) != 16 {
		t.Fatalf("found %d cases", len(paths))
	}
	schema := resultSchema(t)
	for _, path := range paths {
		c := decoded[publishedCase](t, must(os.ReadFile(path)))
		result := agt.Evaluate(c.input(t), cmp.Or(c.Mode, agt.Enforce), c.Response)
		got := map[string]any{
			"decision": result.Verdict.Decision, "reason": result.Verdict.Reason,
			"transformed_policy_target": result.TransformedTarget,
		}
		if result.ActionIdentity != nil {
			got["action_identity"] = "present"
			got["policy_target"] = result.Input.Target.Value
		}
		if result.Input != nil && result.Input.Tool != nil {
			got["tool_name"] = decoded[map[string]string](t, result.Input.Tool)["name"]
		}
		for name, want := range c.Expected {
			if canonical(got[name]) != canonical(want) {
				t.Errorf("%s: %s is %s, want %s", c.ID, name, canonical(got[name]), want)
			}
		}

		envelope := must(json.Marshal(result))
		if err := schema.Validate(must(jsonschema.UnmarshalJSON(bytes.NewReader(envelope)))); err != nil {
			t.Errorf("%s: %v", c.ID, err)
		}
		origin := agt.Origin{PolicyID: "p", Dispatcher: "rego", Point: c.Point, Mode: c.Mode}
		if record, err := agt.Reported(envelope, origin); err != nil || canonical(record) != canonical(result.Audit(origin)) {
			t.Errorf("%s: reported as %+v, %v", c.ID, record, err)
		}
	}
}

func TestPublishedLimits(t *testing.T) {
	limits := decoded[struct {
		Defaults map[string]int `json:"defaults"`
	}](t, testenv.ReadShared(t, "published/agt/parity/resource_limits_canonical.json")).Defaults
	if limits["max_policy_input_depth"] != agt.MaxDepth || limits["max_policy_output_bytes"] != agt.MaxVerdictBytes {
		t.Errorf("the engine's limits are %v", limits)
	}
}
