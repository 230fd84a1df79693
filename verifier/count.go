package verifier

import (
	"cmp"
	"slices"

	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// count returns the good claims that count, one for each key and owner, and sets the others' errors.
func (v *Verifier) count(claims []*claim) (counted []*claim) {
	byKey, byOwner := map[predicate.Digest]*claim{}, map[string]*claim{}
	for _, c := range byPrecedence(v.rule, claims) {
		key, twin := c.verified.Key.ID(), byOwner[c.signer.Owner]
		// Someone who has signed in their own right does not become a second owner by getting a certificate.
		for _, principal := range c.report.Principals {
			for _, owner := range v.ownersByName()[principal] {
				if own := byOwner[owner]; own != nil && own.signer.Kind != policy.KindAuthority {
					twin = cmp.Or(twin, own)
				}
			}
		}
		switch {
		case !v.rule.Heeds(c.signer.Owner):
			c.err = v.rule.CheckHeeded(c.signer)
		case byKey[key] != nil:
			c.err = reason.Refuse(DuplicateKey, "the same key has counted already, in %s", byKey[key].report.File)
		case twin != nil:
			c.err = reason.Refuse(DuplicateOwner, "the owner %q has counted already, with %s", twin.signer.Owner, twin.signer)
		default:
			counted, byKey[key], byOwner[c.signer.Owner] = append(counted, c), c, c
		}
	}
	return counted
}

// ownersByName gives an owner the names of all its keys and identities, whatever their role or standing.
func ownersByName(signers []policy.Signer) map[string][]string {
	owners := map[string][]string{}
	for _, s := range signers {
		if s.Kind != policy.KindAuthority {
			for _, name := range append(s.Names(), s.Owner, s.Subject) {
				owners[name] = append(owners[name], s.Owner)
			}
		}
	}
	return owners
}

// byPrecedence returns the good claims in an order of its own, so that the caller's cannot matter.
func byPrecedence(rule policy.Rule, claims []*claim) []*claim {
	good := slices.DeleteFunc(slices.Clone(claims), func(c *claim) bool { return c.err != nil })
	slices.SortStableFunc(good, func(a, b *claim) int {
		return cmp.Or(
			trueFirst(a.signer.Kind != policy.KindAuthority, b.signer.Kind != policy.KindAuthority),
			trueFirst(slices.Contains(rule.Required, a.signer.Owner), slices.Contains(rule.Required, b.signer.Owner)),
			trueFirst(a.report.Retired == "", b.report.Retired == ""),
			trueFirst(a.report.Covers == CoversStatement, b.report.Covers == CoversStatement),
			cmp.Compare(a.signer.ID, b.signer.ID),
			cmp.Compare(a.report.Fingerprint, b.report.Fingerprint),
			cmp.Compare(a.report.File, b.report.File))
	})
	return good
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

func ownersOf(claims []*claim) []string {
	var owners []string
	for _, c := range claims {
		if c.err == nil {
			owners = append(owners, c.signer.Owner)
		}
	}
	slices.Sort(owners)
	return slices.Compact(owners)
}
