package policy

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"

	"github.com/fluxseal/fluxseal/internal/closedyaml"
	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/reason"
)

// New returns a policy with a random id that trusts nobody yet.
func New(name string) (*Policy, error) {
	return newPolicy(name, `# Who is trusted to sign, and how many must. Change it with 'fluxseal policy'.
version: 1
name: x
id: x
serial: 1 # raise it with every edit: a ledger refuses a lower serial than it has seen
keys: []
bundles:
  threshold: 1
`)
}

// ForSigner returns a policy, with the id "pinned", that trusts one signer. The root may be nil.
func ForSigner(s Signer, trustedRoot []byte) (*Policy, error) {
	empty, err := Parse([]byte(`{"version": 1, "name": "pinned"}`))
	if err != nil {
		return nil, err
	}
	return empty.Edit(func(d *Draft) error {
		if trustedRoot != nil {
			if err := d.SetTrustedRoot(trustedRoot); err != nil {
				return err
			}
		}
		return d.Add(s)
	})
}

func newPolicy(name, template string) (*Policy, error) {
	d, err := readDocument("policy", []byte(template))
	if err != nil {
		return nil, err
	}
	id := make([]byte, 8)
	rand.Read(id)
	set(d.Root(), "name", textNode(name))
	set(d.Root(), "id", textNode(hex.EncodeToString(id)))
	return d.rewrite()
}

// A Draft is the next version of a policy, while it is being edited.
type Draft struct {
	base *Policy
	doc  *document
	// entries holds the mapping of each signer, by id.
	entries map[string]*yaml.Node
	changed bool
}

// Edit returns the policy with the changes made and its serial raised. Comments are kept, and JSON
// stays JSON. If nothing changed it returns p; if the result would not be a valid policy, it refuses.
func (p *Policy) Edit(change func(*Draft) error) (*Policy, error) {
	doc, err := readDocument("policy", p.data)
	if err != nil {
		return nil, err
	}
	d := &Draft{base: p, doc: doc, entries: map[string]*yaml.Node{}}
	for _, kind := range kinds() {
		for _, item := range doc.Items(memberOf(doc.Root(), listName(kind))) {
			d.entries[memberOf(item.Node, "id").Value] = item.Node
		}
	}
	if err := change(d); err != nil {
		return nil, err
	}
	if !d.changed {
		return p, nil
	}
	set(doc.Root(), "serial", numberNode(p.serial+1))
	return doc.rewrite()
}

// Base returns the version that the draft started from.
func (d *Draft) Base() *Policy { return d.base }

// Add lists a new signer. Its kind, owner, roles and status may be left to their defaults.
func (d *Draft) Add(s Signer) error {
	s.Kind = cmp.Or(s.Kind, KindKey)
	if d.entries[s.ID] != nil {
		return reason.Refuse(Invalid, "the id %q is taken", s.ID).WithHint("give the new entry another id, and the same --owner if it replaces the old one")
	}
	if d.base.IsRevoked(s.Fingerprints()...) {
		return reason.Refuse(KeyRevoked, "%s cannot be added: the policy revokes it", s).WithHint("make a new key with 'fluxseal key generate'")
	}
	if len(s.Roles) == 0 {
		s.Roles = []Role{BundleSigner}
	}
	entry := &yaml.Node{Kind: yaml.MappingNode}
	set(entry, "id", textNode(s.ID))
	set(entry, "owner", textNode(cmp.Or(s.Owner, s.ID)))
	for _, m := range [][2]string{{"public_key", s.PublicKey.SSH()}, {"issuer", s.Issuer}, {"subject", s.Subject}, {"subject_pattern", s.SubjectPattern}} {
		if m[1] != "" {
			set(entry, m[0], textNode(m[1]))
		}
	}
	set(entry, "principals", listNode(s.Principals))
	set(entry, "roles", listNode(s.Roles))
	set(entry, "namespaces", listNode(s.Namespaces))
	set(entry, "status", textNode(string(cmp.Or(s.Status, Active))))
	set(entry, "not_before", timeNode(s.NotBefore))
	set(entry, "not_after", timeNode(s.NotAfter))
	appendItem(d.doc.Root(), listName(s.Kind), entry)
	d.entries[s.ID], d.changed = entry, true
	return nil
}

