package admission

import (
	"context"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
)

// An Invariant names something that [Check] can find wrong.
type Invariant string

// ReservedPastExpiry is a reservation that nobody has reaped yet. It is the only finding that a
// sound ledger can have.
const ReservedPastExpiry Invariant = "reserved_past_expiry"

// The findings that mean a damaged ledger.
const (
	SequenceMismatch    Invariant = "sequence_mismatch"
	PredecessorMismatch Invariant = "predecessor_mismatch"
	DigestMismatch      Invariant = "digest_mismatch"
	RecordMismatch      Invariant = "record_mismatch"
	SnapshotMismatch    Invariant = "snapshot_mismatch"
	OperationMismatch   Invariant = "operation_mismatch"
	ResourceMismatch    Invariant = "resource_mismatch"
	FenceMismatch       Invariant = "fence_mismatch"
	OccurrenceMismatch  Invariant = "occurrence_mismatch"
	HeadMismatch        Invariant = "head_mismatch"
	CountMismatch       Invariant = "count_mismatch"
	CeilingExceeded     Invariant = "ceiling_exceeded"
	UnaccountedEntries  Invariant = "unaccounted_entries"
	// TransitionUndone is a transition that the log has and the admission's journal does not.
	TransitionUndone Invariant = "transition_undone"
)

// A Violation is one finding of [Check].
type Violation struct {
	TenantID string
	// Subject is an admission id, a program digest or, with no tenant, a family of keys.
	Subject   string
	Invariant Invariant
}

// String gives the violation as ["tenant","subject"]:invariant.
func (v Violation) String() string {
	return fmt.Sprintf("[%q,%q]:%s", v.TenantID, v.Subject, v.Invariant)
}

// IsDamage reports whether the violation is one that no sequence of operations can cause.
func (v Violation) IsDamage() bool { return v.Invariant != ReservedPastExpiry }

// Check confirms, on one snapshot and in bounded memory, that each journal is a chain which ends at
// its record and holds every transition in the log, that occurrences, resources and fences agree
// with the admissions, and that every count and budget equals a recount and is within its ceiling.
// It calls found for each violation. Its error says only that the check could not be finished.
func Check(ctx context.Context, l *ledger.Ledger, found func(Violation)) error {
	s, err := Open(l, Config{})
	if err != nil {
		return err
	}
	_, err = view(ctx, s, func(t *txn) (*checker, error) {
		c := &checker{txn: t, found: found, accounted: map[string]int64{}}
		c.checkAdmissions()
		c.checkPrograms()
		c.checkNothingElse()
		c.checkLog()
		return c, nil
	})
	return err
}

// A checker follows each admission and program to the entries that it should have, and counts
// those. If the tables hold no more than that, no entry is astray.
type checker struct {
	*txn
	found     func(Violation)
	accounted map[string]int64
}

func (c *checker) require(holds bool, tenant, subject string, invariant Invariant) {
	if !holds && c.failed == nil {
		c.found(Violation{tenant, subject, invariant})
	}
}

// has reports whether an entry holds a value, and accounts for the entry.
func has[V comparable](c *checker, t table[V], want V, parts ...string) bool {
	got := t.key(parts...).get(c.txn)
	if got != nil {
		c.accounted[string(t)]++
	}
	return got != nil && *got == want
}

// checkPage is how many admissions share one read of what they refer to.
const checkPage = 128

func (c *checker) checkAdmissions() {
	var page []*admitted
	var keys []string
	flush := func() {
		c.prefetch(keys...)
		for _, a := range page {
			c.checkAdmission(a)
		}
		page, keys = page[:0], keys[:0]
	}
	for parts, a := range admissions.key().all(c.txn) {
		r := &a.Record
		c.require(slices.Equal(parts, []string{r.TenantID, r.AdmissionID}), r.TenantID, r.AdmissionID, RecordMismatch)
		keys = append(keys, string(snapshots.key(r.SnapshotDigest.Hex())), string(operations.key(r.TenantID, r.OperationID)))
		keys = append(keys, a.Link.keys(r.TenantID)...)
		for _, resource := range r.Resources {
			keys = append(keys, string(holderKey(r.TenantID, resource.Resource)))
		}
		if page = append(page, a); len(page) == checkPage {
			flush()
		}
	}
	flush()
}

func (c *checker) checkAdmission(a *admitted) {
	r, tenant := &a.Record, a.Record.TenantID
	require := func(holds bool, invariant Invariant) { c.require(holds, tenant, r.AdmissionID, invariant) }

	for i, revision := range a.Journal {
		require(a.entry(i).computeDigest() == revision.Entry, DigestMismatch)
	}
	n := len(a.Journal)
	require(int64(n) == r.Revision+1, SequenceMismatch)
	require(n > 0 && a.Journal[n-1].Record == r.Digest && r.computeDigest() == r.Digest && r.Right == rightIn(r.State), RecordMismatch)
	require(n < 2 || samePointee(r.PredecessorDigest, &a.Journal[n-2].Record), PredecessorMismatch)

	canonical := snapshots.key(r.SnapshotDigest.Hex()).bytes(c.txn)
	if canonical != nil {
		c.accounted[string(snapshots)]++
	}
	require(snapshotDigest(canonical) == r.SnapshotDigest, SnapshotMismatch)
	require(r.State == StateSuperseded || has(c, operations, r.AdmissionID, tenant, r.OperationID), OperationMismatch)
	for _, resource := range r.Resources {
		require(resource.State == r.Right && c.isHeld(r, resource.Resource), ResourceMismatch)
	}
	if a.Link != nil {
		require(c.occurrenceAgrees(a), OccurrenceMismatch)
	} else if r.Right == RightIsReserved {
		authorization := a.Authorization.Hex()
		require(has(c, ordinaryHolds, r.AdmissionID, tenant, authorization, r.AdmissionID) && !fences.key(tenant, authorization).exists(c.txn), FenceMismatch)
	}
	require(r.State != program.Reserved || c.now < a.ExpiresAt, ReservedPastExpiry)
}

