package policy

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/fluxseal/fluxseal/internal/closedyaml"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

const (
	formatVersion = 1
	// maxSerial is the largest whole number that every JSON reader holds exactly.
	maxSerial = 1<<53 - 1
)

func kinds() []Kind { return []Kind{KindKey, KindIdentity, KindAuthority} }

// listName gives the member that lists each kind of signer.
func listName(kind Kind) string {
	switch kind {
	case KindIdentity:
		return "identities"
	case KindAuthority:
		return "authorities"
	default:
		return "keys"
	}
}

// Parse reads a policy. It refuses a faulty one with [Invalid] and a finding for each fault, and
// answers [reason.Unsupported] to a later version of the format.
func Parse(data []byte) (*Policy, error) { return ParseNamed("policy", data) }

// ParseNamed is [Parse] with a file name for its messages.
func ParseNamed(file string, data []byte) (*Policy, error) {
	d, err := readDocument(file, data)
	if err != nil {
		return nil, err
	}
	return d.policy(slices.Clone(data))
}

func (d *document) policy(data []byte) (*Policy, error) {
	if err := d.checkVersion(); err != nil {
		return nil, err
	}
	top := d.Object(member{Name: "a policy", Node: d.Root()},
		"version", "name", "id", "serial", "keys", "identities", "authorities", "revoked_keys", "trusted_root", "bundles")
	d.Number(d.Need(top, "version"), formatVersion, formatVersion)
	p := &Policy{
		data:    data,
		digest:  predicate.DigestOf(data),
		name:    d.Name(d.Need(top, "name")),
		serial:  d.Number(top.Get("serial"), 0, maxSerial),
		bundles: d.rule(top.Get("bundles")),
		byID:    map[string]int{},
		byKey:   map[predicate.Digest]int{},
		revoked: map[string]bool{},
	}
	p.id = cmp.Or(d.Name(top.Get("id")), p.name)
	if root := d.Text(top.Get("trusted_root")); root != "" {
		p.rootJSON = []byte(root)
	}
	for _, item := range d.Items(top.Get("revoked_keys")) {
		p.addRevocation(d.revocation(item))
	}
	d.signers(top, p)
	if err := d.Err(Invalid); err != nil {
		return nil, err
	}
	return p, nil
}

// checkVersion runs first, because a later version may have members that this one would call faults.
func (d *document) checkVersion() error {
	if d.Root().Kind != yaml.MappingNode {
		return nil
	}
	if m := memberOf(d.Root(), "version"); m.Node != nil {
		if version, err := strconv.Atoi(m.Value); err == nil && version > formatVersion {
			return reason.CannotCheck(reason.Unsupported, "%s is a version %d policy, and this release reads version %d", d.File, version, formatVersion).
				WithHint("upgrade fluxseal")
		}
	}
	return nil
}

func (d *document) rule(m member) Rule {
	o := d.Object(m, "threshold", "among", "required", "min_profile")
	return Rule{
		Threshold:  int(d.Number(o.Get("threshold"), 1, math.MaxInt32)),
		Among:      d.Names(o.Get("among")),
		Required:   d.Names(o.Get("required")),
		MinProfile: closedyaml.Choice(d.Document, o.Get("min_profile"), predicate.Core, predicate.Enterprise),
	}
}

func (d *document) signers(top closedyaml.Object, p *Policy) {
	holders := map[string]Signer{}
	hasRevokedKeys := len(p.revoked) > 0
	for _, kind := range kinds() {
		for _, item := range d.Items(top.Get(listName(kind))) {
			s, ok := d.signer(kind, item)
			if !ok {
				continue
			}
			fingerprint := s.fingerprint()
			if _, taken := p.byID[s.ID]; taken {
				d.Faultf(item.Node, "the id %q is taken by another entry", s.ID)
			} else if holder, taken := holders[fingerprint]; taken {
				d.Faultf(item.Node, "%s is the same signer as %s: give each signer one entry, with all its roles", s, holder)
			}
			if kind == KindIdentity && p.rootJSON == nil {
				d.Faultf(item.Node, "%s needs a trusted_root in the policy: add one with --trusted-root", s)
			}
			if s.Status == Revoked || hasRevokedKeys && p.IsRevoked(s.Fingerprints()...) {
				s.Status = Revoked
				p.addRevocation(Revocation{s.PublicKey, fingerprint})
			}
			if kind != KindIdentity {
				p.byKey[s.PublicKey.ID()] = len(p.signers)
			}
			holders[fingerprint], p.byID[s.ID] = s, len(p.signers)
			p.signers = append(p.signers, s)
		}
	}
}

