package recorded

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
)

// IssuerFor returns the issuer that a key signs as in a role, according to the desk's policy or else
// the ledger's own. It refuses a key that is not in good standing there, and is a misuse with neither.
func (d Desk) IssuerFor(ctx context.Context, key keys.PublicKey, role policy.Role) (issuer program.Issuer, err error) {
	noPolicy := reason.Misuse("there is no policy to say whose key this is").WithHint("give --policy FILE, or both --issuer and --key-id")
	if err := d.check(); err != nil {
		return issuer, err
	}
	if d.NoLedger {
		if d.Policy == nil {
			return issuer, noPolicy
		}
		return program.IssuerFor(d.Policy, key, role, time.Now())
	}
	err = d.Ledger.Update(ctx, func(tx *ledger.Tx) (err error) {
		var trust *ledger.Trust
		if d.Policy != nil {
			trust, err = tx.Observe(d.Policy)
		} else if trust, err = tx.Policy(); reason.Is(err, ledger.NotInitialized) {
			err = noPolicy
		}
		if err != nil {
			return err
		}
		issuer, err = program.IssuerFor(trust.Policy, key, role, tx.Now())
		if d.Policy == nil && reason.Is(err, program.IssuerUntrusted) {
			return reason.Refuse(program.IssuerUntrusted, "as the ledger stores it, %v", err).
				WithHint("%s, and then run 'fluxseal ledger trust --policy POLICY'", reason.Of(err).Hint)
		} else if err != nil {
			return err
		}
		signer, _ := trust.Policy.KeyFor(key)
		return trust.Standing(signer).Check(role, tx.Now())
	})
	if err != nil {
		return program.Issuer{}, err
	}
	return issuer, nil
}

// Sign is [program.Sign], recorded.
func (d Desk) Sign(ctx context.Context, p *program.Program, issuer program.Issuer, signer keys.Signer) (*program.Signed, error) {
	if err := d.check(); err != nil {
		return nil, err
	}
	signed, err := program.Sign(ctx, p, issuer, signer)
	if err != nil {
		return nil, err
	}
	record := ledger.Record{Action: "sign-program", Subject: p.ID, Digests: []predicate.Digest{signed.Digest}}
	if err := d.recordSigning(ctx, record, signed.Artifact, logEntry(signer.Public(), issuer)); err != nil {
		return nil, err
	}
	return signed, nil
}

// Report signs a report on the whole life so far of a program that the ledger has. The issuer is the
// relying party. An empty report id means a random one.
func (d Desk) Report(ctx context.Context, ref admission.ProgramRef, id string, issuer program.Issuer, signer keys.Signer) (*program.SignedReport, error) {
	if d.Ledger == nil || d.NoLedger {
		return nil, reason.Misuse("a report needs the ledger that has the program")
	}
	store, err := admission.OpenOnLedger(d.Ledger, admission.Config{})
	if err != nil {
		return nil, err
	}
	if _, err := store.RefreshStatus(ctx, ref); err != nil {
		return nil, err
	}
	// The time is read first, so that the report never covers a change that its snapshot missed.
	progress, err := store.Program(ctx, ref)
	if err != nil {
		return nil, err
	}
	snapshot, err := store.ReportSnapshot(ctx, ref)
	if err != nil {
		return nil, err
	}
	state := snapshot.State
	latest := state.StatusObservedAt
	for i := range snapshot.Occurrences {
		latest = max(latest, snapshot.Occurrences[i].UpdatedAt)
	}
	if latest >= state.StatusExpiresAt {
		return nil, reason.Refuse(program.RuntimeStatusInvalid, "version %d of %s was superseded or reconciled after it expired, and the format has no report for that", state.Version, state.ProgramID).
			WithHint("'fluxseal ledger export' gives its records; report on a version before superseding it")
	}
	now := max(progress.Now, latest)
	request := program.ReportRequest{
		ID: cmp.Or(id, "report:"+rand.Text()), RelyingPartyID: issuer.ID, GeneratedAt: now,
		Interval: program.Interval{Start: min(state.RegisteredAt, now-1), End: min(now, state.StatusExpiresAt-1)},
		// The store verified the program when it registered it. Its key may be revoked by now.
		Program: &program.Verified{Signed: *progress.Signed}, Snapshot: snapshot,
	}
	signed, err := program.SignReport(ctx, request, issuer, signer)
	if err != nil {
		return nil, err
	}
	record := ledger.Record{Action: "sign-report", Subject: state.ProgramID, Digests: []predicate.Digest{signed.Digest, ref.Digest}}
	if err := d.recordSigning(ctx, record, signed.Artifact, logEntry(signer.Public(), issuer)); err != nil {
		return nil, err
	}
	return signed, nil
}

func (d Desk) recordSigning(ctx context.Context, record ledger.Record, artifact []byte, signer ledger.Signer) error {
	if d.NoLedger {
		return nil
	}
	return d.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		record.Kind, record.Signers = ledger.KindSign, []ledger.Signer{signer}
		keep(tx, &record, artifact)
		record.SetOutcome(nil)
		tx.Append(record)
		return nil
	})
}
