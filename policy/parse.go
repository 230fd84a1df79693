package policy

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/fluxseal/fluxseal/internal/text"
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
	top := d.object(member{"a policy", d.root()},
		"version", "name", "id", "serial", "keys", "identities", "authorities", "revoked_keys", "trusted_root", "bundles")
	d.number(d.need(top, "version"), formatVersion, formatVersion)
	p := &Policy{
		data:    data,
		digest:  predicate.DigestOf(data),
		name:    d.name(d.need(top, "name")),
		serial:  d.number(top.get("serial"), 0, maxSerial),
		bundles: d.rule(top.get("bundles")),
		byID:    map[string]int{},
		byKey:   map[predicate.Digest]int{},
		revoked: map[string]bool{},
	}
	p.id = cmp.Or(d.name(top.get("id")), p.name)
	if root := d.text(top.get("trusted_root")); root != "" {
		p.rootJSON = []byte(root)
	}
	for _, item := range d.items(top.get("revoked_keys")) {
		p.addRevocation(d.revocation(item))
	}
	d.signers(top, p)
	if len(d.faults) > 0 {
		slices.SortStableFunc(d.faults, func(a, b reason.Finding) int { return a.Line - b.Line })
		return nil, reason.Refuse(Invalid, "%s has %s", d.file, text.Count(len(d.faults), "fault")).WithFindings(d.faults...)
	}
	return p, nil
}

// checkVersion runs first, because a later version may have members that this one would call faults.
func (d *document) checkVersion() error {
	if d.root().Kind != yaml.MappingNode {
		return nil
	}
	if m := (object{d.root()}).get("version"); m.Node != nil {
		if version, err := strconv.Atoi(m.Value); err == nil && version > formatVersion {
			return reason.CannotCheck(reason.Unsupported, "%s is a version %d policy, and this release reads version %d", d.file, version, formatVersion).
				WithHint("upgrade fluxseal")
		}
	}
	return nil
}

func (d *document) rule(m member) Rule {
	o := d.object(m, "threshold", "among", "required", "min_profile")
	return Rule{
		Threshold:  int(d.number(o.get("threshold"), 1, math.MaxInt32)),
		Among:      d.names(o.get("among")),
		Required:   d.names(o.get("required")),
		MinProfile: choice(d, o.get("min_profile"), predicate.Core, predicate.Enterprise),
	}
}

func (d *document) signers(top object, p *Policy) {
	holders := map[string]Signer{}
	hasRevokedKeys := len(p.revoked) > 0
	for _, kind := range kinds() {
		for _, item := range d.items(top.get(listName(kind))) {
			s, ok := d.signer(kind, item)
			if !ok {
				continue
			}
			fingerprint := s.fingerprint()
			if _, taken := p.byID[s.ID]; taken {
				d.faultf(item.Node, "the id %q is taken by another entry", s.ID)
			} else if holder, taken := holders[fingerprint]; taken {
				d.faultf(item.Node, "%s is the same signer as %s: give each signer one entry, with all its roles", s, holder)
			}
			if kind == KindIdentity && p.rootJSON == nil {
				d.faultf(item.Node, "%s needs a trusted_root in the policy: add one with --trusted-root", s)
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
	before := len(d.faults)
	own := []string{"public_key", "principals", "namespaces"}
	if kind == KindIdentity {
		own = []string{"issuer", "subject", "subject_pattern"}
	}
	o := d.object(item, slices.Concat([]string{"id", "owner"}, own, []string{"roles", "status", "not_before", "not_after"})...)
	s := Signer{
		Kind:       kind,
		ID:         d.name(d.need(o, "id")),
		Roles:      d.roles(kind, o.get("roles")),
		Status:     choice(d, o.get("status"), Active, Suspended, Revoked),
		Namespaces: d.names(o.get("namespaces")),
		NotBefore:  d.time(o.get("not_before")),
		NotAfter:   d.time(o.get("not_after")),
	}
	s.Owner = cmp.Or(d.name(o.get("owner")), s.ID)
	if !s.NotAfter.IsZero() && s.NotAfter.Before(s.NotBefore) {
		d.faultf(o.get("not_after").Node, "not_after is earlier than not_before")
	}
	if len(s.Namespaces) > 0 && !s.HasRole(CommitSigner) {
		d.faultf(o.get("namespaces").Node, "namespaces narrows the role %s, which this entry lacks", CommitSigner)
	}
	switch kind {
	case KindKey:
		s.PublicKey, s.Principals = d.publicKey(d.need(o, "public_key")), d.names(o.get("principals"))
	case KindAuthority:
		s.PublicKey, s.Principals = d.publicKey(d.need(o, "public_key")), d.names(d.need(o, "principals"))
	case KindIdentity:
		s.Issuer, s.Subject, s.SubjectPattern = d.name(d.need(o, "issuer")), d.name(o.get("subject")), d.name(o.get("subject_pattern"))
		if o.Node != nil && (s.Subject == "") == (s.SubjectPattern == "") {
			d.faultf(o.Node, "an identity needs either subject or subject_pattern")
		}
		if s.SubjectPattern != "" && !strings.ContainsFunc(s.SubjectPattern, func(r rune) bool { return r != '*' && r != '?' }) {
			d.faultf(o.Node, "subject_pattern %q would trust everyone who has an account with the issuer", s.SubjectPattern)
		}
	}
	return s, len(d.faults) == before && before < maxFaults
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
	for _, name := range d.names(m) {
		if !slices.Contains(allowed, Role(name)) {
			d.faultf(m.Node, "the role %q is not one of %v", name, allowed)
		}
		roles = append(roles, Role(name))
	}
	if slices.Contains(roles, BundleSigner) && slices.Contains(roles, ProgramAuthorizer) {
		d.faultf(m.Node, "one key may not be both %s and %s, or it could authorize the release of what it signed: use two keys", BundleSigner, ProgramAuthorizer)
	}
	return roles
}

func (d *document) publicKey(m member) (key keys.PublicKey) {
	if s := d.text(m); s != "" {
		var err error
		if key, err = keys.ParsePublicKey([]byte(s)); err != nil {
			d.faultf(m.Node, "%s: %v", m.name, err)
		}
	}
	return key
}

func (d *document) revocation(m member) (r Revocation) {
	if s := d.text(m); s != "" {
		var err error
		if r, err = parseRevocation(s); err != nil {
			d.faultf(m.Node, "%s: %v", m.name, err)
		}
	}
	return r
}
