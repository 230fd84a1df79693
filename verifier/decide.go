package verifier

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// maxStrayEvidence is the largest signature file that is kept although no trusted signer made it.
const maxStrayEvidence = 64 << 10

// A hearing is all that is known of one subject before the ledger's turn is taken.
type hearing struct {
	// record has the action, the subject and its digests.
	record ledger.Record
	// failure is set if the subject fails whoever signed it.
	failure error
	claims  []*claim
	// namespace is that of bundles and blobs, unless it is set.
	namespace string
	// accept replaces the policy's rule, for a flow that has exactly one claim.
	accept func(*claim) error
	// then is a last check, made once the signatures suffice.
	then func() error
	// evidence is kept beside the signature files.
	evidence []byte
}

// decide reaches the verdict and records it, in one transaction, so that no revocation can come between.
func (v *Verifier) decide(ctx context.Context, h *hearing) (Tally, error) {
	h.namespace = cmp.Or(h.namespace, keys.DefaultNamespace)
	h.record.Kind = ledger.KindVerify
	var tally Tally
	var verdict error
	err := v.at(ctx, func(tx *ledger.Tx, m moment, stale error) error {
		if verdict = stale; stale == nil {
			var err error
			if verdict, err = v.weigh(m, h); err != nil {
				return err
			}
		}
		tally = h.tally(stale)
		tally.Policy = new(ledger.RefOf(v.policy))
		if tx == nil {
			return nil
		}
		seq, err := v.append(tx, h, tally, verdict)
		tally.Record = &seq
		return err
	})
	if err != nil {
		return h.tally(err), err
	}
	return tally, verdict
}

// weigh returns the verdict, and apart from it any failure of the ledger.
func (v *Verifier) weigh(m moment, h *hearing) (verdict, err error) {
	for _, c := range h.claims {
		if c.err == nil {
			if err := m.vouch(c, h.namespace); err != nil {
				return nil, err
			}
		}
		if c.err == nil && h.accept != nil {
			c.err = h.accept(c)
		}
	}
	var counted []*claim
	if h.accept == nil {
		counted, verdict = v.applyRule(h.claims, m.now)
	} else if verdict = h.claims[0].err; verdict == nil {
		counted = h.claims
	}
	if verdict = cmp.Or(h.failure, verdict); verdict == nil && h.then != nil {
		verdict = h.then()
	}
	return verdict, m.remember(counted, h.namespace)
}

// applyRule returns the claims that count, and a refusal unless their owners meet the policy's rule.
func (v *Verifier) applyRule(claims []*claim, now time.Time) (counted []*claim, verdict error) {
	counted = v.count(claims)
	signed := ownersOf(counted)
	unmet := v.rule.CheckOwners(signed)
	if unmet == nil {
		return counted, nil
	}
	unsigned := slices.DeleteFunc(v.policy.Owners(now), func(owner string) bool { return slices.Contains(signed, owner) })
	return counted, shortfall{reason.Of(unmet), v.rule, signed, unsigned}.verdict(claims)
}

// tally reports the claims. None counts if the verdict could not be reached for the given cause.
func (h *hearing) tally(void error) Tally {
	tally := Tally{Signatures: make([]Signature, len(h.claims))}
	for i, c := range h.claims {
		c.err = cmp.Or(c.err, void)
		tally.Signatures[i] = c.report
		if failure := reason.Of(c.err); failure != nil {
			tally.Signatures[i].Reason, tally.Signatures[i].Message = failure.Code, failure.Message
		} else {
			tally.Signatures[i].Counted = true
		}
	}
	tally.Owners = ownersOf(h.claims)
	return tally
}

func (v *Verifier) append(tx *ledger.Tx, h *hearing, tally Tally, verdict error) (seq int64, err error) {
	record := h.record
	record.SetOutcome(verdict)
	record.Policy = tx.KeepPolicy(v.policy)
	if h.evidence != nil {
		record.Evidence = append(record.Evidence, tx.Keep(h.evidence))
	}
	record.Signers = ledgerSigners(h.claims)
	kept := map[*byte]bool{}
	for _, c := range h.claims {
		// Any random bytes look like a bare signature, and might be a secret that lay beside the archive.
		worthKeeping := c.verified != nil || c.report.Format != keys.Raw && len(c.file) <= maxStrayEvidence
		if len(c.file) > 0 && worthKeeping && !kept[&c.file[0]] {
			kept[&c.file[0]] = true
			if digest := tx.Keep(c.file); !slices.Contains(record.Evidence, digest) {
				record.Evidence = append(record.Evidence, digest)
			}
		}
	}
	record.Detail, err = json.Marshal(struct {
		Signatures []Signature `json:"signatures"`
	}{recordable(tally.Signatures)}, jsontext.AllowInvalidUTF8(true))
	return tx.Append(record), err
}

// recordable leaves out the tail of a flood of strays, which must not make a record too large to write.
func recordable(signatures []Signature) []Signature {
	room := 256
	return slices.DeleteFunc(slices.Clone(signatures), func(s Signature) bool {
		if !s.Counted {
			room--
		}
		return !s.Counted && room < 0
	})
}

// ledgerSigners names each proven signer once: as having counted, or else with its most telling reason.
// The record's detail has every signature.
func ledgerSigners(claims []*claim) (signers []ledger.Signer) {
	proven := slices.DeleteFunc(slices.Clone(claims), func(c *claim) bool { return c.verified == nil })
	slices.SortStableFunc(proven, func(a, b *claim) int { return cmp.Compare(a.rank(), b.rank()) })
	named := map[[2]string]bool{}
	for _, c := range proven {
		s := c.ledgerSigner()
		if name := [2]string{s.ID, s.Key}; !named[name] {
			if s.Counted = c.err == nil; !s.Counted {
				s.Reason = reason.Of(c.err).Code
			}
			signers, named[name] = append(signers, s), true
		}
	}
	return signers
}

func (c *claim) ledgerSigner() ledger.Signer {
	signer := ledger.Signer{Key: c.verified.Key.ID().String(), Fingerprint: c.report.Fingerprint, ID: c.signer.ID, Owner: c.signer.Owner}
	if identity := c.verified.Identity; identity != nil {
		signer.Key = policy.IdentityFingerprint(identity.Issuer, identity.Subject)
	}
	return signer
}

// known drops the digests that could not be computed.
func known(digests ...predicate.Digest) []predicate.Digest {
	return slices.DeleteFunc(digests, predicate.Digest.IsZero)
}
