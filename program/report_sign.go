package program

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// A ReportRequest is what a report is made from.
type ReportRequest struct {
	ID, RelyingPartyID string
	// Interval must cover the program's whole life so far, and the stored status must be current at its end.
	Interval    Interval
	GeneratedAt Time
	// Program comes from [Verify] or, as it may have expired, from [Authenticate].
	Program  *Verified
	Snapshot *ReportSnapshot
}

// A SignedReport is a report with its signature.
type SignedReport struct {
	Report *Report
	Issuer Issuer
	// Digest identifies the report. Unlike a program's, it covers the signature.
	Digest predicate.Digest
	// Artifact is the signed file, in RFC 8785 form.
	Artifact []byte
}

// SignReport checks a snapshot against its program, recounts it, and signs the report on it.
// The issuer must be the relying party, and the signer's key Ed25519.
func SignReport(ctx context.Context, request ReportRequest, issuer Issuer, signer keys.Signer) (*SignedReport, error) {
	if err := request.check(issuer); err != nil {
		return nil, err
	}
	report, err := request.build(ctx)
	if err != nil {
		return nil, err
	}
	artifact, _, err := seal(ctx, signer, ReportFormat, issuer, func(c *codec) {
		var faults reportFaults
		report.shape(c, &issuer, &faults)
		c.err = cmp.Or(c.err, faults.interval, faults.instant, faults.supersession, faults.buckets, faults.budgets)
	})
	if err != nil {
		return nil, err
	}
	return &SignedReport{Report: report, Issuer: issuer, Digest: predicate.DigestOf(artifact), Artifact: artifact}, nil
}

func (r *ReportRequest) check(issuer Issuer) error {
	switch {
	case r.Snapshot == nil:
		return reason.Refuse(ReportInputInvalid, "a report needs a snapshot")
	case !IsID(issuer.ID) || !IsID(issuer.KeyID):
		return reason.Refuse(ReportSignerInvalid, "the issuer and the key id must each be %s", IDRule)
	case !IsID(r.ID) || !IsID(r.RelyingPartyID):
		return reason.Refuse(IdentifierInvalid, "the report id and the relying party must each be %s", IDRule)
	case issuer.ID != r.RelyingPartyID:
		return reason.Refuse(ReportSignerInvalid, "the signer, %s, is not the relying party, %s", issuer.ID, r.RelyingPartyID)
	}
	if err := checkReportTimes(r.Interval, r.GeneratedAt); err != nil {
		return err
	}
	if r.Program == nil || r.Program.Program == nil {
		return reason.Refuse(VerificationInvalid, "a report needs a program that was verified")
	}
	return nil
}

func (r *ReportRequest) build(ctx context.Context) (*Report, error) {
	snapshot, state, p := r.Snapshot, r.Snapshot.State, r.Program.Program
	report := &Report{
		ReportScope: ReportScope{
			ID: r.ID, RelyingPartyID: r.RelyingPartyID, TenantID: p.TenantID, ProgramID: p.ID, ProgramVersion: p.Version,
			ProgramDigest: r.Program.Digest, SubjectID: p.SubjectID, Audience: p.Audience, Interval: r.Interval, SnapshotMarker: snapshot.Marker,
		},
		GeneratedAt: r.GeneratedAt, Supersedes: p.Supersedes,
	}
	for _, step := range []func() error{
		snapshot.checkMarker,
		state.check,
		snapshot.checkOccurrences,
		r.checkState,
		func() error { return r.fill(report) },
		func() error { return snapshot.digestInto(report) },
	} {
		if err := cmp.Or(ctx.Err(), step()); err != nil {
			return nil, err
		}
	}
	return report, nil
}

// checkState holds the stored state to the verified program and to the interval.
func (r *ReportRequest) checkState() error {
	state, p := r.Snapshot.State, r.Program.Program
	stored, _ := encode(state.Program.payload) // Its shape was checked with the marker.
	verified, err := encode(p.payload)
	count := int64(len(r.Snapshot.Occurrences))
	switch {
	case err != nil || !bytes.Equal(stored, verified) || state.ProgramDigest != r.Program.Digest || state.AuthorizerID != r.Program.Issuer.ID ||
		state.TenantID != p.TenantID || state.ProgramID != p.ID || state.Version != p.Version:
		return reason.Refuse(RuntimeProgramMismatch, "the state is not that of the program %s", r.Program.Digest)
	case state.RegisteredAt < r.Interval.Start || state.RegisteredAt > r.Interval.End:
		return reason.Refuse(ReportIntervalInvalid, "the interval must include %s, when the program was registered", state.RegisteredAt)
	case r.Interval.End < state.StatusObservedAt || r.Interval.End >= state.StatusExpiresAt:
		return reason.Refuse(RuntimeStatusInvalid, "the interval ends at %s, and the stored status holds from %s until %s",
			r.Interval.End, state.StatusObservedAt, state.StatusExpiresAt)
	case !p.hasBudgets(state.Budgets):
		return reason.Refuse(RuntimeBudgetInvalid, "the state's budgets are not the program's")
	case count != state.TotalOccurrences || count > p.MaxTotalOccurrences:
		return reason.Refuse(InventoryMismatch, "the snapshot lists %d occurrences; the state counts %d and the program allows %d",
			count, state.TotalOccurrences, p.MaxTotalOccurrences)
	}
	return nil
}

