package admission

import (
	"context"
	"slices"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// Record returns the record of an admission, or refuses with [NotFound].
func (s *Store) Record(ctx context.Context, ref Ref) (*Record, error) {
	return view(ctx, s, func(t *txn) (*Record, error) { return t.record(ref) })
}

// RecordOfOperation returns the record of the admission that has an operation id now.
func (s *Store) RecordOfOperation(ctx context.Context, tenantID, operationID string) (*Record, error) {
	return view(ctx, s, func(t *txn) (*Record, error) {
		admissionID := operations.key(tenantID, operationID).get(t)
		if admissionID == nil {
			return nil, reason.Refuse(NotFound, "the tenant %s has no operation %s", tenantID, operationID)
		}
		return t.record(Ref{tenantID, *admissionID})
	})
}

func (t *txn) record(ref Ref) (*Record, error) {
	a, err := t.admission(ref)
	if err != nil {
		return nil, err
	}
	return &a.Record, nil
}

// Snapshot returns a snapshot that was admitted, or refuses with [NotFound].
func (s *Store) Snapshot(ctx context.Context, digest predicate.Digest) (*Snapshot, error) {
	return view(ctx, s, func(t *txn) (*Snapshot, error) { return t.snapshot(digest) })
}

// Journal returns the history of an admission, oldest first. An unknown one has none.
func (s *Store) Journal(ctx context.Context, ref Ref) ([]JournalEntry, error) {
	return view(ctx, s, func(t *txn) (journal []JournalEntry, _ error) {
		if a := admissionKey(ref).get(t); a != nil {
			for i := range a.Journal {
				journal = append(journal, a.entry(i))
			}
		}
		return journal, nil
	})
}

// Counter returns the value of a monotonic counter, or refuses with [NotFound].
func (s *Store) Counter(ctx context.Context, tenantID, resourceID string) (int64, error) {
	return view(ctx, s, func(t *txn) (int64, error) {
		if head := counters.key(tenantID, resourceID).get(t); head != nil {
			return *head, nil
		}
		return 0, reason.Refuse(NotFound, "the tenant %s has no counter %s", tenantID, resourceID)
	})
}

// Head names the latest version of a program, or refuses with [ProgramNotFound].
func (s *Store) Head(ctx context.Context, tenantID, programID string) (ProgramRef, error) {
	return view(ctx, s, func(t *txn) (ProgramRef, error) {
		if digest := heads.key(tenantID, programID).get(t); digest != nil {
			return ProgramRef{tenantID, *digest}, nil
		}
		return ProgramRef{}, reason.Refuse(ProgramNotFound, "the tenant %s has no registered program %s", tenantID, programID).
			WithHint("register it with 'fluxseal program register', or check that this is the right ledger")
	})
}

// A Listing names the latest version of one program.
type Listing struct {
	ProgramID string `json:"program_id"`
	ProgramRef
}

// Programs lists every program, by tenant and then id.
func (s *Store) Programs(ctx context.Context) ([]Listing, error) {
	return view(ctx, s, func(t *txn) (all []Listing, _ error) {
		for parts, digest := range heads.key().all(t) {
			all = append(all, Listing{parts[len(parts)-1], ProgramRef{parts[0], *digest}})
		}
		return all, nil
	})
}

// Progress is how a program stands at one moment.
type Progress struct {
	Signed *program.Signed
	State  *program.RuntimeState
	// Now is the ledger's clock.
	Now program.Time
	// Status is the register's answer now, or empty if it has none. In a store with a status source
	// of its own, it is the stored status.
	Status program.Status
	// Halted is the refusal that the status or the program's window gives any reservation, or nil.
	Halted error
	// Counts is the sum over Nodes, which are in the program's order.
	Counts Counts
	Nodes  []NodeProgress
}

// NodeProgress is how one node stands.
type NodeProgress struct {
	ID string
	Counts
	// Blocked is the refusal that the ceilings, the graph or the budgets give a reservation, or nil.
	Blocked error
}

// Program returns how a program stands, or refuses with [ProgramNotFound].
func (s *Store) Program(ctx context.Context, ref ProgramRef) (*Progress, error) {
	return view(ctx, s, func(t *txn) (*Progress, error) {
		p, err := t.unsharedProgram(ref)
		if err != nil {
			return nil, err
		}
		progress := &Progress{Signed: &p.Signed, State: p.runtimeState(), Now: t.now, Counts: p.Tally.sum()}
		for i := range p.Program.Nodes {
			node := &p.Program.Nodes[i]
			progress.Nodes = append(progress.Nodes, NodeProgress{node.ID, p.Tally.Nodes[i], p.Tally.roomFor(p.Program, node)})
		}
		if s.onLedger && !p.isFinal() {
			if p.Observed, progress.Halted = t.readRegister(p); progress.Halted != nil && !reason.IsRefusal(progress.Halted) {
				return nil, progress.Halted
			}
		}
		if progress.Status = p.Observed.Status; progress.Halted == nil {
			progress.Halted = t.mayAdmit(p)
		}
		return progress, nil
	})
}

// unsharedProgram is [txn.program] for a caller that is free to change what it gets.
func (t *txn) unsharedProgram(ref ProgramRef) (*registered, error) {
	p, err := t.program(ref)
	if err != nil {
		return nil, err
	}
	signed, err := program.ParseUnverified(p.Artifact)
	if err != nil {
		return nil, err
	}
	return &registered{p.registration, &program.Verified{Signed: *signed, Key: p.Key}}, nil
}

func (p *registered) runtimeState() *program.RuntimeState {
	state := program.NewRuntimeState(p.Verified, p.RegisteredAt)
	o := p.Observed
	state.Status, state.StatusSequence, state.StatusObservedAt, state.StatusExpiresAt = o.Status, o.Sequence, o.ObservedAt, o.ExpiresAt
	state.SupersededBy, state.TotalOccurrences = p.SupersededBy, p.Tally.Total
	for i, drawn := range p.Tally.Budgets {
		state.Budgets[i].Reserved, state.Budgets[i].Consumed = drawn.Reserved, drawn.Consumed
	}
	return state
}

// occurrence shares its node's id and charges, since a report holds up to a million.
func (p *registered) occurrence(id string, o *occurrence) program.Occurrence {
	whole := program.Occurrence{
		TenantID: p.Program.TenantID, ProgramDigest: p.Digest, NodeID: o.NodeID, ID: id, AdmissionID: o.AdmissionID,
		SnapshotDigest: o.Snapshot, State: o.State, CreatedAt: o.CreatedAt, UpdatedAt: o.UpdatedAt,
	}
	if node := p.Program.Node(o.NodeID); node != nil {
		whole.NodeID, whole.Charges = node.ID, slices.Clip(node.Charges)
	}
	return whole
}

// Occurrence returns one occurrence of a program, or refuses with [NotFound].
func (s *Store) Occurrence(ctx context.Context, ref ProgramRef, id string) (program.Occurrence, error) {
	return view(ctx, s, func(t *txn) (program.Occurrence, error) {
		p, err := t.unsharedProgram(ref)
		if err != nil {
			return program.Occurrence{}, err
		}
		return t.occurrence(p, id)
	})
}

func (t *txn) occurrence(p *registered, id string) (program.Occurrence, error) {
	o := occurrences.key(p.Program.TenantID, p.Digest.Hex(), id).get(t)
	if o == nil {
		return program.Occurrence{}, reason.Refuse(NotFound, "the program %s has no occurrence %s", p.Program.ID, id)
	}
	return p.occurrence(id, o), nil
}

// Unfinished returns a program's reserved and unresolved occurrences, by id, without reading the rest.
func (s *Store) Unfinished(ctx context.Context, ref ProgramRef) ([]program.Occurrence, error) {
	return view(ctx, s, func(t *txn) (open []program.Occurrence, _ error) {
		p, err := t.unsharedProgram(ref)
		if err != nil {
			return nil, err
		}
		for parts := range unfinished.key(ref.TenantID, ref.Digest.Hex()).all(t) {
			o, err := t.occurrence(p, parts[0])
			if err != nil {
				return nil, mustExist(err)
			}
			open = append(open, o)
		}
		return open, nil
	})
}

// ReportSnapshot reads a program's state and every occurrence at one moment, for
// [program.SignReport]. It does not hold up writers. See also [Store.RefreshStatus].
func (s *Store) ReportSnapshot(ctx context.Context, ref ProgramRef) (*program.ReportSnapshot, error) {
	var state *program.RuntimeState
	all, err := view(ctx, s, func(t *txn) ([]program.Occurrence, error) {
		p, err := t.unsharedProgram(ref)
		if err != nil {
			return nil, err
		}
		state = p.runtimeState()
		all := make([]program.Occurrence, 0, min(max(p.Tally.Total, 0), program.MaxOccurrences))
		for parts, o := range occurrences.key(ref.TenantID, ref.Digest.Hex()).all(t) {
			all = append(all, p.occurrence(parts[0], o))
		}
		return all, nil
	})
	if err != nil {
		return nil, err
	}
	return program.NewReportSnapshot(state, all)
}
