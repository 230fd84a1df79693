package plan

import (
	"cmp"
	"context"
	"slices"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
)

// An Overview is how a program stands, and what can run now.
type Overview struct {
	ProgramID     string           `json:"program_id"`
	TenantID      string           `json:"tenant_id"`
	Version       int64            `json:"program_version"`
	ProgramDigest predicate.Digest `json:"program_digest"`
	Authorizer    program.Issuer   `json:"authorizer"`
	// Status is [NeverActivated] or one of a program's own.
	Status    program.Status `json:"status"`
	ValidFrom program.Time   `json:"valid_from"`
	ExpiresAt program.Time   `json:"expires_at"`
	// Halted, if set, is why no step can run.
	Halted *Obstacle `json:"halted,omitzero"`

	TotalOccurrences     int64          `json:"total_occurrences"`
	MaxTotalOccurrences  int64          `json:"max_total_occurrences"`
	ConcurrentEffects    int64          `json:"concurrent_effects"`
	MaxConcurrentEffects int64          `json:"max_concurrent_effects"`
	Budgets              []BudgetLeft   `json:"budgets"`
	Steps                []StepOverview `json:"steps"`
}

// NeverActivated is the status of a program that is registered and no more.
const NeverActivated program.Status = "NOT_ACTIVATED"

// BudgetLeft is a budget with what remains of it.
type BudgetLeft struct {
	program.BudgetState
	Left int64 `json:"remaining"`
}

// An Obstacle is a refusal that a run would get, and what would lift it.
type Obstacle struct {
	Reason  reason.Code `json:"reason"`
	Message string      `json:"message"`
	Hint    string      `json:"hint,omitzero"`
}

func obstacle(err error) *Obstacle {
	if refusal := reason.Of(err); refusal != nil {
		return &Obstacle{refusal.Code, refusal.Message, refusal.Hint}
	}
	return nil
}

// A Phase sums a step up in a word.
type Phase string

// The phases. A step that has committed is Done even if it may repeat.
const (
	Ready      Phase = "ready"
	Waiting    Phase = "waiting"
	Running    Phase = "running"
	Unresolved Phase = "unresolved"
	Done       Phase = "committed"
	Blocked    Phase = "blocked"
)

// A StepOverview is how one step stands. Its counts are those of this version.
type StepOverview struct {
	ID    string `json:"id"`
	Phase Phase  `json:"state"`
	// CanRun is true when there is no Obstacle. A bundle has yet to verify.
	CanRun   bool                 `json:"can_run"`
	Obstacle *Obstacle            `json:"blocked_by,omitzero"`
	Needs    []program.Dependency `json:"needs"`
	Runs     int64                `json:"runs"`
	MaxRuns  int64                `json:"max_runs"`
	admission.Counts
	// Open and LastCommitted may be runs under other versions.
	Open          *Run `json:"open_run,omitzero"`
	LastCommitted *Run `json:"committed_run,omitzero"`
}

// Overview says how a program stands, with each step after those that it needs. It changes nothing.
// Given the plan, which may be nil, it also finds the steps that are not as they were signed.
func (r *Runner) Overview(ctx context.Context, ref admission.ProgramRef, p *Plan) (*Overview, error) {
	progress, err := r.store.Program(ctx, ref)
	if err != nil {
		return nil, err
	}
	signed, state := progress.Signed.Program, progress.State
	h, err := r.history(ctx, lineageOf(signed))
	if err != nil {
		return nil, err
	}
	byStep, err := r.prints(ctx, ref.Digest)
	if err != nil {
		return nil, err
	}
	name, repeats := signed.ID, func(step string) bool { return byStep[step]["repeat"] != "" }
	changes := map[string]error{}
	if p != nil {
		name, repeats, changes = p.File, p.repeats, p.changes(ctx, signed, byStep)
	}
	o := &Overview{
		ProgramID: signed.ID, TenantID: signed.TenantID, Version: signed.Version, ProgramDigest: ref.Digest, Authorizer: progress.Signed.Issuer,
		Status: cmp.Or(progress.Status, NeverActivated), ValidFrom: signed.ValidFrom, ExpiresAt: signed.ExpiresAt, Halted: obstacle(progress.Halted),
		TotalOccurrences: state.TotalOccurrences, MaxTotalOccurrences: signed.MaxTotalOccurrences,
		ConcurrentEffects: progress.Counts.Unresolved, MaxConcurrentEffects: signed.MaxConcurrentEffects,
	}
	for _, budget := range state.Budgets {
		o.Budgets = append(o.Budgets, BudgetLeft{budget, budget.Remaining()})
	}
	for _, node := range inOrder(signed, p) {
		stands := nodeProgress(progress, node.ID)
		step := StepOverview{
			ID: node.ID, Needs: node.DependsOn, Runs: stands.Used(), MaxRuns: node.MaxOccurrences, Counts: stands.Counts,
			Open: h.open[node.ID], LastCommitted: h.committed[node.ID],
		}
		if refusal := h.past(node.ID).forbids(name, node.ID, repeats(node.ID)); refusal != nil {
			step.Obstacle = obstacle(refusal)
		} else {
			step.Obstacle = obstacle(cmp.Or(progress.Halted, changes[node.ID], h.advise(name, stands.Blocked, progress, node.ID, repeats), h.open.crowd(signed, ref.Digest)))
		}
		step.CanRun, step.Phase = step.Obstacle == nil, step.phase()
		o.Steps = append(o.Steps, step)
	}
	return o, nil
}

func (s *StepOverview) phase() Phase {
	switch {
	case s.Open != nil && s.Open.isRunning():
		return Running
	case s.Open != nil && s.Open.State != program.Reserved || s.Unresolved > 0:
		return Unresolved
	case s.LastCommitted != nil || s.Committed > 0:
		return Done
	case s.Obstacle == nil:
		return Ready
	case s.Obstacle.Reason == admission.NodeUnreachable || s.Obstacle.Reason == admission.ConcurrencyExhausted:
		return Waiting
	}
	return Blocked
}

// inOrder lists the nodes as the plan does, if it has them all, and otherwise by their dependencies.
func inOrder(signed *program.Program, p *Plan) []*program.Node {
	var nodes []*program.Node
	if p != nil {
		for _, step := range p.Steps {
			nodes = append(nodes, signed.Node(step.ID))
		}
	}
	if len(nodes) != len(signed.Nodes) || slices.Contains(nodes, nil) {
		return signed.InOrder()
	}
	return nodes
}

func nodeProgress(progress *admission.Progress, id string) admission.NodeProgress {
	if i := slices.IndexFunc(progress.Nodes, func(n admission.NodeProgress) bool { return n.ID == id }); i >= 0 {
		return progress.Nodes[i]
	}
	return admission.NodeProgress{}
}

// changes returns, by node, why the plan as it stands could not run it.
func (p *Plan) changes(ctx context.Context, signed *program.Program, byStep map[string]prints) map[string]error {
	authorization, whole := p.authorization(ctx, signed.Version)
	whole = cmp.Or(whole, p.change(signed, authorization))
	changes, meter := map[string]error{}, p.newMeter()
	for _, node := range signed.Nodes {
		var measured measurement
		step, err := p.Step(node.ID)
		if err == nil {
			measured, err = meter.step(ctx, step)
		}
		if err == nil {
			err = measured.change(signed, byStep[node.ID])
		}
		changes[node.ID] = cmp.Or(err, whole)
	}
	return changes
}
