package program_test

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

func TestTimeGrammars(t *testing.T) {
	const admission, inProgram, inReport = 1, 2, 3
	for _, c := range []struct {
		text, normal string
		strictest    int
	}{
		{"2028-02-29T23:59:59.999Z", "2028-02-29T23:59:59.999Z", inReport},
		{"0000-01-01T00:00:00.000Z", "0000-01-01T00:00:00.000Z", inReport},
		{"2030-03-01T09:00:00Z", "2030-03-01T09:00:00.000Z", inProgram},
		{"2030-03-01T09:00:00.5Z", "2030-03-01T09:00:00.500Z", inProgram},
		{"1969-12-31T23:59:59.999999999Z", "1969-12-31T23:59:59.999Z", inProgram},
		{"2030-03-01T00:30:00+01:00", "2030-02-28T23:30:00.000Z", admission},
		{text: "2030-02-29T09:00:00Z"}, {text: "2030-03-01T24:00:00Z"}, {text: "2030-03-01T23:59:60Z"},
		{text: "2030-03-01t09:00:00z"}, {text: "2030-03-01T9:00:00Z"}, {text: "2030-03-01T09:00:00,5Z"},
		{text: "2030-03-01T09:00:00.Z"}, {text: "2030-03-01T09:00:00.0123456789Z"}, {text: "2030-03-01T09:00:00"},
		{text: "2030-03-01T09:00:00+24:00"}, {text: "2030-03-01T09:00:00+00:60"}, {text: "9999-12-31T23:59:59-01:00"}, {},
	} {
		for i, parse := range []func(string) (program.Time, error){program.ParseAdmissionTime, program.ParseProgramTime, program.ParseReportTime} {
			got, err := parse(c.text)
			if (err == nil) != (i < c.strictest) || err == nil && string(must(got.MarshalText())) != c.normal {
				t.Errorf("grammar %d: %q gave %v, %v", i, c.text, got, err)
			}
		}
	}
}

func TestIDsAndCAIDs(t *testing.T) {
	for id, want := range map[string]bool{
		"a": true, "9:_.@/+-Z": true, strings.Repeat("x", 512): true,
		"": false, "-a": false, "a b": false, "é": false, "a\n": false, "a`": false, "a[": false, strings.Repeat("x", 513): false,
	} {
		if program.IsID(id) != want {
			t.Errorf("IsID(%.20q) is not %v", id, want)
		}
	}
	for actionType, want := range map[string]bool{
		"x.1": true, "a-1.b2.10": true, "x": false, "1": false, ".1": false, "x.0": false, "x.01": false, "X.1": false, "1x.1": false, "x..1": false, "x.1a": false,
	} {
		if caid := "caid:1:" + actionType + ":jcs-sha256:" + strings.Repeat("A", 43); program.IsCAID(caid) != want || program.IsCAID(caid+"A") {
			t.Errorf("IsCAID of the type %q is not %v", actionType, want)
		}
	}
}

func TestExactActionFaults(t *testing.T) {
	payment := program.ActionType{Name: "pay.1", Required: []program.Field{{Name: "amount", Type: "amount-string"}, {Name: "at", Type: "timestamp"}}}
	for action, want := range map[string]string{
		`{"action_type":"pay.1","amount":"-0.50","at":"2030-03-01T09:00:00Z","n":2.0}`: "",
		`{"action_type":"Pay"}`:                                 "invalid_action_type",
		`{"action_type":"pay.2"}`:                               "unknown_action_type",
		`{"action_type":"pay.1","amount":"01","n":[0.5]}`:       "invalid_action missing_material_field:at invalid_amount:amount unsupported_number",
		`{"action_type":"pay.1","amount":1,"at":"next Monday"}`: "invalid_action mistyped_field:amount mistyped_field:at",
	} {
		_, err := program.ExactAction(jsontext.Value(action), payment)
		words := []string{string(codeOf(err))}
		if err != nil {
			for _, finding := range reason.Of(err).Findings {
				words = append(words, finding.Message)
			}
		}
		if got := strings.Join(words, " "); got != want {
			t.Errorf("%s: got %q, want %q", action, got, want)
		}
	}
}

