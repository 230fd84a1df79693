package packer

import (
	"cmp"
	"context"
	"slices"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
)

// A signing is one use of some keys, as the ledger will tell it.
type signing struct {
	ledger          *ledger.Ledger
	action, subject string
	digests         []predicate.Digest
	signers         []keys.Signer
	write           bool
}

// finish records the outcome, and only then lets the files appear: there is never a signature that
// the ledger does not know of. They are prepared first, so that a full disk is not recorded as a pass.
func (s signing) finish(ctx context.Context, signatures []Signature, outcome error) error {
	var prepared []*files.Pending
	for _, signature := range signatures {
		if outcome != nil || !s.write {
			break
		}
		var file *files.Pending
		if file, outcome = files.Begin(signature.Path, 0o644); outcome == nil {
			defer file.Discard()
			_, outcome = file.Write(signature.File)
			prepared = append(prepared, file)
		}
	}
	if outcome != nil {
		signatures = nil
	}
	if err := cmp.Or(outcome, s.record(ctx, signatures, outcome)); err != nil {
		return err
	}
	return files.CommitAll(prepared...)
}

func (s signing) record(ctx context.Context, signatures []Signature, outcome error) error {
	if s.ledger == nil {
		return nil
	}
	record := ledger.Record{Kind: ledger.KindSign, Action: s.action, Subject: s.subject, Digests: s.digests}
	record.SetOutcome(outcome)
	for _, signer := range s.signers {
		entry := ledger.Signer{Key: signer.Public().ID().String(), Fingerprint: signer.Public().Fingerprint(), Counted: outcome == nil}
		for _, signature := range signatures {
			if identity := signature.Identity; identity != nil && signature.Key == signer.Public() {
				entry = ledger.Signer{Key: policy.IdentityFingerprint(identity.Issuer, identity.Subject), ID: identity.Subject, Counted: true}
			}
		}
		if !slices.Contains(record.Signers, entry) {
			record.Signers = append(record.Signers, entry)
		}
	}
	return s.ledger.Update(ctx, func(tx *ledger.Tx) error {
		for _, signature := range signatures {
			record.Evidence = append(record.Evidence, tx.Keep(signature.File))
		}
		tx.Append(record)
		return nil
	})
}
