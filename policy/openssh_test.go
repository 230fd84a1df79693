package policy_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/reason"
)

func importSigners(t testing.TB, data []byte, owner string) (*policy.Policy, error) {
	signers, err := policy.ParseAllowedSigners("allowed", data)
	if err != nil {
		return nil, err
	}
	return parse(t, header).Edit(func(d *policy.Draft) error {
		_, err := d.Import(signers, owner, nil)
		return err
	})
}

var importable = []struct {
	lines           string
	allows, forbids []string // as principal/namespace
}{
	{"a,b $A comment", []string{"a/flux", "b/git"}, []string{"c/git"}},
	{"a $A\r\n# c\r\nb $A\r\n", []string{"a/flux", "b/flux"}, nil},
	{`a namespaces="git" $A`, []string{"a/git"}, []string{"a/flux", "a/file"}},
	{`a NAMESPACES="flux" $A`, []string{"a/flux"}, []string{"a/git"}},
	{`a namespaces="f*,!flux" $A`, []string{"a/file"}, []string{"a/flux", "a/git"}},
	{`a namespaces="*,!git" $A`, []string{"a/flux", "a/file"}, []string{"a/git"}},
	{`"a b" valid-after="20200101Z",valid-before="203001011200Z" $A`, []string{"a b/flux"}, []string{"a/flux"}},
	{`*@x,!root@x cert-authority $A`, []string{"a@x/flux"}, []string{"root@x/flux", "a@y/flux"}},
}

func TestImportTrustsWhatTheFileDoes(t *testing.T) {
	for _, test := range importable {
		p, err := importSigners(t, expand(test.lines), "")
		if err != nil {
			t.Fatal(test.lines, err)
		}
		s := p.Signers()[0]
		for _, probe := range slices.Concat(test.allows, test.forbids) {
			principal, namespace, _ := strings.Cut(probe, "/")
			if got := s.Allows(principal) && s.HasRole(policy.RoleFor(namespace)) && s.AllowsNamespace(namespace); got != slices.Contains(test.allows, probe) {
				t.Errorf("%s: %s is allowed: %v", test.lines, probe, got)
			}
		}
	}
}

func certificateLine(t *testing.T) string {
	signer, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	if err != nil {
		t.Fatal(err)
	}
	certificate := &ssh.Certificate{Key: signer.PublicKey(), CertType: ssh.UserCert, ValidPrincipals: []string{"a"}}
	if err := certificate.SignCert(rand.Reader, signer); err != nil {
		t.Fatal(err)
	}
	return string(ssh.MarshalAuthorizedKey(certificate))
}

func TestImportRefusesWhatItCannotState(t *testing.T) {
	for lines, want := range map[string]string{
		"$A":                                 "is not",
		`a no-touch-required $A`:             "is not one of",
		`a namespaces=git $A`:                "double quotes",
		`a namespaces="" $A`:                 "double quotes",
		`a valid-before="20300101" $A`:       "write it in UTC",
		`a valid-before="20301301Z" $A`:      "not a time",
		`a namespaces="a",namespaces="b" $A`: "twice",
		"a $A\na namespaces=\"git\" $A":      "allowed:2: an earlier line",
		`*,"!root" cert-authority $A`:        "double quote is inside",
		`"a $A`:                              "is not",
		"*,!b $A\nb $A":                      "an earlier line",
		"b $A\n*,!b $A":                      "an earlier line",
		`a namespaces="git" ` + strings.Fields(key("a").SSH())[1]: "is not",
		`a namespaces="a\b" $A`:                                   "plain value",
		`a namespaces="!flux" $A`:                                 "allows nothing",
		`, $A`:                                                    "no principal",
		"a " + certificateLine(t):                                 "is a certificate",
		"*@x $A":                                                  "who holds",
		"a $A\nb $B\na,b $C":                                      "one owner",
	} {
		if _, err := importSigners(t, expand(lines), ""); !reason.Is(err, policy.NotRepresentable) || !strings.Contains(fmt.Sprint(err, reason.Of(err).Findings), want) {
			t.Errorf("%s: got %#v, want %q", lines, reason.Of(err), want)
		}
	}
}

func TestImportMakesOnePersonOneOwner(t *testing.T) {
	p, err := importSigners(t, expand("work,home $A\nhome $B\nwork $C"), "")
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range p.Keys() {
		if s.Owner != "work" {
			t.Errorf("%s belongs to %q", s, s.Owner)
		}
	}
}

