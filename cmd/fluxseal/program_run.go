package main

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/program/plan"
	"github.com/fluxseal/fluxseal/reason"
)

type programRunFlags struct {
	ledger         ledgerFlags
	read           readFlags
	bundle, result string
	signatures     []string
	options        plan.RunOptions
	// resultIsFree is set once the result file is known to be ours to write.
	resultIsFree bool
}

func (a *app) programRunCommand() *cobra.Command {
	var f programRunFlags
	cmd := &cobra.Command{
		Use:   "run PLAN STEP [--bundle ARCHIVE]",
		Short: "Run one step of a signed plan, if the ledger allows it",
		Long: `Run one step of a signed plan, if the ledger allows it.

The step must be exactly as it was signed. Its command runs with no shell, in the plan's folder, and
inherits the environment less FLUXSEAL_* and COSIGN_PASSWORD. This is no sandbox.

Exit status: the command's own; 125 if it never started; 124 if it timed out, itself exited 125, or
its outcome could not be recorded. With --json, the command's output goes to standard error.`,
		Example: `  fluxseal program run plan.yaml test
  fluxseal program run plan.yaml publish --bundle out/acme-1.4.0.flux.tgz --skip-if-committed`,
		Args: func(cmd *cobra.Command, args []string) error {
			return a.neverStarted(cmd, cobra.ExactArgs(2)(cmd, args))
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			defer f.ledger.close()
			result, err := a.runStep(cmd, &f, args[0], args[1])
			if result == nil {
				result = &plan.Result{Step: args[1], ExitCode: plan.ExitNotStarted}
			}
			return a.reportRun(&f, result, err)
		},
	}
	cmd.SetFlagErrorFunc(a.neverStarted)
	flags := cmd.Flags()
	flags.StringVar(&f.bundle, "bundle", "", "the `ARCHIVE` for a step with a bundle")
	flags.StringArrayVar(&f.signatures, "signature", nil, "use this signature `FILE`, and none from beside the archive; may be repeated")
	flags.DurationVar(&f.options.Wait, "wait", 0, "wait up to `DURATION` for a free slot, or for another run of the step to end")
	flags.BoolVar(&f.options.SkipIfCommitted, "skip-if-committed", false, "exit 0 if the step has committed already")
	flags.BoolVar(&f.options.DryRun, "dry-run", false, "make every check, and spend and start nothing")
	flags.StringVar(&f.result, "result", "", "write the JSON result to `FILE`, also on failure")
	f.ledger.addRequired(cmd)
	f.read.add(cmd)
	return cmd
}

// neverStarted reports wrong usage with the runner's own status, since 2 could be the command's.
func (a *app) neverStarted(cmd *cobra.Command, err error) error {
	if err == nil {
		return nil
	}
	_ = report[struct{}](a, nil, usageError(cmd, err), nil)
	return exitError(plan.ExitNotStarted)
}

func (a *app) runStep(cmd *cobra.Command, f *programRunFlags, path, step string) (*plan.Result, error) {
	if err := refuseStdinTwice(append([]string{path}, f.signatures...)...); err != nil {
		return nil, err
	}
	signals := make(chan os.Signal, 8)
	ctx, stop := relaySignals(cmd.Context(), signals)
	defer stop()

	source, planErr := a.readPlan(path)
	runner, ledgerErr := f.ledger.openRunner(ctx, a, ledger.ReadWrite)
	if err := cmp.Or(f.claimResult(path, source), refuseEmptyFlags(cmd, "bundle", "result"), planErr, ledgerErr); err != nil {
		return nil, err
	}
	options := f.options
	options.Process = plan.Process{Env: os.Environ(), Stdin: a.stdin, Stdout: a.stdout, Stderr: a.stderr, Signals: signals}
	if a.json {
		options.Stdout = a.stderr
	}
	options.Notice = func(message string) { a.notef("fluxseal: %s", message) }
	if f.bundle != "" {
		signatures, err := a.readSignatures(f.signatures)
		if err != nil {
			return nil, err
		}
		options.Archive = &plan.Archive{Path: f.bundle, Signatures: signatures, Read: f.read.options()}
	} else if len(f.signatures) > 0 {
		return nil, reason.Misuse("--signature needs --bundle")
	}
	return runner.Run(ctx, source, step, options)
}

// relaySignals sends the signals that ask a process to end to a channel, and ends a context at the first.
func relaySignals(ctx context.Context, to chan<- os.Signal) (context.Context, func()) {
	// One that the caller ignores, as nohup does, must stay ignored for the command too.
	wanted := slices.DeleteFunc([]os.Signal{os.Interrupt, syscall.SIGHUP, syscall.SIGQUIT}, signal.Ignored)
	wanted = append(wanted, syscall.SIGTERM)
	signal.Notify(to, wanted...)
	return signal.NotifyContext(ctx, wanted...)
}

// claimResult finds out before the command starts whether its result can be written, and removes an
// older one, which a runner that is killed would leave to be taken for its own.
func (f *programRunFlags) claimResult(path string, source *plan.Plan) error {
	if f.result == "" {
		return nil
	}
	if f.result == stdinName {
		return reason.Misuse("--result takes a file").WithHint("--json prints the result")
	}
	inputs := append([]string{path, f.bundle}, f.signatures...)
	if source != nil {
		inputs = append(inputs, source.Files()...)
	}
	ledgerName := cmp.Or(f.ledger.location, os.Getenv("FLUXSEAL_LEDGER"))
	if f.ledger.opened != nil {
		ledgerName = f.ledger.opened.Name()
	}
	if err := cmp.Or(checkReplaceable(f.result, inputs...), refuseLedgerAsOutput(f.result, ledgerName)); err != nil {
		return err
	}
	probe, err := files.Begin(f.result, 0o644)
	if err != nil {
		return err
	}
	probe.Discard()
	if err := os.Remove(f.result); err != nil && !os.IsNotExist(err) {
		return err
	}
	f.resultIsFree = true
	return nil
}

func (a *app) reportRun(f *programRunFlags, result *plan.Result, err error) error {
	status := result.ExitCode
	if f.resultIsFree {
		var line bytes.Buffer
		_ = report(&app{stdout: &line, json: true}, result, err, nil) // The status is the result's.
		if writeErr := files.Write(f.result, line.Bytes(), 0o644); writeErr != nil {
			a.printError(reason.Of(writeErr))
			status = cmp.Or(status, plan.ExitUnsure)
		}
	}
	if a.json && err != nil {
		a.printError(reason.Of(err))
	}
	_ = report(a, result, err, func() { // Standard output is the command's, so this goes beside it.
		switch {
		case result.Skipped:
			a.notef("fluxseal: skipped %s, which committed under version %d", result.Step, result.Version)
		case result.DryRun:
			a.notef("fluxseal: %s would run; nothing was spent", result.Step)
		default:
			a.notef("fluxseal: %s committed", result.Step)
		}
	})
	if a.writeErr != nil {
		status = cmp.Or(status, plan.ExitUnsure)
	}
	return exitError(status)
}
