package plan

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/fluxseal/fluxseal/internal/closedyaml"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// spareOccurrences is how many reservations that never began the default total allows for.
const spareOccurrences = 1000

type (
	member = closedyaml.Member
	object = closedyaml.Object
)

type parser struct {
	*closedyaml.Document
	plan *Plan
	// stepIDs and budgets are all that the file declares, so that a step can name a later one.
	stepIDs map[string]bool
	budgets map[string]program.Budget
}

// Parse reads a plan that came from the file at path, whose folder its own paths start from.
// It refuses a faulty one with [Invalid] and a finding for each fault.
func Parse(path string, data []byte) (*Plan, error) {
	if len(data) > MaxSize {
		return nil, reason.Refuse(reason.LimitExceeded, "%s has %d bytes, and the limit is %d", path, len(data), MaxSize)
	}
	document, err := closedyaml.Read(path, data)
	if err != nil {
		return nil, reason.Refuse(Invalid, "%s is not a plan: %w", path, err).WithHint("a plan is %s", closedyaml.Form)
	}
	dir, err := folderOf(path)
	if err != nil {
		return nil, err
	}
	p := parser{Document: document, plan: &Plan{File: path, Dir: dir}, stepIDs: map[string]bool{}, budgets: map[string]program.Budget{}}
	p.top()
	if err := p.Err(Invalid); err != nil {
		return nil, err
	}
	return p.plan, nil
}

// folderOf is filepath.Dir of the absolute path, but leaves ".." for the system to resolve.
func folderOf(path string) (string, error) {
	dir, _ := filepath.Split(path)
	if slices.Contains(strings.Split(filepath.ToSlash(dir), "/"), "..") {
		if !filepath.IsAbs(dir) {
			cwd, err := os.Getwd()
			if err != nil {
				return "", err
			}
			dir = cwd + string(filepath.Separator) + dir
		}
		return filepath.EvalSymlinks(dir)
	}
	return filepath.Abs(dir)
}

func (p *parser) top() {
	top := p.Object(member{Name: "a plan", Node: p.Root()}, "program_id", "tenant_id", "subject_id", "objective", "valid_for", "valid_from",
		"audience", "authorization", "version", "supersedes", "max_total_occurrences", "max_concurrent_effects", "budgets", "steps")
	plan := p.plan
	plan.ProgramID = p.id(p.Need(top, "program_id"))
	plan.TenantID = p.id(p.Need(top, "tenant_id"))
	plan.SubjectID = p.id(p.Need(top, "subject_id"))
	plan.Objective = strings.TrimSpace(p.Text(p.Need(top, "objective")))
	plan.ValidFor = p.duration(p.Need(top, "valid_for"))
	plan.ValidFrom = parsed(p, top.Get("valid_from"), program.ParseAdmissionTime)
	plan.Audience = p.id(top.Get("audience"))
	plan.Authorization = p.Name(top.Get("authorization"))
	p.lineage(top)
	p.declaredBudgets(top.Get("budgets"))
	p.steps(p.Need(top, "steps"))

	var runs int64
	for _, step := range plan.Steps {
		runs += step.MaxRuns
	}
	if _, declared := p.budgets[RunsBudget]; !declared {
		plan.Budgets = append(plan.Budgets, program.Budget{ID: RunsBudget, Unit: "run", Limit: runs})
	}
	slices.SortFunc(plan.Budgets, func(a, b program.Budget) int { return strings.Compare(a.ID, b.ID) })
	if len(plan.Budgets) > program.MaxBudgets {
		p.Faultf(top.Get("budgets").Node, "there are %d budgets, counting %s; the limit is %d", len(plan.Budgets), RunsBudget, program.MaxBudgets)
	}
	plan.MaxTotalOccurrences = p.count(top.Get("max_total_occurrences"), min(runs+spareOccurrences, program.MaxOccurrences))
	plan.MaxConcurrentEffects = p.count(top.Get("max_concurrent_effects"), int64(len(plan.Steps)))
}

func (p *parser) lineage(top object) {
	version, supersedes := top.Get("version"), top.Get("supersedes")
	if version.Node != nil {
		p.plan.Version = p.Number(version, 1, program.MaxInteger)
	}
	if supersedes.Node != nil {
		p.plan.Supersedes = new(parsed(p, supersedes, predicate.ParseDigest))
		if p.plan.Version == 1 {
			p.Faultf(supersedes.Node, "version 1 supersedes nothing")
		}
	}
}