func TestImportedAuthoritiesAreOneNewOwner(t *testing.T) {
	signers, err := policy.ParseAllowedSigners("allowed", expand("*@x cert-authority $A\n*@x cert-authority $B"))
	if err != nil {
		t.Fatal(err)
	}
	p, err := parse(t, header+"authorities: [{id: security, public_key: $C, principals: [x]}]").Edit(func(d *policy.Draft) error {
		_, err := d.Import(signers, "", nil)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	if all := p.Signers(); all[1].Owner != all[2].Owner || all[1].Owner == "security" {
		t.Errorf("the owners are %q and %q", all[1].Owner, all[2].Owner)
	}
}

func TestExportLeavesOutWhoDoesNotCount(t *testing.T) {
	p := parse(t, header+`bundles: {among: [a, s]}
keys:
- {id: a, public_key: $A}
- {id: b, public_key: $B, roles: [bundle_signer, commit_signer]}
- {id: s, public_key: $C, status: SUSPENDED}`)
	allowed, err := p.AllowedSigners()
	if want := expand("a namespaces=\"flux\" $A\nb namespaces=\"*,!flux\" $B\n"); err != nil || string(allowed.Data) != string(want) {
		t.Errorf("got %s, %v", allowed.Data, err)
	}
	if pem, err := p.PEM("", time.Now()); err != nil || string(pem.Data) != string(key("a").PEM()) {
		t.Errorf("got %s, %v", pem.Data, err)
	}
	if _, err := p.PEM("b", time.Now()); !reason.Is(err, policy.OwnerNotAmong) {
		t.Error(err)
	}
}

func TestExportRefusesWhatWouldBeMisread(t *testing.T) {
	for _, entry := range []string{"id: '*'", "id: a, roles: [commit_signer], namespaces: ['git,flux']"} {
		if _, err := parse(t, header+"keys: [{public_key: $A, "+entry+"}]").AllowedSigners(); !reason.Is(err, policy.NotRepresentable) {
			t.Errorf("%s: %v", entry, err)
		}
	}
}

func TestNoKeyIsNoExportOrImport(t *testing.T) {
	for id, want := range map[string]string{"": "no key that may sign", "other": `"other"`} {
		if _, err := parse(t, header).PEM(id, time.Now()); !reason.Is(err, policy.NoSuchSigner) || !strings.Contains(err.Error(), want) {
			t.Errorf("export of %q: %v", id, err)
		}
	}
	if _, err := importSigners(t, []byte("# nobody\n"), ""); !reason.Is(err, policy.NoSuchSigner) {
		t.Errorf("import: %v", err)
	}
}

// FuzzAllowedSigners wants what is imported and exported to stay the same when that is done again.
func FuzzAllowedSigners(f *testing.F) {
	for _, test := range importable {
		f.Add(expand(test.lines))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := importSigners(t, data, "owner")
		if err != nil {
			return
		}
		first, err := p.AllowedSigners()
		if err != nil {
			return
		}
		if p, err = importSigners(t, first.Data, "owner"); err != nil {
			t.Fatalf("%s: %v", first.Data, err)
		}
		if second, _ := p.AllowedSigners(); string(second.Data) != string(first.Data) {
			t.Errorf("%s became %s", first.Data, second.Data)
		}
	})
}

// FuzzRevocations wants every key that is imported to be in the exported list.
func FuzzRevocations(f *testing.F) {
	f.Add(expand("$A\n# c\n" + key("b").Fingerprint()))
	f.Add(parse(f, header+"revoked_keys: [$A, $B]").KRL().Data)
	f.Fuzz(func(t *testing.T, data []byte) {
		list, err := policy.ParseRevocations("list", data)
		if err != nil {
			return
		}
		p, err := parse(t, header).Edit(func(d *policy.Draft) error { return d.RevokeKeys(list...) })
		if err != nil {
			t.Fatal(err)
		}
		exported, err := policy.ParseRevocations("krl", p.KRL().Data)
		for _, r := range list {
			if err != nil || !slices.ContainsFunc(exported, func(e policy.Revocation) bool { return slices.Contains(r.Fingerprints(), e.Fingerprint) }) {
				t.Errorf("%s was lost: %v", r, err)
			}
		}
	})
}

func TestNoRevocationIsLost(t *testing.T) {
	laterKRL := parse(t, header+"revoked_keys: [$A]").KRL().Data
	laterKRL[len("SSHKRL\n\x00")+3]++
	for name, test := range map[string]struct {
		list []byte
		want reason.Code
	}{
		"in a comment":         {expand("# gone\r$A\r$B\r"), policy.NotRepresentable},
		"to a stray character": {[]byte(key("a").Fingerprint() + "=!"), policy.NotRepresentable},
		"in a later format":    {laterKRL, reason.Unsupported},
	} {
		if list, err := policy.ParseRevocations("list", test.list); !reason.Is(err, test.want) {
			t.Errorf("%s: got %v, %v", name, list, err)
		}
	}
}

func TestTruncatedKRLIsRefused(t *testing.T) {
	empty, whole := parse(t, header).KRL().Data, parse(t, header+"revoked_keys: [$A, $B]").KRL().Data
	for size := 1; size < len(whole); size++ {
		if _, err := policy.ParseRevocations("krl", whole[:size]); err == nil && size != len(empty) {
			t.Errorf("%d of %d bytes were accepted", size, len(whole))
		}
	}
}
