package policy

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/unicode/norm"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/reason"
)

// expiryNotice is how long before a signer's not_after time [Policy.Warnings] starts to mention it.
const expiryNotice = 30 * 24 * time.Hour

// Warnings lists what is valid but likely to be a mistake, or to stop releases soon.
func (p *Policy) Warnings(now time.Time) []reason.Finding {
	var warnings []reason.Finding
	warnf := func(fix, format string, args ...any) {
		warnings = append(warnings, reason.Finding{Message: fmt.Sprintf(format, args...), Fix: fix})
	}
	spellings, owners := map[string]string{}, map[string]bool{}
	for _, s := range p.signers {
		if left := s.NotAfter.Sub(now); s.Status == Active && left > 0 && left <= expiryNotice {
			warnf("add its successor with the same owner", "%s expires at %s", s, formatTime(s.NotAfter))
		}
		spelling := strings.ToLower(norm.NFKC.String(s.Owner))
		if other, seen := spellings[spelling]; seen && !owners[s.Owner] {
			warnf("spell them alike if they are one", "the owners %q and %q count as two", other, s.Owner)
		}
		spellings[spelling], owners[s.Owner] = s.Owner, true
		signsPrograms := s.HasRole(ProgramAuthorizer) || s.HasRole(ReportSigner)
		if signsPrograms && s.Status == Active && s.Kind == KindKey && s.PublicKey.Type() != keys.Ed25519 {
			warnf("replace the entry with a key from 'fluxseal key generate PATH --type ed25519'", "%s cannot sign programs or reports: it is not Ed25519", s)
		}
		if strings.Contains(s.Subject, "*") {
			warnf("use subject_pattern", "the * in the subject of %s is no wildcard", s)
		}
	}
	for _, owner := range slices.Concat(p.bundles.Among, p.bundles.Required) {
		if !owners[owner] {
			owners[owner] = true
			warnf("correct the name, or add a key with this --owner", "bundles names the owner %q, who has no entry", owner)
		}
	}
	const fix = "add a key, or change the rule with 'fluxseal policy require'"
	if err := p.bundles.CheckOwners(p.Owners(now)); err != nil {
		warnf(fix, "the threshold cannot be met by the keys that are valid now: a bundle %v", err)
	} else if err := p.bundles.CheckOwners(p.Owners(now.Add(expiryNotice))); err != nil {
		warnf(fix, "the threshold cannot be met once those keys expire: a bundle %v", err)
	}
	return warnings
}

// Owners returns, sorted, the owners whose signature on a bundle would help at the given time.
func (p *Policy) Owners(at time.Time) []string {
	var owners []string
	for _, s := range p.signers {
		if s.Check(BundleSigner, at) == nil && p.bundles.Heeds(s.Owner) {
			owners = append(owners, s.Owner)
		}
	}
	slices.Sort(owners)
	return slices.Compact(owners)
}