// SetTrustedRoot pins the Sigstore trusted root against which identities and timestamps are checked.
func (d *Draft) SetTrustedRoot(data []byte) error {
	data, err := text.Decode(data)
	if err != nil {
		return err
	}
	if _, err := keys.ParseTrustedRoot(data); err != nil {
		return err
	}
	value := jsontext.Value(slices.Clone(data))
	if err := value.Indent(jsontext.WithIndent("  ")); err != nil {
		return reason.Refuse(keys.InvalidTrustedRoot, "invalid trusted root: %w", err)
	}
	if root := strings.TrimSpace(string(value)) + "\n"; root != string(d.base.rootJSON) {
		set(d.doc.Root(), "trusted_root", textNode(root))
		d.changed = true
	}
	return nil
}

// Require replaces the rule for bundles.
func (d *Draft) Require(rule Rule) {
	old := d.base.bundles
	rule.MinProfile = cmp.Or(rule.MinProfile, old.MinProfile)
	change := func(differs bool, name string, value *yaml.Node) {
		if !differs {
			return
		}
		bundles := memberOf(d.doc.Root(), "bundles").Node
		if bundles == nil {
			bundles = &yaml.Node{Kind: yaml.MappingNode}
			set(d.doc.Root(), "bundles", bundles)
		}
		set(bundles, name, value)
		d.changed = true
	}
	change(rule.Threshold != old.Threshold, "threshold", numberNode(int64(rule.Threshold)))
	change(!slices.Equal(rule.Among, old.Among), "among", listNode(rule.Among))
	change(!slices.Equal(rule.Required, old.Required), "required", listNode(rule.Required))
	change(rule.MinProfile != old.MinProfile, "min_profile", textNode(string(rule.MinProfile)))
}

// Retire ends a signer's validity at the given time, unless it ends earlier already.
func (d *Draft) Retire(id string, at time.Time) error {
	entry := d.entries[id]
	if entry == nil {
		return d.base.errNoSuchSigner(id)
	}
	if at.IsZero() {
		return reason.Misuse("retiring %q needs a time", id)
	}
	if end := d.doc.time(memberOf(entry, "not_after")); end.IsZero() || at.Before(end) {
		set(entry, "not_after", timeNode(at))
		d.changed = true
	}
	return nil
}

// Suspend stops a signer from vouching for anything until [Draft.Resume].
func (d *Draft) Suspend(id string) error { return d.setStatus(id, Suspended) }

// Resume undoes [Draft.Suspend].
func (d *Draft) Resume(id string) error { return d.setStatus(id, Active) }

// Revoke stops a signer from vouching for anything, past or future. It cannot be undone.
func (d *Draft) Revoke(id string) error { return d.setStatus(id, Revoked) }

func (d *Draft) setStatus(id string, status Status) error {
	entry := d.entries[id]
	if entry == nil {
		return d.base.errNoSuchSigner(id)
	}
	written := closedyaml.Choice(d.doc.Document, memberOf(entry, "status"), Active, Suspended, Revoked)
	if s, _ := d.base.Signer(id); status != Revoked && (written == Revoked || s.Status == Revoked) {
		return reason.Refuse(KeyRevoked, "%q is revoked, which is final", id).WithHint("add a new key with 'fluxseal policy add'")
	}
	if written != status {
		set(entry, "status", textNode(string(status)))
		d.changed = true
	}
	return nil
}

// RevokeKeys revokes keys whether or not the policy lists them, such as those that an authority certified.
func (d *Draft) RevokeKeys(list ...Revocation) error {
	listed := map[string]string{}
	for _, s := range d.base.signers {
		for _, fingerprint := range s.Fingerprints() {
			listed[fingerprint] = s.ID
		}
	}
	done := map[string]bool{}
	for _, r := range list {
		name := r.Fingerprints()[0]
		if id, ok := listed[name]; ok {
			if err := d.Revoke(id); err != nil {
				return err
			}
		} else if !d.base.revoked[name] && !done[name] {
			appendItem(d.doc.Root(), "revoked_keys", textNode(r.String()))
			done[name], d.changed = true, true
		}
	}
	return nil
}

func (p *Policy) errNoSuchSigner(id string) error {
	const shown = 10
	var ids []string
	for _, s := range p.signers[:min(shown, len(p.signers))] {
		ids = append(ids, s.ID)
	}
	if more := len(p.signers) - shown; more > 0 {
		ids = append(ids, fmt.Sprintf("and %d more", more))
	}
	return reason.Refuse(NoSuchSigner, "policy %q has no signer with the id %q", p.name, id).
		WithHint("it lists %s", cmp.Or(strings.Join(ids, ", "), "nobody"))
}
