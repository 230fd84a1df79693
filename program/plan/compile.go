package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// A Target is what a program needs that its plan may leave open. [Runner.Target] reads it from a ledger.
type Target struct {
	// Now is the time of signing. Zero means the system clock.
	Now time.Time
	// Audience is used if the plan names none.
	Audience string
	// Predecessor is the version to supersede, unless the plan says that it is version 1.
	Predecessor *Predecessor
}

// A Predecessor is an earlier version of a program.
type Predecessor struct {
	Program *program.Program
	Digest  predicate.Digest
}

// Compile measures the steps and their inputs, and returns the program that allows exactly them.
func (p *Plan) Compile(ctx context.Context, target Target) (*program.Program, error) {
	now := program.TimeOf(cmp.Or(target.Now, time.Now()))
	from := cmp.Or(p.ValidFrom, now)
	compiled := &program.Program{
		ID: p.ProgramID, TenantID: p.TenantID, SubjectID: p.SubjectID, Audience: cmp.Or(p.Audience, target.Audience),
		ObjectiveDigest: predicate.DigestOf([]byte(p.Objective)),
		IssuedAt:        now, ValidFrom: max(from, now), ExpiresAt: from.Add(p.ValidFor.Duration),
		MaxTotalOccurrences: p.MaxTotalOccurrences, MaxConcurrentEffects: p.MaxConcurrentEffects, Budgets: p.Budgets,
	}
	if compiled.Audience == "" {
		return nil, reason.Misuse("%s names no audience, and there is no ledger to take one from", p.File).
			WithHint("name the ledger with --ledger, or give the audience that 'fluxseal ledger init' printed")
	}
	if compiled.ExpiresAt <= now {
		return nil, reason.Refuse(program.Expired, "%s would be valid only until %s", p.File, compiled.ExpiresAt).WithHint("change valid_from or valid_for")
	}
	var err error
	if compiled.PresentationDigest, err = program.DomainDigest(presentationDomain, []string{p.ProgramID, p.Objective}); err != nil {
		return nil, err
	}
	if compiled.Version, compiled.Supersedes, err = p.lineage(target.Predecessor); err != nil {
		return nil, err
	}
	if compiled.AuthorizationDigest, err = p.authorization(ctx, compiled.Version); err != nil {
		return nil, err
	}
	if err := checkSuccession(target.Predecessor, compiled); err != nil {
		return nil, err
	}
	meter := p.newMeter()
	for _, step := range p.Steps {
		measured, err := meter.step(ctx, step)
		if err != nil {
			return nil, err
		}
		action, err := measured.allowed()
		if err != nil {
			return nil, err
		}
		compiled.Nodes = append(compiled.Nodes, program.Node{
			ID: step.ID, Action: action, TrustProgramDigest: predicate.DigestOf([]byte(stepTrust)),
			DependsOn: step.Needs, MaxOccurrences: step.MaxRuns, Charges: step.Charges,
		})
	}
	if compiled, err = compiled.Normalized(); err != nil {
		return nil, reason.Refuse(Invalid, "%s: %v", p.File, err)
	}
	return compiled, nil
}

func (p *Plan) lineage(before *Predecessor) (version int64, supersedes *predicate.Digest, err error) {
	switch {
	case p.Version == 1, p.Version == 0 && p.Supersedes == nil && before == nil:
		return 1, nil, nil
	case p.Version > 1 && p.Supersedes != nil:
		return p.Version, p.Supersedes, nil
	case before == nil:
		return 0, nil, reason.Refuse(NoPredecessor, "%s is a later version, and the one before it is not at hand", p.File).
			WithHint("name the ledger that has it, or its file with --supersedes, or write both version and supersedes in the plan")
	case p.Version > 1 && p.Version != before.Program.Version+1, p.Supersedes != nil && *p.Supersedes != before.Digest:
		return 0, nil, reason.Refuse(NoPredecessor, "%s does not follow version %d, %s", p.File, before.Program.Version, before.Digest).
			WithHint("correct version and supersedes, or leave them out")
	}
	return before.Program.Version + 1, &before.Digest, nil
}

// checkSuccession says at signing what would stop the program from ever superseding its predecessor.
func checkSuccession(before *Predecessor, next *program.Program) error {
	if before == nil || next.Supersedes == nil || *next.Supersedes != before.Digest {
		return nil
	}
	old := before.Program
	for name, same := range map[string]bool{
		"program_id": old.ID == next.ID, "tenant_id": old.TenantID == next.TenantID, "subject_id": old.SubjectID == next.SubjectID,
		"audience": old.Audience == next.Audience, "objective": old.ObjectiveDigest == next.ObjectiveDigest,
	} {
		if !same {
			return reason.Refuse(NotASuccessor, "the plan's %s is not that of version %d of %s, which it would supersede", name, old.Version, old.ID).
				WithHint("keep the %s, or give this plan a program_id of its own", name)
		}
	}
	if old.AuthorizationDigest == next.AuthorizationDigest {
		return reason.Refuse(NotASuccessor, "version %d of %s has used this authorization", old.Version, old.ID).WithHint("each version needs an approval of its own")
	}
	return nil
}

// Context returns what a version of the program must say, if it is this plan's and for the given audience.
func (p *Plan) Context(ctx context.Context, version int64, audience string) (program.Context, error) {
	authorization, err := p.authorization(ctx, cmp.Or(p.Version, version))
	return program.Context{ProgramID: p.ProgramID, TenantID: p.TenantID, AuthorizationDigest: authorization, Audience: cmp.Or(p.Audience, audience)}, err
}

// Warnings points at what is allowed and is probably not what the writer meant.
func (p *Plan) Warnings() []reason.Finding {
	var warnings []reason.Finding
	for _, s := range p.Steps {
		command := path.Clean(s.Run[0])
		binds := func(input string) bool {
			input = path.Clean(input)
			return input == command || input == "." || strings.HasPrefix(command, input+"/")
		}
		if strings.Contains(s.Run[0], "/") && !path.IsAbs(command) && !slices.ContainsFunc(s.Inputs, binds) {
			warnings = append(warnings, p.finding(s, fmt.Sprintf("%s runs %s, which can be changed after signing", s.ID, s.Run[0]), "list it in inputs"))
		}
		if _, err := p.executable(s.Run[0], nil); errors.Is(err, fs.ErrPermission) {
			warnings = append(warnings, p.finding(s, fmt.Sprintf("%s runs %s, which is not executable", s.ID, s.Run[0]), "run chmod +x on it; a command that cannot start still spends a run"))
		}
	}
	return warnings
}
