package main

import (
	"bytes"
	"cmp"
	"context"
	"os"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/program/plan"
	"github.com/fluxseal/fluxseal/reason"
)

func (a *app) programCommand() *cobra.Command {
	cmd := parentCommand("program", "Sign a release plan, and run its steps no more often than it allows",
		a.programSignCommand(), a.programVerifyCommand(), a.programEnrollCommand(false), a.programEnrollCommand(true),
		a.programStatusCommand("activate", program.Active, "Let a registered program run, or resume a suspended one"),
		a.programStatusCommand("suspend", program.Suspended, "Stop a program from starting steps until it is activated again"),
		a.programStatusCommand("revoke", program.Revoked, "Stop a program from starting steps, for good"),
		a.programShowCommand(), a.programRunCommand(), a.programReconcileCommand(), a.programReportCommand(), a.programVerifyReportCommand(),
	)
	cmd.Example = `  fluxseal program sign plan.yaml --key approver.key -o release.program.json
  fluxseal program register release.program.json --plan plan.yaml --activate
  fluxseal program run plan.yaml test`
	return cmd
}

const programNameHelp = "PROGRAM is its plan, its signed file, its id or its digest. A plan or an id means the latest version."

// programIdentity opens the JSON of a command about one program.
type programIdentity struct {
	ProgramID     string           `json:"program_id,omitzero"`
	TenantID      string           `json:"tenant_id,omitzero"`
	Version       int64            `json:"program_version,omitzero"`
	ProgramDigest predicate.Digest `json:"program_digest,omitzero"`
}

func identify(p *program.Program, digest predicate.Digest) programIdentity {
	return programIdentity{p.ID, p.TenantID, p.Version, digest}
}

// programFlags are those of a command that names a registered program.
type programFlags struct {
	ledger ledgerFlags
	tenant string
}

func (f *programFlags) add(cmd *cobra.Command) {
	f.ledger.addRequired(cmd)
	cmd.Flags().StringVar(&f.tenant, "tenant", "", "the tenant `ID`, when several have a program with the same id")
}

// A namedProgram is what a user meant by PROGRAM.
type namedProgram struct {
	runner *plan.Runner
	ledger *ledger.Ledger
	ref    admission.ProgramRef
	// plan is set if that is what named it.
	plan *plan.Plan
}

// find opens the ledger and looks a program up. The caller must defer closing the ledger's flags.
func (f *programFlags) find(ctx context.Context, a *app, access ledger.Access, name string) (n namedProgram, err error) {
	if n.runner, err = f.ledger.openRunner(ctx, a, access); err != nil {
		return n, err
	}
	n.ledger = f.ledger.opened
	if info, statErr := os.Stat(name); name != stdinName && (statErr != nil || info.IsDir()) {
		n.ref, err = n.runner.Find(ctx, name, f.tenant)
		return n, err
	}
	data, err := a.read(name, program.MaxProgramSize)
	if err != nil {
		return n, err
	}
	if isProgramJSON(data) {
		signed, err := program.ParseUnverified(data)
		if err != nil {
			return n, err
		}
		n.ref = admission.ProgramRef{TenantID: signed.Program.TenantID, Digest: signed.Digest}
	} else if n.plan, err = plan.Parse(name, data); err != nil {
		return n, err
	} else if n.ref, err = n.runner.Store().Head(ctx, n.plan.TenantID, n.plan.ProgramID); err != nil {
		return n, err
	}
	if cmp.Or(f.tenant, n.ref.TenantID) != n.ref.TenantID {
		return n, reason.Misuse("%s is for the tenant %s, not %s", name, n.ref.TenantID, f.tenant)
	}
	return n, nil
}

// openRunner opens a ledger that exists: a fresh one would know of no budget that was spent.
func (f *ledgerFlags) openRunner(ctx context.Context, a *app, access ledger.Access) (*plan.Runner, error) {
	l, err := f.open(ctx, a, access)
	if err != nil {
		return nil, err
	}
	return plan.NewRunner(l)
}

func (a *app) readPlan(path string) (*plan.Plan, error) {
	data, err := a.read(path, program.MaxProgramSize)
	if err != nil {
		return nil, err
	}
	if isProgramJSON(data) {
		return nil, reason.Misuse("%s is a program, and this needs the plan that it was signed from", path)
	}
	return plan.Parse(path, data)
}

// isProgramJSON tells a program, signed or not, from a plan, which may be JSON too.
func isProgramJSON(data []byte) bool {
	data, err := text.Decode(data)
	if err != nil || !bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
		return false
	}
	var members struct {
		Steps jsontext.Value `json:"steps"`
	}
	if json.Unmarshal(data, &members) != nil {
		return bytes.Contains(data, []byte(`"nodes"`))
	}
	return members.Steps == nil
}
