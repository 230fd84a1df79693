// Package recorded signs and verifies programs and reports under a key policy, on the record.
//
// It adds two things to package program. Each verdict and each signing is durable in the ledger
// before it is returned, and a key that the ledger has seen revoked or suspended counts for nothing,
// whatever the policy at hand says.
package recorded

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// maxKept is the largest program or report that a record keeps as evidence.
const maxKept = 1 << 20

// A Desk is a policy and the ledger that its decisions go to. It is safe for concurrent use.
type Desk struct {
	// Policy is needed to verify. Signing can do with the one that the ledger stores, or with none.
	Policy *policy.Policy
	// Ledger may be nil only with NoLedger, which records nothing and goes without the ledger's memory.
	Ledger   *ledger.Ledger
	NoLedger bool
}

// A voucher is a key that a verdict relies on, in a role.
type voucher struct {
	key  keys.PublicKey
	role policy.Role
	// code is the refusal if the ledger knows better than the policy.
	code reason.Code
}

// Verify is [program.Verify] against the policy's authorizers. Their standing is judged now, also
// when the program is to be valid at another time.
func (d Desk) Verify(ctx context.Context, artifact []byte, expected program.Expected) (*program.Verified, error) {
	if err := d.checkForVerifying(); err != nil {
		return nil, err
	}
	record := ledger.Record{Action: "verify-program", Subject: expected.ProgramID}
	verified, verdict := program.Verify(artifact, d.pins(policy.ProgramAuthorizer), expected)
	var vouchers []voucher
	if verdict == nil {
		record.Digests, vouchers = []predicate.Digest{verified.Digest}, []voucher{{verified.Key, policy.ProgramAuthorizer, program.ProgramIssuerUntrusted}}
	}
	if err := d.decide(ctx, record, artifact, verdict, vouchers); err != nil {
		return nil, err
	}
	return verified, nil
}

// ExpectedReport is what a report is held to, beyond its program.
type ExpectedReport struct {
	program.Freshness
	// RelyingPartyID, if set, narrows the policy's report signers to one owner.
	RelyingPartyID string
	// Committed lists nodes that must each have a committed occurrence.
	Committed []string
}

// VerifyReport is [program.VerifyReportOn] against the policy's report signers, for a program that
// one of its authorizers signed. The program may have expired since.
func (d Desk) VerifyReport(ctx context.Context, report, signedProgram []byte, expected ExpectedReport) (*program.VerifiedReport, error) {
	if err := d.checkForVerifying(); err != nil {
		return nil, err
	}
	record := ledger.Record{Action: "verify-report"}
	var verified *program.VerifiedReport
	var vouchers []voucher
	on, verdict := program.Authenticate(signedProgram, d.pins(policy.ProgramAuthorizer))
	if verdict == nil {
		record.Subject = on.Program.ID
		verified, verdict = program.VerifyReportOn(report, d.pins(policy.ReportSigner), on, expected.Freshness)
	}
	if verdict == nil {
		record.Digests, verdict = []predicate.Digest{verified.Digest, on.Digest}, expected.check(verified.Report)
		vouchers = []voucher{{verified.Key, policy.ReportSigner, program.IssuerUntrusted}, {on.Key, policy.ProgramAuthorizer, program.ProgramIssuerUntrusted}}
	}
	if err := d.decide(ctx, record, report, verdict, vouchers); err != nil {
		return nil, err
	}
	return verified, nil
}

func (e ExpectedReport) check(r *program.Report) error {
	if e.RelyingPartyID != "" && r.RelyingPartyID != e.RelyingPartyID {
		return reason.Refuse(program.RelyingPartyMismatch, "the report is from %s, not %s", r.RelyingPartyID, e.RelyingPartyID)
	}
	for _, id := range e.Committed {
		if !slices.ContainsFunc(r.Nodes, func(b program.Bucket) bool { return b.NodeID == id && b.Count(program.Committed) > 0 }) {
			return reason.Refuse(NotCommitted, "the report shows no committed run of %q", id)
		}
	}
	return nil
}

func (d Desk) check() error {
	if d.NoLedger == (d.Ledger != nil) {
		return reason.Misuse("a desk needs exactly one of Ledger and NoLedger")
	}
	return nil
}

func (d Desk) checkForVerifying() error {
	if d.Policy == nil {
		return reason.Misuse("verifying needs a policy")
	}
	return d.check()
}

func (d Desk) pins(role policy.Role) program.Pins {
	return program.PinsFromPolicy(d.Policy, role, time.Now())
}

// decide narrows a verdict by what the ledger remembers, records it and returns it.
func (d Desk) decide(ctx context.Context, record ledger.Record, artifact []byte, verdict error, vouchers []voucher) error {
	if d.NoLedger {
		return verdict
	}
	if digest, signed := program.RefusedDigest(verdict); signed {
		record.Digests = []predicate.Digest{digest}
	} else if record.Digests == nil {
		record.Digests = []predicate.Digest{predicate.DigestOf(artifact)}
	}
	err := d.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		trust, err := tx.Observe(d.Policy)
		if err != nil && !reason.IsRefusal(err) {
			return err
		}
		verdict = cmp.Or(err, verdict)
		for i := 0; err == nil && i < len(vouchers); i++ {
			v := vouchers[i]
			signer, _ := d.Policy.KeyFor(v.key)
			entry := logEntry(v.key, program.Issuer{ID: signer.Owner, KeyID: signer.ID})
			if distrust := trust.Standing(signer).Check(v.role, tx.Now()); distrust != nil {
				entry.Counted, entry.Reason = false, reason.Of(distrust).Code
				verdict = cmp.Or[error](verdict, reason.Refuse(v.code, "the ledger has seen a version of the policy in which %v", distrust))
			}
			record.Signers = append(record.Signers, entry)
		}
		record.Kind, record.Policy = ledger.KindVerify, tx.KeepPolicy(d.Policy)
		if len(vouchers) > 0 {
			keep(tx, &record, artifact)
		}
		record.SetOutcome(verdict)
		tx.Append(record)
		return nil
	})
	return cmp.Or(err, verdict)
}

func logEntry(key keys.PublicKey, issuer program.Issuer) ledger.Signer {
	return ledger.Signer{Key: key.ID().String(), Fingerprint: key.Fingerprint(), ID: issuer.KeyID, Owner: issuer.ID, Counted: true}
}

func keep(tx *ledger.Tx, record *ledger.Record, artifact []byte) {
	if len(artifact) <= maxKept {
		record.Evidence = append(record.Evidence, tx.Keep(artifact))
	}
}
