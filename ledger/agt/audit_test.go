package agt_test

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/ledger/agt"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

var solver = agt.Origin{PolicyID: "limits", Dispatcher: "smt"}

func TestRecordsHaveAllTenFields(t *testing.T) {
	for _, record := range []*agt.AuditRecord{
		agt.Decided(agt.Judgement{Action: "verify"}),
		agt.Evaluate(inputOf(`1`), agt.Enforce, nil).Audit(solver),
	} {
		members := decoded[map[string]jsontext.Value](t, []byte(canonical(record)))
		for name := range strings.FieldsSeq(`evidence_artefact verification_pointers input_identity enforced_identity
			intervention_point mode policy_id dispatcher verdict reason`) {
			if members[name] == nil {
				t.Errorf("no %s in %s", name, canonical(record))
			}
		}
		if record.Verdict != agt.Deny {
			t.Errorf("the verdict defaults to %s", record.Verdict)
		}
	}
}

func TestOwnIdentitiesCanBeRecomputed(t *testing.T) {
	action, subject := `say "é"`, predicate.DigestOf([]byte("subject"))
	args := jsontext.Value(canonical(map[string]any{"digest": subject}))
	for modelCall, in := range map[bool]agt.Input{
		false: {
			Point: agt.PreToolCall, Target: agt.Target{Kind: &action, Path: "$snap.tool_call.args", Value: args},
			Snapshot: []byte(canonical(map[string]any{"tool_call": map[string]any{"name": action, "args": args}})),
			Tool:     []byte(canonical(map[string]any{"name": action})),
		},
		true: {
			Point: agt.PreModelCall, Target: agt.Target{Kind: &action, Path: "$snap.model_request", Value: args},
			Snapshot: []byte(canonical(map[string]any{"model_request": args})),
		},
	} {
		got := agt.Decided(agt.Judgement{Action: action, ModelCall: modelCall, PolicyID: "p", Subject: subject, Allow: true})
		want := agt.Evaluate(in, agt.Enforce, withEvidence(`{"artefact":"`+subject.String()+`"}`)).
			Audit(agt.Origin{PolicyID: "p", Dispatcher: "fluxseal/" + action})
		if canonical(got) != canonical(want) {
			t.Errorf("got  %s\nwant %s", canonical(got), canonical(want))
		}
		if digest, ok := got.ArtefactDigest(); !ok || digest != subject {
			t.Errorf("the artefact is %s", got.EvidenceArtefact)
		}
	}
}

func TestReportedKeepsTheWholeEvidence(t *testing.T) {
	result := agt.Evaluate(inputOf(`"secret"`), agt.Enforce, []byte(wholeVerdict))
	stored := canonical(must(agt.Reported([]byte("\ufeff"+canonical(result)+"\r\n"), solver)))
	record := decoded[agt.AuditRecord](t, []byte(stored))
	kept := agt.Evidence{Artefact: record.EvidenceArtefact, VerificationPointers: record.VerificationPointers, Extra: record.EvidenceExtra}
	if canonical(kept) != canonical(result.Verdict.Evidence) || strings.Contains(stored, "secret") || strings.Contains(stored, "<m>") {
		t.Errorf("stored %s", stored)
	}
}

func TestReported(t *testing.T) {
	const (
		allow = `"verdict":{"decision":"allow"}`
		bye   = `"verdict":` + sayBye
		point = `,"intervention_point":"input"`
		same  = point + `,"input_identity":"` + hiIdentity + `","enforced_identity":"` + hiIdentity + `"`
		moved = point + `,"input_identity":"` + hiIdentity + `","action_identity":"` + byeIdentity + `"`
	)
	input := `,"policy_input":` + canonical(inputOf(`{"text":"hi"}`))
	for members, want := range map[string]reason.Code{
		allow + input:        "",
		allow + same:         "",
		bye + moved:          "",
		bye + moved + input:  "",
		bye + same + input:   agt.ResultInvalid,
		allow + moved:        agt.ResultInvalid,
		allow + point:        agt.ResultInvalid,
		allow:                reason.InvalidUsage,
		`"decision":"allow"`: agt.ResultInvalid,

		bye + same + input + `,"mode":"evaluate_only"`:                "",
		bye + input + `,"transformed_policy_target":{"text":"other"}`: agt.ResultInvalid,
		allow + input + `,"transformed_policy_target_applied":true`:   agt.ResultInvalid,
		allow + input + `,"intervention_point":"output"`:              agt.ResultInvalid,
		allow + input + `,"dispatcher":"tee"`:                         agt.ResultInvalid,
		allow + input + `,"mode":"audit"`:                             agt.RequestInvalid,

		`"verdict":{"decision":"deny","reason":"runtime_error:tool_unknown"}` + point:  "",
		`"verdict":{"decision":"allow","reason":"runtime_error:tool_unknown"}` + point: agt.PolicyOutputInvalid,
		`"verdict":{"decision":"allow","evidence":{"artefact":"proof"}}` + input:       agt.PolicyOutputInvalid,
	} {
		if _, err := agt.Reported([]byte("{"+members+"}"), solver); codeOf(err) != want {
			t.Errorf("%s: got %v, want %q", members, err, want)
		}
	}
	_, err := agt.Reported([]byte("{"+allow+input+"}"), agt.Origin{PolicyID: "p", Dispatcher: "fluxseal/verify"})
	if codeOf(err) != agt.ResultInvalid {
		t.Errorf("a report passes for a decision of our own: %v", err)
	}
}

func TestTelemetry(t *testing.T) {
	for decision, event := range map[agt.Decision]string{
		agt.Allow: "allowed", agt.Deny: "denied", agt.Warn: "warned", agt.Escalate: "escalated", agt.Transform: "transformed",
	} {
		var out bytes.Buffer
		record := agt.AuditRecord{
			Verdict: decision, Reason: "found a secret", EvidenceArtefact: "sha256:ab",
			VerificationPointers: map[string]string{"registry": "https://secret.example", "Key": "urn:secret"},
			EvidenceExtra:        map[string]jsontext.Value{"note": []byte(`"secret"`)},
		}
		record.Emit(t.Context(), nil)
		record.Emit(t.Context(), slog.New(slog.NewJSONHandler(&out, nil)))
		lines := bytes.Split(bytes.TrimSpace(out.Bytes()), []byte("\n"))
		if len(lines) != 2 || strings.Contains(out.String(), "secret") {
			t.Fatalf("%s: sent %s", decision, &out)
		}
		for i, name := range []string{"policy.invoked", "intervention_point." + event} {
			got := decoded[map[string]any](t, lines[i])
			if got["event_type"] != name || got["evidence_artefact"] != "sha256:ab" || got["reason_code"] != "policy_reason" ||
				canonical(got["evidence_verification_pointer_keys"]) != `["Key","registry"]` {
				t.Errorf("%s: sent %s", decision, lines[i])
			}
		}
	}
}

func BenchmarkDecided(b *testing.B) {
	for b.Loop() {
		agt.Decided(agt.Judgement{Action: "verify", PolicyID: "p", Subject: predicate.Digest{1}, Allow: true})
	}
}
