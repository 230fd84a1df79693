package plan

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"time"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
)

// ReservationTime is how long a runner has to begin what it reserved, beyond the time that measuring
// takes. After it, a reservation that a runner on another host left behind stops blocking anything.
const ReservationTime = time.Minute

// admit makes one attempt to reserve and begin. One that is patient stops before it would be refused
// for something that may pass, so that waiting neither fills the log nor reads the files over and over.
func (j *job) admit(ctx context.Context, patient bool) (*admission.Grant, error) {
	l := lineage{j.plan.TenantID, j.plan.ProgramID}
	open, err := j.tidy(ctx, l)
	if err != nil {
		return nil, err
	}
	progress, err := j.head(ctx, j.plan)
	if err != nil {
		return nil, err
	}
	looked, signed := time.Now(), progress.Signed
	j.result.ProgramDigest, j.result.Version = signed.Digest, signed.Program.Version

	if patient && progress.Halted == nil {
		if err := j.worthWaitingFor(open, progress); err != nil {
			return nil, err
		}
	}
	first, err := j.read(ctx, signed.Program.Version)
	if err != nil {
		return nil, err
	}
	measuring := time.Since(looked)
	if err := j.skipIfDone(ctx, l, first, signed); err != nil || j.result.Skipped {
		return nil, err
	}
	request := admission.Request{ProgramDigest: signed.Digest, NodeID: j.step.ID, OccurrenceID: "run:" + rand.Text()}
	if j.archive != nil {
		if err := j.archive.verify(ctx, j.ledger, j.options.Archive, j.step.Bundle); err != nil {
			return nil, err
		}
		request.ActionMatchEvidence = []byte(j.archive.digest.String())
	}

	now := progress.Now.Add(time.Since(looked))
	run := &Run{
		ID: request.OccurrenceID, Version: signed.Program.Version, ProgramDigest: signed.Digest, State: program.Reserved, Since: now,
		Holder: thisHolder(j.tether), BeginBy: min(now.Add(ReservationTime+2*measuring), signed.Program.ExpiresAt), ArchiveDigest: first.Archive,
	}
	request.Admission = j.snapshot(run, first, now)
	j.answers.set(first, j.archive, nil)
	store := j.sources.WithRule(j.rules(run)).WithRule(track)
	if j.options.DryRun {
		if err := store.CheckReserve(ctx, request); err != nil {
			return nil, j.explain(ctx, err, first, progress)
		}
		return nil, j.checkStartable()
	}
	reserved, err := store.Reserve(ctx, request)
	if err != nil {
		err = j.explain(ctx, err, first, progress)
		// Another runner may have committed the step since we looked.
		if j.skipIfDone(ctx, l, first, signed) == nil && j.result.Skipped {
			return nil, nil
		}
		return nil, err
	}
	return j.begin(ctx, store, reserved, signed.Program.Version)
}

// worthWaitingFor returns the refusal that a run would get from others that may yet end, if any.
func (j *job) worthWaitingFor(open openRuns, progress *admission.Progress) error {
	// A runner that is gone may have recorded its end since open was read, so only the store can refuse for that.
	if refusal := (past{open: open}).forbids(j.plan.File, j.step.ID, true); refusal != nil {
		if refusal.Code == StepRunning {
			return refusal
		}
		return nil
	}
	for _, node := range progress.Nodes {
		if node.ID == j.step.ID && node.Blocked == nil {
			return open.crowd(progress.Signed.Program, progress.Signed.Digest)
		}
	}
	return nil
}

// skipIfDone marks the result as skipped if that was asked for, and this very step has committed.
func (j *job) skipIfDone(ctx context.Context, l lineage, r reading, signed *program.Signed) error {
	if !j.options.SkipIfCommitted {
		return nil
	}
	if asSigned := cmp.Or(r.change(signed.Program, nil), j.plan.change(signed.Program, r.authorization)) == nil; !asSigned {
		return nil
	}
	return j.ledger.View(ctx, func(tx *ledger.Tx) error {
		open, openErr := get[openRuns](tx, l.openKey())
		done, err := get[*Run](tx, l.committedKey(j.step.ID, r.Archive))
		if err := cmp.Or(openErr, err); err != nil || done == nil || open[j.step.ID] != nil {
			return err
		}
		// Outcomes do not carry over, so skipping this would strand the steps that need it.
		if done.ProgramDigest != signed.Digest && j.step.Repeat && isNeeded(signed.Program, j.step.ID) {
			return nil
		}
		j.result.Skipped, j.result.Outcome, j.result.RunID = true, program.Committed, done.ID
		j.result.Version, j.result.ProgramDigest = done.Version, done.ProgramDigest
		return nil
	})
}

