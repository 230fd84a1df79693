// Package policy holds the pinned key policy: who is trusted, for what, when, and how many are needed.
//
// A policy is one YAML or JSON file. It is closed, so an unknown, repeated or empty member is an
// error, and self-contained, so its bytes alone say what a verifier trusted:
//
//	version: 1
//	name: acme-releases
//	id: 7f3a9c2e51d04b86     # a ledger refuses a lower serial under the same id
//	serial: 4
//	keys:
//	  - {id: release-2027, owner: acme, public_key: ssh-ed25519 AAAA…}
//	identities:              # keyless signers, checked against trusted_root
//	  - {id: ci, issuer: https://issuer.example, subject: release@acme.example}
//	authorities:             # SSH certificate authorities
//	  - {id: staff, public_key: ssh-ed25519 AAAA…, principals: ["*@acme.example"]}
//	revoked_keys: [SHA256:…]
//	trusted_root: '{"mediaType": …}'
//	bundles: {threshold: 2, among: [acme, ci, staff], required: [acme], min_profile: core}
//
// Each entry of the three lists is a [Signer], with an owner, roles, a status and a validity window.
// A threshold counts distinct owners. No public key may appear in two entries.
//
// [Parse] returns a [Policy], which never changes and is safe for concurrent use. [Policy.Edit] and
// [EditFile] make the next version of one: they keep its comments and raise its serial.
package policy

import (
	"maps"
	"slices"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// MaxSize is the largest policy file, in bytes.
const MaxSize = 8 << 20

// A Policy is a parsed policy file.
type Policy struct {
	data     []byte
	digest   predicate.Digest
	name, id string
	serial   int64
	signers  []Signer
	bundles  Rule
	rootJSON []byte

	// These index signers.
	byID  map[string]int
	byKey map[predicate.Digest]int
	// revoked holds the fingerprints of revoked_keys and of each revoked signer.
	revoked     map[string]bool
	revocations []Revocation
}

// Load reads and parses the policy file at path.
func Load(path string) (*Policy, error) {
	data, err := files.Read(path, MaxSize)
	if err != nil {
		return nil, err
	}
	return ParseNamed(path, data)
}

// Name is what people call the policy.
func (p *Policy) Name() string { return p.name }

// ID is what all versions of the policy have in common. It defaults to the name.
func (p *Policy) ID() string { return p.id }

// Serial orders the versions of the policy.
func (p *Policy) Serial() int64 { return p.serial }

// Digest is the SHA-256 of the file as it was given.
func (p *Policy) Digest() predicate.Digest { return p.digest }

// Bytes returns the file as it was given.
func (p *Policy) Bytes() []byte { return slices.Clone(p.data) }

// CheckDigest refuses a policy that is not, byte for byte, the pinned one.
func (p *Policy) CheckDigest(pinned predicate.Digest) error {
	if p.digest == pinned {
		return nil
	}
	return reason.Refuse(DigestMismatch, "policy %q has the digest %s, not the pinned %s", p.name, p.digest, pinned).
		WithHint("review what changed in the file, line endings included, before you pin its new digest")
}

// Bundles returns what a bundle or blob must meet.
func (p *Policy) Bundles() Rule {
	rule := p.bundles
	rule.Among, rule.Required = slices.Clone(rule.Among), slices.Clone(rule.Required)
	return rule
}

// Signers returns every entry: keys, then identities, then authorities, each in the file's order.
func (p *Policy) Signers() []Signer {
	signers := make([]Signer, len(p.signers))
	for i, s := range p.signers {
		signers[i] = s.clone()
	}
	return signers
}

// Keys returns the entries of kind [KindKey], whatever their standing.
func (p *Policy) Keys() []Signer {
	return slices.DeleteFunc(p.Signers(), func(s Signer) bool { return s.Kind != KindKey })
}

// Signer returns the entry of any kind with the given id, whatever its standing.
func (p *Policy) Signer(id string) (Signer, bool) {
	i, ok := p.byID[id]
	if !ok {
		return Signer{}, false
	}
	return p.signers[i].clone(), true
}

// Key returns the key with the given id, whatever its standing.
func (p *Policy) Key(id string) (Signer, bool) {
	if s, ok := p.Signer(id); ok && s.Kind == KindKey {
		return s, true
	}
	return Signer{}, false
}

// KeyFor returns the entry that pins a public key for signing, whatever its standing.
func (p *Policy) KeyFor(key keys.PublicKey) (Signer, bool) { return p.holder(key, KindKey) }

// AuthorityFor returns the entry that pins a public key as an SSH certificate authority.
func (p *Policy) AuthorityFor(key keys.PublicKey) (Signer, bool) { return p.holder(key, KindAuthority) }

func (p *Policy) holder(key keys.PublicKey, kind Kind) (Signer, bool) {
	if i, ok := p.byKey[key.ID()]; ok && p.signers[i].Kind == kind {
		return p.signers[i].clone(), true
	}
	return Signer{}, false
}

// IdentityFor returns the one entry that governs a keyless signer. Of several that match, a revoked
// one comes first, then a suspended one, then one that spells the subject out, then the first.
func (p *Policy) IdentityFor(issuer, subject string) (Signer, bool) {
	var best Signer
	bestRank := 0
	for _, s := range p.signers {
		if !s.matchesIdentity(issuer, subject) {
			continue
		}
		rank := 1
		switch {
		case s.Status == Revoked:
			rank = 4
		case s.Status == Suspended:
			rank = 3
		case s.Subject != "":
			rank = 2
		}
		if rank > bestRank {
			best, bestRank = s, rank
		}
	}
	return best.clone(), bestRank > 0
}

// Revoked returns, sorted, the fingerprints of all that the policy revokes.
func (p *Policy) Revoked() []string { return slices.Sorted(maps.Keys(p.revoked)) }

// IsRevoked reports whether [Policy.Revoked] holds any of the fingerprints.
func (p *Policy) IsRevoked(fingerprints ...string) bool {
	return slices.ContainsFunc(fingerprints, func(fingerprint string) bool { return p.revoked[fingerprint] })
}

// TrustedRoot returns the pinned Sigstore trusted root as JSON, or nil if there is none.
func (p *Policy) TrustedRoot() []byte { return slices.Clone(p.rootJSON) }
