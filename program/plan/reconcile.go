package plan

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
)

// MaxEvidenceSize is the most bytes of evidence that reconciling keeps.
const MaxEvidenceSize = 16 << 20

// A Finding is what an operator has found out about an unresolved run.
type Finding struct {
	// Outcome is [program.Committed] or [program.ProvenNotCommitted].
	Outcome program.State
	// At least one of Evidence and Note says how that is known. The ledger keeps both.
	Evidence []byte
	Note     string
	// Force records the outcome even though the run can be shown to be still going.
	Force bool
}

// A Reconciliation says what was recorded.
type Reconciliation struct {
	ProgramID     string           `json:"program_id"`
	ProgramDigest predicate.Digest `json:"program_digest"`
	Version       int64            `json:"program_version"`
	Step          string           `json:"step"`
	RunID         string           `json:"occurrence_id"`
	// Outcome is [program.Released] for a run that had not begun, whose charges are given back.
	Outcome  program.State    `json:"outcome"`
	Warnings []reason.Finding `json:"warnings,omitempty"`
}

// Reconcile records what came of a step's unresolved run, under whichever version of the program it
// began. It takes no token, and the log says so. The run keeps its charges and frees its slot.
//
// It refuses with [StepRunning] if the runner or its command can be shown to be alive, unless forced,
// and warns if they are out of sight on another host.
func (r *Runner) Reconcile(ctx context.Context, ref admission.ProgramRef, step string, finding Finding) (*Reconciliation, error) {
	switch {
	case !finding.Outcome.IsTerminal():
		return nil, reason.Misuse("a run is reconciled as committed or as not committed")
	case len(finding.Evidence) == 0 && strings.TrimSpace(finding.Note) == "":
		return nil, reason.Refuse(admission.EvidenceRequired, "the evidence and the note are both empty").WithHint("say how you know what happened")
	case len(finding.Evidence) > MaxEvidenceSize:
		return nil, reason.Refuse(reason.LimitExceeded, "the evidence is larger than the limit of %d MiB", MaxEvidenceSize>>20)
	}
	progress, err := r.store.Program(ctx, ref)
	if err != nil {
		return nil, err
	}
	l := lineageOf(progress.Signed.Program)
	run, err := r.openRun(ctx, progress.Signed, step)
	if err != nil {
		return nil, err
	}
	done := &Reconciliation{ProgramID: l.programID, ProgramDigest: run.ProgramDigest, Version: run.Version, Step: step, RunID: run.ID, Outcome: finding.Outcome}

	sign := run.signOfLife()
	switch {
	case sign != "" && !finding.Force:
		return nil, reason.Refuse(StepRunning, "%s is still running: %s", step, sign).
			WithHint("let it end or stop it first, since it could yet take effect; --force records your finding all the same")
	case sign != "":
		done.Warnings = []reason.Finding{{Message: fmt.Sprintf("%s is still running, and could yet take effect: %s", step, sign)}}
	case run.State == program.Invoking && run.Holder.liveness() == unknown:
		done.Warnings = []reason.Finding{{Message: fmt.Sprintf("%s never recorded an end, and whether %s still runs it cannot be seen from here", step, run.Holder)}}
	}
	store := r.store.WithRule(func(_ *ledger.Tx, t *admission.Transition) error {
		for _, warning := range done.Warnings {
			t.Notes["warning"] = warning.Message
		}
		return nil
	})
	switch {
	case run.State != program.Reserved:
		_, err = store.Reconcile(ctx, l.admission(run.ID), finding.Outcome, finding.Evidence, finding.Note)
	case finding.Outcome == program.Committed:
		err = reason.Refuse(NothingToReconcile, "%s was reserved and never began, so it cannot have committed", step).WithHint("--not-committed gives the reservation back")
	default:
		done.Outcome = program.Released
		_, err = store.Abandon(ctx, l.admission(run.ID), finding.Note)
	}
	if err != nil {
		return nil, err
	}
	removeAbandonedCopies()
	return done, nil
}

// openRun returns the step's open run or, failing that, an occurrence that was admitted without a plan.
func (r *Runner) openRun(ctx context.Context, signed *program.Signed, step string) (*Run, error) {
	p := signed.Program
	h, err := r.history(ctx, lineageOf(p))
	if run := h.open[step]; err != nil || run != nil {
		return run, err
	}
	unfinished, err := r.store.Unfinished(ctx, admission.ProgramRef{TenantID: p.TenantID, Digest: signed.Digest})
	if err != nil {
		return nil, err
	}
	for _, o := range unfinished {
		if o.NodeID == step {
			return &Run{ID: o.AdmissionID, Version: p.Version, ProgramDigest: signed.Digest, State: o.State, Since: o.UpdatedAt}, nil
		}
	}
	if p.Node(step) == nil {
		return nil, reason.Refuse(NoSuchStep, "%s has no step %q", p.ID, step).WithHint("'fluxseal program show' lists its steps")
	}
	return nil, reason.Refuse(NothingToReconcile, "%s has no unresolved run", step).WithHint("an outcome that is recorded is final; 'fluxseal program show' says how the step stands")
}

// signOfLife says what shows that a run is still going, or returns "".
func (r *Run) signOfLife() string {
	// Processes that have just been killed take a moment to go.
	const looks, pause = 10, 50 * time.Millisecond
	for look := 1; ; look++ {
		var sign string
		if r.State != program.Indeterminate && r.Holder.liveness() == alive {
			sign = "its runner is " + r.Holder.String()
		} else if pids := r.Holder.survivors(); len(pids) > 0 {
			sign = "its command lives on as process " + strings.Trim(fmt.Sprint(pids), "[]")
		}
		if sign == "" || look == looks {
			return sign
		}
		time.Sleep(pause)
	}
}
