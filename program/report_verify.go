package program

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// NoMaxAge is the [Freshness.MaxAge] that accepts a report of any age.
const NoMaxAge time.Duration = 1<<63 - 1

// Freshness bounds the date of a report.
type Freshness struct {
	// Now is the latest date allowed. Zero means the system clock.
	Now time.Time
	// MaxAge is how long before Now the report may have been generated.
	MaxAge time.Duration
}

// A VerifiedReport is a consistent report that a pinned key signed.
type VerifiedReport struct {
	Report *Report
	Issuer Issuer
	Digest predicate.Digest
	Key    keys.PublicKey
}

// VerifyReport returns a report if a pinned key signed it, it is consistent and fresh, and its scope
// is the expected one in every member. It suits a verifier that holds the snapshot's digests;
// one that holds the program uses [VerifyReportOn].
func VerifyReport(artifact []byte, pins Pins, expected ReportScope, fresh Freshness) (*VerifiedReport, error) {
	ids := []string{expected.ID, expected.RelyingPartyID, expected.TenantID, expected.ProgramID, expected.SubjectID, expected.Audience}
	if len(pins) == 0 || slices.ContainsFunc(ids, func(id string) bool { return !IsID(id) }) ||
		expected.ProgramVersion < 1 || expected.Interval.Start >= expected.Interval.End {
		return nil, reason.Refuse(ReportContextRequired, "verifying a report needs a trusted key and every member of the expected scope")
	}
	return verifyReport(artifact, pins, fresh, func(r *Report) error { return r.is(expected) })
}

// VerifyReportOn returns a report if a pinned key signed it, it is consistent and fresh, and it is
// on the given program. Its nodes and budgets must be the program's, its budgets must equal a recount,
// and its occurrences must keep to the program's ceilings and dependencies.
func VerifyReportOn(artifact []byte, pins Pins, on *Verified, fresh Freshness) (*VerifiedReport, error) {
	if on == nil || on.Program == nil {
		return nil, reason.Refuse(ReportContextRequired, "verifying a report needs its program")
	}
	return verifyReport(artifact, pins, fresh, func(r *Report) error {
		p, expected := on.Program, r.ReportScope
		expected.TenantID, expected.ProgramID, expected.ProgramVersion = p.TenantID, p.ID, p.Version
		expected.ProgramDigest, expected.SubjectID, expected.Audience = on.Digest, p.SubjectID, p.Audience
		if err := r.is(expected); err != nil {
			return err
		}
		return r.keepsTo(p)
	})
}

func verifyReport(artifact []byte, pins Pins, fresh Freshness, check func(*Report) error) (*VerifiedReport, error) {
	if fresh.MaxAge < 0 {
		return nil, reason.Refuse(ReportContextRequired, "a report's greatest age cannot be negative")
	}
	if err := checkSize("report", len(artifact), MaxReportSize); err != nil {
		return nil, err
	}
	var key keys.PublicKey
	e, err := openEnvelope(artifact, ReportFormat)
	if err == nil {
		key, err = e.authenticate(pins)
	}
	if err != nil {
		return nil, fmt.Errorf("the report does not verify: %w", err)
	}
	digest := predicate.DigestOf(e.artifact)
	report, err := parseReport(e.body())
	if err == nil {
		err = cmp.Or(check(report), fresh.check(report.GeneratedAt))
	}
	if err != nil {
		return nil, signedError{err, digest}
	}
	return &VerifiedReport{Report: report, Issuer: e.issuer, Digest: digest, Key: key}, nil
}

