package policy_test

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/reason"
)

// key returns the same key for the same name.
func key(name string) keys.PublicKey {
	seed := sha256.Sum256([]byte(name))
	public, err := keys.NewPublicKey(ed25519.NewKeyFromSeed(seed[:]).Public())
	if err != nil {
		panic(err)
	}
	return public
}

// expand puts keys in the place of $A, $B and $C.
func expand(s string) []byte {
	return []byte(strings.NewReplacer("$A", key("a").SSH(), "$B", key("b").SSH(), "$C", key("c").SSH()).Replace(s))
}

func parse(t testing.TB, s string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse(expand(s))
	if err != nil {
		t.Fatal(err, reason.Of(err).Findings)
	}
	return p
}

const header = "version: 1\nname: acme\n"

func TestDefaults(t *testing.T) {
	p := parse(t, header+"keys:\n- {id: 0123, public_key: $A}")
	want := policy.Signer{Kind: policy.KindKey, ID: "0123", Owner: "0123", Roles: []policy.Role{policy.BundleSigner}, Status: policy.Active, PublicKey: key("a")}
	if got, _ := p.Key("0123"); !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v", got)
	}
	if rule := p.Bundles(); p.ID() != "acme" || rule.Threshold != 1 || rule.MinProfile != "core" {
		t.Errorf("id %q, rule %+v", p.ID(), rule)
	}
	p.Keys()[0].Roles[0] = policy.ProgramAuthorizer
	if p.Keys()[0].HasRole(policy.ProgramAuthorizer) {
		t.Error("a caller changed the policy")
	}
}

func TestSpellingsAgree(t *testing.T) {
	clean := header + "keys:\n  - id: a\n    public_key: $A\n    not_after: 2030-01-01T00:00:00Z\n"
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(expand(clean))
	want := parse(t, clean).Signers()
	for name, spelling := range map[string]string{
		"crlf":      strings.ReplaceAll(clean, "\n", "\r\n"),
		"cr":        strings.ReplaceAll(clean, "\n", "\r"),
		"bom":       "\ufeff" + clean,
		"utf-16":    string(wide),
		"markers":   "---\n" + clean + "---\n",
		"offset":    strings.Replace(clean, "T00:00:00Z", " 01:00:00+01:00", 1),
		"base64url": strings.Replace(clean, "$A", base64.RawURLEncoding.EncodeToString(key("a").SPKI()), 1),
		"pem":       strings.Replace(clean, "$A", fmt.Sprintf("%q", key("a").PEM()), 1),
		"json":      "{\n\t\"version\": 1,\n\t\"name\": \"ac\\u006de\",\n\t\"keys\": [{\"id\": \"a\", \"public_key\": \"$A\", \"not_after\": \"2030-01-01T00:00:00Z\"}]\n}",
	} {
		if got := parse(t, spelling).Signers(); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %#v", name, got)
		}
	}
}

func TestJSONIsReadAsJSON(t *testing.T) {
	p := parse(t, `{"version":1,"name":"a\/b \ud83d\udd11","keys":[{"id":"true","public_key":"$A"}]}`)
	edited, err := p.Edit(func(d *policy.Draft) error { return d.Suspend("true") })
	if err != nil || edited.Name() != "a/b \U0001F511" || !strings.Contains(string(edited.Bytes()), `"id": "true"`) {
		t.Fatalf("got %+v, %v", edited, err)
	}
	_, err = policy.Parse([]byte("{\"version\": 1,\n\"name\": null,\n\"version\": 1}"))
	if got := fmt.Sprint(reason.Of(err).Findings); !strings.Contains(got, ":2: name has no value") || !strings.Contains(got, ":3: version is given twice") {
		t.Error(got)
	}
}

func TestNoMemberHidesInAComment(t *testing.T) {
	for _, lineEnd := range "\r\u0085\u2028\u2029" {
		_, err := policy.Parse(expand(header + "# none" + string(lineEnd) + "keys: [{id: a, public_key: $A}]\n"))
		if !reason.Is(err, policy.Invalid) || !strings.Contains(err.Error(), "line 3") {
			t.Errorf("%U: %v", lineEnd, err)
		}
	}
}

