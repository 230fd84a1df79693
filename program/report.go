package program

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

const (
	// ReportFormat is the @version of a report.
	ReportFormat = "EP-BOUNDED-EXECUTION-REPORT-v1"
	// ReportClaimBoundary is what every report says that it does, and does not, establish.
	ReportClaimBoundary = "gate_recorded_program_occurrences_only_not_external_effect_truth_not_program_safety_not_complete_mediation_not_absence_of_outside_gate_actions"
	// OutsidePlanClaim is every report's statement that it says nothing of actions outside the program.
	OutsidePlanClaim = "EXECUTED_OUTSIDE_THE_PLAN_NOT_CLAIMED_REQUIRES_SEPARATELY_SIGNED_EXTERNAL_INVENTORY_ROOT"
)

// A Report is a relying party's account of all that its store recorded under one program.
type Report struct {
	ReportScope
	GeneratedAt Time
	Status      Status
	// Supersedes and SupersededBy are the program's neighbours among its versions, or nil.
	Supersedes, SupersededBy *predicate.Digest
	Budgets                  []BudgetState
	// Nodes has one bucket for each node, sorted by id.
	Nodes []Bucket
}

// A ReportScope says what a report is about.
type ReportScope struct {
	ID, RelyingPartyID  string
	TenantID, ProgramID string
	ProgramVersion      int64
	ProgramDigest       predicate.Digest
	SubjectID, Audience string
	Interval            Interval
	// These digests bind the report to the [ReportSnapshot] that it was made from.
	RuntimeStateDigest, InventoryDigest, SnapshotMarker predicate.Digest
}

// An Interval runs from before a program's registration to the last instant reported on.
type Interval struct {
	Start Time `json:"start"`
	End   Time `json:"end"`
}

// A Bucket sorts the occurrences of one node by how far they came. Each list is sorted by id.
type Bucket struct {
	NodeID         string
	MaxOccurrences int64
	// Terminal ones are Committed or ProvenNotCommitted. Unresolved ones are Invoking or Indeterminate.
	Terminal, Unresolved []Entry
	// Reserved and Released hold occurrence ids.
	Reserved, Released []string
	// Unallocated is how many more occurrences the node's ceiling allows.
	Unallocated int64
}

// An Entry is an occurrence that began.
type Entry struct {
	OccurrenceID string
	State        State
}

// Count returns how many occurrences are in a state.
func (b *Bucket) Count(state State) (n int64) {
	switch state {
	case Reserved:
		return int64(len(b.Reserved))
	case Released:
		return int64(len(b.Released))
	default:
		for _, entries := range [][]Entry{b.Terminal, b.Unresolved} {
			for _, entry := range entries {
				if entry.State == state {
					n++
				}
			}
		}
		return n
	}
}

// begun counts the occurrences whose charges are consumed.
func (b *Bucket) begun() int64 { return int64(len(b.Terminal) + len(b.Unresolved)) }

// reportFaults are those in the parts of a report that have their own codes.
type reportFaults struct{ interval, instant, supersession, buckets, budgets error }

func (r *Report) shape(c *codec, issuer *Issuer, faults *reportFaults) {
	instant := func(name string, t *Time) {
		var fault error
		c.at(name).apart(&fault, func(c *codec) { c.time(t) })
		faults.instant = cmp.Or(faults.instant, fault)
	}
	c.begin()
	c.at("@version").constant(ReportFormat)
	c.at("audience").id(&r.Audience)
	c.at("budget_usage").apart(&faults.budgets, func(c *codec) {
		list(c, &r.Budgets, 1, MaxBudgets, func(b *BudgetState, c *codec) { b.shape(c, true) })
	})
	c.at("claim_boundary").constant(ReportClaimBoundary)
	instant("generated_at", &r.GeneratedAt)
	issuer.shape(c.at("issuer"))
	c.at("node_buckets").apart(&faults.buckets, func(c *codec) { list(c, &r.Nodes, 1, MaxNodes, (*Bucket).shape) })
	c.at("occurrence_inventory_digest").digest(&r.InventoryDigest)
	c.at("outside_plan_claim").constant(OutsidePlanClaim)
	c.at("program_digest").digest(&r.ProgramDigest)
	c.at("program_id").id(&r.ProgramID)
	c.at("program_version").integer(&r.ProgramVersion, 1, MaxInteger)
	c.at("relying_party_id").id(&r.RelyingPartyID)
	c.at("report_id").id(&r.ID)
	c.at("report_interval").apart(&faults.interval, func(c *codec) {
		c.begin()
		instant("end", &r.Interval.End)
		instant("start", &r.Interval.Start)
		c.end()
	})
	c.at("report_snapshot_marker").digest(&r.SnapshotMarker)
	c.at("runtime_state_digest").digest(&r.RuntimeStateDigest)
	r.Status.shape(c.at("status"))
	c.at("subject_id").id(&r.SubjectID)
	c.at("supersession").apart(&faults.supersession, func(c *codec) {
		c.begin()
		c.at("superseded_by_program_digest").digestOrNull(&r.SupersededBy)
		c.at("supersedes_program_digest").digestOrNull(&r.Supersedes)
		c.end()
	})
	c.at("tenant_id").id(&r.TenantID)
	c.end()
}

