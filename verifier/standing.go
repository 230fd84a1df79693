package verifier

import (
	"context"
	"strings"
	"time"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// A moment is the policy at the time of one verdict, with what the ledger remembers.
type moment struct {
	policy *policy.Policy
	now    time.Time
	// memory is nil with no ledger.
	memory *ledger.Trust
	// tx holds what has counted under the policy. It is nil with no ledger, and for a pin.
	tx *ledger.Tx
}

// at runs judge in one transaction, which is nil if nothing is recorded. If the ledger knows the
// policy to be out of date, stale is that refusal, and judge must only record it.
func (v *Verifier) at(ctx context.Context, judge func(tx *ledger.Tx, m moment, stale error) error) error {
	return v.update(ctx, func(tx *ledger.Tx, now time.Time) (err error) {
		m := moment{policy: v.policy, now: now}
		if tx != nil {
			if !v.pinned {
				m.tx = tx
			}
			if m.memory, err = v.recall(tx); err != nil && !reason.IsRefusal(err) {
				return err
			}
		}
		return judge(tx, m, err)
	})
}

// checkRevoked refuses a signer, described by who, that goes by any revoked fingerprint.
func (m moment) checkRevoked(who string, fingerprints []string) error {
	const hint = "a revoked key vouches for nothing: sign again with another"
	switch {
	case m.policy.IsRevoked(fingerprints...):
		return reason.Refuse(policy.KeyRevoked, "%s is revoked", who).WithHint(hint)
	case m.memory != nil && m.memory.IsRevoked(fingerprints...):
		return reason.Refuse(policy.KeyRevoked, "%s is revoked, by a policy that the ledger has seen", who).WithHint(hint)
	}
	return nil
}

// standing says whether the claim's signer may sign in the namespace now. A key or identity that is
// barred gains nothing by coming under an authority or a pattern.
func (m moment) standing(c *claim, namespace string) error {
	signer, role, fingerprints := c.signer, policy.RoleFor(namespace), c.fingerprints()
	who := signer.String()
	if signer.Kind == policy.KindAuthority && signer.Status != policy.Revoked {
		who = "the key " + c.report.Fingerprint + ", under " + who + ","
	}
	if err := m.checkRevoked(who, fingerprints); err != nil {
		return err
	}
	if m.memory != nil && m.memory.IsSuspended(fingerprints...) {
		signer.Status = policy.Suspended
	}
	if signer.Status == policy.Active && signer.HasRole(role) && !signer.AllowsNamespace(namespace) {
		return reason.Refuse(keys.WrongNamespace, "%s may not sign in the namespace %.60q", signer, namespace)
	}
	return signer.Check(role, m.now)
}

// vouch sets the error of a claim whose signer is not in good standing. It returns the ledger's errors.
func (m moment) vouch(c *claim, namespace string) error {
	if c.err = m.standing(c, namespace); !reason.Is(c.err, policy.KeyExpired) {
		return nil
	}
	within := func(t time.Time) bool { return !t.IsZero() && c.signer.Check(policy.RoleFor(namespace), t) == nil }
	for _, t := range c.verified.Times {
		if within(t) {
			c.err, c.report.Retired = nil, "timestamped at "+t.UTC().Format(time.RFC3339)
			return nil
		}
	}
	first, err := m.firstCounted(c, namespace)
	if within(first) {
		c.err, c.report.Retired = nil, "counted by this ledger at "+first.UTC().Format(time.RFC3339)
	} else {
		c.err = reason.Refuse(policy.KeyExpired, "%w, and no trusted timestamp or ledger record shows that it signed this before then", c.err).
			WithHint("have it signed again, with a current key")
	}
	return err
}

// countedKey names all that must be the same for an earlier count to stand. The log's own digests
// would not do: a proof's archive digest, for one, says nothing of the root that came with it.
func (m moment) countedKey(c *claim, namespace string) string {
	parts := []string{m.policy.ID(), c.signer.Fingerprints()[0], c.verified.Key.ID().Hex(), c.contents.Hex(), namespace}
	return "counted/" + predicate.DigestOf([]byte(strings.Join(parts, "\x00"))).Hex()
}

// firstCounted returns the zero time if the ledger never counted the claim.
func (m moment) firstCounted(c *claim, namespace string) (first time.Time, err error) {
	if m.tx == nil {
		return first, nil
	}
	stored, err := m.tx.Get(m.countedKey(c, namespace))
	if stored != nil && first.UnmarshalText(stored) != nil {
		return time.Time{}, reason.CannotCheck(ledger.Damaged, "the ledger's memory of a counted signature is malformed").
			WithHint("run 'fluxseal ledger check'")
	}
	return first, err
}

// remember notes when each claim was first counted, for the day that its signer retires.
func (m moment) remember(counted []*claim, namespace string) error {
	if m.tx == nil {
		return nil
	}
	names := make([]string, len(counted))
	for i, c := range counted {
		names[i] = m.countedKey(c, namespace)
	}
	if err := m.tx.Load(names...); err != nil {
		return err
	}
	for i, c := range counted {
		first, err := m.firstCounted(c, namespace)
		if err != nil {
			return err
		}
		if c.report.Retired == "" && (first.IsZero() || first.Before(c.signer.NotBefore)) {
			m.tx.Put(names[i], []byte(m.now.Format(time.RFC3339Nano)))
		}
	}
	return nil
}
