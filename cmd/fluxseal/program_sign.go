package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/plan"
	"github.com/fluxseal/fluxseal/program/recorded"
	"github.com/fluxseal/fluxseal/reason"
)

// issuerFlags say who signs a program or a report, and where it goes.
type issuerFlags struct {
	policy      policyFlags
	key, output string
	issuer      program.Issuer
}

func (f *issuerFlags) add(cmd *cobra.Command) {
	f.policy.add(cmd)
	cmd.Flags().StringVar(&f.key, "key", "", keyHelp)
	cmd.Flags().StringVar(&f.issuer.ID, "issuer", "", "sign as the issuer `ID` (default: the key's owner in the policy)")
	cmd.Flags().StringVar(&f.issuer.KeyID, "key-id", "", "the `ID` that verifiers know the key by (default: its id in the policy)")
	cmd.Flags().StringVarP(&f.output, "output", "o", "", "write the signed `FILE`")
}

// check refuses a command line that could not end in a signed file, before any work is done.
func (f *issuerFlags) check(cmd *cobra.Command, inputs ...string) error {
	switch {
	case f.key == "":
		return reason.Misuse("no key was named").WithHint("give --key with an Ed25519 key; 'fluxseal key generate PATH --type ed25519' makes one")
	case f.output == "" || f.output == stdinName:
		return reason.Misuse("no output file was named").WithHint("give -o FILE")
	}
	return cmp.Or(refuseEmptyFlags(cmd, "issuer", "key-id", "policy", "policy-digest"), checkReplaceable(f.output, append(inputs, f.key, f.policy.file())...))
}

// desk returns what signs on the ledger, which is nil with --no-ledger.
func (f *issuerFlags) desk(a *app, l *ledger.Ledger) (desk recorded.Desk, err error) {
	desk = recorded.Desk{Ledger: l, NoLedger: l == nil}
	if l != nil {
		if err := refuseLedgerAsOutput(f.output, l.Name()); err != nil {
			return desk, err
		}
	}
	if f.policy.given() {
		desk.Policy, err = f.policy.load(a)
	}
	return desk, err
}

// open returns the key and whom it signs as. Naming both ids overrules the policy, since the
// verifier's may be another.
func (f *issuerFlags) open(ctx context.Context, a *app, desk recorded.Desk, role policy.Role) (keys.Signer, program.Issuer, error) {
	signer, err := a.openKey(ctx, f.key)
	if err != nil {
		return nil, f.issuer, err
	}
	known, err := desk.IssuerFor(ctx, signer.Public(), role)
	named := program.Issuer{ID: cmp.Or(f.issuer.ID, known.ID), KeyID: cmp.Or(f.issuer.KeyID, known.KeyID)}
	if err == nil && named != known {
		err = reason.Refuse(program.IssuerUntrusted, "the policy knows this key as %s of %s", known.KeyID, known.ID)
	}
	if err != nil && f.issuer.ID != "" && f.issuer.KeyID != "" && reason.Of(err).Kind != reason.Unchecked {
		if reason.IsRefusal(err) {
			a.warn(reason.Finding{Message: "what is signed will not verify under the policy at hand: " + err.Error()})
		}
		err = nil
	}
	return signer, named, err
}

// write saves an artifact. A small one is indented, which changes neither its digest nor its signature.
func (f *issuerFlags) write(artifact []byte) error {
	const readable = 1 << 20
	if value := jsontext.Value(artifact); len(value) <= readable {
		if value = value.Clone(); value.Indent(jsontext.WithIndent("  ")) == nil {
			artifact = value
		}
	}
	return files.Write(f.output, append(artifact, '\n'), 0o644)
}

type programSignFlags struct {
	issuerFlags
	ledger               ledgerFlags
	audience, supersedes string
}

type programSignOutput struct {
	programIdentity
	Path                string            `json:"path"`
	Issuer              program.Issuer    `json:"issuer"`
	Audience            string            `json:"audience"`
	AuthorizationDigest predicate.Digest  `json:"authorization_digest"`
	Supersedes          *predicate.Digest `json:"supersedes_program_digest"`
	ValidFrom           program.Time      `json:"valid_from"`
	ExpiresAt           program.Time      `json:"expires_at"`
	// Context can be saved as the file that verify and register take.
	Context  program.Context  `json:"context"`
	Warnings []reason.Finding `json:"warnings,omitempty"`
}

