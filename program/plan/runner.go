package plan

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
)

// A Runner runs plans against one ledger, under the policy and audience that it stores.
// It is safe for concurrent use, and any number of processes may share the ledger.
type Runner struct {
	ledger *ledger.Ledger
	store  *admission.Store
}

// NewRunner returns a runner for a ledger that [ledger.Ledger.Init] has prepared.
func NewRunner(l *ledger.Ledger) (*Runner, error) {
	store, err := admission.OpenOnLedger(l, admission.Config{})
	if err != nil {
		return nil, err
	}
	return &Runner{l, store.WithRule(track)}, nil
}

// Store returns the store of the runner's programs, for their status and their records.
func (r *Runner) Store() *admission.Store { return r.store }

func (r *Runner) audience(ctx context.Context) (audience string, now time.Time, err error) {
	err = r.ledger.View(ctx, func(tx *ledger.Tx) error {
		now = tx.Now()
		audience, err = tx.Audience()
		return err
	})
	return audience, now, err
}

// Target returns what compiles a plan for this ledger: its audience, its clock, and the version of
// the program that it has, if any. If the plan or the caller wants another audience, the program is
// for a ledger elsewhere, and the Target holds that audience alone.
func (r *Runner) Target(ctx context.Context, p *Plan, wanted string) (Target, error) {
	if err := p.checkLeavesOut(r.ledger); err != nil {
		return Target{}, err
	}
	audience, now, err := r.audience(ctx)
	if wanted = cmp.Or(p.Audience, wanted); wanted != "" && wanted != audience && (err == nil || reason.Is(err, ledger.NotInitialized)) {
		return Target{Audience: wanted}, nil
	} else if err != nil {
		return Target{}, err
	}
	target := Target{Now: now, Audience: audience}
	head, err := r.head(ctx, p)
	if err == nil {
		target.Predecessor = &Predecessor{head.Signed.Program, head.Signed.Digest}
	} else if !reason.Is(err, admission.ProgramNotFound) {
		return Target{}, err
	}
	return target, nil
}

func (r *Runner) head(ctx context.Context, p *Plan) (*admission.Progress, error) {
	ref, err := r.store.Head(ctx, p.TenantID, p.ProgramID)
	if err != nil {
		return nil, err
	}
	return r.store.Program(ctx, ref)
}

// Find returns the version with a given digest, or the latest version of the program with a given id.
// The tenant may be empty, unless several have a program with that id.
func (r *Runner) Find(ctx context.Context, name, tenantID string) (admission.ProgramRef, error) {
	programs, err := r.store.Programs(ctx)
	if err != nil {
		return admission.ProgramRef{}, err
	}
	digest, notDigest := predicate.ParseDigest("sha256:" + strings.TrimPrefix(name, "sha256:"))
	var found []admission.ProgramRef
	for i, listed := range programs {
		switch {
		case tenantID != "" && listed.TenantID != tenantID:
		case notDigest == nil && (i == 0 || programs[i-1].TenantID != listed.TenantID):
			// A digest comes before an id that is spelled like one.
			ref := admission.ProgramRef{TenantID: listed.TenantID, Digest: digest}
			if _, err := r.store.Program(ctx, ref); !reason.Is(err, admission.ProgramNotFound) {
				return ref, err
			}
			fallthrough
		default:
			if listed.ProgramID == name {
				found = append(found, listed.ProgramRef)
			}
		}
	}
	switch len(found) {
	case 0:
		return admission.ProgramRef{}, reason.Refuse(admission.ProgramNotFound, "no program in %s has the id or digest %.200q", r.ledger.Name(), name).
			WithHint("name its plan, its signed file, its id or its digest; 'fluxseal program show' lists the programs")
	case 1:
		return found[0], nil
	}
	return admission.ProgramRef{}, reason.Misuse("%d tenants have a program %s", len(found), name).WithHint("choose one with --tenant, such as %s", found[0].TenantID)
}

// An Enrollment is the result of registering a program, or of superseding one with it.
type Enrollment struct {
	State *program.RuntimeState
	// Status is the program's now, or [NeverActivated].
	Status program.Status
	// Created is false if the ledger had this very program already.
	Created  bool
	Warnings []reason.Finding
}