func rightIn(state program.State) Right {
	switch {
	case state == program.Reserved:
		return RightIsReserved
	case state.IsUnresolved() || state.IsTerminal():
		return RightIsConsumed
	}
	return RightIsReleased
}

func (c *checker) isHeld(r *Record, resource Resource) bool {
	if resource.Kind == KindCounter {
		head := counters.key(r.TenantID, resource.ID).get(c.txn)
		return head != nil && resource.NextValue != nil && *head >= *resource.NextValue
	}
	return r.Right == RightIsReleased || has(c, holders, r.AdmissionID, r.TenantID, string(resource.Kind), resource.ID)
}

func (c *checker) occurrenceAgrees(a *admitted) bool {
	r := &a.Record
	want, parts := occurrenceOf(a.Link, r), a.Link.parts(r.TenantID)
	for _, revision := range a.Journal {
		if revision.Event != EventEffectRelation {
			want.UpdatedAt = revision.At
		}
	}
	listed := !isUnfinished(want.State) || has(c, unfinished, r.AdmissionID, parts...)
	return has(c, occurrences, want, parts...) && listed && programKey(a.Link.program(r.TenantID)).exists(c.txn)
}

func (c *checker) checkPrograms() {
	for parts := range registrations.key().all(c.txn) {
		digest, err := predicate.ParseDigest("sha256:" + parts[len(parts)-1])
		if err != nil {
			c.fail(damaged("a program is stored under %.80q, which is not a digest", parts[len(parts)-1]))
			return
		}
		p, err := c.program(ProgramRef{parts[0], digest})
		if err != nil {
			c.fail(mustExist(err))
			return
		}
		c.checkProgram(p)
	}
}

func (c *checker) checkProgram(p *registered) {
	signed, tenant := p.Program, p.Program.TenantID
	require := func(holds bool, invariant Invariant) { c.require(holds, tenant, p.Digest.String(), invariant) }

	require(has(c, fences, p.Digest, tenant, signed.AuthorizationDigest.Hex()), FenceMismatch)
	if p.SupersededBy == nil {
		require(has(c, heads, p.Digest, tenant, signed.ID) && p.Observed.Status != program.Superseded, HeadMismatch)
	} else {
		require(programKey(ProgramRef{tenant, *p.SupersededBy}).exists(c.txn) && p.Observed.Status == program.Superseded, HeadMismatch)
	}

	recount := newTally(signed)
	for _, o := range occurrences.key(tenant, p.Digest.Hex()).all(c.txn) {
		node := signed.Node(o.NodeID)
		if require(node != nil, OccurrenceMismatch); node != nil {
			recount.move(signed, node, "", o.State)
		}
	}
	require(recount.Total == p.Tally.Total && slices.Equal(recount.Nodes, p.Tally.Nodes) && slices.Equal(recount.Budgets, p.Tally.Budgets), CountMismatch)
	within := recount.Total <= signed.MaxTotalOccurrences && recount.sum().Unresolved <= signed.MaxConcurrentEffects
	for i, counts := range recount.Nodes {
		within = within && counts.Used() <= signed.Nodes[i].MaxOccurrences
	}
	for i, drawn := range recount.Budgets {
		within = within && drawn.Reserved+drawn.Consumed <= signed.Budgets[i].Limit
	}
	require(within, CeilingExceeded)
}

func (c *checker) checkNothingElse() {
	for _, name := range []string{
		string(snapshots), string(operations), string(holders), string(ordinaryHolds),
		string(occurrences), string(unfinished), string(fences), string(heads),
	} {
		var stored int64
		for _, err := range c.tx.Scan(name + " ") {
			c.fail(err)
			stored++
		}
		c.require(stored <= c.accounted[name], "", name, UnaccountedEntries)
	}
}

// checkLog finds a right that was given back by an update of the state alone, which the log's own
// check has no quarrel with.
func (c *checker) checkLog() {
	logged := map[Ref][]predicate.Digest{}
	flush := func() {
		var keys []string
		for ref := range logged {
			keys = append(keys, string(admissionKey(ref)))
		}
		c.prefetch(keys...)
		for ref, entries := range logged {
			a := admissionKey(ref).get(c.txn)
			for _, entry := range entries {
				kept := a != nil && slices.ContainsFunc(a.Journal, func(r revision) bool { return r.Entry == entry })
				c.require(kept, ref.TenantID, ref.AdmissionID, TransitionUndone)
			}
		}
		clear(logged)
	}
	for record, err := range c.tx.Records(ledger.Filter{Kind: ledger.KindProgram}) {
		if c.fail(err); c.failed != nil {
			return
		}
		var d detail
		if json.Unmarshal(record.Detail, &d) == nil && !d.Entry.IsZero() {
			ref := Ref{d.TenantID, d.AdmissionID}
			logged[ref] = append(logged[ref], d.Entry)
		}
		if len(logged) == checkPage {
			flush()
		}
	}
	flush()
}
