package main

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/plan"
)

// describeProgram says in plain words what signing a program authorizes. Its plan may be nil.
func (a *app) describeProgram(p *program.Program, source *plan.Plan) {
	a.printf("%s, version %d, for the tenant %s", p.ID, p.Version, p.TenantID)
	if source != nil {
		for line := range strings.Lines(source.Objective) {
			a.printf("  | %s", strings.TrimSuffix(line, "\n"))
		}
	}
	a.printf("lets %s run these steps on the ledger %s", p.SubjectID, p.Audience)
	a.printf("from %s until %s:", plainTime(p.ValidFrom), plainTime(p.ExpiresAt))
	if source == nil {
		for _, node := range p.InOrder() {
			a.describeTerms(node)
			if node.Action.Mode == program.Exact {
				a.detail("action", node.Action.CAID)
			} else {
				a.detail("action", "any that fits the profile "+node.Action.ProfileID)
			}
			a.describeCharges(node.Charges)
		}
	} else {
		for _, step := range source.Steps {
			a.describeStep(step, p.Node(step.ID))
		}
	}
	a.printf("")
	var budgets []string
	for _, budget := range p.Budgets {
		budgets = append(budgets, fmt.Sprintf("%d %s", budget.Limit, budgetLabel(budget.ID, budget.Unit)))
	}
	a.printf("with at most %s at once, and in all at most %s.", text.Count(p.MaxConcurrentEffects, "step"), strings.Join(budgets, ", "))
	if source != nil && source.Authorization != "" {
		a.printf("It rests on the approval %s, %s.", source.Authorization, p.AuthorizationDigest)
	}
	if p.Supersedes != nil {
		a.printf("It replaces version %d, %s, and its runs and budgets start afresh.", p.Version-1, p.Supersedes)
	}
	a.printf("")
}

func (a *app) describeTerms(node *program.Node) {
	terms := "at most " + text.Count(node.MaxOccurrences, "run")
	if len(node.DependsOn) > 0 {
		terms += ", once " + plainNeeds(node.DependsOn)
	}
	a.printf("")
	a.printf("  %s: %s", node.ID, terms)
}

func (a *app) describeStep(s *plan.Step, node *program.Node) {
	a.describeTerms(node)
	a.detail("command", shellWords(s.Run, " "))
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		a.detail("sets", name+"="+text.ShellWord(s.Env[name]))
	}
	a.detail("secrets", strings.Join(s.Secrets, ", "))
	if len(s.Inputs) > 0 {
		a.detail("files", shellWords(s.Inputs, ", ")+", unchanged from now")
	}
	if b := s.Bundle; b != nil {
		which := "ANY bundle"
		if !b.Any {
			which = "only a bundle"
		}
		if b.Name != "" {
			which += " named " + text.ShellWord(b.Name)
		}
		if !b.Root.IsZero() {
			which += " with the root " + b.Root.String()
		}
		a.detail("bundle", which+" that verifies under the ledger's policy")
	}
	if s.Timeout.Duration > 0 {
		a.detail("timeout", s.Timeout.String())
	}
	if len(s.NotCommittedOn) > 0 {
		var statuses []string
		for _, status := range s.NotCommittedOn {
			statuses = append(statuses, strconv.Itoa(status))
		}
		a.detail("failure", "exit status "+strings.Join(statuses, " or ")+" proves that nothing happened")
	}
	if s.Repeat {
		a.detail("repeats", "it may run AGAIN after it has succeeded")
	}
	a.describeCharges(slices.DeleteFunc(slices.Clone(s.Charges), func(c program.Charge) bool { return c == program.Charge{BudgetID: plan.RunsBudget, Amount: 1} }))
}

func (a *app) describeCharges(charges []program.Charge) {
	var amounts []string
	for _, charge := range charges {
		amounts = append(amounts, fmt.Sprintf("%d of %s", charge.Amount, charge.BudgetID))
	}
	a.detail("costs", strings.Join(amounts, ", "))
}

func (a *app) detail(label, value string) {
	if value != "" {
		a.printf("    %-8s %s", label, value)
	}
}

func shellWords(words []string, between string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = text.ShellWord(word)
	}
	return strings.Join(quoted, between)
}

func plainNeeds(needs []program.Dependency) string {
	var parts []string
	for _, need := range needs {
		parts = append(parts, need.NodeID+" has "+plainOutcomes(need.Outcomes))
	}
	return strings.Join(parts, " and ")
}

func plainOutcomes(outcomes []program.State) string {
	switch {
	case len(outcomes) > 1:
		return "ended either way"
	case outcomes[0] == program.Committed:
		return "committed"
	}
	return "failed without effect"
}

func budgetLabel(id, unit string) string {
	if id == unit || id == unit+"s" {
		return id
	}
	return id + " (" + unit + ")"
}

func plainTime(t program.Time) string { return t.Std().Format(time.RFC3339) }

// plainWord returns a status or a state as it reads in a sentence.
func plainWord[S ~string](s S) string {
	return strings.ToLower(strings.ReplaceAll(string(s), "_", " "))
}
