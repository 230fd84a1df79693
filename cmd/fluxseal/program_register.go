package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/program/plan"
	"github.com/fluxseal/fluxseal/reason"
)

type programEnrollFlags struct {
	ledger        ledgerFlags
	plan, context string
	options       admission.EnrollOptions
}

type programStatusOutput struct {
	programIdentity
	Status program.Status `json:"status"`
}

type programEnrollOutput struct {
	programStatusOutput
	// Created is false if the ledger had this very program already.
	Created  bool             `json:"created"`
	Warnings []reason.Finding `json:"warnings,omitempty"`
}

func enrollVerb(supersede bool) string {
	if supersede {
		return "supersede"
	}
	return "register"
}

func (a *app) programEnrollCommand(supersede bool) *cobra.Command {
	f, verb := programEnrollFlags{options: admission.EnrollOptions{Supersede: supersede}}, enrollVerb(supersede)
	cmd := &cobra.Command{
		Use:     verb + " PROGRAM --plan PLAN|--context FILE",
		Short:   "Enter a signed program in the ledger",
		Example: "  fluxseal program " + verb + " release.program.json --plan plan.yaml --activate",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if (f.plan == "") == (f.context == "") {
				return reason.Misuse("%s needs exactly one of --plan and --context", verb).WithHint("they say which program is expected")
			}
			if err := refuseStdinTwice(args[0], f.plan, f.context); err != nil {
				return err
			}
			defer f.ledger.close()
			return a.enroll(cmd.Context(), &f, args[0])
		},
	}
	if supersede {
		cmd.Short = "Replace a registered program with its next version"
	}
	cmd.Long = cmd.Short + `.

It must be signed for this ledger's audience, by an authorizer in the policy that the ledger stores.
Giving the identical program again succeeds and changes nothing: it does not resume a suspended one.`
	f.ledger.addRequired(cmd)
	cmd.Flags().StringVar(&f.plan, "plan", "", "the `PLAN` that the program was signed from")
	cmd.Flags().StringVar(&f.context, "context", "", "the `FILE` that says which program is expected, for one that has no plan")
	cmd.Flags().BoolVar(&f.options.Activate, "activate", false, "also let it run")
	return cmd
}

func (a *app) enroll(ctx context.Context, f *programEnrollFlags, path string) error {
	artifact, err := a.read(path, program.MaxProgramSize)
	if err != nil {
		return err
	}
	var source *plan.Plan
	var expected program.Context
	if f.plan != "" {
		source, err = a.readPlan(f.plan)
	} else {
		expected, err = a.readContext(f.context)
	}
	if err != nil {
		return err
	}
	runner, err := f.ledger.openRunner(ctx, a, ledger.ReadWrite)
	if err != nil {
		return err
	}
	var enrolled *plan.Enrollment
	if source != nil {
		enrolled, err = runner.EnrollPlan(ctx, artifact, source, f.options)
	} else {
		enrolled, err = runner.Enroll(ctx, artifact, expected, f.options)
	}
	if err != nil {
		return err
	}
	state := enrolled.State
	out := &programEnrollOutput{programStatusOutput{identify(state.Program, state.ProgramDigest), enrolled.Status}, enrolled.Created, enrolled.Warnings}
	a.warn(out.Warnings...)
	return report(a, out, nil, func() {
		did := "registered"
		if !out.Created {
			did = "already registered:"
		}
		a.printf("%s %s, version %d, %s", did, out.ProgramID, out.Version, plainWord(out.Status))
		a.printf("  digest  %s", out.ProgramDigest)
		if out.Status == plan.NeverActivated {
			a.printf("  next    fluxseal program activate %s", text.ShellWord(path))
		}
	})
}

func (a *app) programStatusCommand(verb string, status program.Status, short string) *cobra.Command {
	var f programFlags
	var note string
	cmd := &cobra.Command{
		Use:     verb + " PROGRAM",
		Short:   short,
		Long:    short + ".\n\n" + programNameHelp + "\nA step that has begun is not stopped.",
		Example: "  fluxseal program " + verb + " plan.yaml\n  fluxseal program " + verb + " release:1.4.0 --note 'change 4711'",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			defer f.ledger.close()
			named, err := f.find(ctx, a, ledger.ReadWrite, args[0])
			if err != nil {
				return err
			}
			progress, err := named.runner.Store().Program(ctx, named.ref)
			if err != nil {
				return err
			}
			out := &programStatusOutput{programIdentity: identify(progress.Signed.Program, named.ref.Digest)}
			if out.Status, err = named.runner.Store().SetStatus(ctx, named.ref, status, note); err != nil {
				return err
			}
			if out.Status != status {
				a.warn(reason.Finding{Message: "the program is " + plainWord(out.Status) + " all the same, because its authorizer key is"})
			}
			return report(a, out, nil, func() { a.printf("%s, version %d, is %s", out.ProgramID, out.Version, plainWord(out.Status)) })
		},
	}
	f.add(cmd)
	cmd.Flags().StringVar(&note, "note", "", "say why, as `TEXT` for the log")
	return cmd
}
