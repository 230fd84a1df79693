package policy

import (
	"slices"
	"strings"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// A Rule says whose signatures a bundle needs.
type Rule struct {
	// Threshold is the number of distinct owners who must sign. It is at least 1.
	Threshold int `json:"threshold"`
	// Among lists the owners who count towards the threshold. If it is empty, all do.
	Among []string `json:"among,omitempty"`
	// Required lists owners who must sign, whether or not they count towards the threshold.
	Required []string `json:"required,omitempty"`
	// MinProfile is the lowest FLUX profile that a bundle may have.
	MinProfile predicate.Profile `json:"min_profile"`
}

// Heeds reports whether an owner's signature can help to meet the rule.
func (r Rule) Heeds(owner string) bool {
	return r.counts(owner) || slices.Contains(r.Required, owner)
}

// CheckHeeded refuses, with [OwnerNotAmong], a signer whose signature cannot help to meet the rule.
func (r Rule) CheckHeeded(s Signer) error {
	if r.Heeds(s.Owner) {
		return nil
	}
	return reason.Refuse(OwnerNotAmong, "the owner %q of %s is not among those who count", s.Owner, s)
}

func (r Rule) counts(owner string) bool { return len(r.Among) == 0 || slices.Contains(r.Among, owner) }

// CheckOwners returns nil if signatures by the given owners meet the rule. Otherwise it refuses with
// [ThresholdNotMet] or [RequiredOwnerMissing].
func (r Rule) CheckOwners(owners []string) error {
	counted := map[string]bool{}
	for _, owner := range owners {
		if r.counts(owner) {
			counted[owner] = true
		}
	}
	if needed := max(r.Threshold, 1); len(counted) < needed {
		return reason.Refuse(ThresholdNotMet, "needs signatures by %s, found %d", text.Count(needed, "owner"), len(counted))
	}
	missing := slices.DeleteFunc(slices.Clone(r.Required), func(owner string) bool { return slices.Contains(owners, owner) })
	if len(missing) > 0 {
		return reason.Refuse(RequiredOwnerMissing, "needs a signature by %s", strings.Join(missing, " and by "))
	}
	return nil
}

// CheckProfile refuses a profile below the minimum with [ProfileTooLow].
func (r Rule) CheckProfile(profile predicate.Profile) error {
	if profile.AtLeast(r.MinProfile) {
		return nil
	}
	return reason.Refuse(ProfileTooLow, "the bundle has the profile %s, and the policy asks for %s", profile, r.MinProfile).
		WithHint("a bundle is enterprise when one of its Playbacks has a scorecard")
}