var faulty = []struct{ body, want string }{
	{"treshold: 2", `:3: a policy has no member "treshold"`},
	{"name: again", ":3: name is given twice"},
	{"bundles: {threshold: 0}", "not a whole number"},
	{"bundles: {threshold: 010}", "not a whole number"},
	{"bundles: {threshold: }", "threshold has no value"},
	{"bundles:", "bundles has no value"},
	{"bundles: {among: []}", "among is empty"},
	{"bundles: {required: a}", "must be a list"},
	{"bundles: {min_profile: runtime}", "not one of"},
	{"keys: [{id: a}]", "public_key is missing"},
	{"keys: [~]", "has no value"},
	{"keys: [{id: a, public_key: junk}]", "not a public key"},
	{"keys: [{id: a, public_key: $A, status: revoked}]", "not one of"},
	{"keys: [{id: a, public_key: $A, roles: []}]", "roles is empty"},
	{"keys: [{id: a, public_key: $A, roles: [bundle_signer, program_authorizer]}]", "may not be both"},
	{"keys: [{id: a, public_key: $A, not_after: 2030-01-01}]", "with its zone"},
	{"keys: [{id: a, public_key: $A, not_after: 0001-01-01T00:00:00Z}]", "since 1970"},
	{"keys: [{id: a, public_key: $A, not_after: '9999-12-31T23:00:00-02:00'}]", "since 1970"},
	{"keys: [{id: a, public_key: $A, not_before: 2031-01-01T00:00:00Z, not_after: 2030-01-01T00:00:00Z}]", "earlier than"},
	{"keys: [{id: a, public_key: $A, owner: \"a\\u200b\"}]", "invisible"},
	{"keys: [{id: a, public_key: $A, namespaces: [git]}]", "lacks"},
	{"keys: [{id: a, public_key: $A, principals: [!root x]}]", "has the tag"},
	{"keys: [{id: a, public_key: $A}, {id: a, public_key: $B}]", "is taken"},
	{"keys: [{id: a, public_key: $A}, {id: b, public_key: $A}]", "same signer"},
	{"keys: [{id: a, public_key: $A}]\nauthorities: [{id: b, public_key: $A, principals: [x]}]", "same signer"},
	{"keys: [{id: &x a, owner: *x, public_key: $A}]", "is an alias"},
	{"keys: [{<<: {status: ACTIVE}, id: a, public_key: $A}]", `no member "<<"`},
	{"authorities: [{id: a, public_key: $A}]", "principals is missing"},
	{"identities: [{id: a, issuer: i, subject: s}]", "needs a trusted_root"},
	{"identities: [{id: a, issuer: i}]", "either subject or"},
	{"identities: [{id: a, issuer: i, subject_pattern: '*'}]", "would trust everyone"},
	{"identities: [{id: a, issuer: i, subject: s, roles: [program_authorizer]}]", "not one of"},
	{"revoked_keys: [SHA256:abc]", "not a fingerprint"},
	{"# harmless\u2028keys: [{id: a, public_key: $A}]", "U+2028"},
	{"---\nkeys: []", "second document"},
	{"keys: [", "is not a policy"},
}

func TestFaults(t *testing.T) {
	for _, test := range faulty {
		p, err := policy.Parse(expand(header + test.body))
		if p != nil || !reason.Is(err, policy.Invalid) || !strings.Contains(fmt.Sprint(err, reason.Of(err).Findings), test.want) {
			t.Errorf("%s: got %#v, want %q", test.body, reason.Of(err), test.want)
		}
	}
	if _, err := policy.Parse(make([]byte, policy.MaxSize+1)); !reason.Is(err, reason.LimitExceeded) {
		t.Errorf("past the limit: %v", err)
	}
}