func TestSignedFaultsAreRefused(t *testing.T) {
	p := chain(3, 2)
	node := func(body object, i int) object { return item(body, "nodes", i) }
	for says, edit := range map[string]func(object){
		`the member "audience" is missing`:         func(b object) { delete(b, "audience") },
		`unknown member "zzz"`:                     func(b object) { b["zzz"] = 1 },
		`nodes[1]: unknown member "Node_id"`:       func(b object) { node(b, 1)["Node_id"] = "x" },
		"objective_digest: must be a string":       func(b object) { b["objective_digest"] = []any{b["objective_digest"]} },
		"nodes[0].depends_on: must be an array":    func(b object) { node(b, 0)["depends_on"] = nil },
		"version: must be an integer":              func(b object) { b["version"] = "1" },
		"max_occurrences: must be an integer":      func(b object) { node(b, 0)["max_occurrences"] = 1.5 },
		"limit: must be an integer":                func(b object) { item(b, "budgets", 0)["limit"] = 1 << 53 },
		"amount: must be an integer":               func(b object) { item(node(b, 0), "charges", 0)["amount"] = -1 },
		"nodes[0].trust_program_digest: ":          func(b object) { node(b, 0)["trust_program_digest"] = "sha256:00" },
		"is not in normal form":                    func(b object) { b["issued_at"] = "2030-03-01T09:00:00Z" },
		"is after valid_from":                      func(b object) { b["issued_at"] = b["expires_at"] },
		"is not after valid_from":                  func(b object) { b["expires_at"] = b["valid_from"] },
		"must be null in version 1":                func(b object) { b["supersedes_program_digest"] = b["objective_digest"] },
		"nodes is not sorted":                      func(b object) { slices.Reverse(b["nodes"].([]any)) },
		"depends_on is not sorted":                 func(b object) { slices.Reverse(node(b, 2)["depends_on"].([]any)) },
		"charges is not sorted":                    func(b object) { slices.Reverse(node(b, 2)["charges"].([]any)) },
		`nodes lists "step-001" twice`:             func(b object) { node(b, 2)["node_id"] = "step-001" },
		"nodes: must hold 1 to 256":                func(b object) { b["nodes"] = slices.Repeat([]any{node(b, 0)}, 257) },
		"budgets: must hold 1 to 64":               func(b object) { b["budgets"] = []any{} },
		"step-001 needs step-001":                  func(b object) { item(node(b, 1), "depends_on", 0)["node_id"] = "step-001" },
		"which is not a node":                      func(b object) { item(node(b, 1), "depends_on", 0)["node_id"] = "x" },
		"which is not a budget":                    func(b object) { item(node(b, 1), "charges", 0)["budget_id"] = "a" },
		`action.mode: "profile" must be one of`:    func(b object) { node(b, 0)["action"].(object)["mode"] = "profile" },
		`action.mode: "exact" must be one of`:      func(b object) { node(b, 1)["action"].(object)["mode"] = "exact" },
		`tenant_id: "a\\\"b" must be 1 to 512 ASC`: func(b object) { b["tenant_id"] = `a"b` },
	} {
		_, err := program.Verify(resigned(sign(p).Artifact, edit), pins, expected(p))
		if _, signed := program.RefusedDigest(err); codeOf(err) != program.SchemaInvalid || !signed || !strings.Contains(err.Error(), says) {
			t.Errorf("want %q, got %v", says, err)
		}
	}
}