// Enroll is [admission.Store.Enroll], after letting go of the reservations that dead runners left.
func (r *Runner) Enroll(ctx context.Context, artifact []byte, expected program.Context, options admission.EnrollOptions) (*Enrollment, error) {
	if options.Supersede {
		if _, err := r.tidy(ctx, lineage{expected.TenantID, expected.ProgramID}); err != nil {
			return nil, err
		}
	}
	state, created, err := r.store.Enroll(ctx, artifact, expected, options)
	if err != nil {
		return nil, err
	}
	progress, err := r.store.Program(ctx, admission.ProgramRef{TenantID: state.TenantID, Digest: state.ProgramDigest})
	if err != nil {
		return nil, err
	}
	return &Enrollment{State: state, Status: cmp.Or(progress.Status, NeverActivated), Created: created}, nil
}

// EnrollPlan is [Runner.Enroll] for the program that was compiled from a plan.
func (r *Runner) EnrollPlan(ctx context.Context, artifact []byte, p *Plan, options admission.EnrollOptions) (*Enrollment, error) {
	audience, _, err := r.audience(ctx)
	if err := cmp.Or(err, p.checkLeavesOut(r.ledger)); err != nil {
		return nil, err
	}
	// The version only says which authorization to expect. The store refuses a file that is no program.
	version := int64(1)
	if claimed, err := program.ParseUnverified(artifact); err == nil {
		version = claimed.Program.Version
	}
	expected, err := p.Context(ctx, version, audience)
	if err != nil {
		return nil, err
	}
	enrolled, err := r.Enroll(ctx, artifact, expected, options)
	switch {
	case reason.Is(err, program.AuthorizationMismatch):
		return nil, reason.Of(err).WithHint("%s is not what this program was signed from; restore it, or sign it again", cmp.Or(p.Authorization, p.File))
	case reason.Is(err, program.AudienceMismatch):
		return nil, reason.Of(err).WithHint("it was signed for another ledger; sign it again for this one, whose audience is %s", audience)
	case err != nil || !enrolled.Created:
		return enrolled, err
	}
	enrolled.Warnings = r.remember(ctx, p, enrolled.State)
	return enrolled, nil
}

// StrandedSteps warns of each step that can never run under a new version of the plan, because it
// needs one that has committed for good. Outcomes do not carry over from one version to the next.
func (r *Runner) StrandedSteps(ctx context.Context, p *Plan) (warnings []reason.Finding, err error) {
	h, err := r.history(ctx, lineage{p.TenantID, p.ProgramID})
	for _, step := range p.Steps {
		for _, need := range step.Needs {
			if run := h.committed[need.NodeID]; run != nil && !p.repeats(need.NodeID) && (step.Repeat || h.committed[step.ID] == nil) {
				warnings = append(warnings, p.finding(step,
					fmt.Sprintf("%s could never run: it needs %s, which committed under version %d and will not run again", step.ID, need.NodeID, run.Version),
					strandedAdvice(step.ID, need.NodeID)))
			}
		}
	}
	return warnings, err
}

func strandedAdvice(step, needed string) string {
	return fmt.Sprintf("sign a version that gives %s repeat: true, or that takes it out of what %s needs", needed, step)
}

// tidy releases the reservations whose runner is dead or whose time is up, and catches up with any
// run that was ended through another store. It returns the runs that are still open.
func (r *Runner) tidy(ctx context.Context, l lineage) (open openRuns, err error) {
	var now program.Time
	read := func(tx *ledger.Tx) (err error) {
		now = program.TimeOf(tx.Now())
		open, err = get[openRuns](tx, l.openKey())
		return err
	}
	if err := r.ledger.View(ctx, read); err != nil || len(open) == 0 {
		return open, err
	}
	for _, step := range slices.Sorted(maps.Keys(open)) {
		if err := r.tidyRun(ctx, l, step, open[step], now); err != nil {
			return nil, err
		}
	}
	err = r.ledger.View(ctx, read)
	return open, err
}

func (r *Runner) tidyRun(ctx context.Context, l lineage, step string, run *Run, now program.Time) error {
	record, err := r.store.Record(ctx, l.admission(run.ID))
	switch {
	case err != nil:
		return err
	case !isOpen(record.State):
		return r.ledger.Update(ctx, func(tx *ledger.Tx) error {
			return l.move(tx, step, run.ID, record.State, record.UpdatedAt, func(*Run) {})
		})
	case record.State != program.Reserved:
		return nil
	case now >= run.BeginBy:
		_, err = r.store.Reap(ctx, record.Ref(), record.Revision)
	case run.Holder.liveness() == dead:
		_, err = r.store.Abandon(ctx, record.Ref(), "its runner, "+run.Holder.String()+", died before it began")
	}
	if reason.IsRefusal(err) {
		return nil // Another runner got there first.
	}
	return err
}
