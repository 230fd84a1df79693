package program

import (
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

const (
	// RuntimeFormat is the @version of a [RuntimeState].
	RuntimeFormat = "EP-BOUNDED-EXECUTION-PROGRAM-RUNTIME-v1"
	// SnapshotFormat is the @version of a [ReportSnapshot].
	SnapshotFormat = "EP-BOUNDED-EXECUTION-PROGRAM-REPORT-SNAPSHOT-v1"
)

// A Status says whether a registered program may admit anything.
type Status string

// The statuses. Only Active admits. Revoked and Superseded are final.
const (
	Active     Status = "ACTIVE"
	Suspended  Status = "SUSPENDED"
	Revoked    Status = "REVOKED"
	Superseded Status = "SUPERSEDED"
)

func (s *Status) shape(c *codec) { oneOf(c, s, Active, Suspended, Revoked, Superseded) }

// A State is how far an occurrence has come.
type State string

const (
	// Reserved holds its charges, and has not begun.
	Reserved State = "RESERVED"
	// Released was given up before it began. Only the program's total still counts it.
	Released State = "RELEASED"
	// Invoking has begun, and no outcome is recorded.
	Invoking State = "INVOKING"
	// Indeterminate has begun, and its outcome is recorded as unknown.
	Indeterminate State = "INDETERMINATE"
	// Committed took effect.
	Committed State = "COMMITTED"
	// ProvenNotCommitted began and had no effect.
	ProvenNotCommitted State = "PROVEN_NOT_COMMITTED"
)

// IsTerminal reports whether s is an outcome that can satisfy a dependency.
func (s State) IsTerminal() bool { return s == Committed || s == ProvenNotCommitted }

// IsUnresolved reports whether s has begun and has no terminal outcome, and so holds a slot.
func (s State) IsUnresolved() bool { return s == Invoking || s == Indeterminate }

func (s *State) terminal(c *codec) { oneOf(c, s, Committed, ProvenNotCommitted) }

// RuntimeState is what a store holds for a registered program.
type RuntimeState struct {
	TenantID, ProgramID string
	ProgramDigest       predicate.Digest
	Version             int64
	AuthorizerID        string
	Program             *Program
	RegisteredAt        Time

	// The status last stored, and the observation that it came from.
	Status                            Status
	StatusSequence                    int64
	StatusObservedAt, StatusExpiresAt Time
	// SupersededBy is set exactly when the status is Superseded.
	SupersededBy *predicate.Digest

	TotalOccurrences int64
	// Budgets are in the program's order.
	Budgets []BudgetState
}

// A BudgetState is a budget and what has been drawn on it.
type BudgetState struct {
	ID       string `json:"budget_id"`
	Unit     string `json:"unit"`
	Limit    int64  `json:"limit"`
	Reserved int64  `json:"reserved"`
	Consumed int64  `json:"consumed"`
}

// Remaining returns what may still be reserved.
func (b BudgetState) Remaining() int64 { return b.Limit - b.Reserved - b.Consumed }

// NewRuntimeState returns the state of a program that is registered at the given time.
func NewRuntimeState(v *Verified, now Time) *RuntimeState {
	p := v.Program
	return &RuntimeState{
		TenantID: p.TenantID, ProgramID: p.ID, ProgramDigest: v.Digest, Version: p.Version,
		AuthorizerID: v.Issuer.ID, Program: p, RegisteredAt: now,
		Status: Active, StatusObservedAt: now, StatusExpiresAt: p.ExpiresAt,
		Budgets: p.unspentBudgets(),
	}
}

func (p *Program) unspentBudgets() []BudgetState {
	budgets := make([]BudgetState, len(p.Budgets))
	for i, budget := range p.Budgets {
		budgets[i] = BudgetState{ID: budget.ID, Unit: budget.Unit, Limit: budget.Limit}
	}
	return budgets
}

// MarshalJSON writes the closed form.
func (s *RuntimeState) MarshalJSON() ([]byte, error) { return encode(s.shape) }

// UnmarshalJSON reads the closed form.
func (s *RuntimeState) UnmarshalJSON(data []byte) error {
	*s = RuntimeState{}
	if err := unmarshal(data, s.shape); err != nil {
		return reason.Refuse(RuntimeStateInvalid, "invalid runtime state: %w", err)
	}
	return nil
}

func (s *RuntimeState) shape(c *codec) {
	if c.reading {
		s.Program = new(Program)
	} else if s == nil || s.Program == nil {
		c.failf("the state or its program is missing")
		return
	}
	c.begin()
	c.at("@version").constant(RuntimeFormat)
	c.at("authorizer_id").id(&s.AuthorizerID)
	list(c.at("budgets"), &s.Budgets, 1, MaxBudgets, func(b *BudgetState, c *codec) { b.shape(c, false) })
	s.Program.payload(c.at("program"))
	c.at("program_digest").digest(&s.ProgramDigest)
	c.at("program_id").id(&s.ProgramID)
	c.at("registered_at").time(&s.RegisteredAt)
	s.Status.shape(c.at("status"))
	c.at("status_expires_at").time(&s.StatusExpiresAt)
	c.at("status_observed_at").time(&s.StatusObservedAt)
	c.at("status_sequence").integer(&s.StatusSequence, 0, MaxInteger)
	c.at("superseded_by_program_digest").digestOrNull(&s.SupersededBy)
	c.at("tenant_id").id(&s.TenantID)
	c.at("total_occurrences").integer(&s.TotalOccurrences, 0, MaxOccurrences)
	c.at("version").integer(&s.Version, 1, MaxInteger)
	c.end()
}

// check applies the rules that span several values, to a state whose shape is right.
func (s *RuntimeState) check() error {
	switch {
	case s.StatusExpiresAt <= s.StatusObservedAt:
		return reason.Refuse(RuntimeStatusInvalid, "the stored status was observed at %s and expires at %s, which is no later", s.StatusObservedAt, s.StatusExpiresAt)
	case (s.Status == Superseded) != (s.SupersededBy != nil):
		return reason.Refuse(RuntimeSupersessionInvalid, "the state must name a successor exactly when its status is SUPERSEDED")
	}
	for _, budget := range s.Budgets {
		if budget.Remaining() < 0 {
			return reason.Refuse(RuntimeBudgetInvalid, "the budget %s is overdrawn", budget.ID)
		}
	}
	return malformed(RuntimeBudgetInvalid, "runtime state", ascending("budgets", s.Budgets, budgetStateID))
}

// shape is a budget in a state or, with what remains of it, in a report.
func (b *BudgetState) shape(c *codec, withRemaining bool) {
	var remaining int64
	c.begin()
	c.at("budget_id").id(&b.ID)
	c.at("consumed").integer(&b.Consumed, 0, MaxInteger)
	c.at("limit").integer(&b.Limit, 1, MaxInteger)
	if withRemaining {
		remaining = b.Remaining()
		c.at("remaining").integer(&remaining, 0, MaxInteger)
	}
	c.at("reserved").integer(&b.Reserved, 0, MaxInteger)
	c.at("unit").id(&b.Unit)
	c.end()
	if withRemaining && remaining != b.Remaining() {
		c.failf("reserved, consumed and remaining must add up to the limit")
	}
}

// An Occurrence is one attempt at a node. Its id is never used again under the same program digest.
type Occurrence struct {
	TenantID       string           `json:"tenant_id"`
	ProgramDigest  predicate.Digest `json:"program_digest"`
	NodeID         string           `json:"node_id"`
	ID             string           `json:"occurrence_id"`
	AdmissionID    string           `json:"admission_id"`
	SnapshotDigest predicate.Digest `json:"snapshot_digest"`
	State          State            `json:"state"`
	// Charges are the node's. Occurrences may share the one slice.
	Charges   []Charge `json:"charges"`
	CreatedAt Time     `json:"created_at"`
	UpdatedAt Time     `json:"updated_at"`
}

func (o *Occurrence) shape(c *codec) {
	c.begin()
	c.at("admission_id").id(&o.AdmissionID)
	list(c.at("charges"), &o.Charges, 1, MaxBudgets, (*Charge).shape)
	c.at("created_at").time(&o.CreatedAt)
	c.at("node_id").id(&o.NodeID)
	c.at("occurrence_id").id(&o.ID)
	c.at("program_digest").digest(&o.ProgramDigest)
	c.at("snapshot_digest").digest(&o.SnapshotDigest)
	oneOf(c.at("state"), &o.State, Reserved, Released, Invoking, Indeterminate, Committed, ProvenNotCommitted)
	c.at("tenant_id").id(&o.TenantID)
	c.at("updated_at").time(&o.UpdatedAt)
	c.end()
}