// declaredBudgets reads NAME: LIMIT or NAME: {limit, unit} for each.
func (p *parser) declaredBudgets(m member) {
	for _, entry := range p.entries(m) {
		budget := program.Budget{ID: p.id(entry.key), Unit: entry.key.Value}
		limit := entry.value
		if limit.Kind == yaml.MappingNode {
			o := p.Object(entry.value, "limit", "unit")
			limit, budget.Unit = p.Need(o, "limit"), cmp.Or(p.id(o.Get("unit")), budget.Unit)
		}
		budget.Limit = p.Number(limit, 1, program.MaxInteger)
		p.budgets[budget.ID], p.plan.Budgets = budget, append(p.plan.Budgets, budget)
	}
}

func (p *parser) steps(m member) {
	if !p.Is(m, yaml.SequenceNode, "a list") {
		return
	}
	if n := len(m.Content); n == 0 || n > program.MaxNodes {
		p.Faultf(m.Node, "there are %d steps; a plan has 1 to %d", n, program.MaxNodes)
		return
	}
	var objects []object
	for _, item := range m.Content {
		o := p.Object(member{Name: "a step", Node: item},
			"id", "run", "needs", "max_runs", "repeat", "charges", "not_committed_on", "inputs", "env", "secrets", "timeout", "bundle")
		id := p.id(p.Need(o, "id"))
		if id != "" && p.stepIDs[id] {
			p.Faultf(item, "the id %q is taken by another step", id)
		}
		p.stepIDs[id], objects = true, append(objects, o)
		p.plan.Steps = append(p.plan.Steps, &Step{ID: id, line: item.Line})
	}
	for i, o := range objects {
		p.step(o, p.plan.Steps[i])
	}
}

type entry struct{ key, value member }

// entries returns the members of a mapping whose names are the writer's own.
func (p *parser) entries(m member) []entry {
	if !p.Is(m, yaml.MappingNode, "a mapping, such as {name: value}") {
		return nil
	}
	var entries []entry
	seen := map[string]bool{}
	for pair := range slices.Chunk(m.Content, 2) {
		name := pair[0].Value
		if seen[name] {
			p.Faultf(pair[0], "%s has %q twice", m.Name, name)
		}
		seen[name] = true
		entries = append(entries, entry{member{Name: "a name in " + m.Name, Node: pair[0]}, member{Name: name, Node: pair[1]}})
	}
	return entries
}

func (p *parser) id(m member) string {
	id := p.Text(m)
	if id != "" && !program.IsID(id) {
		p.Faultf(m.Node, "%s, %.80q, must be %s", m.Name, id, program.IDRule)
	}
	return id
}

// count returns a ceiling, or the fallback if m is left out.
func (p *parser) count(m member, fallback int64) int64 {
	if m.Node == nil {
		return fallback
	}
	return p.Number(m, 1, program.MaxOccurrences)
}

func (p *parser) flag(m member) bool {
	if m.Node != nil && m.Tag == "!!bool" {
		m.Value = strings.ToLower(m.Value)
	}
	return closedyaml.Choice(p.Document, m, "false", "true") == "true"
}

// duration reads what time.ParseDuration does, after any whole days.
func (p *parser) duration(m member) Duration {
	const day, maxDays = 24 * time.Hour, 36500
	s := p.Text(m)
	if s == "" {
		return Duration{}
	}
	days, rest, hasDays := strings.Cut(s, "d")
	if !hasDays {
		days, rest = "0", s
	}
	whole, daysErr := strconv.ParseUint(days, 10, 16)
	part, err := time.ParseDuration(cmp.Or(rest, "0"))
	total := time.Duration(whole)*day + part
	if daysErr != nil || err != nil || whole > maxDays || part < 0 || total < time.Millisecond || total > maxDays*day {
		p.Faultf(m.Node, "%s is %.40q, not a length of time such as 90s, 10m, 2h or 7d, of at most %dd", m.Name, s, maxDays)
	}
	return Duration{total.Truncate(time.Millisecond)}
}

// parsed returns what parse makes of a scalar, or the zero value if m is left out.
func parsed[T any](p *parser, m member, parse func(string) (T, error)) (value T) {
	if s := p.Text(m); s != "" {
		var err error
		if value, err = parse(s); err != nil {
			p.Faultf(m.Node, "%s: %v", m.Name, err)
		}
	}
	return value
}
