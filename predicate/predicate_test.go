package predicate_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

func manifestOf(fileCount int) *predicate.Manifest {
	var files predicate.Files
	for i := range fileCount {
		path := fmt.Sprintf("part-%03d", i)
		files = append(files, predicate.File{Path: path, Digest: predicate.DigestOf([]byte(path))})
	}
	return predicate.NewManifest(files, "https://example.com/schema", []string{"0.5.0"}, predicate.Attestation{
		Profile:    predicate.Enterprise,
		Scorecards: []predicate.Scorecard{{PlaybackID: "pb", Grade: "F"}},
		Validator:  predicate.Validator{Status: predicate.Green, Documents: 2},
	})
}

func statementOf(m *predicate.Manifest) *predicate.Statement {
	return &predicate.Statement{Name: "demo", Archive: predicate.DigestOf([]byte("archive")), Predicate: m.Predicate()}
}

func text(t testing.TB, claim interface{ Bytes() ([]byte, error) }) string {
	t.Helper()
	data, err := claim.Bytes()
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func edited(t *testing.T, original, from, to string) []byte {
	t.Helper()
	if !strings.Contains(original, from) {
		t.Fatalf("no %q in %s", from, original)
	}
	return []byte(strings.Replace(original, from, to, 1))
}

func codeOf(err error) reason.Code {
	if err == nil {
		return ""
	}
	return reason.Of(err).Code
}

func TestReferenceClaimsRoundTrip(t *testing.T) {
	for _, name := range []string{"telco-payment-recovery", "odd-names"} {
		manifestBytes := testenv.ReadShared(t, "published/flux/packed/"+name+".flux-manifest.json")
		m, err := predicate.ParseManifest(manifestBytes)
		if err != nil {
			t.Fatal(err)
		}
		if got := text(t, m); got != string(manifestBytes) {
			t.Errorf("%s: the manifest came out as\n%s", name, got)
		}
		archive := predicate.DigestOf(testenv.ReadShared(t, "published/flux/packed/"+name+".flux.tgz"))
		got := text(t, &predicate.Statement{Name: name, Archive: archive, Predicate: m.Predicate()})
		if got != string(testenv.ReadShared(t, "published/flux/packed/"+name+".attestation.json")) {
			t.Errorf("%s: the Statement came out as\n%s", name, got)
		}
	}
}

func TestParseManifest(t *testing.T) {
	m := manifestOf(2)
	for _, test := range []struct {
		name, from, to string
		want           reason.Code
	}{
		{"another layout", "\n  ", "\r\n\t", ""},
		{"a count as a float", `"documents": 2`, `"documents": 2.0`, ""},
		{"no generator", `"generator": "flux bundle 0.5.0",`, "", ""},
		{"a byte order mark", "{", "\ufeff{", predicate.ManifestInvalid},
		{"a repeated member", `"profile"`, `"profile": "runtime", "profile"`, predicate.ManifestInvalid},
		{"a repeated file", `"part-001"`, `"part-\u0030\u0030\u0030"`, predicate.ManifestInvalid},
		{"an unknown member", `"profile"`, `"audited": true, "profile"`, predicate.ManifestInvalid},
		{"a member in another case", `"profile"`, `"Profile"`, predicate.ManifestInvalid},
		{"null", `"profile"`, `"seam": null, "profile"`, predicate.ManifestInvalid},
		{"an empty list", `"profile"`, `"seam": [], "profile"`, predicate.ManifestInvalid},
		{"a missing zero", `"credibility": 0.0,`, "", predicate.ManifestInvalid},
		{"a count as text", `"documents": 2`, `"documents": "2"`, predicate.ManifestInvalid},
		{"another version", `"manifestVersion": 1`, `"manifestVersion": 2`, predicate.ManifestInvalid},
		{"upper-case hex", m.MerkleRoot.Hex(), strings.ToUpper(m.MerkleRoot.Hex()), predicate.ManifestInvalid},
		{"a renamed file", "part-001", "part-002", predicate.MerkleRootMismatch},
	} {
		if _, err := predicate.ParseManifest(edited(t, text(t, m), test.from, test.to)); codeOf(err) != test.want {
			t.Errorf("%s: got %v, want %q", test.name, err, test.want)
		}
	}
	if _, err := predicate.ParseManifest([]byte(text(t, manifestOf(0)))); !reason.Is(err, predicate.ManifestInvalid) {
		t.Errorf("no files: %v", err)
	}
}

func TestACountIsAWholeNumber(t *testing.T) {
	for _, spelling := range []string{`"2"`, "2.5", "-2", "2147483648"} {
		if count := new(predicate.Count); count.UnmarshalJSON([]byte(spelling)) == nil {
			t.Errorf("%s was read as %d", spelling, *count)
		}
	}
}

func TestStatementMustSayWhatTheArchiveDoes(t *testing.T) {
	actual := statementOf(manifestOf(3))
	plain, other := text(t, actual), predicate.DigestOf(nil).Hex()
	nested := fmt.Sprintf(`{"_type":"https://in-toto.io/Statement/v0.1","predicateType":%q,"subject":[{"name":"download.tgz","digest":{"sha256":%q}}],"predicate":%s}`,
		predicate.Type, actual.Archive.Hex(), plain)
	for _, test := range []struct {
		name, statement, from, to string
		want                      reason.Code
	}{
		{"as written", plain, "", "", ""},
		{"nested", nested, "", "", ""},
		{"an integer for a float", plain, "0.0", "0", ""},
		{"nested in one about another archive", nested, actual.Archive.Hex(), other, predicate.SubjectMismatch},
		{"nested in one of another type", nested, predicate.Type, "https://example.com/x", predicate.PredicateTypeMismatch},
		{"another archive", plain, actual.Archive.Hex(), other, predicate.SubjectMismatch},
		{"another name", plain, "demo.flux", "prod.flux", predicate.SubjectMismatch},
		{"no archive's name", plain, ".flux.tgz", "", predicate.SubjectMismatch},
		{"a second subject", plain, "}\n  ]\n}", `},{"name":"b","digest":{"sha256":"` + other + `"}}]}`, predicate.SubjectMismatch},
		{"a second digest", plain, `"sha256": "`, `"sha1": "` + other[:40] + `", "sha256": "`, predicate.SubjectMismatch},
		{"another predicate type", plain, predicate.Type, "https://slsa.dev/provenance/v1", predicate.PredicateTypeMismatch},
		{"no Statement", plain, "Statement/v1", "Link/v1", predicate.StatementInvalid},
		{"a further claim", plain, `"profile"`, `"audited": true, "profile"`, predicate.StatementInvalid},
		{"a further member", plain, `"_type"`, `"approved": true, "_type"`, predicate.StatementInvalid},
		{"a missing claim", plain, `"fileCount": 3,`, "", predicate.StatementInvalid},
		{"another count", plain, `"fileCount": 3`, `"fileCount": 4`, predicate.StatementMismatch},
		{"another root", plain, actual.Predicate.MerkleRoot.Hex(), other, predicate.StatementMismatch},
		{"a better grade", plain, `"F"`, `"A"`, predicate.StatementMismatch},
		{"another profile", plain, "enterprise", "runtime", predicate.StatementMismatch},
	} {
		signed, err := predicate.ParseStatement(edited(t, test.statement, test.from, test.to))
		if err == nil {
			err = signed.Check(actual)
		}
		if codeOf(err) != test.want {
			t.Errorf("%s: got %v, want %q", test.name, err, test.want)
		}
	}
}

func TestAStatementNamesItsArchiveBySHA256(t *testing.T) {
	if _, err := predicate.ParseStatement(edited(t, text(t, statementOf(manifestOf(1))), `"sha256"`, `"sha3_256"`)); !reason.Is(err, predicate.SubjectMismatch) {
		t.Errorf("got %v", err)
	}
}

func TestLongListsAreRefusedBeforeTheyAreDecoded(t *testing.T) {
	list := "[" + strings.Repeat("{},", 5000) + "{}]"
	_, manifestErr := predicate.ParseManifest([]byte(`{"attestation":{"seam":` + list + `}}`))
	_, statementErr := predicate.ParseStatement([]byte(`{"subject":` + list + `}`))
	_, proofErr := predicate.ParseProof([]byte(`{"signatures":` + list + `}`))
	for _, err := range []error{manifestErr, statementErr, proofErr} {
		if !reason.IsRefusal(err) || !strings.Contains(err.Error(), "items") {
			t.Errorf("got %v", err)
		}
	}

	m := manifestOf(1)
	m.Attestation.Scorecards = slices.Repeat([]predicate.Scorecard{{PlaybackID: "a", Grade: "A", Credibility: predicate.Credibility{Integer: true}}}, 5000)
	if _, err := predicate.ParseManifest([]byte(strings.NewReplacer("  ", "", "\n", "", ": ", ":").Replace(text(t, m)))); err != nil {
		t.Errorf("the densest true manifest: %v", err)
	}
}

func TestProofsHoldOnlyForTheirFile(t *testing.T) {
	for size := 1; size <= 17; size++ {
		m := manifestOf(size)
		statement := statementOf(m)
		for _, file := range m.Files {
			made, err := m.Prove(file.Path)
			if err != nil {
				t.Fatal(err)
			}
			proof, err := predicate.ParseProof([]byte(text(t, made)))
			if err != nil {
				t.Fatal(err)
			}
			if err := proof.Check(file.Digest, statement); err != nil {
				t.Errorf("%s of %d: %v", file.Path, size, err)
			}
			moved := *proof
			moved.Path += "x"
			for name, err := range map[string]error{
				"other contents": proof.Check(predicate.DigestOf(nil), statement),
				"another path":   moved.Check(file.Digest, statement),
				"another bundle": proof.Check(file.Digest, statementOf(manifestOf(size+1))),
			} {
				if !reason.Is(err, predicate.ProofMismatch) {
					t.Errorf("%s of %d with %s: %v", file.Path, size, name, err)
				}
			}
		}
	}
}

// FuzzParse holds that whatever is accepted can be written, and then reads back the same.
func FuzzParse(f *testing.F) {
	m := manifestOf(3)
	proof, _ := m.Prove("part-001")
	for _, seed := range []string{text(f, m), text(f, statementOf(m)), text(f, proof)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		roundTrip(t, data, predicate.ParseManifest)
		roundTrip(t, data, predicate.ParseStatement)
		roundTrip(t, data, predicate.ParseProof)
	})
}

func roundTrip[T interface{ Bytes() ([]byte, error) }](t *testing.T, data []byte, parse func([]byte) (T, error)) {
	first, err := parse(data)
	if err != nil {
		if !reason.IsRefusal(err) {
			t.Fatalf("not a refusal: %v", err)
		}
		return
	}
	written := []byte(text(t, first))
	if second, err := parse(written); err != nil || !bytes.Equal([]byte(text(t, second)), written) {
		t.Fatalf("%s does not read back: %v", written, err)
	}
}

func ExampleManifest_Prove() {
	report := predicate.DigestOf([]byte("all checks passed\n"))
	manifest := predicate.NewManifest(predicate.Files{
		{Path: "customers.csv", Digest: predicate.DigestOf([]byte("confidential\n"))},
		{Path: "report.txt", Digest: report},
	}, "", nil, predicate.Attestation{})
	statement := &predicate.Statement{Predicate: manifest.Predicate()}

	proof, _ := manifest.Prove("report.txt")
	fmt.Println(proof.Check(report, statement))
	fmt.Println(reason.Of(proof.Check(predicate.DigestOf([]byte("edited\n")), statement)).Code)
	// Output:
	// <nil>
	// proof_mismatch
}
