package plan

import (
	"context"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/fluxseal/fluxseal/internal/strictjson"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
)

// patience bounds the work on the ledger that goes on after the caller's context has ended.
const patience = ledger.MaxWait + 10*time.Second

// perform runs the command of a run that has begun, and records what came of it.
func (j *job) perform(ctx context.Context, grant *admission.Grant) error {
	result := j.result
	result.RunID = grant.Claim.AdmissionID
	started := time.Now()
	end, startErr := j.plan.execute(ctx, j.step, j.archive, j.options.Process, j.tether)

	var verdict error
	var ending string
	if startErr != nil {
		result.Outcome, ending = program.ProvenNotCommitted, "could not start"
		verdict = reason.Refuse(CommandNotStarted, "the command of %s could not start: %w", j.step.ID, startErr).
			WithHint("the run counts, as not committed; --dry-run finds a missing command without spending a run")
	} else {
		result.Started, result.CommandExitCode, result.Duration = true, &end.status, Duration{time.Since(started)}
		result.Outcome, result.ExitCode, ending = end.outcome(j.step), end.exitCode(), end.String()
		verdict = j.verdict(end)
	}

	if err := j.record(ctx, grant, ending); err != nil {
		if result.Outcome = program.Indeterminate; result.Started {
			result.ExitCode = ExitUnsure
		}
		lost := reason.CannotCheck(OutcomeNotRecorded, "%s %s, but the ledger did not take that: %v", j.step.ID, ending, err)
		if reason.IsRefusal(err) {
			return lost.WithHint("someone reconciled this run while it was under way; compare what they recorded, in 'fluxseal ledger log'")
		}
		return lost.WithHint("once the ledger is back, %s", reconcileAdvice(j.plan.File, j.step.ID))
	}
	return verdict
}

func (e ending) isClean() bool { return !e.timedOut && e.signal == nil && e.fault == nil }

// outcome does not believe the status of a command that was told to stop: it may have been anywhere.
func (e ending) outcome(s *Step) program.State {
	switch {
	case e.isClean() && e.status == 0:
		return program.Committed
	case e.isClean() && slices.Contains(s.NotCommittedOn, e.status):
		return program.ProvenNotCommitted
	}
	return program.Indeterminate
}

func (e ending) exitCode() int {
	signal, signalled := e.signal.(syscall.Signal)
	switch {
	case e.timedOut || e.fault != nil || e.status == ExitNotStarted:
		return ExitUnsure
	case e.status == 0 && signalled:
		return signalBase + int(signal)
	case e.status == 0 && e.signal != nil:
		return ExitUnsure
	}
	return e.status
}

func (e ending) String() string {
	switch {
	case e.timedOut:
		return "timed out"
	case e.signal != nil:
		return fmt.Sprintf("was stopped by a signal (%s)", e.signal)
	case e.fault != nil:
		return fmt.Sprintf("could not be followed to its end (%v)", e.fault)
	}
	return fmt.Sprintf("exited with status %d", e.status)
}

func (j *job) verdict(end ending) error {
	advice := reconcileAdvice(j.plan.File, j.step.ID)
	switch outcome := end.outcome(j.step); {
	case outcome == program.Committed:
		return nil
	case outcome == program.ProvenNotCommitted:
		return reason.Refuse(StepNotCommitted, "%s %s, which the plan lists as not committed", j.step.ID, end)
	case end.timedOut:
		return reason.CannotCheck(StepTimedOut, "%s timed out after %s, and may or may not have taken effect", j.step.ID, j.step.Timeout).WithHint("%s", advice)
	}
	return reason.CannotCheck(StepUnresolved, "%s %s, and may or may not have taken effect", j.step.ID, end).WithHint("%s", advice)
}

// record stores the outcome, with an account of the run as its evidence. The command has run, so it
// outlasts the caller's context and tries again after a fault such as a connection that went idle.
func (j *job) record(ctx context.Context, grant *admission.Grant, ending string) error {
	const attempts, firstPause = 5, 100 * time.Millisecond
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	evidence, err := strictjson.Canonical(struct {
		Format string  `json:"@version"`
		Result *Result `json:"run"`
	}{runnerName + ":OUTCOME", j.result})
	if err != nil {
		return err
	}
	outcome := admission.Outcome{Value: j.result.Outcome, EvidenceDigest: new(predicate.DigestOf(evidence))}
	store := j.sources.WithRule(func(tx *ledger.Tx, t *admission.Transition) error {
		t.Notes["ending"], t.Evidence = ending, append(t.Evidence, tx.Keep(evidence))
		return nil
	}).WithRule(track)
	for attempt := 1; ; attempt++ {
		_, err := store.RecordOutcome(ctx, grant.Claim, grant.InvocationToken, outcome)
		if err == nil {
			return nil
		}
		// A commit whose answer was lost may have gone through.
		if record, readErr := store.Record(ctx, grant.Claim.Ref); readErr == nil && record.State == outcome.Value {
			return nil
		}
		if attempt == attempts || reason.IsRefusal(err) || ctx.Err() != nil {
			return err
		}
		time.Sleep(firstPause << attempt)
	}
}
