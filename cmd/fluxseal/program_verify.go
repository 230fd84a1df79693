package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/recorded"
	"github.com/fluxseal/fluxseal/reason"
)

// maxContextSize is far more than four ids need.
const maxContextSize = 64 << 10

// deskFlags are those of a command that verifies a program or a report.
type deskFlags struct {
	policy policyFlags
	ledger ledgerFlags
}

func (f *deskFlags) add(cmd *cobra.Command) {
	f.policy.add(cmd)
	f.ledger.add(cmd)
}

// open returns the desk. The caller must defer closing the ledger's flags.
func (f *deskFlags) open(ctx context.Context, a *app) (desk recorded.Desk, err error) {
	if desk.Policy, err = f.policy.load(a); err != nil {
		return desk, err
	}
	desk.Ledger, err = f.ledger.open(ctx, a, ledger.Create)
	desk.NoLedger = f.ledger.off
	return desk, err
}

type programVerifyFlags struct {
	deskFlags
	context, authorizer, at string
}

type programVerifyOutput struct {
	Accepted bool `json:"accepted"`
	// Verified says that a trusted key made the signature, whatever else is wrong.
	Verified bool `json:"verified"`
	programIdentity
	AuthorizerID  string           `json:"authorizer_id,omitzero"`
	KeyID         string           `json:"key_id,omitzero"`
	ClaimBoundary string           `json:"claim_boundary"`
	Program       *program.Program `json:"program,omitzero"`
}

func (a *app) programVerifyCommand() *cobra.Command {
	var f programVerifyFlags
	cmd := &cobra.Command{
		Use:   "verify PROGRAM --policy FILE --context FILE",
		Short: "Check that a trusted authorizer signed a program, for here and now",
		Long: `Check that a trusted authorizer signed a program, for here and now.

The context says which program is wanted. It is a JSON object with exactly expected_program_id,
expected_tenant_id, expected_authorization_digest and expected_audience. Verifying spends nothing
and stops no replay: only 'fluxseal program run' does.`,
		Example: "  fluxseal program verify release.program.json --policy policy.yaml --context context.json",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := cmp.Or(refuseEmptyFlags(cmd, "expect-authorizer", "at"), refuseStdinTwice(args[0], f.context, f.policy.file())); err != nil {
				return err
			}
			defer f.ledger.close()
			verified, err := a.verifyProgram(cmd.Context(), &f, args[0])
			out := &programVerifyOutput{ClaimBoundary: program.ClaimBoundary}
			if out.ProgramDigest, out.Verified = program.RefusedDigest(err); err == nil {
				out.Accepted, out.Verified, out.programIdentity = true, true, identify(verified.Program, verified.Digest)
				out.AuthorizerID, out.KeyID, out.Program = verified.Issuer.ID, verified.Issuer.KeyID, verified.Program
			}
			return report(a, out, err, func() {
				a.printf("verified %s, version %d, authorized by %s with the key %s", out.ProgramID, out.Version, out.AuthorizerID, out.KeyID)
				a.printf("  digest  %s", out.ProgramDigest)
				a.printf("  valid   until %s", plainTime(out.Program.ExpiresAt))
			})
		},
	}
	f.add(cmd)
	cmd.Flags().StringVar(&f.context, "context", "", "the `FILE` that says which program is expected")
	cmd.Flags().StringVar(&f.authorizer, "expect-authorizer", "", "refuse a program from any other of the policy's authorizers than `OWNER`")
	cmd.Flags().StringVar(&f.at, "at", "", "ask whether the program was in force at `TIME`; keys are still judged as of now")
	return cmd
}

func (a *app) verifyProgram(ctx context.Context, f *programVerifyFlags, path string) (_ *program.Verified, err error) {
	if f.context == "" {
		return nil, reason.Misuse("no context was named").WithHint("give --context FILE; without it, any program that the authorizer ever signed would pass")
	}
	desk, err := f.open(ctx, a)
	if err != nil {
		return nil, err
	}
	expected := program.Expected{AuthorizerID: f.authorizer}
	if f.at != "" {
		if expected.Now, err = program.ParseVerificationTime(f.at); err != nil {
			return nil, err
		}
	}
	artifact, err := a.read(path, program.MaxProgramSize)
	if err != nil {
		return nil, err
	}
	var malformed error
	if expected.Context, malformed = a.readContext(f.context); malformed != nil && !reason.Is(malformed, program.ContextRequired) {
		return nil, malformed
	}
	// A malformed context leaves an empty one, which is refused in its turn, after the signature.
	verified, err := desk.Verify(ctx, artifact, expected)
	if reason.Is(err, program.ContextRequired) {
		err = restatedError{malformed, err}
	}
	return verified, err
}

// A restatedError reads as one error, and still holds another.
type restatedError struct {
	error
	original error
}

func (e restatedError) Unwrap() []error { return []error{e.error, e.original} }

func (a *app) readContext(path string) (program.Context, error) {
	data, err := a.read(path, maxContextSize)
	if err != nil {
		return program.Context{}, err
	}
	context, err := program.ParseContext(data)
	if err != nil {
		return context, fmt.Errorf("%s: %w", path, err)
	}
	return context, nil
}
