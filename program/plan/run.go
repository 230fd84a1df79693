package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
)

// The exit statuses that are a runner's own.
const (
	// ExitUnsure means that the command timed out, itself exited with ExitNotStarted, or had its outcome lost.
	ExitUnsure = 124
	// ExitNotStarted means that the command never started.
	ExitNotStarted = 125
)

// RunOptions are the choices for one run.
type RunOptions struct {
	Process
	// Archive is needed by a step with a bundle, and allowed for no other.
	Archive *Archive
	// Wait is how long to wait for a free slot, or for another run of the step to end.
	Wait time.Duration
	// SkipIfCommitted passes at once if the step has committed: for a step with a bundle, with this archive.
	SkipIfCommitted bool
	// DryRun makes every check, and neither spends nor starts anything.
	DryRun bool
	// Notice, if set, is told of a wait and of a secret that is not set.
	Notice func(message string)
}

// A Result says what became of a run.
type Result struct {
	ProgramID     string           `json:"program_id"`
	ProgramDigest predicate.Digest `json:"program_digest,omitzero"`
	Version       int64            `json:"program_version,omitzero"`
	Step          string           `json:"step"`
	// RunID and Outcome are set once the run has been charged. After a skip they are the committed run's.
	RunID   string        `json:"occurrence_id,omitzero"`
	Outcome program.State `json:"outcome,omitzero"`
	Started bool          `json:"started"`
	Skipped bool          `json:"skipped,omitzero"`
	DryRun  bool          `json:"dry_run,omitzero"`
	// ExitCode is the status for the runner to exit with. It is 0 exactly when the error is nil.
	ExitCode int `json:"exit_code"`
	// CommandExitCode is the command's own, or 128 more than the signal that ended it.
	CommandExitCode *int             `json:"command_exit_code,omitzero"`
	Duration        Duration         `json:"duration_ms,omitzero"`
	ArchiveDigest   predicate.Digest `json:"archive_digest,omitzero"`
}

// A job is one call of [Runner.Run].
type job struct {
	Runner
	// sources is the job's own store, which asks the answers. It has no rules: each use adds its own,
	// and then track, which so writes only after they have all passed.
	sources *admission.Store
	answers answers

	plan    *Plan
	step    *Step
	options RunOptions
	archive *privateCopy
	tether  *tether
	result  *Result
	// planDigests holds the default authorization digest, by version.
	planDigests map[int64]predicate.Digest
}

// Run measures a step, has it admitted under the latest version of the plan's program, runs its
// command and records the outcome. The error is nil only if the step committed, was skipped, or passed
// a dry run. The result is never nil, and says whether the command started.
func (r *Runner) Run(ctx context.Context, p *Plan, step string, options RunOptions) (*Result, error) {
	j := &job{plan: p, options: options}
	j.result = &Result{ProgramID: p.ProgramID, Step: step, DryRun: options.DryRun, ExitCode: ExitNotStarted}
	err := j.run(ctx, r)
	if err == nil {
		j.result.ExitCode = 0
	}
	return j.result, err
}

func (j *job) run(ctx context.Context, r *Runner) (err error) {
	j.step, err = j.plan.Step(j.result.Step)
	if err := cmp.Or(err, j.plan.checkLeavesOut(r.ledger)); err != nil {
		return err
	}
	store, err := admission.OpenOnLedger(r.ledger, admission.Config{
		ActionMatch: j.answers.match, Currentness: j.answers.currentness,
		// An answer's age includes the wait for a busy ledger, which is no reason to refuse.
		MaxCurrentnessAge: time.Minute,
	})
	if err != nil {
		return err
	}
	j.Runner, j.sources = Runner{r.ledger, store.WithRule(track)}, store

	switch archive := j.options.Archive; {
	case j.step.Bundle == nil && archive != nil:
		return reason.Misuse("the step %s takes no bundle", j.step.ID).WithHint("leave out --bundle")
	case j.step.Bundle != nil && archive == nil:
		return reason.Refuse(BundleRequired, "the step %s runs only with a bundle that verifies", j.step.ID).WithHint("name the archive with --bundle")
	case archive != nil:
		if j.archive, err = copyArchive(ctx, archive.Path); err != nil {
			return err
		}
		defer j.archive.remove()
		j.result.ArchiveDigest = j.archive.digest
	}
	if j.tether, err = newTether(); err != nil {
		return err
	}
	defer j.tether.close()
	for _, name := range j.step.Secrets {
		if _, set := lookupEnv(j.options.Env, name); !set {
			j.noticef("%s lists the secret %s, which is not set", j.step.ID, name)
		}
	}

	grant, err := j.admitInTime(ctx)
	if err != nil || grant == nil {
		return err
	}
	return j.perform(ctx, grant)
}

func (j *job) noticef(format string, args ...any) {
	if j.options.Notice != nil {
		j.options.Notice(fmt.Sprintf(format, args...))
	}
}

// admitInTime returns the right to start the command, or nil if there is nothing to start.
func (j *job) admitInTime(ctx context.Context) (*admission.Grant, error) {
	const firstPause, longestPause = 20 * time.Millisecond, time.Second
	deadline := time.Now().Add(j.options.Wait)
	for pause := firstPause; ; pause = min(pause*3/2, longestPause) {
		patient := time.Now().Before(deadline)
		grant, err := j.admit(ctx, patient)
		if !patient || !isPassing(err) {
			return grant, err
		}
		if pause == firstPause {
			j.noticef("waiting up to %s: %v", j.options.Wait, err)
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("stopped waiting: %w", ctx.Err())
		case <-time.After(min(pause/2+rand.N(pause), time.Until(deadline))):
		}
	}
}

// isPassing reports whether a refusal may lift when another run ends.
func isPassing(err error) bool {
	return reason.Is(err, StepRunning) || reason.Is(err, admission.ConcurrencyExhausted) || errors.As(err, new(overtakenError))
}

// An overtakenError is a refusal by the store that came while another run of the same step was under way.
type overtakenError struct{ error }

func (e overtakenError) Unwrap() error { return e.error }
