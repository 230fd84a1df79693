// Package plan compiles the plans that people write to execution programs, and runs their steps.
//
// A plan is one closed YAML or JSON file:
//
//	program_id: release:1.4.0
//	tenant_id: acme
//	subject_id: ci:release
//	objective: Publish 1.4.0 once.
//	valid_for: 2h
//	steps:
//	  - {id: test, run: [make, test], max_runs: 3, not_committed_on: [2]}
//	  - {id: publish, needs: [test], run: [./publish.sh, "{bundle}"], inputs: [publish.sh], bundle: {name: acme-1.4.0}}
//
// # What is bound
//
// [Plan.Compile] measures each step: every member, with the digests of its input files, as an action
// of the type tool.call.1. That action is what the step's node allows. A step with a bundle is a
// profile node instead, whose profile is the same measurement. [Runner.Run] measures with the same
// code, so a step that differs in any way is refused. Comments and layout are not bound.
//
// This is no sandbox. PATH, the inherited environment and files that are not inputs are not bound.
//
// # Two rules
//
// Beyond what package admission enforces, and in the same transaction, across all versions of a program:
//
//  1. A step with an unresolved run does not start until [Runner.Reconcile] has recorded what happened.
//  2. A committed step does not run again, unless the signed plan says repeat: true.
//
// Exit status 0 is committed. A status in not_committed_on, or a failure to start, is proven not
// committed. Anything else is unresolved: another status, a signal, a timeout, a crash of the runner.
package plan

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

const (
	// MaxSize is the largest plan file, in bytes.
	MaxSize = 4 << 20
	// BundlePlaceholder stands, in a step's arguments, for the path of the verified archive.
	BundlePlaceholder = "{bundle}"
	// RunsBudget is the budget that every step draws on: 1 a run, unless it says otherwise.
	RunsBudget = "runs"
)

// A Plan is a plan file that was read, with its defaults filled in. Its JSON is what the default
// authorization digest covers.
type Plan struct {
	// File names the plan in messages. Dir is the folder that its paths and commands start from.
	File string `json:"-"`
	Dir  string `json:"-"`

	ProgramID string   `json:"program_id"`
	TenantID  string   `json:"tenant_id"`
	SubjectID string   `json:"subject_id"`
	Objective string   `json:"objective"`
	ValidFor  Duration `json:"valid_for"`
	// ValidFrom, if set, is when ValidFor starts to count. Otherwise it counts from signing.
	ValidFrom program.Time `json:"valid_from,omitzero"`
	// Audience, if set, names the one ledger that the program is for.
	Audience string `json:"audience,omitzero"`
	// Authorization, if set, is a file whose digest is the program's authorization digest.
	Authorization string `json:"authorization,omitzero"`
	// Version and Supersedes, if set, fix the program's place among its versions.
	Version    int64             `json:"version,omitzero"`
	Supersedes *predicate.Digest `json:"supersedes,omitzero"`

	MaxTotalOccurrences  int64            `json:"max_total_occurrences"`
	MaxConcurrentEffects int64            `json:"max_concurrent_effects"`
	Budgets              []program.Budget `json:"budgets"`
	// Steps are in the file's order.
	Steps []*Step `json:"steps"`
}

// A Step is one command and the terms on which it may run.
type Step struct {
	ID  string   `json:"id"`
	Run []string `json:"run"`
	// Needs, Charges, NotCommittedOn, Inputs and Secrets are sorted.
	Needs   []program.Dependency `json:"needs,omitempty"`
	MaxRuns int64                `json:"max_runs"`
	Repeat  bool                 `json:"repeat,omitzero"`
	Charges []program.Charge     `json:"charges"`
	// NotCommittedOn lists the exit statuses that prove that nothing happened.
	NotCommittedOn []int `json:"not_committed_on,omitempty"`
	// Inputs are files and folders whose contents are bound.
	Inputs []string `json:"inputs,omitempty"`
	// Env is set for the command. Secrets are names of variables that it inherits, whatever their values.
	Env     map[string]string `json:"env,omitempty"`
	Secrets []string          `json:"secrets,omitempty"`
	// Timeout is zero for none.
	Timeout Duration `json:"timeout,omitzero"`
	Bundle  *Bundle  `json:"bundle,omitzero"`

	line int
}

// A Bundle says which archives a step may be given. Each must also verify under the ledger's policy.
type Bundle struct {
	Name string           `json:"name,omitzero"`
	Root predicate.Digest `json:"root,omitzero"`
	// Any is set in place of the other two.
	Any bool `json:"any,omitzero"`
}

// A Duration is a length of time whose JSON is a number of milliseconds.
type Duration struct{ time.Duration }

// MarshalJSON implements the JSON packages' Marshaler.
func (d Duration) MarshalJSON() ([]byte, error) {
	return strconv.AppendInt(nil, d.Milliseconds(), 10), nil
}

// Load reads the plan file at path.
func Load(path string) (*Plan, error) {
	data, err := files.Read(path, MaxSize)
	if err != nil {
		return nil, err
	}
	return Parse(path, data)
}

// Step returns the step with the given id, or refuses with [NoSuchStep].
func (p *Plan) Step(id string) (*Step, error) {
	if i := slices.IndexFunc(p.Steps, func(s *Step) bool { return s.ID == id }); i >= 0 {
		return p.Steps[i], nil
	}
	ids := make([]string, len(p.Steps))
	for i, step := range p.Steps {
		ids[i] = step.ID
	}
	return nil, reason.Refuse(NoSuchStep, "%s has no step %q", p.File, id).WithHint("its steps are %.300s", strings.Join(ids, ", "))
}

// Files returns the paths of the inputs and of the authorization.
func (p *Plan) Files() []string {
	var paths []string
	if p.Authorization != "" {
		paths = append(paths, p.path(p.Authorization))
	}
	for _, step := range p.Steps {
		for _, input := range step.Inputs {
			paths = append(paths, p.path(input))
		}
	}
	return paths
}

func (p *Plan) repeats(id string) bool {
	return slices.ContainsFunc(p.Steps, func(s *Step) bool { return s.ID == id && s.Repeat })
}

// path returns where a file that the plan names is.
func (p *Plan) path(name string) string {
	if name = filepath.FromSlash(name); filepath.IsAbs(name) {
		return name
	}
	// Joining would resolve ".." as text, and so measure another file than the command opens past a link.
	return p.Dir + string(filepath.Separator) + name
}

func (p *Plan) finding(s *Step, message, fix string) reason.Finding {
	return reason.Finding{File: p.File, Line: s.line, Message: message, Fix: fix}
}
