package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/verifier"
)

type verifyProofFlags struct {
	policy policyFlags
	ledger ledgerFlags
	expect expectFlags
	path   string
}

func (a *app) verifyProofCommand() *cobra.Command {
	var f verifyProofFlags
	cmd := &cobra.Command{
		Use:   "verify-proof PROOF FILE --policy FILE",
		Short: "Check that one file is part of a signed bundle, without the archive",
		Example: `  fluxseal verify-proof consent.proof.json consent.flux.yml --policy policy.yaml
  fluxseal verify-proof consent.proof.json consent.flux.yml --policy policy.yaml --expect-name acme-1.4.0 --expect-path consent.flux.yml`,
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := cmp.Or(refuseEmptyFlags(cmd, "expect-path"), refuseStdinTwice(args[0], args[1], f.policy.file())); err != nil {
				return err
			}
			return a.verifyProof(cmd.Context(), &f, args[0], args[1])
		},
	}
	f.policy.add(cmd)
	f.expect.add(cmd)
	cmd.Flags().StringVar(&f.path, "expect-path", "", "refuse a proof that puts the file at another `PATH` in the bundle")
	f.ledger.add(cmd)
	return cmd
}

func (a *app) verifyProof(ctx context.Context, f *verifyProofFlags, proofPath, filePath string) error {
	expect, err := f.expect.parse()
	if err != nil {
		return err
	}
	recording := a.recordTo(ctx, &f.ledger)
	defer recording.close()
	v, err := a.policyVerifier(&f.policy, recording)
	if err != nil {
		return err
	}
	proof, err := a.read(proofPath, verifier.MaxProofSize)
	if err != nil {
		return err
	}
	file, err := a.open(filePath)
	if err != nil {
		return err
	}
	defer file.Close()
	result, err := v.Proof(ctx, proof, file, verifier.ProofOptions{Expect: expect, Path: f.path})
	recording.wait()
	a.noteSignatures(result.Tally, err)
	return report(a, result, err, func() {
		a.printf("verified %s", filePath)
		a.printf("  it is    %s in the bundle %s, profile %s", result.Path, result.Name, result.Profile)
		a.printf("  root     %s", result.MerkleRoot)
		showSignatures(result.Tally, a.printf)
	})
}
