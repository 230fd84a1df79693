package main

import (
	"context"
	"path"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/predicate"
)

type proveResult struct {
	Proof      string           `json:"proof"`
	Path       string           `json:"path"`
	MerkleRoot predicate.Digest `json:"merkle_root"`
	Signatures int              `json:"signatures"`
}

type proveFlags struct {
	signedArchiveFlags
	out string
}

func (a *app) proveCommand() *cobra.Command {
	var flags proveFlags
	cmd := &cobra.Command{
		Use:   "prove ARCHIVE PATH -o PROOF",
		Short: "Write a proof that one file belongs to a signed bundle",
		Long: `Write a proof that one file belongs to a signed bundle.

The proof holds the signed Statement and a few hashes. It shows the bundle's name and claims, but no
other file or file name. Hand it over with the file, for 'fluxseal verify-proof'.`,
		Example: "  fluxseal prove acme-1.4.0.flux.tgz run/report.json -o report.proof",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.prove(cmd.Context(), args[0], path.Clean(filepath.ToSlash(args[1])), &flags)
		},
	}
	flags.add(cmd)
	cmd.Flags().StringVarP(&flags.out, "output", "o", "", "write the proof to the file `PROOF`")
	cobra.CheckErr(cmd.MarkFlagRequired("output"))
	return cmd
}

func (a *app) prove(ctx context.Context, archive, path string, flags *proveFlags) error {
	b, signatures, err := flags.read(ctx, a, archive)
	if err != nil {
		return err
	}
	proof, err := b.Prove(path, signatures)
	if err != nil {
		return err
	}
	inputs := append([]string{archive, path}, flags.signatures...)
	if err := checkReplaceable(flags.out, inputs...); err != nil {
		return err
	}
	data, err := proof.Bytes()
	if err != nil {
		return err
	}
	if err := files.Write(flags.out, data, 0o666); err != nil {
		return err
	}
	result := &proveResult{flags.out, path, b.Manifest.MerkleRoot, len(proof.Signatures)}
	return report(a, result, nil, func() {
		a.printf("wrote %s: %s is in %s (%s)", result.Proof, path, b.Name, text.Count(result.Signatures, "signature file"))
		a.printf("  check with: fluxseal verify-proof %s %s --policy POLICY", text.ShellWord(result.Proof), text.ShellWord(path))
	})
}
