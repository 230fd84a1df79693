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

// telling ranks the reasons for which a signature did not count, by how well each explains a refusal.
var telling = [...]reason.Code{
	policy.KeyRevoked, policy.KeySuspended, policy.KeyExpired, policy.KeyNotYetValid, policy.WrongRole,
	policy.ProfileTooLow, RootMismatch, NameMismatch,
	predicate.StatementMismatch, predicate.ProofMismatch, TextChanged, predicate.PredicateTypeMismatch, predicate.StatementInvalid,
	predicate.SubjectMismatch, keys.WrongSubject, keys.WrongNamespace, keys.WrongPurpose, keys.InvalidCertificate, WrongPrincipal,
	keys.UnprovenSignature, NameUnsigned, keys.BadSignature, policy.OwnerNotAmong, DuplicateOwner, DuplicateKey,
	keys.UnknownSigner,
}

// strayRank and those after it say nothing about any trusted signer.
const strayRank = len(telling) - 1

// rank puts a claim that counted before all others.
func (c *claim) rank() int {
	if c.err == nil {
		return -1
	}
	if i := slices.Index(telling[:], reason.Of(c.err).Code); i >= 0 {
		return i
	}
	return len(telling)
}

// A shortfall is a rule that the owners who counted do not meet. It only words a verdict: whatever it
// returns is no pass.
type shortfall struct {
	unmet *reason.Error
	rule  policy.Rule
	// signed are the owners who counted, and unsigned the others who could have.
	signed, unsigned []string
}

// verdict takes the reason of the signature that tells most, or else that of the rule.
func (s shortfall) verdict(claims []*claim) error {
	if len(claims) == 0 {
		return reason.Refuse(NoSignature, "there is no signature").
			WithHint("put the signature files beside the archive, or name them with --signature")
	}
	cause := s.cause(claims)
	if cause == nil {
		return s.unmet.WithHint("%s", s.hint())
	}
	verdict := reason.Of(cause.err)
	verdict.Message = cause.report.File + ": " + verdict.Message
	if len(claims) > 1 || s.rule.Threshold > 1 {
		verdict.Message = s.unmet.Message + "; " + verdict.Message
	}
	verdict.Hint = cmp.Or(verdict.Hint, s.hint())
	return verdict
}

// cause returns nil if no signature explains the shortfall.
func (s shortfall) cause(claims []*claim) *claim {
	var refused, unchecked []*claim
	for _, c := range claims {
		switch {
		case c.err == nil:
		case !reason.IsRefusal(c.err):
			unchecked = append(unchecked, c)
		case s.isExplainedBy(c):
			refused = append(refused, c)
		}
	}
	best := mostTelling(refused)
	mightSuffice := len(unchecked) > 0 && len(s.unsigned) > 0 && len(s.signed)+len(unchecked) >= s.rule.Threshold
	// A stray that cannot be read must not hide that the only known signer is refused.
	onlySignerRefused := len(s.signed) == 0 && best != nil && best.verified != nil
	if mightSuffice && !onlySignerRefused {
		return mostTelling(unchecked)
	}
	return best
}

func (s shortfall) isExplainedBy(refused *claim) bool {
	if owner := refused.signer.Owner; s.unmet.Code == policy.RequiredOwnerMissing {
		return slices.Contains(s.rule.Required, owner) && !slices.Contains(s.signed, owner)
	}
	return len(s.signed) == 0 || refused.rank() < strayRank
}

func mostTelling(failed []*claim) *claim {
	if len(failed) == 0 {
		return nil
	}
	return slices.MinFunc(failed, func(a, b *claim) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.report.File, b.report.File))
	})
}

func (s shortfall) hint() string {
	const shown = 8
	switch {
	case len(s.unsigned) == 0:
		return "no other owner has a key that may sign bundles now; see 'fluxseal policy check'"
	case len(s.unsigned) > shown:
		return "still unsigned by " + strings.Join(s.unsigned[:shown], ", ") + " and others"
	}
	return "still unsigned by " + strings.Join(s.unsigned, ", ")
}
