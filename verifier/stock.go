package verifier

import (
	"bytes"
	"cmp"
	"context"
	"io"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// maxInspected is the longest message from a stock tool that is looked into, as a Statement or manifest.
const maxInspected = keys.MaxSignatureFileSize

// readMessage writes r to message, and also returns its bytes unless there are too many.
func readMessage(ctx context.Context, r io.Reader, message *keys.Message) (*head, error) {
	start := &head{limit: maxInspected}
	return start, drain(ctx, r, message, start)
}

// statedProfile returns the profile that a Statement or manifest claims, or "" for other bytes.
func statedProfile(message []byte) predicate.Profile {
	if !bytes.HasPrefix(message, []byte("{")) {
		return ""
	}
	if manifest, err := predicate.ParseManifest(message); err == nil {
		return manifest.Attestation.Profile
	}
	if statement, err := predicate.ParseStatement(message); err == nil {
		return statement.Predicate.Profile
	}
	return ""
}

// acceptAlone applies the rule for bundles to one signature, with no archive at hand.
func (v *Verifier) acceptAlone(c *claim) error {
	const hint = "verify the archive with 'fluxseal verify'"
	if err := v.rule.CheckHeeded(c.signer); err != nil {
		return err
	}
	if unmet := v.rule.CheckOwners([]string{c.signer.Owner}); unmet != nil {
		return reason.Refuse(NeedsWholeBundle, "this tool shows one signature at a time, and under policy %q a bundle %v", v.policy.Name(), unmet).WithHint(hint)
	}
	if c.profile == "" && v.rule.MinProfile != predicate.Core {
		return reason.Refuse(NeedsWholeBundle, "policy %q asks for the profile %s, and these bytes state none", v.policy.Name(), v.rule.MinProfile).WithHint(hint)
	}
	return v.rule.CheckProfile(cmp.Or(c.profile, predicate.Core))
}

// A signing is one request to sign, on its way to a verdict.
type signing struct {
	record    ledger.Record
	claim     *claim
	namespace string
	// failure is set if the request is refused whatever the signer's standing.
	failure error
	sign    func() ([]byte, error)
}

// permit signs if the policy as written allows it, and hands the signature out only once the ledger
// has agreed and recorded it. The key is used outside the transaction, since it may wait for a touch.
func (v *Verifier) permit(ctx context.Context, s signing) (signature []byte, err error) {
	c, verdict := s.claim, s.failure
	if verdict == nil {
		verdict = moment{policy: v.policy, now: v.now()}.standing(c, s.namespace)
	}
	if verdict == nil {
		signature, verdict = s.sign()
	}
	err = v.at(ctx, func(tx *ledger.Tx, m moment, stale error) error {
		if verdict = cmp.Or(stale, verdict); verdict == nil {
			verdict = m.standing(c, s.namespace)
		}
		if tx == nil {
			return nil
		}
		s.record.Kind, s.record.Policy = ledger.KindSign, tx.KeepPolicy(v.policy)
		s.record.SetOutcome(verdict)
		if c.verified != nil {
			signer := c.ledgerSigner()
			signer.Reason = s.record.Reason
			s.record.Signers = []ledger.Signer{signer}
		}
		if verdict == nil {
			s.record.Evidence = []predicate.Digest{tx.Keep(signature)}
		}
		tx.Append(s.record)
		return nil
	})
	if err = cmp.Or(err, verdict); err != nil {
		return nil, err
	}
	return signature, nil
}

// claimFor starts a claim for a key that is named by its id, and has yet to sign or be checked.
func (v *Verifier) claimFor(keyID string) *claim {
	c := &claim{report: Signature{File: keyID, Format: keys.Raw}}
	if signer, ok := v.policy.Key(keyID); ok {
		c.err = v.attribute(c, &keys.Verified{Key: signer.PublicKey})
	} else {
		c.err = reason.Refuse(policy.NoSuchSigner, "policy %q has no key with the id %.200q", v.policy.Name(), keyID).
			WithHint("'fluxseal policy check' lists the ids")
	}
	return c
}
