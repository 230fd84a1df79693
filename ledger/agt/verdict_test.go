package agt_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/ledger/agt"
	"github.com/fluxseal/fluxseal/reason"
)

const (
	hiIdentity  = "sha256:433bd84fbde21d2d7b492f25e78be90b9125ea484d9cc4cdbb173718301b47e2"
	byeIdentity = "sha256:83a9f0296d272c0cec37d51395a58dd18ae2be0127733427357dff6ec883549d"
	sayBye      = `{"decision":"transform","transform":{"path":"$policy_target.text","value":"bye"}}`
)

func inputOf(target string) agt.Input {
	return agt.Input{
		Point:    agt.AgentInput,
		Target:   agt.Target{Path: "$snap.input", Value: jsontext.Value(target)},
		Snapshot: jsontext.Value(`{"input":` + target + `}`),
	}
}

func TestKnownIdentities(t *testing.T) {
	for mode, enforced := range map[agt.Mode]string{agt.Enforce: byeIdentity, agt.EvaluateOnly: hiIdentity} {
		got := agt.Evaluate(inputOf(`{ "text": "h\u0069" }`), mode, []byte(sayBye))
		if got.InputIdentity.String() != hiIdentity || got.EnforcedIdentity.String() != enforced || got.Applied != (mode == agt.Enforce) {
			t.Errorf("%s: got %s", mode, canonical(got))
		}
	}
}

var canonicalForms = map[string]string{
	`[1.0, 1e2, 1.50, -0, 0, 0.0, 1e16, 0.000001, 0.00001, 1.5e-10, -2.5E+100]`: `[1.0,100.0,1.5,-0.0,0,0.0,1e+16,1e-6,0.00001,1.5e-10,-2.5e+100]`,
	`[18446744073709551615, 18446744073709551616, -9223372036854775808]`:        `[18446744073709551615,1.8446744073709552e+19,-9223372036854775808]`,
	`{"😀": 1, "｡": 2, "b": {"z": null, "a": true}}`:                             `{"b":{"a":true,"z":null},"｡":2,"😀":1}`,
	`"\u003c&\/\u2028\u001F\n\u007f"`:                                           "\"<&/\u2028\\u001f\\n\x7f\"",
	`1e999`:                                                                     ``,
	`{"a":1,"a":2}`:                                                             ``,
	`{} {}`:                                                                     ``,
	`[1,`:                                                                       ``,
}

func TestCanonical(t *testing.T) {
	for given, want := range canonicalForms {
		if got, err := agt.Canonical([]byte(given)); string(got) != want || (err != nil) != (want == "") {
			t.Errorf("%s: got %s, %v; want %s", given, got, err, want)
		}
	}
}

func withEvidence(evidence string) []byte {
	return []byte(`{"decision":"allow","evidence":` + evidence + `}`)
}

func TestEvidenceLimit(t *testing.T) {
	for name, tc := range map[string]struct {
		before, after string
		room          int
	}{
		"plain":                              {`{"artefact":"urn:`, `"}`, 4081 - 4},
		"layout and escapes do not count":    {"{\n  \"artefact\" : \"\\u0075rn:&", "\" }", 4081 - 5},
		"bytes count, and not characters":    {`{"artefact":null,"é":"`, `"}`, 4096 - 25},
		"numbers count as the engine writes": {`{"n":1e2,"x":"`, `"}`, 4096 - 18},
	} {
		for excess, want := range []reason.Code{"", agt.PolicyOutputInvalid} {
			_, err := agt.ParseVerdict(withEvidence(tc.before + strings.Repeat("a", tc.room+excess) + tc.after))
			if codeOf(err) != want || (err != nil && !strings.Contains(err.Error(), "4097 bytes")) {
				t.Errorf("%s, %d bytes: got %v", name, 4096+excess, err)
			}
		}
	}
}

func TestEvidenceSyntax(t *testing.T) {
	for uri, valid := range map[string]bool{
		"https://proofs.example/a%20b?x=1&y=2#top": true, "urn:uuid:1234": true, "http://[::1]:80/p": true, "file:///p": true,
		"": false, "proof.smt2": false, "//host/p": false, "https://h/a b": false, "https://h/é": false, "https://h/?q=%zz": false,
		"https://h/[1]": false, "urn:a#b#c": false, "1a:b": false,
	} {
		for _, evidence := range []string{`{"artefact":"` + uri + `"}`, `{"verification_pointers":{"key":"` + uri + `"}}`} {
			if _, err := agt.ParseVerdict(withEvidence(evidence)); (err == nil) != valid {
				t.Errorf("%s: got %v", evidence, err)
			}
		}
	}
	for evidence, valid := range map[string]bool{
		`{}`: true, `null`: true, `{"artefact":null,"verification_pointers":null}`: true, `{"artefact":"sha256:00ff"}`: true,
		`{"artefact":"sha256:XYZ"}`: false, `{"artefact":"sha256:00FF"}`: false, `{"artefact":"SHA256:00ff"}`: false,
		`{"artefact":"sha256:"}`: false, `{"artefact":1}`: false, `{"verification_pointers":{"k":null}}`: false, `[]`: false,
	} {
		if _, err := agt.ParseVerdict(withEvidence(evidence)); (err == nil) != valid {
			t.Errorf("%s: got %v", evidence, err)
		}
	}
}