func TestStanding(t *testing.T) {
	from := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	until := from.AddDate(1, 0, 0)
	for _, test := range []struct {
		status policy.Status
		role   policy.Role
		at     time.Time
		want   reason.Code
	}{
		{policy.Active, policy.BundleSigner, from, ""},
		{policy.Active, policy.BundleSigner, until, ""},
		{policy.Active, policy.BundleSigner, from.Add(-1), policy.KeyNotYetValid},
		{policy.Active, policy.BundleSigner, until.Add(1), policy.KeyExpired},
		{policy.Active, policy.CommitSigner, until.Add(1), policy.WrongRole},
		{policy.Suspended, policy.BundleSigner, until.Add(1), policy.KeySuspended},
		{policy.Revoked, policy.BundleSigner, until.Add(1), policy.KeyRevoked},
		{"", policy.BundleSigner, from, policy.KeySuspended},
	} {
		s := policy.Signer{Roles: []policy.Role{policy.BundleSigner}, Status: test.status, NotBefore: from, NotAfter: until}
		if err := s.Check(test.role, test.at); (err == nil) != (test.want == "") || err != nil && !reason.Is(err, test.want) {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}

func TestRevokedKeysOverrideAnEntry(t *testing.T) {
	for _, listed := range []string{"$A", key("a").Fingerprint()} {
		p := parse(t, header+"keys: [{id: a, public_key: $A}, {id: b, public_key: $B}]\nrevoked_keys: ["+listed+"]")
		if all := p.Keys(); all[0].Status != policy.Revoked || all[1].Status != policy.Active || !p.IsRevoked(key("a").ID().String()) {
			t.Errorf("%s: %#v", listed, all)
		}
	}
}

func TestAnAuthorityIsNoKey(t *testing.T) {
	p := parse(t, header+"keys: [{id: a, public_key: $A}]\nauthorities: [{id: b, public_key: $B, principals: [x]}]")
	_, signs := p.KeyFor(key("b"))
	if _, certifies := p.AuthorityFor(key("a")); signs || certifies {
		t.Errorf("the authority signs: %v; the key certifies: %v", signs, certifies)
	}
}

func TestIdentityFor(t *testing.T) {
	p := parse(t, header+`trusted_root: x
identities:
- {id: tags, issuer: i, subject_pattern: "repo/*@v?"}
- {id: exact, issuer: i, subject: "repo/a@v1"}
- {id: shadowed, issuer: i, subject: "repo/old@v1"}
- {id: banned, issuer: i, subject_pattern: "repo/old*", status: REVOKED}
- {id: paused-exact, issuer: i, subject: "repo/wip@v1"}
- {id: paused, issuer: i, subject_pattern: "repo/wip*", status: SUSPENDED}
- {id: literal, issuer: i, subject: "*"}`)
	for subject, want := range map[string]string{
		"repo/a/b@v2": "tags", "repo/a@v1": "exact", "repo/old@v1": "banned", "repo/wip@v1": "paused",
		"*": "literal", "repo/a@v10": "", "xrepo/a@v2": "",
	} {
		if got, _ := p.IdentityFor("i", subject); got.ID != want {
			t.Errorf("%s: got %q, want %q", subject, got.ID, want)
		}
		if _, ok := p.IdentityFor("other", subject); ok {
			t.Errorf("%s matched under another issuer", subject)
		}
	}
}

func TestWarnings(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for body, want := range map[string][]string{
		"keys: [{id: a, public_key: $A, not_after: 2030-03-01T00:00:00Z}]":                            nil,
		"keys: [{id: a, public_key: $A, not_after: 2030-01-20T00:00:00Z}]":                            {"expires at", "once those keys expire"},
		"keys: [{id: a, public_key: $A}, {id: b, owner: a, public_key: $B}]\nbundles: {threshold: 2}": {"cannot be met"},
		"keys: [{id: a, public_key: $A}, {id: b, owner: A, public_key: $B}]":                          {"count as two"},
		"keys: [{id: \u00e9, public_key: $A}, {id: e\u0301, public_key: $B}]":                         {"count as two"},
		"keys: [{id: a, public_key: $A}]\nbundles: {required: [b]}":                                   {"has no entry", "cannot be met"},
	} {
		got := parse(t, header+body).Warnings(now)
		if len(got) != len(want) {
			t.Fatalf("%s: got %v, want %q", body, got, want)
		}
		for i := range got {
			if !strings.Contains(got[i].Message, want[i]) {
				t.Errorf("%s: got %v, want %q", body, got[i], want[i])
			}
		}
	}
}

func BenchmarkParseThousandKeys(b *testing.B) {
	data := []byte(header + "keys:\n")
	for i := range 1000 {
		data = fmt.Appendf(data, "  - id: key-%d\n    owner: owner-%[1]d\n    public_key: %s\n    roles: [bundle_signer]\n    status: ACTIVE\n", i, key(fmt.Sprint(i)).SSH())
	}
	for b.Loop() {
		if _, err := policy.Parse(data); err != nil {
			b.Fatal(err)
		}
	}
}