// fill sorts the occurrences into buckets, holding each to its node.
func (r *ReportRequest) fill(report *Report) error {
	state, p := r.Snapshot.State, r.Program.Program
	report.Status, report.SupersededBy, report.Budgets = state.Status, state.SupersededBy, slices.Clone(state.Budgets)
	for _, node := range p.Nodes {
		report.Nodes = append(report.Nodes, Bucket{NodeID: node.ID, MaxOccurrences: node.MaxOccurrences, Unallocated: node.MaxOccurrences})
	}
	for i := range r.Snapshot.Occurrences {
		o := &r.Snapshot.Occurrences[i]
		n, known := find(p.Nodes, o.NodeID, nodeID)
		switch {
		case o.TenantID != p.TenantID || o.ProgramDigest != r.Program.Digest:
			return reason.Refuse(OccurrenceProgramMismatch, "the occurrence %s is of another program", o.ID)
		case !known:
			return reason.Refuse(OccurrenceNodeUnknown, "the occurrence %s is of %s, which is not a node", o.ID, o.NodeID)
		case !slices.Equal(o.Charges, p.Nodes[n].Charges):
			return reason.Refuse(OccurrenceChargeMismatch, "the charges of the occurrence %s are not those of %s", o.ID, o.NodeID)
		case o.CreatedAt < state.RegisteredAt || o.UpdatedAt > r.Interval.End:
			return reason.Refuse(OccurrenceTimeInvalid, "the occurrence %s is from before the registration, or changed after the interval's end", o.ID)
		}
		if report.Nodes[n].add(o); report.Nodes[n].Unallocated < 0 {
			return reason.Refuse(OccurrenceCeilingInvalid, "%s has more occurrences than its ceiling of %d", o.NodeID, p.Nodes[n].MaxOccurrences)
		}
	}
	return cmp.Or(
		malformed(OccurrenceCeilingInvalid, "report snapshot", p.checkOpenEffects(report.Nodes)),
		malformed(BudgetReconciliationInvalid, "report snapshot", p.checkCharges(report.Nodes, report.Budgets)),
	)
}

func (b *Bucket) add(o *Occurrence) {
	switch {
	case o.State == Released:
		b.Released = append(b.Released, o.ID)
		return
	case o.State == Reserved:
		b.Reserved = append(b.Reserved, o.ID)
	case o.State.IsTerminal():
		b.Terminal = append(b.Terminal, Entry{o.ID, o.State})
	default:
		b.Unresolved = append(b.Unresolved, Entry{o.ID, o.State})
	}
	b.Unallocated--
}

func (p *Program) hasBudgets(budgets []BudgetState) bool {
	return slices.EqualFunc(p.Budgets, budgets, func(a Budget, b BudgetState) bool { return a == Budget{b.ID, b.Unit, b.Limit} })
}

func (p *Program) checkOpenEffects(buckets []Bucket) error {
	var open int64
	for i := range buckets {
		open += int64(len(buckets[i].Unresolved))
	}
	if open > p.MaxConcurrentEffects {
		return fmt.Errorf("%d occurrences are unresolved, and the program allows %d at once", open, p.MaxConcurrentEffects)
	}
	return nil
}

// checkCharges recounts the budgets from the buckets. Both lists must be the program's.
func (p *Program) checkCharges(buckets []Bucket, budgets []BudgetState) error {
	recount := p.unspentBudgets()
	for n, node := range p.Nodes {
		reserved, begun := buckets[n].Count(Reserved), buckets[n].begun()
		for _, charge := range node.Charges {
			i, _ := find(recount, charge.BudgetID, budgetStateID)
			// Dividing first keeps the products from overflowing.
			if reserved+begun > recount[i].Remaining()/charge.Amount {
				return fmt.Errorf("the occurrences overdraw the budget %s", charge.BudgetID)
			}
			recount[i].Reserved += reserved * charge.Amount
			recount[i].Consumed += begun * charge.Amount
		}
	}
	for i, want := range recount {
		if got := budgets[i]; got != want {
			return fmt.Errorf("the budget %s shows %d reserved and %d consumed, and its occurrences add up to %d and %d",
				want.ID, got.Reserved, got.Consumed, want.Reserved, want.Consumed)
		}
	}
	return nil
}

// digestInto sets the digests that bind a report to the snapshot's two parts.
func (s *ReportSnapshot) digestInto(report *Report) (err error) {
	if report.RuntimeStateDigest, err = digestInto(sha256.New(), s.State.shape); err != nil {
		return err
	}
	report.InventoryDigest, err = digestInto(sha256.New(), func(c *codec) {
		c.begin()
		c.at("@version").constant(ReportFormat + ":OCCURRENCE-INVENTORY")
		s.occurrenceList(c.at("occurrences"))
		c.end()
	})
	return err
}