const wholeVerdict = `{"decision":"transform","evidence":{"artefact":"sha256:ab","solver":{"depth":18446744073709551615,"t":1.0},` +
	`"verification_pointers":{"issuer_pubkey":"https://keys.example/k?a=1&b=2"}},"message":"<m>","reason":"redacted",` +
	`"result_labels":["","pii"],"transform":{"path":"$policy_target","value":null}}`

func TestVerdictRoundTrip(t *testing.T) {
	if got := canonical(must(agt.ParseVerdict([]byte(wholeVerdict)))); got != wholeVerdict {
		t.Errorf("got %s", got)
	}
	sparse := `{"decision":"warn","reason":null,"transform":null,"result_labels":[],"score":1}`
	if got := canonical(must(agt.ParseVerdict([]byte(sparse)))); got != `{"decision":"warn"}` {
		t.Errorf("got %s", got)
	}
}

func transformOf(path string) string {
	return `{"decision":"transform","transform":{"path":` + canonical(path) + `,"value":0}}`
}

const nestedTarget = `{"a":[{"b":1},2],"x.y]":null}`

func TestTransforms(t *testing.T) {
	for path, want := range map[string]string{
		`$policy_target`:         `0`,
		`$policy_target.a[0].b`:  `{"a":[{"b":0},2],"x.y]":null}`,
		`$policy_target["a"][1]`: `{"a":[{"b":1},0],"x.y]":null}`,
		`$policy_target["x.y]"]`: `{"a":[{"b":1},2],"x.y]":0}`,
	} {
		if got := agt.Evaluate(inputOf(nestedTarget), agt.Enforce, []byte(transformOf(path))); string(got.TransformedTarget) != want {
			t.Errorf("%s: got %s", path, canonical(got))
		}
	}
}

var faults = map[reason.Code][]string{
	agt.PolicyOutputInvalid: {
		``, `null`, `[]`, `{}`, `{"decision":"ALLOW"}`, `{"decision":"deny","decision":"allow"}`,
		`{"decision":"allow","reason":1}`, `{"decision":"allow","reason":"runtime_error:new"}`, `{"decision":"allow","message":{}}`,
		`{"decision":"allow","effects":null}`, `{"decision":"allow","result_labels":[null]}`, `{"decision":"transform"}`,
		`{"decision":"allow","transform":{"path":"$snap","value":1}}`, `{"decision":"transform","transform":{"path":"$policy_target"}}`,
		`{"decision":"transform","transform":{"path":"$policy_target.none","value":1},"evidence":1}`,
		transformOf("a"), transformOf("$policy_targets"), transformOf("$policy_target."), transformOf("$policy_target[-1]"),
		transformOf("$policy_target[0"), transformOf(`$policy_target["a"`), transformOf("$policy_target.a]"), transformOf("$snap..a"),
	},
	agt.TransformTargetForbidden: {
		transformOf("$pi.snapshot"), transformOf("$tool"), `{"decision":"transform","transform":{"path":"$snap"},"evidence":1}`,
	},
	agt.TransformInvalid: {
		transformOf("$policy_target.new"), transformOf("$policy_target.a[2]"), transformOf("$policy_target.a.0"),
		transformOf("$policy_target[0]"), transformOf(`$policy_target["x.y]"].z`),
	},
	agt.ResourceLimitExceeded: {
		`{"x":` + strings.Repeat("[", agt.MaxDepth) + strings.Repeat("]", agt.MaxDepth) + `}`,
		`{"x":"` + strings.Repeat("a", agt.MaxVerdictBytes) + `"}`,
	},
}

func TestFaultsDenyWithNoEvidenceOrIdentity(t *testing.T) {
	for want, outputs := range faults {
		for _, output := range outputs {
			for _, mode := range []agt.Mode{agt.Enforce, agt.EvaluateOnly} {
				got := agt.Evaluate(inputOf(nestedTarget), mode, []byte(output))
				if canonical(got) != canonical(agt.Result{Verdict: agt.Verdict{Decision: agt.Deny, Reason: string(want), Message: got.Verdict.Message}}) {
					t.Errorf("%.100s in %s: got %s, want %s", output, mode, canonical(got), want)
				}
			}
		}
	}
}

func FuzzCanonical(f *testing.F) {
	for given := range canonicalForms {
		f.Add([]byte(given))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		once, err := agt.Canonical(data)
		if err != nil {
			return
		}
		if twice, err := agt.Canonical(once); err != nil || !bytes.Equal(once, twice) {
			t.Fatalf("%s became %s: %v", once, twice, err)
		}
		var before, after any
		if json.Unmarshal(data, &before) != nil || json.Unmarshal(once, &after) != nil || canonical(before) != canonical(after) {
			t.Fatalf("the value changed to %s", once)
		}
	})
}

func FuzzVerdict(f *testing.F) {
	f.Add(wholeVerdict)
	f.Add(transformOf(`$policy_target["a"][0].b`))
	for _, output := range faults[agt.PolicyOutputInvalid] {
		f.Add(output)
	}
	f.Fuzz(func(t *testing.T, output string) {
		result := agt.Evaluate(inputOf(nestedTarget), agt.Enforce, []byte(output))
		if result.InputIdentity != nil {
			again, err := agt.ParseVerdict([]byte(canonical(result.Verdict)))
			if err != nil || canonical(again) != canonical(result.Verdict) {
				t.Fatalf("%s does not survive a round trip: %v", canonical(result.Verdict), err)
			}
		} else if result.Verdict.Decision != agt.Deny {
			t.Fatalf("%s with no identity", result.Verdict.Decision)
		}
	})
}