func (b *Bucket) shape(c *codec) {
	id := func(id *string, c *codec) { c.id(id) }
	c.begin()
	c.at("max_occurrences").integer(&b.MaxOccurrences, 1, MaxOccurrences)
	c.at("never_attempted").begin()
	list(c.at("reserved_occurrence_ids"), &b.Reserved, 0, MaxOccurrences, id)
	c.at("unallocated_occurrence_count").integer(&b.Unallocated, 0, MaxOccurrences)
	c.end()
	c.at("node_id").id(&b.NodeID)
	list(c.at("released_pre_entry"), &b.Released, 0, MaxOccurrences, id)
	list(c.at("terminal_recorded_outcomes"), &b.Terminal, 0, MaxOccurrences, func(e *Entry, c *codec) {
		c.begin()
		c.at("occurrence_id").id(&e.OccurrenceID)
		e.State.terminal(c.at("outcome"))
		c.end()
	})
	list(c.at("unresolved_post_entry"), &b.Unresolved, 0, MaxOccurrences, func(e *Entry, c *codec) {
		c.begin()
		c.at("occurrence_id").id(&e.OccurrenceID)
		oneOf(c.at("recorded_state"), &e.State, Invoking, Indeterminate)
		c.end()
	})
	c.end()
}

// parseReport reads a canonical body, and checks that it agrees with itself.
func parseReport(body string) (*Report, error) {
	var (
		r      Report
		issuer Issuer
		faults reportFaults
	)
	err := decode(body, func(c *codec) { r.shape(c, &issuer, &faults) })
	if err == nil && issuer.ID != r.RelyingPartyID {
		err = fmt.Errorf("its issuer, %s, is not its relying party, %s", issuer.ID, r.RelyingPartyID)
	}
	if faults.supersession == nil && (r.Status == Superseded) != (r.SupersededBy != nil) {
		faults.supersession = errors.New("it must name a successor exactly when its status is SUPERSEDED")
	}
	err = cmp.Or(
		malformed(ReportSchemaInvalid, "report", err),
		malformed(IntervalInvalid, "report", faults.interval),
		malformed(InstantInvalid, "report", faults.instant),
		checkReportTimes(r.Interval, r.GeneratedAt),
		malformed(ReportSupersessionInvalid, "report", faults.supersession),
		malformed(ReportBucketsInvalid, "report", cmp.Or(faults.buckets, r.checkBuckets())),
		malformed(ReportBudgetsInvalid, "report", cmp.Or(faults.budgets, ascending("budget_usage", r.Budgets, budgetStateID))),
	)
	if err != nil {
		return nil, err
	}
	return &r, nil
}

func checkReportTimes(interval Interval, generatedAt Time) error {
	switch {
	case interval.Start < minTime || generatedAt > maxTime:
		return reason.Refuse(InstantInvalid, "a report's times must be in the years 0000 to 9999")
	case interval.Start >= interval.End:
		return reason.Refuse(IntervalInvalid, "the report's interval starts at %s and ends at %s, which is no later", interval.Start, interval.End)
	case generatedAt < interval.End:
		return reason.Refuse(ReportTimeInvalid, "the report is dated %s, before its interval ends at %s", generatedAt, interval.End)
	}
	return nil
}

func (r *Report) checkBuckets() error {
	if err := ascending("node_buckets", r.Nodes, func(b *Bucket) string { return b.NodeID }); err != nil {
		return err
	}
	ids := make([]string, 0, r.total())
	itself, entryID := func(id *string) string { return *id }, func(e *Entry) string { return e.OccurrenceID }
	for i := range r.Nodes {
		b := &r.Nodes[i]
		if b.begun()+b.Count(Reserved)+b.Unallocated != b.MaxOccurrences {
			return fmt.Errorf("the occurrences of %s do not add up to its ceiling of %d", b.NodeID, b.MaxOccurrences)
		}
		err := cmp.Or(
			ascending("terminal_recorded_outcomes", b.Terminal, entryID), ascending("unresolved_post_entry", b.Unresolved, entryID),
			ascending("reserved_occurrence_ids", b.Reserved, itself), ascending("released_pre_entry", b.Released, itself),
		)
		if err != nil {
			return fmt.Errorf("node %s: %w", b.NodeID, err)
		}
		ids = append(append(ids, b.Reserved...), b.Released...)
		for _, entries := range [][]Entry{b.Terminal, b.Unresolved} {
			for _, entry := range entries {
				ids = append(ids, entry.OccurrenceID)
			}
		}
	}
	if id, ok := repeated(ids); ok {
		return fmt.Errorf("it lists the occurrence %s twice", id)
	}
	return nil
}

// total counts the occurrences that a report lists.
func (r *Report) total() (n int64) {
	for i := range r.Nodes {
		b := &r.Nodes[i]
		n += b.begun() + b.Count(Reserved) + b.Count(Released)
	}
	return n
}

// repeated sorts ids in place, which takes less memory than a set, and returns one that occurs twice.
func repeated(ids []string) (string, bool) {
	slices.Sort(ids)
	for i := 1; i < len(ids); i++ {
		if ids[i] == ids[i-1] {
			return ids[i], true
		}
	}
	return "", false
}

func budgetStateID(b *BudgetState) string { return b.ID }