func (s *ReportScope) is(want ReportScope) error {
	return cmp.Or(
		same(ReportIDMismatch, "the report's id", s.ID, want.ID),
		same(RelyingPartyMismatch, "the report's relying party", s.RelyingPartyID, want.RelyingPartyID),
		same(TenantMismatch, "the report's tenant", s.TenantID, want.TenantID),
		same(ProgramIDMismatch, "the report's program", s.ProgramID, want.ProgramID),
		same(ProgramVersionMismatch, "the report's program version", s.ProgramVersion, want.ProgramVersion),
		same(ProgramDigestMismatch, "the report's program digest", s.ProgramDigest, want.ProgramDigest),
		same(SubjectMismatch, "the report's subject", s.SubjectID, want.SubjectID),
		same(AudienceMismatch, "the report's audience", s.Audience, want.Audience),
		same(ReportIntervalMismatch, "the report's interval", s.Interval, want.Interval),
		same(RuntimeStateDigestMismatch, "the report's runtime state digest", s.RuntimeStateDigest, want.RuntimeStateDigest),
		same(InventoryDigestMismatch, "the report's inventory digest", s.InventoryDigest, want.InventoryDigest),
		same(SnapshotMarkerMismatch, "the report's snapshot marker", s.SnapshotMarker, want.SnapshotMarker),
	)
}

// keepsTo refuses a report that no store could have made under the program.
func (r *Report) keepsTo(p *Program) error {
	sameNode := func(n Node, b Bucket) bool { return n.ID == b.NodeID && n.MaxOccurrences == b.MaxOccurrences }
	switch {
	case (r.Supersedes == nil) != (p.Supersedes == nil) || r.Supersedes != nil && *r.Supersedes != *p.Supersedes:
		return malformed(ReportSupersessionInvalid, "report", errors.New("it names another predecessor than the program does"))
	case !slices.EqualFunc(p.Nodes, r.Nodes, sameNode):
		return malformed(ReportBucketsInvalid, "report", errors.New("its nodes or their ceilings are not the program's"))
	case r.total() > p.MaxTotalOccurrences:
		return malformed(ReportBucketsInvalid, "report", fmt.Errorf("it lists %d occurrences, and the program allows %d", r.total(), p.MaxTotalOccurrences))
	case !p.hasBudgets(r.Budgets):
		return malformed(ReportBudgetsInvalid, "report", errors.New("its budgets are not the program's"))
	}
	return cmp.Or(
		malformed(ReportBucketsInvalid, "report", cmp.Or(p.checkOpenEffects(r.Nodes), p.checkReached(r.Nodes))),
		malformed(ReportBudgetsInvalid, "report", p.checkCharges(r.Nodes, r.Budgets)),
	)
}

// checkReached refuses an occurrence of a node whose dependencies never held.
func (p *Program) checkReached(buckets []Bucket) error {
	reached := make([]map[State]bool, len(buckets))
	for n := range buckets {
		reached[n] = map[State]bool{Committed: buckets[n].Count(Committed) > 0, ProvenNotCommitted: buckets[n].Count(ProvenNotCommitted) > 0}
	}
	for n, node := range p.Nodes {
		if buckets[n].Unallocated == node.MaxOccurrences && len(buckets[n].Released) == 0 {
			continue
		}
		for _, dependency := range node.DependsOn {
			i, _ := find(p.Nodes, dependency.NodeID, nodeID)
			if !slices.ContainsFunc(dependency.Outcomes, func(outcome State) bool { return reached[i][outcome] }) {
				return fmt.Errorf("%s occurred although its dependency on %s never held", node.ID, dependency.NodeID)
			}
		}
	}
	return nil
}

func (f Freshness) check(generatedAt Time) error {
	now := TimeOf(cmp.Or(f.Now, time.Now()))
	switch {
	case generatedAt > now:
		return reason.Refuse(ReportInFuture, "the report is dated %s, and it is only %s", generatedAt, now).
			WithHint("check this machine's clock and the signer's")
	case f.MaxAge != NoMaxAge && generatedAt < now.Add(-f.MaxAge):
		return reason.Refuse(ReportStale, "the report is dated %s, more than %s ago", generatedAt, f.MaxAge).WithHint("ask for a new one")
	}
	return nil
}
