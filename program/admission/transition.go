package admission

import (
	"slices"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// A Rule narrows what a store allows. It runs in the transaction of each transition of an
// occurrence, once the store's own checks have passed and before anything is written, so it must
// be quick. It may keep state of its own in tx, under keys that do not start with "admission/".
// An error stops the transition. A refusal is logged and committed, so refuse before writing.
type Rule func(tx *ledger.Tx, t *Transition) error

// A Transition is a change that is about to be made to an occurrence.
type Transition struct {
	Event Event
	// Program is shared, and must not be changed.
	Program *program.Program
	// From is the state that the occurrence leaves. It is empty for [EventReserved].
	From program.State
	// Occurrence is as it will be.
	Occurrence program.Occurrence

	// A rule may set the rest, for the log record. Digests are further ones to find it by, and
	// Evidence is what the rule passed to [ledger.Tx.Keep].
	Notes    map[string]string
	Digests  []predicate.Digest
	Evidence []predicate.Digest
}

// WithRule returns the same store with one more rule. It is cheap enough to call for each operation.
func (s *Store) WithRule(rule Rule) *Store {
	narrowed := *s
	narrowed.rules = append(slices.Clip(s.rules), rule)
	return &narrowed
}

// A held is an admission as one transaction sees it, with its program and node if it has them.
type held struct {
	*admitted
	program *registered
	node    *program.Node
}

// hold reads an admission in order to change it. A link, if the caller knows it, saves a round trip.
func (t *txn) hold(ref Ref, known *facts) (*held, error) {
	t.aboutAdmission(ref, nil, nil)
	if known != nil {
		t.prefetch(append(known.link.keys(ref.TenantID), string(admissionKey(ref)))...)
	}
	a, err := t.admission(ref)
	if err != nil {
		return nil, err
	}
	t.aboutAdmission(ref, &a.Record.SnapshotDigest, a.Link)
	h := &held{admitted: a}
	if a.Link == nil {
		return h, nil
	}
	t.prefetch(a.Link.keys(ref.TenantID)...)
	if h.program, err = t.program(a.Link.program(ref.TenantID)); err != nil {
		return nil, mustExist(err)
	}
	t.log.Subject = h.program.Program.ID
	if h.node = h.program.Program.Node(a.Link.NodeID); h.node == nil {
		return nil, damaged("the admission %s names a node that its program lacks", ref.AdmissionID)
	}
	return h, nil
}

// mustExist turns "not found" into damage, for something that stored state refers to.
func mustExist(err error) error {
	if reason.IsRefusal(err) {
		return damaged("%v", err)
	}
	return err
}

// owned is [txn.hold] with the owner checks.
func (t *txn) owned(claim Claim, owner predicate.Digest) (*held, error) {
	h, err := t.hold(claim.Ref, claim.facts())
	if err != nil {
		return nil, err
	}
	if err := h.atRevision(claim.Revision); err != nil {
		return nil, err
	}
	return h, h.ownedBy(owner)
}

func (a *admitted) atRevision(expected int64) error {
	if r := &a.Record; r.Revision != expected {
		return reason.Refuse(RevisionConflict, "the admission %s is %s at revision %d, not at revision %d", r.AdmissionID, r.State, r.Revision, expected).
			WithHint("it has changed meanwhile; read its record again")
	}
	return nil
}

func (a *admitted) ownedBy(owner predicate.Digest) error {
	if a.Record.OwnerDigest != owner {
		return reason.Refuse(OwnerConflict, "the owner token is not that of the admission %s", a.Record.AdmissionID)
	}
	return nil
}

// A path is the kind of admission that an entry point serves.
type path bool

const (
	ordinaryPath path = false
	programPath  path = true
)

func (a *admitted) onPath(p path) error {
	switch {
	case p == ordinaryPath && a.Link != nil:
		return reason.Refuse(ProgramRequired, "the admission %s belongs to a program, so the ordinary path cannot serve it", a.Record.AdmissionID)
	case p == programPath && a.Link == nil:
		return reason.Refuse(ProgramRequired, "the admission %s belongs to no program, so only the ordinary path can serve it", a.Record.AdmissionID)
	}
	return nil
}

func (a *admitted) inState(want program.State) error {
	if r := &a.Record; r.State != want {
		return reason.Refuse(StateConflict, "the admission %s is %s, not %s", r.AdmissionID, r.State, want)
	}
	return nil
}

// advance makes next, a changed copy of the record, its next revision. Every write to an admission
// goes through here, and all else that is stored of it follows from the change.
func (t *txn) advance(h *held, event Event, next Record) error {
	first := event == EventReserved
	// The clock may step back, and a record must not seem to.
	next.UpdatedAt = max(t.now, next.UpdatedAt)
	if !first {
		next.Revision, next.PredecessorDigest = h.Record.Revision+1, new(h.Record.Digest)
	}
	if h.Link != nil && event != EventEffectRelation {
		if err := t.moveOccurrence(h, event, &next); err != nil {
			return err
		}
	}
	if next.Right != h.Record.Right {
		t.moveResources(h.admitted, &next)
	}
	next.Digest = next.computeDigest()
	h.Record = next
	h.Journal = append(h.Journal, revision{Event: event, At: next.UpdatedAt, Record: next.Digest})
	last := len(h.Journal) - 1
	h.Journal[last].Entry = h.entry(last).computeDigest()
	admissionKey(next.Ref()).put(t, *h.admitted)
	t.detail.State, t.detail.Entry = next.State, h.Journal[last].Entry
	return nil
}

func (t *txn) moveOccurrence(h *held, event Event, next *Record) error {
	from, p := h.Record.occurrenceState(), h.program
	o := occurrenceOf(h.Link, next)
	for _, rule := range t.rules {
		change := &Transition{Event: event, Program: p.Program, From: from, Occurrence: p.occurrence(h.Link.OccurrenceID, &o), Notes: t.detail.Notes}
		if change.Notes == nil {
			change.Notes = map[string]string{}
		}
		err := rule(t.tx, change)
		t.detail.Notes = change.Notes
		t.log.Digests, t.log.Evidence = append(t.log.Digests, change.Digests...), append(t.log.Evidence, change.Evidence...)
		if err != nil {
			return err
		}
	}
	parts := h.Link.parts(next.TenantID)
	occurrences.key(parts...).put(t, o)
	if from == "" {
		unfinished.key(parts...).put(t, next.AdmissionID)
	} else if !isUnfinished(o.State) {
		unfinished.key(parts...).delete(t)
	}
	p.Tally.move(p.Program, h.node, from, o.State)
	p.save(t)
	return nil
}

func occurrenceOf(link *Link, r *Record) occurrence {
	return occurrence{link.NodeID, r.AdmissionID, r.SnapshotDigest, r.occurrenceState(), r.CreatedAt, r.UpdatedAt}
}

func isUnfinished(state program.State) bool { return state == program.Reserved || state.IsUnresolved() }

// moveResources makes the resources of next, and who holds them, follow its right.
func (t *txn) moveResources(a *admitted, next *Record) {
	for i := range next.Resources {
		r := &next.Resources[i]
		r.State = next.Right
		switch {
		case r.Kind == KindCounter && next.Right == RightIsReserved:
			counters.key(next.TenantID, r.ID).put(t, *r.NextValue)
		case r.Kind == KindCounter:
		case next.Right == RightIsReserved:
			holderKey(next.TenantID, r.Resource).put(t, next.AdmissionID)
		case next.Right == RightIsReleased:
			holderKey(next.TenantID, r.Resource).delete(t)
		}
	}
	if a.Link != nil {
		return
	}
	if hold := ordinaryHolds.key(next.TenantID, a.Authorization.Hex(), next.AdmissionID); next.Right == RightIsReserved {
		hold.put(t, next.AdmissionID)
	} else {
		hold.delete(t)
	}
}

// letGo ends a reservation that has not begun. Its ids stay used.
func (t *txn) letGo(h *held, event Event, state program.State, why string) (*Record, error) {
	next := h.Record
	next.State, next.Right, next.RefusalReason = state, RightIsReleased, &why
	return &h.Record, t.advance(h, event, next)
}

// A Grant is an admission as its owner holds it after an operation.
type Grant struct {
	// Claim is what the next operation takes.
	Claim  Claim
	Record *Record
	// Snapshot is what was admitted. Only reserving and beginning are sure to set it.
	Snapshot *Snapshot
	// InvocationToken is set once the admission has begun.
	InvocationToken InvocationToken
}

func (h *held) grant(owner OwnerToken, known *facts, invocation InvocationToken) *Grant {
	g := &Grant{Claim: h.Record.Claim(owner), Record: &h.Record, InvocationToken: invocation}
	if known != nil {
		g.Claim.known, g.Snapshot = known, known.snapshot
	}
	return g
}