func TestLayoutMakesNoDifference(t *testing.T) {
	p := chain(2, 1)
	signed := sign(p)
	indented := must(jsontext.AppendFormat(nil, signed.Artifact, jsontext.WithIndent("\t")))
	for name, artifact := range map[string][]byte{
		"CRLF":     bytes.ReplaceAll(indented, []byte("\n"), []byte("\r\n")),
		"BOM":      append([]byte("\uFEFF"), indented...),
		"UTF-16":   must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(indented)),
		"numbers":  bytes.ReplaceAll(signed.Artifact, []byte(`"amount":25`), []byte(`"amount":2.50e1`)),
		"escapes":  bytes.ReplaceAll(signed.Artifact, []byte("acme"), []byte(`\u0061cme`)),
		"reversed": resigned(signed.Artifact, func(object) {}),
	} {
		if got, err := program.Verify(artifact, pins, expected(p)); err != nil || !reflect.DeepEqual(got.Signed, *signed) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestEnvelopeCodes(t *testing.T) {
	request := history(chain(1, 0))
	good := string(must(program.SignReport(t.Context(), request, issuer, signer)).Artifact)
	swap := func(old, changed string) string { return strings.Replace(good, old, changed, 1) }
	last := strings.Index(good, `"},"relying_party_id"`) - 1
	pinned := func(key string) program.Pins { return program.Pins{issuer.KeyID: program.NewPin(issuer.ID, key)} }
	p256 := must(keys.NewPublicKey(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)).Public()))
	for name, c := range map[string]struct {
		artifact string
		pins     program.Pins
		want     reason.Code
	}{
		"empty":           {"", pins, program.ArtifactShapeInvalid},
		"array":           {"[" + good + "]", pins, program.ArtifactShapeInvalid},
		"two values":      {good + good, pins, program.ArtifactShapeInvalid},
		"no proof":        {swap(`"proof"`, `"proofs"`), pins, program.ArtifactShapeInvalid},
		"no issuer":       {swap(`"issuer"`, `"issuers"`), pins, program.ArtifactShapeInvalid},
		"open issuer":     {swap(`"issuer":{`, `"issuer":{"x":1,`), pins, program.EnvelopeInvalid},
		"a program":       {string(request.Program.Artifact), pins, program.EnvelopeInvalid},
		"open proof":      {swap(`"proof":{`, `"proof":{"x":1,`), pins, program.EnvelopeInvalid},
		"two key ids":     {swap(issuer.KeyID, "other"), pins, program.EnvelopeInvalid},
		"padding":         {good[:last+1] + "==" + good[last+1:], pins, program.EnvelopeInvalid},
		"repeated member": {swap(`{`, `{"status":"REVOKED",`), pins, program.ArtifactInvalid},
		"lone surrogate":  {swap(`{`, `{"x":"\ud800",`), pins, program.ArtifactInvalid},
		"deep":            {swap(`{`, `{"x":`+strings.Repeat("[", 64)+strings.Repeat("]", 64)+`,`), pins, program.ArtifactInvalid},
		"added member":    {swap(`{`, `{"x":"\\\"}",`), pins, program.DigestMismatch},
		"other issuer":    {good, program.Pins{issuer.KeyID: {IssuerID: "other", Key: signer.Public()}}, program.IssuerUntrusted},
		"key not b64u":    {good, pinned("MC+w"), program.PinnedKeyInvalid},
		"key not DER":     {good, pinned("AAAA"), program.ArtifactInvalid},
		"key of P-256":    {good, pinned(base64.RawURLEncoding.EncodeToString(p256.SPKI())), program.PinnedKeyInvalid},
		"small-order key": {good, pinned("MCowBQYDK2VwAyEAAQ" + strings.Repeat("A", 41)), program.PinnedKeyInvalid},
		"no key":          {good, program.Pins{issuer.KeyID: {IssuerID: issuer.ID}}, program.PinnedKeyInvalid},
		"spare bits":      {good[:last] + string(good[last]+1) + good[last+1:], pins, program.SignatureInvalid},
	} {
		if _, err := program.VerifyReportOn([]byte(c.artifact), c.pins, request.Program, justGenerated); codeOf(err) != c.want {
			t.Errorf("%s: got %s (%v), want %s", name, codeOf(err), err, c.want)
		}
	}
}

func TestSignNormalizesACopy(t *testing.T) {
	p, shuffled := chain(4, 3), chain(4, 3)
	slices.Reverse(shuffled.Nodes)
	slices.Reverse(shuffled.Budgets)
	slices.Reverse(shuffled.Nodes[0].DependsOn)
	slices.Reverse(shuffled.Nodes[0].Charges)
	before := must(json.Marshal(shuffled))
	if !bytes.Equal(sign(shuffled).Artifact, sign(p).Artifact) || !bytes.Equal(before, must(json.Marshal(shuffled))) {
		t.Error("the order changed the artifact, or signing changed its input")
	}
}

type prehashingSigner struct{ keys.Signer }

func (s prehashingSigner) Sign(ctx context.Context, message []byte) ([]byte, error) {
	sum := digestOf(string(message))
	return s.Signer.Sign(ctx, sum[:])
}

func TestSignRefusesOtherSigners(t *testing.T) {
	_, err := program.Sign(t.Context(), chain(1, 0), issuer, must(keys.NewSigner(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)))))
	wantCode(t, err, keys.InvalidKey)
	_, err = program.Sign(t.Context(), chain(1, 0), issuer, prehashingSigner{signer})
	wantCode(t, err, keys.SignerUnavailable)
	_, err = program.Sign(t.Context(), chain(1, 0), program.Issuer{ID: `a","x":"b`, KeyID: "k"}, signer)
	wantCode(t, err, program.EnvelopeInvalid)
}

