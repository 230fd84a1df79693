package policy

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// An Export is part of a policy in the format of a stock tool.
type Export struct {
	Data []byte
	// Warnings say what the policy enforces and that tool will not.
	Warnings []reason.Finding
}

func (e *Export) warnf(format string, args ...any) {
	e.Warnings = append(e.Warnings, reason.Finding{Message: fmt.Sprintf(format, args...)})
}

func (e *Export) warnOfRule(rule Rule, tool string) {
	if rule.Threshold > 1 || len(rule.Required) > 0 || rule.MinProfile != predicate.Core {
		e.warnf("%s accepts any one of these keys: it knows nothing of the policy's threshold, owners and profile", tool)
	}
}

// AllowedSigners returns the active keys and authorities as an OpenSSH allowed_signers file, with
// their roles as namespaces and their validity windows. Only owners who count get the namespace "flux".
func (p *Policy) AllowedSigners() (Export, error) {
	var e Export
	for _, s := range p.signers {
		if !p.bundles.Heeds(s.Owner) {
			s.Roles = slices.DeleteFunc(slices.Clone(s.Roles), func(role Role) bool { return role == BundleSigner })
		}
		if s.Status != Active || !s.HasRole(BundleSigner) && !s.HasRole(CommitSigner) {
			continue
		}
		if s.Kind == KindIdentity {
			e.warnf("%s is left out: ssh-keygen knows no keyless signers", s)
			continue
		}
		names, special := s.Names(), `,"\`
		if len(s.Principals) == 0 {
			special += "*?!" // An id is no pattern.
		}
		if bad := strings.Join(slices.Concat(names, s.Namespaces), ""); strings.ContainsAny(strings.Join(names, ""), special) || strings.ContainsAny(bad, `,"\`) {
			return Export{}, reason.Refuse(NotRepresentable, "%s has a name or namespace with one of the characters %s, which ssh-keygen would misread", s, special).
				WithHint("give the entry plain principals")
		}
		principals := strings.Join(names, ",")
		if strings.ContainsAny(principals, " #") {
			principals = `"` + principals + `"`
		}
		fields := slices.DeleteFunc([]string{principals, s.sshOptions(), s.PublicKey.SSH()}, func(field string) bool { return field == "" })
		e.Data = fmt.Appendln(e.Data, strings.Join(fields, " "))
	}
	e.warnOfRule(p.bundles, "ssh-keygen")
	if len(p.revocations) > 0 && slices.ContainsFunc(p.signers, func(s Signer) bool { return s.Kind == KindAuthority }) {
		e.warnf("an authority could certify a revoked key: export the revoked keys too, for ssh-keygen -r")
	}
	return e, nil
}

// RevokedKeys returns the revoked keys, one a line, for ssh-keygen -r. It refuses a policy that knows
// one of them by its fingerprint alone, which only [Policy.KRL] can state.
func (p *Policy) RevokedKeys() (Export, error) {
	var e Export
	for _, r := range p.revocations {
		if strings.HasPrefix(r.String(), sshFingerprintPrefix) {
			return Export{}, reason.Refuse(NotRepresentable, "the policy knows the revoked key %s by its fingerprint alone", r).
				WithHint("export with --format krl")
		}
		if !r.Key.IsZero() {
			e.Data = fmt.Appendln(e.Data, r)
		}
	}
	return e, nil
}

// KRL returns the revoked keys as an OpenSSH key revocation list.
func (p *Policy) KRL() Export {
	var sums [][]byte
	for fingerprint := range p.revoked {
		if encoded, ok := strings.CutPrefix(fingerprint, sshFingerprintPrefix); ok {
			sum, _ := base64.RawStdEncoding.DecodeString(encoded) // This package encoded it.
			sums = append(sums, sum)
		}
	}
	slices.SortFunc(sums, bytes.Compare)
	return Export{Data: marshalKRL(p.serial, sums)}
}

// PEM returns, for cosign and openssl, the key with the given id, or with none all keys, that may
// sign bundles at the given time.
func (p *Policy) PEM(id string, at time.Time) (Export, error) {
	var e Export
	count := 0
	for _, s := range p.Keys() {
		if id != "" && s.ID != id {
			continue
		}
		if err := cmp.Or(s.Check(BundleSigner, at), p.bundles.CheckHeeded(s)); err != nil && id != "" {
			return Export{}, err
		} else if err != nil {
			continue
		}
		if !s.NotAfter.IsZero() {
			e.warnf("%s is valid until %s, which PEM cannot state", s, formatTime(s.NotAfter))
		}
		e.Data = append(e.Data, s.PublicKey.PEM()...)
		count++
	}
	switch {
	case count == 0 && id != "":
		return Export{}, p.errNoSuchSigner(id)
	case count == 0:
		return Export{}, reason.Refuse(NoSuchSigner, "policy %q has no key that may sign bundles now", p.name)
	case count > 1:
		e.warnf("cosign and openssl read only the first of these %d keys: choose one with --id", count)
	}
	e.warnOfRule(p.bundles, "a stock tool")
	return e, nil
}
