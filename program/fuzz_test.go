package program_test

import (
	"bytes"
	"maps"
	"reflect"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/program"
)

// FuzzPayload wants whatever parses to be written back as the canonical form of the same JSON.
func FuzzPayload(f *testing.F) {
	f.Add(must(json.Marshal(chain(2, 1))))
	f.Add(must(json.Marshal(mixed().Snapshot)))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, value := range []json.Unmarshaler{new(program.Program), new(program.ReportSnapshot)} {
			if value.UnmarshalJSON(data) == nil && !bytes.Equal(must(json.Marshal(value)), must(program.Canonicalize(data))) {
				t.Fatalf("%T does not write back what it read", value)
			}
		}
	})
}

// FuzzCanonical wants the short cut for sorted members to give what the library's whole pass does.
func FuzzCanonical(f *testing.F) {
	for _, seed := range []string{
		`{"a":{"b":1,"a":2}}`, `{"b":{"a":1},"a":2}`, `{"a":1,"a":2}`, `{"a":1,"\u0061":2}`, `{"":1,"":2}`, `{"A":1,"\n":2}`,
		`{"\ufb33":1,"\ud83d\ude00":2}`, `{"a":"}\":{","b":[{"c":1.0}]}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if !bytes.HasPrefix(data, []byte(`{"`)) {
			return
		}
		want := jsontext.Value(data).Clone()
		wantErr := want.Canonicalize()
		if got, err := program.Canonicalize(data); (err == nil) != (wantErr == nil) || err == nil && !bytes.Equal(got, want) {
			t.Fatalf("got %s, %v; want %s, %v", got, err, want, wantErr)
		}
	})
}

// FuzzVerify wants no change to an artifact to verify as anything but the program that was signed.
func FuzzVerify(f *testing.F) {
	p := chain(2, 1)
	signed := sign(p)
	f.Add(signed.Artifact)
	f.Add([]byte(`{"issuer":{},"proof":{"\\":"\""}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if got, err := program.Verify(data, pins, expected(p)); err == nil && !reflect.DeepEqual(got.Signed, *signed) {
			t.Fatalf("verified as %s", got.Artifact)
		}
	})
}

// FuzzReportBody signs whatever it is given, to reach the checks that lie behind the signature.
func FuzzReportBody(f *testing.F) {
	request := mixed()
	good := must(program.SignReport(f.Context(), request, issuer, signer)).Artifact
	f.Add(good)
	f.Fuzz(func(t *testing.T, data []byte) {
		var edited object
		if json.Unmarshal(data, &edited) != nil {
			return
		}
		delete(edited, "proof")
		artifact := resigned(good, func(body object) { clear(body); maps.Copy(body, edited) })
		verified, err := program.VerifyReportOn(artifact, pins, request.Program, justGenerated)
		if err != nil {
			return
		}
		var begun int64
		for _, bucket := range verified.Report.Nodes {
			begun += int64(len(bucket.Terminal) + len(bucket.Unresolved))
		}
		if runs := verified.Report.Budgets[1]; runs.Consumed != begun {
			t.Fatalf("%d runs began, and the budget says %d", begun, runs.Consumed)
		}
	})
}

func FuzzTime(f *testing.F) {
	f.Add("2030-03-01T09:00:00.123456+05:30")
	f.Fuzz(func(t *testing.T, s string) {
		if parsed, err := program.ParseAdmissionTime(s); err == nil && must(program.ParseReportTime(string(must(parsed.MarshalText())))) != parsed {
			t.Fatalf("%q does not survive its normal form", s)
		}
	})
}
