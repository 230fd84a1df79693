package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/plan"
	"github.com/fluxseal/fluxseal/reason"
)

func (a *app) programReconcileCommand() *cobra.Command {
	var f programFlags
	var finding plan.Finding
	var committed, notCommitted bool
	var evidence string
	cmd := &cobra.Command{
		Use:   "reconcile PLAN STEP --committed|--not-committed --evidence FILE|--note TEXT",
		Short: "Record what came of a run whose outcome is unknown",
		Long: `Record what came of a run whose outcome is unknown, and so free its step and its slot.

The run keeps its charges. The ledger keeps the evidence, and says that an operator decided.
In place of PLAN, the program's signed file, id or digest will do.`,
		Example: `  fluxseal program reconcile plan.yaml publish --committed --evidence registry-listing.json
  fluxseal program reconcile plan.yaml publish --not-committed --note 'the registry has no 1.4.0'`,
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			switch finding.Outcome = program.ProvenNotCommitted; {
			case committed == notCommitted:
				return reason.Misuse("reconcile needs exactly one of --committed and --not-committed")
			case evidence == "" && finding.Note == "":
				return reason.Misuse("reconcile needs --evidence FILE or --note TEXT").WithHint("say how you know what happened")
			case committed:
				finding.Outcome = program.Committed
			}
			if err := cmp.Or(refuseEmptyFlags(cmd, "evidence"), refuseStdinTwice(args[0], evidence)); err != nil {
				return err
			}
			if evidence != "" {
				if finding.Evidence, err = a.read(evidence, plan.MaxEvidenceSize); err != nil {
					return err
				}
			}
			defer f.ledger.close()
			return a.reconcile(cmd.Context(), &f, args[0], args[1], finding)
		},
	}
	f.add(cmd)
	cmd.Flags().BoolVar(&committed, "committed", false, "the step took effect")
	cmd.Flags().BoolVar(&notCommitted, "not-committed", false, "the step had no effect")
	cmd.Flags().StringVar(&evidence, "evidence", "", "a `FILE` that shows it")
	cmd.Flags().StringVar(&finding.Note, "note", "", "say how you know, as `TEXT`")
	cmd.Flags().BoolVar(&finding.Force, "force", false, "record it even though the run is still going")
	return cmd
}

func (a *app) reconcile(ctx context.Context, f *programFlags, name, step string, finding plan.Finding) error {
	named, err := f.find(ctx, a, ledger.ReadWrite, name)
	if err != nil {
		return err
	}
	done, err := named.runner.Reconcile(ctx, named.ref, step, finding)
	if err != nil {
		return err
	}
	a.warn(done.Warnings...)
	return report(a, done, nil, func() {
		a.printf("recorded the run of %s under version %d of %s as %s", done.Step, done.Version, done.ProgramID, plainWord(done.Outcome))
	})
}
