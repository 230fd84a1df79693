package ledger_test

import (
	"bytes"
	"crypto/ed25519"
	"fmt"
	"strings"
	"testing"

	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/reason"
)

func signer(t testing.TB, n byte) keys.Signer {
	t.Helper()
	s, err := keys.NewSigner(ed25519.NewKeyFromSeed(bytes.Repeat([]byte{n}, ed25519.SeedSize)))
	must(t, err)
	return s
}

// policyWith returns the policy "acme", with one key for each status.
func policyWith(t testing.TB, serial int, statuses ...string) *policy.Policy {
	t.Helper()
	document := fmt.Appendf(nil, "version: 1\nname: acme\nserial: %d\nkeys:\n", serial)
	for i, status := range statuses {
		public, err := signer(t, byte(i)).Public().MarshalText()
		must(t, err)
		document = fmt.Appendf(document, "  - {id: key-%d, public_key: %q, status: %s}\n", i, public, status)
	}
	p, err := policy.Parse(document)
	must(t, err)
	return p
}

func renamed(t testing.TB, p *policy.Policy) *policy.Policy {
	p, err := policy.Parse(bytes.Replace(p.Bytes(), []byte("acme"), []byte("other"), 1))
	must(t, err)
	return p
}

func standings(trust *ledger.Trust, err error) string {
	if err != nil {
		return string(reason.Of(err).Code)
	}
	var statuses []string
	for _, s := range trust.Policy.Signers() {
		statuses = append(statuses, string(trust.Standing(s).Status))
	}
	return strings.Join(statuses, " ")
}

func TestTrustDoesNotRollBack(t *testing.T) {
	steps := []struct {
		policy  *policy.Policy
		want    string
		records int
	}{
		{policyWith(t, 2, "ACTIVE", "ACTIVE"), "ACTIVE ACTIVE", 0},
		{policyWith(t, 1, "ACTIVE", "ACTIVE"), "policy_rollback", 0},
		{policyWith(t, 2, "ACTIVE", "SUSPENDED"), "ACTIVE SUSPENDED", 1},
		{policyWith(t, 2, "ACTIVE", "ACTIVE"), "policy_conflict", 1},
		{policyWith(t, 2, "ACTIVE"), "ACTIVE", 1},
		{policyWith(t, 2, "ACTIVE", "ACTIVE"), "policy_conflict", 1},
		{policyWith(t, 3, "ACTIVE", "ACTIVE"), "ACTIVE ACTIVE", 2},
		{policyWith(t, 3, "REVOKED", "ACTIVE"), "REVOKED ACTIVE", 3},
		{policyWith(t, 3, "ACTIVE", "ACTIVE"), "REVOKED ACTIVE", 3},
		{policyWith(t, 9, "ACTIVE", "ACTIVE"), "REVOKED ACTIVE", 4},
		{renamed(t, policyWith(t, 1, "ACTIVE")), "ACTIVE", 4},
	}
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		l := at.Open(t, ledger.Options{})
		for i, step := range steps {
			var got string
			update(t, l, func(tx *ledger.Tx) {
				got = standings(tx.Observe(step.policy))
				tx.Append(verification(i))
			})
			if changes := len(records(t, l, ledger.Filter{Kind: ledger.KindTrust})); got != step.want || changes != step.records {
				t.Fatalf("step %d: %s with %d trust records, want %s with %d", i, got, changes, step.want, step.records)
			}
		}
		must(t, check(t, l))
	})
}

func TestPolicyForPrograms(t *testing.T) {
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		l, ctx := at.Open(t, ledger.Options{}), t.Context()
		want := func(want string) {
			t.Helper()
			view(t, l, func(tx *ledger.Tx) {
				if got := standings(tx.Policy()); got != want {
					t.Fatalf("got %s, want %s", got, want)
				}
			})
		}
		first := policyWith(t, 1, "ACTIVE", "ACTIVE")
		want("ledger_not_initialized")
		wantCode(t, l.Trust(ctx, first), reason.Refused, ledger.NotInitialized)
		_, err := l.Init(ctx, first, "two words")
		wantCode(t, err, reason.Misused, reason.InvalidUsage)

		audience, err := l.Init(ctx, first, "")
		must(t, err)
		if again, err := l.Init(ctx, first, ""); err != nil || again != audience || len(records(t, l, ledger.Filter{})) != 1 {
			t.Fatalf("doing the same again gave %q, %v", again, err)
		}
		if other, _ := at.Another(t).Open(t, ledger.Options{}).Init(ctx, first, ""); other == audience {
			t.Fatal("two ledgers have one audience")
		}
		_, err = l.Init(ctx, first, "another")
		wantCode(t, err, reason.Refused, ledger.AlreadyInitialized)
		_, err = l.Init(ctx, policyWith(t, 2, "ACTIVE"), "")
		wantCode(t, err, reason.Refused, ledger.AlreadyInitialized)

		// What the ledger merely sees can narrow the stored policy, and never widen it.
		must(t, l.Observe(ctx, renamed(t, policyWith(t, 1, "REVOKED", "SUSPENDED"))))
		want("ACTIVE ACTIVE")
		must(t, l.Observe(ctx, policyWith(t, 2, "REVOKED", "SUSPENDED", "ACTIVE")))
		want("REVOKED SUSPENDED")
		resumed := policyWith(t, 3, "ACTIVE", "ACTIVE", "ACTIVE")
		must(t, l.Observe(ctx, resumed))
		want("REVOKED SUSPENDED")
		wantCode(t, l.Trust(ctx, first), reason.Refused, ledger.PolicyRollback)
		must(t, l.Trust(ctx, resumed))
		want("REVOKED ACTIVE ACTIVE")

		must(t, l.Observe(ctx, policyWith(t, 4, "ACTIVE", "ACTIVE", "REVOKED")))
		must(t, l.Trust(ctx, renamed(t, resumed)))
		want("REVOKED ACTIVE REVOKED")
		must(t, check(t, l))
	})
}
