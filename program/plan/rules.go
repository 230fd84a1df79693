package plan

import (
	"slices"
	"strings"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
)

// forbids applies the two rules to a step. The name is what a hint calls the program.
func (p past) forbids(name, step string, repeat bool) *reason.Error {
	run := p.open[step]
	switch {
	case run == nil && (p.committed == nil || repeat):
		return nil
	case run == nil:
		return reason.Refuse(StepCommitted, "%s committed at %s, under version %d", step, p.committed.Since, p.committed.Version).
			WithHint("only a plan signed with repeat: true runs it again; --skip-if-committed exits 0 if the step and its bundle are the same")
	case run.State == program.Reserved:
		return reason.Refuse(StepRunning, "%s is about to be started by %s", step, run.Holder).
			WithHint("wait for that with --wait; if it has died, its reservation lapses at %s", run.BeginBy)
	case run.isRunning():
		return reason.Refuse(StepRunning, "%s was started at %s by %s, and has not recorded an end", step, run.Since, run.Holder).
			WithHint("wait for it with --wait; if it has died, %s", reconcileAdvice(name, step))
	}
	ending := run.Ending
	if ending == "" {
		ending = "lost its runner, " + run.Holder.String()
	}
	return reason.Refuse(StepUnresolved, "%s may or may not have taken effect: its run under version %d %s", step, run.Version, ending).
		WithHint("%s", reconcileAdvice(name, step))
}

func reconcileAdvice(name, step string) string {
	return "find out what happened, then record it: fluxseal program reconcile " + text.ShellWord(name) + " " + step + " --committed|--not-committed --note TEXT"
}

// crowd refuses a run for which the program has no free slot. Counting reservations too means that
// one which is granted can begin, and so none is spent in vain.
func (open openRuns) crowd(p *program.Program, digest predicate.Digest) error {
	var holders []string
	for step, run := range open {
		if run.ProgramDigest == digest {
			holders = append(holders, step)
		}
	}
	if int64(len(holders)) < p.MaxConcurrentEffects {
		return nil
	}
	slices.Sort(holders)
	return reason.Refuse(admission.ConcurrencyExhausted, "%s allows %s at once, taken by %s",
		p.ID, text.Count(p.MaxConcurrentEffects, "step"), strings.Join(holders, ", ")).
		WithHint("wait for a slot with --wait, or reconcile a step that is unresolved")
}

// advise gives a refusal by the ceilings, the graph or the budgets the hint that would unblock a step.
func (h history) advise(name string, refusal error, progress *admission.Progress, step string, repeats func(string) bool) error {
	const replan = "sign the plan again as its next version, and use 'fluxseal program supersede'"
	if refusal == nil {
		return nil
	}
	if rule := h.past(step).forbids(name, step, repeats(step)); rule != nil {
		return reason.Refuse(reason.Of(refusal).Code, "%v; %v", refusal, rule).WithHint("%s", rule.Hint)
	}
	if !reason.Is(refusal, admission.NodeUnreachable) {
		return reason.Of(refusal).WithHint("for more runs, " + replan)
	}
	for _, need := range progress.Signed.Program.Node(step).DependsOn {
		needed := nodeProgress(progress, need.NodeID)
		onSuccess, onFailure := slices.Contains(need.Outcomes, program.Committed), slices.Contains(need.Outcomes, program.ProvenNotCommitted)
		switch rule := h.past(need.NodeID).forbids(name, need.NodeID, repeats(need.NodeID)); {
		case onSuccess && needed.Committed > 0, onFailure && needed.NotCommitted > 0:
		case rule != nil && rule.Code == StepRunning:
			return reason.Of(refusal).WithHint("%s", rule.Message)
		case rule != nil && rule.Code == StepUnresolved:
			return reason.Of(refusal).WithHint("%s is unresolved; %s", need.NodeID, rule.Hint)
		case rule != nil && needed.Committed > 0:
			return reason.Of(refusal).WithHint("%s has committed, so there is no call for %s", need.NodeID, step)
		case rule != nil:
			return reason.Of(refusal).WithHint("%s, and outcomes do not carry over; %s", rule.Message, strandedAdvice(step, need.NodeID))
		case reason.Is(needed.Blocked, admission.OccurrenceExhausted):
			return reason.Of(refusal).WithHint("%s has no runs left; "+replan, need.NodeID)
		case !onSuccess:
			return reason.Of(refusal).WithHint("%s is only for when %s has run and not committed", step, need.NodeID)
		default:
			return reason.Of(refusal).WithHint("run %s first", need.NodeID)
		}
	}
	return refusal
}
