package policy_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/reason"
)

const commented = `# About the file.

version: 1
name: acme # about the name
serial: 7 # about the serial

# About the keys.
keys:
  # About a.
  - id: a
    public_key: $A # laptop
    status: ACTIVE # for now

  - {id: b, public_key: $B} # about b

bundles:
  threshold: 1 # enough
  among: [a, b] # these two
# The end.
`

func busyEdit(d *policy.Draft) error {
	d.Require(policy.Rule{Threshold: 2})
	if err := d.Add(policy.Signer{ID: "yes", PublicKey: key("c")}); err != nil {
		return err
	}
	if err := d.Suspend("a"); err != nil {
		return err
	}
	return d.Retire("b", time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
}

func TestEditChangesOnlyWhatWasAsked(t *testing.T) {
	want := string(expand(strings.NewReplacer("serial: 7", "serial: 8", "ACTIVE", "REVOKED").Replace(commented)))
	for _, lineEnd := range []string{"\n", "\r\n"} {
		p, err := parse(t, strings.ReplaceAll(commented, "\n", lineEnd)).Edit(func(d *policy.Draft) error { return d.Revoke("a") })
		if err != nil {
			t.Fatal(err)
		}
		if got := string(p.Bytes()); got != strings.ReplaceAll(want, "\n", lineEnd) {
			t.Errorf("got:\n%s", got)
		}
	}
}

func TestEditKeepsEveryComment(t *testing.T) {
	for _, source := range []string{
		commented,
		"# one\n---\n# two\n" + header + "keys: # three\n- # four\n  id: a\n  # five\n  public_key: $A\n  # six\n- {id: b, # seven\n   public_key: $B}\n# eight\n\n# nine\n...\n# ten\n",
		header + "keys: [ # one\n  {id: a, public_key: $A}, # two\n  # three\n  {id: b, public_key: $B}\n] # four\nbundles: # five\n  among: # six\n  - a # seven\n",
	} {
		p, err := parse(t, source).Edit(busyEdit)
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.Lines(source) {
			if i := strings.Index(line, "#"); i >= 0 && strings.Count(string(p.Bytes()), line[i:]) != 1 {
				t.Errorf("%q is not once in:\n%s", line[i:], p.Bytes())
			}
		}
	}
}

func TestEditKeepsJSON(t *testing.T) {
	fromJSON, err := parse(t, `{"version": 1, "name": "acme", "keys": [{"id": "a", "public_key": "$A"}, {"id": "b", "public_key": "$B"}]}`).Edit(busyEdit)
	if err != nil {
		t.Fatal(err)
	}
	fromYAML, _ := parse(t, commented).Edit(busyEdit)
	if !json.Valid(fromJSON.Bytes()) || fromJSON.Serial() != 1 || !reflect.DeepEqual(fromJSON.Signers(), fromYAML.Signers()) || !reflect.DeepEqual(fromJSON.Bundles(), fromYAML.Bundles()) {
		t.Errorf("got:\n%s\nand:\n%s", fromJSON.Bytes(), fromYAML.Bytes())
	}
}

func TestEditsNeverGiveTrustBack(t *testing.T) {
	p := parse(t, header+"keys: [{id: a, public_key: $A, not_after: 2020-01-01T00:00:00Z}, {id: b, public_key: $B}]\nrevoked_keys: [$B, $C]")
	if same, err := p.Edit(func(d *policy.Draft) error { return d.Retire("a", time.Now()) }); err != nil || same != p {
		t.Errorf("retiring again changed the policy: %v", err)
	}
	for name, change := range map[string]func(*policy.Draft) error{
		"resume":  func(d *policy.Draft) error { return d.Resume("b") },
		"suspend": func(d *policy.Draft) error { return d.Suspend("b") },
		"add":     func(d *policy.Draft) error { return d.Add(policy.Signer{ID: "c", PublicKey: key("c")}) },
	} {
		if _, err := p.Edit(change); !reason.Is(err, policy.KeyRevoked) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestEditsAtOnceLoseNothing(t *testing.T) {
	const editors = 16
	dir := t.TempDir()
	path := filepath.Join(dir, "policy.yaml")
	if _, err := policy.Create(path, "acme"); err != nil {
		t.Fatal(err)
	}
	var editing sync.WaitGroup
	for i := range editors {
		editing.Go(func() {
			id := fmt.Sprint(i)
			if _, err := policy.EditFile(t.Context(), path, func(d *policy.Draft) error { return d.Add(policy.Signer{ID: id, PublicKey: key(id)}) }); err != nil {
				t.Error(err)
			}
		})
	}
	editing.Wait()
	if p, err := policy.Load(path); err != nil || len(p.Keys()) != editors || p.Serial() != editors+1 {
		t.Fatalf("edits were lost: %v", err)
	}
	if left, _ := os.ReadDir(dir); len(left) != 1 && runtime.GOOS != "windows" {
		t.Errorf("left behind: %v", left)
	}
}

func TestEditFileFollowsALinkAndKeepsTheMode(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("needs links and modes")
	}
	dir := t.TempDir()
	target, link := filepath.Join(dir, "target"), filepath.Join(dir, "link")
	for _, err := range []error{os.WriteFile(target, expand(commented), 0o600), os.Chmod(target, 0o664), os.Symlink(target, link)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if _, err := policy.EditFile(t.Context(), link, busyEdit); err != nil {
		t.Fatal(err)
	}
	info, _ := os.Stat(target)
	if p, err := policy.Load(target); err != nil || p.Serial() != 8 || info.Mode().Perm() != 0o664 {
		t.Errorf("%v, mode %v", err, info.Mode())
	}
}

// FuzzParse wants an edit of whatever parses to change nothing but what it was asked to.
func FuzzParse(f *testing.F) {
	f.Add(expand(commented))
	f.Add(expand(`{"version": 1, "name": "n", "keys": [{"id": "a", "public_key": "$A"}], "bundles": {"among": ["a"]}}`))
	for _, test := range faulty {
		f.Add(expand(header + test.body))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		before, err := policy.Parse(data)
		if err != nil || before.IsRevoked(policy.KeyFingerprints(key("new"))...) {
			return
		}
		after, err := before.Edit(func(d *policy.Draft) error { return d.RevokeKeys(policy.Revocation{Key: key("new")}) })
		if err != nil {
			return // Refusing loses nothing.
		}
		if after.ID() != before.ID() || after.Serial() != before.Serial()+1 || len(after.Revoked()) != len(before.Revoked())+2 ||
			!reflect.DeepEqual(after.Signers(), before.Signers()) || !reflect.DeepEqual(after.Bundles(), before.Bundles()) ||
			string(after.TrustedRoot()) != string(before.TrustedRoot()) {
			t.Errorf("the edit gave:\n%s", after.Bytes())
		}
	})
}

func TestEditsNeedTheRightID(t *testing.T) {
	p := parse(t, header+"keys: [{id: a, public_key: $A}]")
	for want, edit := range map[string]func(*policy.Draft) error{
		`"a" is taken`: func(d *policy.Draft) error { return d.Add(policy.Signer{ID: "a", PublicKey: key("b")}) },
		`"typo"`:       func(d *policy.Draft) error { return d.Retire("typo", time.Now()) },
	} {
		if _, err := p.Edit(edit); !reason.IsRefusal(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
