package verifier

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// count returns the good claims that count, one for each key and owner, and sets the others' errors.
// It takes them in an order of its own, so that the caller's cannot matter.
func count(rule policy.Rule, claims []*claim) []*claim {
	good := slices.DeleteFunc(slices.Clone(claims), func(c *claim) bool { return c.err != nil })
	slices.SortStableFunc(good, func(a, b *claim) int {
		return cmp.Or(
			trueFirst(a.signer.Kind == policy.KindKey, b.signer.Kind == policy.KindKey),
			trueFirst(slices.Contains(rule.Required, a.signer.Owner), slices.Contains(rule.Required, b.signer.Owner)),
			trueFirst(a.report.Retired == "", b.report.Retired == ""),
			trueFirst(a.report.Covers == CoversStatement, b.report.Covers == CoversStatement),
			cmp.Compare(a.signer.ID, b.signer.ID),
			cmp.Compare(a.report.Fingerprint, b.report.Fingerprint),
			cmp.Compare(a.report.File, b.report.File))
	})
	var counted []*claim
	byKey, byOwner, byName := map[predicate.Digest]*claim{}, map[string]*claim{}, map[string]*claim{}
	for _, c := range good {
		key, twin := c.verified.Key.ID(), byOwner[c.signer.Owner]
		for _, principal := range c.report.Principals {
			// Someone with a key in the policy does not become a second owner by getting a certificate.
			twin = cmp.Or(twin, byName[principal])
		}
		switch {
		case !rule.Heeds(c.signer.Owner):
			c.err = errNotAmong(c.signer)
		case byKey[key] != nil:
			c.err = reason.Refuse(DuplicateKey, "the same key has counted already, in %s", byKey[key].report.File)
		case twin != nil:
			c.err = reason.Refuse(DuplicateOwner, "the owner %q has counted already, with %s", twin.signer.Owner, twin.signer)
		default:
			byKey[key], byOwner[c.signer.Owner] = c, c
			if c.signer.Kind == policy.KindKey {
				for _, name := range append(c.signer.Names(), c.signer.Owner) {
					byName[name] = c
				}
			}
			counted = append(counted, c)
		}
	}
	return counted
}

func errNotAmong(s policy.Signer) error {
	return reason.Refuse(OwnerNotAmong, "the owner %q of %s is not among those who count", s.Owner, s)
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

// telling ranks the reasons for which a signature did not count, by how well each explains a refusal.
var telling = [...]reason.Code{
	policy.KeyRevoked, policy.KeySuspended, policy.KeyExpired, policy.KeyNotYetValid, policy.WrongRole,
	predicate.StatementMismatch, predicate.ProofMismatch, TextChanged, predicate.PredicateTypeMismatch, predicate.StatementInvalid,
	predicate.SubjectMismatch, keys.WrongSubject, keys.WrongNamespace, keys.WrongPurpose, keys.InvalidCertificate, WrongPrincipal,
	keys.UnprovenSignature, NameUnsigned, keys.BadSignature, OwnerNotAmong, DuplicateOwner, DuplicateKey,
	// From here on, a reason says nothing about any trusted signer.
	keys.UnknownSigner,
}

func rank(c *claim) int {
	if i := slices.Index(telling[:], reason.Of(c.err).Code); i >= 0 {
		return i
	}
	return len(telling)
}

// explain turns an unmet rule into the verdict, under the reason of the signature that tells most.
func (m moment) explain(unmet error, claims []*claim, owners []string) error {
	shortfall := reason.Of(unmet)
	missing := slices.DeleteFunc(m.policy.Owners(m.now), func(owner string) bool { return slices.Contains(owners, owner) })
	if len(missing) > 0 {
		const shown = 8
		if len(missing) > shown {
			missing = append(missing[:shown], "and others")
		}
		shortfall.Hint = "still unsigned by " + strings.Join(missing, ", ")
	} else {
		shortfall.Hint = "no other owner has a key that may sign bundles now; see 'fluxseal policy check'"
	}
	if len(claims) == 0 {
		return reason.Refuse(NoSignature, "there is no signature").
			WithHint("put the signature files beside the archive, or name them with --signature")
	}

	failed := slices.DeleteFunc(slices.Clone(claims), func(c *claim) bool { return c.err == nil })
	slices.SortStableFunc(failed, func(a, b *claim) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a.report.File, b.report.File)) })
	unchecked := slices.DeleteFunc(slices.Clone(failed), func(c *claim) bool { return reason.IsRefusal(c.err) })
	var cause *claim
	switch rule := m.policy.Bundles(); {
	case len(unchecked) > 0 && len(missing) > 0 && len(owners)+len(unchecked) >= rule.Threshold && (failed[0].verified == nil || len(owners) > 0):
		cause = unchecked[0] // It might have been enough.
	case len(failed) == len(unchecked):
		return shortfall
	default:
		cause = failed[slices.IndexFunc(failed, func(c *claim) bool { return reason.IsRefusal(c.err) })]
		unexplained := rank(cause) >= len(telling)-1
		if len(owners) > 0 && unexplained || shortfall.Code == policy.RequiredOwnerMissing && !slices.Contains(missingRequired(rule, owners), cause.signer.Owner) {
			return shortfall
		}
	}
	verdict := reason.Of(cause.err)
	if len(claims) > 1 || m.policy.Bundles().Threshold > 1 {
		verdict.Message = shortfall.Message + "; " + cause.report.File + ": " + verdict.Message
	} else {
		verdict.Message = cause.report.File + ": " + verdict.Message
	}
	verdict.Hint = cmp.Or(verdict.Hint, shortfall.Hint)
	return verdict
}

func missingRequired(rule policy.Rule, owners []string) []string {
	return slices.DeleteFunc(rule.Required, func(owner string) bool { return slices.Contains(owners, owner) })
}