func TestLargestGraph(t *testing.T) {
	p := chain(program.MaxNodes, program.MaxDependencies)
	for i := len(p.Budgets); i < program.MaxBudgets; i++ {
		id := fmt.Sprintf("%0*d", program.MaxIDLength, i)
		p.Budgets = append(p.Budgets, program.Budget{ID: id, Unit: id, Limit: 1})
		for n := range p.Nodes {
			p.Nodes[n].Charges = append(p.Nodes[n].Charges, program.Charge{BudgetID: id, Amount: 1})
		}
	}
	if got := must(program.Verify(sign(p).Artifact, pins, expected(p))); len(got.Program.InOrder()) != program.MaxNodes {
		t.Error("nodes were lost")
	}
	_, err := program.Verify(make([]byte, program.MaxProgramSize+1), pins, expected(p))
	wantCode(t, err, reason.LimitExceeded)
	_, err = program.Parse(make([]byte, program.MaxProgramSize+1))
	wantCode(t, err, reason.LimitExceeded)

	// Only an action type has no limit of its own.
	p = chain(1, 0)
	p.Nodes[0].Action.CAID = strings.Replace(p.Nodes[0].Action.CAID, "tool", strings.Repeat("x", program.MaxProgramSize), 1)
	_, err = program.Sign(t.Context(), p, issuer, signer)
	wantCode(t, err, reason.LimitExceeded)
}

func TestUnsignedFormsAreClosed(t *testing.T) {
	request := history(chain(1, 0))
	p := request.Program.Program
	// The member sorts last, so all the others are read before the fault.
	opened := func(value any) []byte {
		return append(bytes.TrimSuffix(must(json.Marshal(value)), []byte("}")), `,"zzz":1}`...)
	}
	wantCode(t, new(program.Program).UnmarshalJSON(opened(p)), program.SchemaInvalid)
	wantCode(t, new(program.RuntimeState).UnmarshalJSON(opened(request.Snapshot.State)), program.RuntimeStateInvalid)

	var input object
	must(0, json.Unmarshal(must(json.Marshal(p)), &input))
	delete(input, "@version")
	delete(input, "claim_boundary")
	must(program.Parse(must(json.Marshal(input))))
	_, err := program.Parse(opened(input))
	wantCode(t, err, program.SchemaInvalid)

	p.Nodes[0].Charges[0].Amount = 0
	_, err = p.Normalized()
	wantCode(t, err, program.SchemaInvalid)
}

func TestTimesOutsideTheYearsAreNotWritten(t *testing.T) {
	for _, at := range []program.Time{-1 << 50, 1 << 50} {
		_, err := at.MarshalText()
		wantCode(t, err, program.InstantInvalid)
	}
}

func TestStorePolicyIsClosed(t *testing.T) {
	good := `{"trusted_keys":{"k":{"issuer_id":"acme","public_key":"AAAA","role":"program_authorizer","status":"ACTIVE"}}}`
	must(program.ParseStorePolicy([]byte(good)))
	for old, changed := range map[string]string{
		good: "{}", "}}}": `}},"x":1}`, `"k"`: `"k 1"`, "acme": "", "AAAA": "AA==", "ACTIVE": "active",
	} {
		if _, err := program.ParseStorePolicy([]byte(strings.Replace(good, old, changed, 1))); codeOf(err) != program.StorePolicyInvalid {
			t.Errorf("with %q for %q: got %v", changed, old, err)
		}
	}
}

func TestOnlyAKeyInGoodStandingHasAnIssuer(t *testing.T) {
	for _, c := range []struct {
		key    keys.PublicKey
		status string
		want   reason.Code
	}{
		{signer.Public(), "ACTIVE", ""},
		{signer.Public(), "REVOKED", policy.KeyRevoked},
		{signerFromSeed(reporterSeed).Public(), "ACTIVE", program.IssuerUntrusted},
	} {
		p := must(policy.Parse(fmt.Appendf(nil, "{version: 1, name: acme, serial: 1, keys: [{id: %s, owner: %s, public_key: %q, roles: [program_authorizer], status: %s}]}",
			issuer.KeyID, issuer.ID, signer.Public().SSH(), c.status)))
		if got, err := program.IssuerFor(p, c.key, policy.ProgramAuthorizer, start.Std()); codeOf(err) != c.want || (got == issuer) != (err == nil) {
			t.Errorf("got %+v, %v; want the code %q", got, err, c.want)
		}
	}
}
