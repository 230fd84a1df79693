package plan

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/fluxseal/fluxseal/internal/closedyaml"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
)

// maxExitStatus is the highest status that a command can end with on every system.
const maxExitStatus = 255

func (p *parser) step(o object, s *Step) {
	s.Run = p.command(p.Need(o, "run"))
	s.Needs = p.needs(o.Get("needs"), s)
	s.MaxRuns = p.count(o.Get("max_runs"), 1)
	s.Repeat = p.flag(o.Get("repeat"))
	s.Charges = p.charges(o.Get("charges"))
	s.Inputs = p.names(o.Get("inputs"))
	s.Secrets = p.names(o.Get("secrets"))
	s.Timeout = p.duration(o.Get("timeout"))
	s.Bundle = p.bundle(o.Get("bundle"))
	for _, item := range p.Items(o.Get("not_committed_on")) {
		s.NotCommittedOn = append(s.NotCommittedOn, int(p.Number(item, 1, maxExitStatus)))
	}
	slices.Sort(s.NotCommittedOn)
	s.NotCommittedOn = slices.Compact(s.NotCommittedOn)

	for _, name := range s.Secrets {
		p.variable(o.Get("secrets").Node, name)
	}
	for _, entry := range p.entries(o.Get("env")) {
		name := p.Text(entry.key)
		if p.variable(entry.key.Node, name); slices.Contains(s.Secrets, name) {
			p.Faultf(entry.key.Node, "%s is in both env and secrets", name)
		}
		if s.Env == nil {
			s.Env = map[string]string{}
		}
		s.Env[name] = p.argument(entry.value)
	}
	if s.Bundle == nil && slices.ContainsFunc(s.Run, func(arg string) bool { return strings.Contains(arg, BundlePlaceholder) }) {
		p.Faultf(o.Get("run").Node, "run uses %s, so the step needs a bundle, such as bundle: {name: NAME}", BundlePlaceholder)
	}
}

func (p *parser) command(m member) []string {
	if !p.Is(m, yaml.SequenceNode, `a list, such as [make, test]; no shell runs it, unless it is [sh, -c, "..."]`) {
		return nil
	}
	var argv []string
	for _, item := range p.Items(m) {
		argv = append(argv, p.argument(item))
	}
	if len(argv) == 0 || argv[0] == "" && m.Content[0].Kind == yaml.ScalarNode {
		p.Faultf(m.Node, "run names no command")
	}
	return argv
}

// argument returns a scalar as it is written, which may be empty if it is quoted.
func (p *parser) argument(m member) string {
	if !p.Is(m, yaml.ScalarNode, `text; put quotes around one with braces or a colon, as in "`+BundlePlaceholder+`"`) {
		return ""
	}
	if strings.ContainsRune(m.Value, 0) {
		p.Faultf(m.Node, "%s holds a zero byte, which no command can be given", m.Name)
	}
	return m.Value
}

// names is Names, sorted, for a list in which none is a safe meaning.
func (p *parser) names(m member) []string {
	if m.Node != nil && m.Kind == yaml.SequenceNode && len(m.Content) == 0 {
		return nil
	}
	return slices.Sorted(slices.Values(p.Names(m)))
}

func (p *parser) variable(at *yaml.Node, name string) {
	const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_"
	if name != "" && (strings.Trim(name, letters+"0123456789") != "" || !strings.Contains(letters, name[:1])) {
		// It is not quoted, as NAME=VALUE is a likely mistake and the value may be a secret.
		p.Faultf(at, "a variable's name is letters, digits and _, and does not start with a digit")
	}
}

// needs reads STEP or {step, on} for each.
func (p *parser) needs(m member, s *Step) []program.Dependency {
	if !p.Is(m, yaml.SequenceNode, "a list, such as [test]") {
		return nil
	}
	if len(m.Content) > program.MaxDependencies {
		p.Faultf(m.Node, "needs lists %d steps; the limit is %d", len(m.Content), program.MaxDependencies)
		return nil
	}
	var needs []program.Dependency
	for _, item := range p.Items(m) {
		need := program.Dependency{Outcomes: []program.State{program.Committed}}
		if item.Kind == yaml.MappingNode {
			o := p.Object(item, "step", "on")
			switch closedyaml.Choice(p.Document, o.Get("on"), "committed", "not_committed", "either") {
			case "not_committed":
				need.Outcomes[0] = program.ProvenNotCommitted
			case "either":
				need.Outcomes = append(need.Outcomes, program.ProvenNotCommitted)
			}
			item = p.Need(o, "step")
		}
		switch need.NodeID = p.Text(item); {
		case need.NodeID == "":
		case !p.stepIDs[need.NodeID]:
			p.Faultf(item.Node, "%s needs %q, which is not a step", s.ID, need.NodeID)
		case need.NodeID == s.ID:
			p.Faultf(item.Node, "%s needs itself", s.ID)
		case slices.ContainsFunc(needs, func(d program.Dependency) bool { return d.NodeID == need.NodeID }):
			p.Faultf(item.Node, "%s needs %s twice; for both outcomes write {step: %[2]s, on: either}", s.ID, need.NodeID)
		}
		needs = append(needs, need)
	}
	slices.SortFunc(needs, func(a, b program.Dependency) int { return strings.Compare(a.NodeID, b.NodeID) })
	return needs
}

func (p *parser) charges(m member) []program.Charge {
	charges := []program.Charge{{BudgetID: RunsBudget, Amount: 1}}
	for _, entry := range p.entries(m) {
		budget, declared := p.budgets[p.Text(entry.key)]
		if !declared {
			p.Faultf(entry.key.Node, "%.80q is not among the plan's budgets", entry.key.Value)
			continue
		}
		charge := program.Charge{BudgetID: budget.ID, Amount: p.Number(entry.value, 1, budget.Limit)}
		if budget.ID == RunsBudget {
			charges[0] = charge
		} else {
			charges = append(charges, charge)
		}
	}
	slices.SortFunc(charges, func(a, b program.Charge) int { return strings.Compare(a.BudgetID, b.BudgetID) })
	return charges
}

func (p *parser) bundle(m member) *Bundle {
	o := p.Object(m, "name", "root", "any")
	if o.Node == nil {
		return nil
	}
	faults := len(p.Faults)
	b := &Bundle{Name: p.Name(o.Get("name")), Root: parsed(p, o.Get("root"), predicate.ParseDigest), Any: p.flag(o.Get("any"))}
	switch named := b.Name != "" || !b.Root.IsZero(); {
	case len(p.Faults) > faults:
	case o.Get("root").Node != nil && b.Root.IsZero():
		p.Faultf(o.Node, "root is all zeros, which no bundle has")
	case named == b.Any:
		p.Faultf(o.Node, "bundle takes a name, a root or both; or else any: true, for whatever the policy's signers have signed")
	}
	return b
}