func (a *app) programSignCommand() *cobra.Command {
	var f programSignFlags
	cmd := &cobra.Command{
		Use:   "sign PLAN.yaml|INPUT.json --key KEY -o PROGRAM",
		Short: "Compile a plan, show what it authorizes, and sign it",
		Long: `Compile a plan, show what it authorizes, and sign it. INPUT.json is a program written out in full.

A plan is signed for the ledger's audience. If the ledger has the program already, it is signed as
the next version, for 'fluxseal program supersede'. The issuer and key id come from the policy, or
else from the one that the ledger stores.`,
		Example: `  fluxseal program sign plan.yaml --key approver.key -o release.program.json
  fluxseal program sign plan.yaml --key approver.key --issuer acme --key-id approver --audience prod-7 -o release.program.json`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := cmp.Or(f.check(cmd, args[0]), refuseEmptyFlags(cmd, "audience", "supersedes"), refuseStdinTwice(args[0], f.key, f.policy.file(), f.supersedes)); err != nil {
				return err
			}
			defer f.ledger.close()
			return a.signProgram(cmd.Context(), &f, args[0])
		},
	}
	f.add(cmd)
	f.ledger.add(cmd)
	cmd.Flags().StringVar(&f.audience, "audience", "", "sign a plan for the ledger with this audience `ID`, when that ledger is not at hand")
	cmd.Flags().StringVar(&f.supersedes, "supersedes", "", "sign a plan as the version after the signed `PROGRAM`, when the ledger is not at hand")
	return cmd
}

func (a *app) signProgram(ctx context.Context, f *programSignFlags, path string) error {
	data, err := a.read(path, program.MaxProgramSize)
	if err != nil {
		return err
	}
	var unsigned *program.Program
	var source *plan.Plan
	access := ledger.Create
	if !isProgramJSON(data) {
		if source, err = plan.Parse(path, data); err == nil && source.Audience == "" && f.audience == "" {
			access = ledger.ReadWrite
		}
	} else if f.audience != "" || f.supersedes != "" {
		err = reason.Misuse("--audience and --supersedes are for plans; %s says both itself", path)
	} else if unsigned, err = program.Parse(data); err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	if err != nil {
		return err
	}
	l, err := f.ledger.open(ctx, a, access)
	if err != nil {
		return err
	}
	desk, err := f.desk(a, l)
	if err != nil {
		return err
	}
	var warnings []reason.Finding
	if source != nil {
		if unsigned, warnings, err = a.compilePlan(ctx, f, source, l); err != nil {
			return err
		}
	}
	// The authorizer reads this before the key asks for its password.
	if a.warn(warnings...); !a.json {
		a.describeProgram(unsigned, source)
	}
	signer, issuer, err := f.open(ctx, a, desk, policy.ProgramAuthorizer)
	if err != nil {
		return err
	}
	signed, err := desk.Sign(ctx, unsigned, issuer, signer)
	if err != nil {
		return err
	}
	if err := f.write(signed.Artifact); err != nil {
		return err
	}
	p := signed.Program
	out := &programSignOutput{
		programIdentity: identify(p, signed.Digest), Path: f.output, Issuer: issuer, Audience: p.Audience,
		AuthorizationDigest: p.AuthorizationDigest, Supersedes: p.Supersedes, ValidFrom: p.ValidFrom, ExpiresAt: p.ExpiresAt, Warnings: warnings,
		Context: program.Context{ProgramID: p.ID, TenantID: p.TenantID, AuthorizationDigest: p.AuthorizationDigest, Audience: p.Audience},
	}
	return report(a, out, nil, func() {
		a.printf("signed %s as %s, with the key %s", f.output, issuer.ID, issuer.KeyID)
		a.printf("  digest  %s", signed.Digest)
		if source != nil {
			a.printf("  next    fluxseal program %s %s --plan %s --activate", enrollVerb(p.Version > 1), text.ShellWord(f.output), text.ShellWord(path))
		}
	})
}

func (a *app) compilePlan(ctx context.Context, f *programSignFlags, source *plan.Plan, l *ledger.Ledger) (*program.Program, []reason.Finding, error) {
	if f.audience != "" && cmp.Or(source.Audience, f.audience) != f.audience {
		return nil, nil, reason.Misuse("%s is for the audience %s, not %s", source.File, source.Audience, f.audience)
	}
	if err := checkReplaceable(f.output, source.Files()...); err != nil {
		return nil, nil, err
	}
	target, warnings := plan.Target{Audience: f.audience}, source.Warnings()
	if l != nil {
		runner, err := plan.NewRunner(l)
		if err != nil {
			return nil, nil, err
		}
		if target, err = runner.Target(ctx, source, f.audience); err != nil {
			return nil, nil, err
		}
		if target.Predecessor != nil {
			stranded, err := runner.StrandedSteps(ctx, source)
			if err != nil {
				return nil, nil, err
			}
			warnings = append(warnings, stranded...)
		}
	}
	if f.supersedes != "" {
		data, err := a.read(f.supersedes, program.MaxProgramSize)
		if err != nil {
			return nil, nil, err
		}
		before, err := program.ParseUnverified(data)
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", f.supersedes, err)
		}
		target.Predecessor = &plan.Predecessor{Program: before.Program, Digest: before.Digest}
	}
	compiled, err := source.Compile(ctx, target)
	return compiled, warnings, err
}
