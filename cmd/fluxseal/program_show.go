package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/plan"
	"github.com/fluxseal/fluxseal/reason"
)

func (a *app) programShowCommand() *cobra.Command {
	var f programFlags
	var format string
	var mermaid bool
	cmd := &cobra.Command{
		Use:   "show [PROGRAM]",
		Short: "Show a program's steps, what is left of its budgets, and what can run now",
		Long: `Show a program's steps, what is left of its budgets, and what can run now. With no PROGRAM, list them all.

` + programNameHelp + "\nGiven the plan, it also finds the steps that are no longer as they were signed.",
		Example: "  fluxseal program show plan.yaml\n  fluxseal program show release:1.4.0 --format mermaid",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			defer f.ledger.close()
			a.json, mermaid = a.json || format == "json", mermaid || format == "mermaid"
			switch {
			case format != "table" && format != "json" && format != "mermaid":
				return reason.Misuse("--format is %q, not table, json or mermaid", format)
			case mermaid && (a.json || len(args) == 0):
				return reason.Misuse("a Mermaid graph takes one PROGRAM, and no --json")
			case len(args) == 0:
				return a.listPrograms(cmd.Context(), &f)
			}
			named, err := f.find(cmd.Context(), a, ledger.ReadOnly, args[0])
			if err != nil {
				return err
			}
			overview, err := named.runner.Overview(cmd.Context(), named.ref, named.plan)
			show := a.showOverview
			if mermaid {
				show = a.showGraph
			}
			return report(a, overview, err, func() { show(overview) })
		},
	}
	f.add(cmd)
	cmd.Flags().StringVar(&format, "format", "table", "print a `FORMAT`: table, json or mermaid")
	cmd.Flags().BoolVar(&mermaid, "mermaid", false, "short for --format mermaid")
	return cmd
}

func (a *app) listPrograms(ctx context.Context, f *programFlags) error {
	runner, err := f.ledger.openRunner(ctx, a, ledger.ReadOnly)
	if err != nil {
		return err
	}
	programs, err := runner.Store().Programs(ctx)
	if err != nil {
		return err
	}
	rows := []string{"PROGRAM\tTENANT\tVERSION\tSTATUS\tEXPIRES\tUNRESOLVED"}
	for _, listed := range programs {
		if cmp.Or(f.tenant, listed.TenantID) != listed.TenantID {
			continue
		}
		o, err := runner.Overview(ctx, listed.ProgramRef, nil)
		if err != nil {
			return err
		}
		_ = report(a, o, nil, func() { // A pass has no status to return.
			rows = append(rows, fmt.Sprintf("%s\t%s\t%d\t%s\t%s\t%d", o.ProgramID, o.TenantID, o.Version, plainStatus(o), plainTime(o.ExpiresAt), o.ConcurrentEffects))
		})
	}
	if !a.json {
		a.printColumns(rows)
	}
	return nil
}

// printColumns prints rows whose cells are joined by tabs, which no id holds.
func (a *app) printColumns(rows []string) {
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(w, strings.Join(rows, "\n")) // A Builder cannot fail.
	_ = w.Flush()
	for line := range strings.Lines(aligned.String()) {
		a.printf("%s", strings.TrimRight(line, " \n"))
	}
}

func plainStatus(o *plan.Overview) string {
	if o.Halted != nil && o.Halted.Reason == program.Expired {
		return "expired"
	}
	return plainWord(o.Status)
}

func (a *app) showOverview(o *plan.Overview) {
	a.printf("%s, version %d, for the tenant %s: %s", o.ProgramID, o.Version, o.TenantID, plainStatus(o))
	a.printf("  digest      %s", o.ProgramDigest)
	a.printf("  authorizer  %s, with the key %s", o.Authorizer.ID, o.Authorizer.KeyID)
	a.printf("  valid       from %s until %s", plainTime(o.ValidFrom), plainTime(o.ExpiresAt))
	a.printf("  slots       %d of %d taken", o.ConcurrentEffects, o.MaxConcurrentEffects)
	for _, budget := range o.Budgets {
		a.printf("  budget      %d of %d %s left", budget.Left, budget.Limit, budgetLabel(budget.ID, budget.Unit))
	}
	a.printf("")
	rows, runnable := []string{"STEP\tSTATE\tRUNS\tNEEDS"}, []string{}
	for _, step := range o.Steps {
		var needs []string
		for _, need := range step.Needs {
			needs = append(needs, need.NodeID+unusualOutcomes(need, " (%s)"))
		}
		rows = append(rows, fmt.Sprintf("%s\t%s\t%d of %d\t%s", step.ID, step.Phase, step.Runs, step.MaxRuns, strings.Join(needs, ", ")))
		if step.CanRun {
			runnable = append(runnable, step.ID)
		}
	}
	a.printColumns(rows)
	a.printf("")
	a.printf("can run now: %s", cmp.Or(strings.Join(runnable, ", "), "nothing"))
	a.showObstacle("every step", o.Halted)
	for _, step := range o.Steps {
		if step.Phase != plan.Done && (o.Halted == nil || *step.Obstacle != *o.Halted) {
			a.showObstacle(step.ID, step.Obstacle)
		}
	}
}

func (a *app) showObstacle(what string, obstacle *plan.Obstacle) {
	if obstacle == nil {
		return
	}
	a.printf("%s: %s [%s]", what, obstacle.Message, obstacle.Reason)
	if obstacle.Hint != "" {
		a.printf("  hint: %s", obstacle.Hint)
	}
}

// unusualOutcomes formats what a dependency waits for, unless that is a plain success.
func unusualOutcomes(need program.Dependency, format string) string {
	if len(need.Outcomes) == 1 && need.Outcomes[0] == program.Committed {
		return ""
	}
	return fmt.Sprintf(format, plainOutcomes(need.Outcomes))
}

// showGraph prints a Mermaid flowchart. Steps get names of our own there, since an id may be a
// keyword, and the characters of an id that Mermaid could take for markup are spelled as entities.
func (a *app) showGraph(o *plan.Overview) {
	label := strings.NewReplacer(":", "#58;", "_", "#95;", "@", "#64;", "+", "#43;")
	names := map[string]string{}
	a.printf("flowchart TD")
	for i, step := range o.Steps {
		names[step.ID] = fmt.Sprintf("s%d", i+1)
		a.printf(`  %s["%s<br/>%s, %d of %d runs"]:::%[3]s`, names[step.ID], label.Replace(step.ID), step.Phase, step.Runs, step.MaxRuns)
	}
	for _, step := range o.Steps {
		for _, need := range step.Needs {
			a.printf("  %s %s %s", names[need.NodeID], cmp.Or(unusualOutcomes(need, "-. %s .->"), "-->"), names[step.ID])
		}
	}
	for _, style := range []struct {
		phase  plan.Phase
		colour string
	}{
		{plan.Ready, "#cfe2ff"}, {plan.Waiting, "#f1f3f5"}, {plan.Running, "#fff3cd"},
		{plan.Unresolved, "#f8d7da"}, {plan.Done, "#d1e7dd"}, {plan.Blocked, "#ced4da"},
	} {
		a.printf("  classDef %s fill:%s,color:#000", style.phase, style.colour)
	}
}