func (d *document) signer(kind Kind, item member) (Signer, bool) {
	before := len(d.Faults)
	own := []string{"public_key", "principals", "namespaces"}
	if kind == KindIdentity {
		own = []string{"issuer", "subject", "subject_pattern"}
	}
	o := d.Object(item, slices.Concat([]string{"id", "owner"}, own, []string{"roles", "status", "not_before", "not_after"})...)
	s := Signer{
		Kind:       kind,
		ID:         d.Name(d.Need(o, "id")),
		Roles:      d.roles(kind, o.Get("roles")),
		Status:     closedyaml.Choice(d.Document, o.Get("status"), Active, Suspended, Revoked),
		Namespaces: d.Names(o.Get("namespaces")),
		NotBefore:  d.time(o.Get("not_before")),
		NotAfter:   d.time(o.Get("not_after")),
	}
	s.Owner = cmp.Or(d.Name(o.Get("owner")), s.ID)
	if !s.NotAfter.IsZero() && s.NotAfter.Before(s.NotBefore) {
		d.Faultf(o.Get("not_after").Node, "not_after is earlier than not_before")
	}
	if len(s.Namespaces) > 0 && !s.HasRole(CommitSigner) {
		d.Faultf(o.Get("namespaces").Node, "namespaces narrows the role %s, which this entry lacks", CommitSigner)
	}
	switch kind {
	case KindKey:
		s.PublicKey, s.Principals = d.publicKey(d.Need(o, "public_key")), d.Names(o.Get("principals"))
	case KindAuthority:
		s.PublicKey, s.Principals = d.publicKey(d.Need(o, "public_key")), d.Names(d.Need(o, "principals"))
	case KindIdentity:
		s.Issuer, s.Subject, s.SubjectPattern = d.Name(d.Need(o, "issuer")), d.Name(o.Get("subject")), d.Name(o.Get("subject_pattern"))
		if o.Node != nil && (s.Subject == "") == (s.SubjectPattern == "") {
			d.Faultf(o.Node, "an identity needs either subject or subject_pattern")
		}
		if s.SubjectPattern != "" && !strings.ContainsFunc(s.SubjectPattern, func(r rune) bool { return r != '*' && r != '?' }) {
			d.Faultf(o.Node, "subject_pattern %q would trust everyone who has an account with the issuer", s.SubjectPattern)
		}
	}
	return s, len(d.Faults) == before && s.ID != ""
}

func (d *document) roles(kind Kind, m member) []Role {
	if m.Node == nil {
		return []Role{BundleSigner}
	}
	allowed := []Role{BundleSigner, CommitSigner, ProgramAuthorizer, ReportSigner}
	switch kind {
	case KindIdentity:
		allowed = allowed[:1]
	case KindAuthority:
		allowed = allowed[:2]
	case KindKey:
	}
	var roles []Role
	for _, name := range d.Names(m) {
		if !slices.Contains(allowed, Role(name)) {
			d.Faultf(m.Node, "the role %q is not one of %v", name, allowed)
		}
		roles = append(roles, Role(name))
	}
	if slices.Contains(roles, BundleSigner) && slices.Contains(roles, ProgramAuthorizer) {
		d.Faultf(m.Node, "one key may not be both %s and %s, or it could authorize the release of what it signed: use two keys", BundleSigner, ProgramAuthorizer)
	}
	return roles
}

func (d *document) publicKey(m member) (key keys.PublicKey) {
	if s := d.Text(m); s != "" {
		var err error
		if key, err = keys.ParsePublicKey([]byte(s)); err != nil {
			d.Faultf(m.Node, "%s: %v", m.Name, err)
		}
	}
	return key
}

func (d *document) revocation(m member) (r Revocation) {
	if s := d.Text(m); s != "" {
		var err error
		if r, err = parseRevocation(s); err != nil {
			d.Faultf(m.Node, "%s: %v", m.Name, err)
		}
	}
	return r
}