func isNeeded(p *program.Program, step string) bool {
	return slices.ContainsFunc(p.Nodes, func(node program.Node) bool {
		return slices.ContainsFunc(node.DependsOn, func(need program.Dependency) bool { return need.NodeID == step })
	})
}

// rules returns the plan layer's part of the transactions that reserve and begin a run.
// The store has by then found the step to be as it was signed, so its Repeat can be believed.
func (j *job) rules(run *Run) admission.Rule {
	return func(tx *ledger.Tx, t *admission.Transition) error {
		if t.Event == admission.EventInvoking && j.archive != nil {
			t.Notes["merkle_root"] = j.archive.verified.MerkleRoot.String()
			t.Notes["verification"] = strconv.FormatInt(*j.archive.verified.Record, 10)
			return j.archive.checkStillTrusted(tx)
		}
		if t.Event != admission.EventReserved {
			return nil
		}
		l := lineageOf(t.Program)
		before, err := l.past(tx, j.step.ID)
		if err != nil {
			return err
		}
		if refusal := before.forbids(j.plan.File, j.step.ID, j.step.Repeat); refusal != nil {
			return refusal
		}
		if err := before.open.crowd(t.Program, run.ProgramDigest); err != nil {
			return err
		}
		if before.open == nil {
			before.open = openRuns{}
		}
		before.open[j.step.ID], t.Notes["runner"] = run, run.Holder.String()
		return put(tx, l.openKey(), before.open)
	}
}

// begin measures again and spends the reservation, or else gives it back.
func (j *job) begin(ctx context.Context, store *admission.Store, reserved *admission.Grant, version int64) (*admission.Grant, error) {
	second, err := j.read(ctx, version)
	j.answers.set(second, j.archive, err)
	grant, err := store.Begin(ctx, reserved.Claim)
	if err == nil {
		return grant, nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	// If this fails too, the next runner finds that we are dead, or that our time is up.
	if record, readErr := store.Record(ctx, reserved.Claim.Ref); readErr == nil && record.State == program.Reserved {
		_, _ = store.Release(ctx, reserved.Claim, string(reason.Of(err).Code))
	} else if reason.Is(err, ledger.CommitUnknown) {
		return nil, reason.Of(err).WithHint("the command did not start, but its run may count; if 'fluxseal program show' says so, reconcile it as not committed")
	}
	return nil, err
}

// checkStartable lets a dry run find the mistake that would cost a real one its charge.
func (j *job) checkStartable() error {
	if _, err := j.plan.executable(j.step.Run[0], j.step.environment(j.options.Env)); err != nil {
		return reason.Refuse(CommandNotStarted, "%s would be admitted, but its command could not start: %w", j.step.ID, err)
	}
	return nil
}

// explain restates the store's refusal, under the same code, with what would unblock the step.
func (j *job) explain(ctx context.Context, refusal error, r reading, progress *admission.Progress) error {
	signed, l := progress.Signed, lineageOf(progress.Signed.Program)
	switch reason.Of(refusal).Code {
	case admission.BindingMismatch:
		byStep, _ := j.prints(ctx, signed.Digest) // Without them the refusal is only vaguer.
		return cmp.Or(r.change(signed.Program, byStep[j.step.ID]), j.plan.change(signed.Program, r.authorization), refusal)
	case admission.OccurrenceExhausted, admission.BudgetExhausted, admission.TotalExhausted, admission.NodeUnreachable:
		h, err := j.history(ctx, l)
		if err != nil {
			return refusal
		}
		refusal = h.advise(j.plan.File, refusal, progress, j.step.ID, j.plan.repeats)
		if run := h.open[j.step.ID]; run != nil && run.isRunning() {
			return overtakenError{refusal}
		}
		return refusal
	default:
		return refusal
	}
}
