package main

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/packer"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// maxOmissionsShown is how many left-out files are named on stderr. --json has them all.
const maxOmissionsShown = 20

type packResult struct {
	Name          string            `json:"name,omitzero"`
	Archive       string            `json:"archive,omitzero"`
	Manifest      string            `json:"manifest,omitzero"`
	Statement     string            `json:"statement,omitzero"`
	MerkleRoot    predicate.Digest  `json:"merkle_root,omitzero"`
	ArchiveDigest predicate.Digest  `json:"archive_digest,omitzero"`
	Profile       predicate.Profile `json:"profile,omitzero"`
	Files         int               `json:"files,omitzero"`
	Signatures    []signedFile      `json:"signatures,omitempty"`
	LeftOut       []packer.Omission `json:"left_out,omitempty"`
	Warnings      []reason.Finding  `json:"warnings,omitempty"`
}

type packFlags struct {
	sourceFlags
	out     string
	signing signFlags
}

func (a *app) packCommand() *cobra.Command {
	var flags packFlags
	cmd := &cobra.Command{
		Use:   "pack DIR -o OUT",
		Short: "Validate a folder and write its archive, manifest and Statement",
		Long: `Validate a folder and write its archive, manifest and Statement.

The same files always give the same bytes. The folder is never written to. What .fluxignore or
--exclude names is left out, and so are .git, *.sig and the output folder.`,
		Example: `  fluxseal pack my-release -o out
  fluxseal pack my-release -o out --name acme-1.4.0 --key release.key`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return a.pack(cmd.Context(), args[0], &flags) },
	}
	flags.add(cmd)
	flags.signing.add(cmd)
	cmd.Flags().StringVarP(&flags.out, "output", "o", "", "write into the folder `OUT`")
	cmd.Flags().StringVar(&flags.packer.Name, "name", "", "call the bundle `NAME` (default: the folder's name)")
	cobra.CheckErr(cmd.MarkFlagRequired("output"))
	return cmd
}

func (a *app) pack(ctx context.Context, dir string, flags *packFlags) error {
	defer flags.signing.close()
	if flags.signing.given() {
		if err := flags.signing.open(ctx, a); err != nil {
			return err
		}
	}
	bar := a.progress("packing")
	options := flags.packOptions()
	options.Progress = bar.update
	packed, err := packer.Pack(ctx, dir, flags.out, options)
	bar.stop()

	result := &packResult{LeftOut: packed.Omitted, Warnings: inFolder(dir, packed.Warnings)}
	a.noteOmissions(result.LeftOut)
	a.warn(result.Warnings...)
	if err != nil {
		return report(a, result, faultsInFolder(dir, err), nil)
	}
	b := packed.Bundle
	result.Name, result.Archive, result.Manifest, result.Statement = b.Name, packed.ArchivePath, packed.ManifestPath, packed.StatementPath
	result.MerkleRoot, result.ArchiveDigest = b.Manifest.MerkleRoot, b.ArchiveDigest
	result.Profile, result.Files = b.Manifest.Attestation.Profile, len(b.Manifest.Files)
	if flags.signing.given() {
		if result.Signatures, err = flags.signing.signPacked(ctx, packed); err != nil {
			err = fmt.Errorf("%s is packed, but not signed: %w", result.Archive, err)
		}
	}
	return report(a, result, err, func() {
		a.printf("packed %s (%s, %s, profile %s)", result.Archive, text.Count(result.Files, "file"), humanize.IBytes(uint64(b.ArchiveSize)), result.Profile)
		a.printf("  merkle root     %s", result.MerkleRoot)
		a.printf("  archive digest  %s", result.ArchiveDigest)
		a.showSigned(result.Signatures)
	})
}

func (a *app) noteOmissions(omitted []packer.Omission) {
	for i, omission := range omitted {
		if i == maxOmissionsShown {
			a.notef("fluxseal: left out %d more; --json lists them all", len(omitted)-i)
			return
		}
		a.notef("fluxseal: left out %s (%s)", omission.Path, omission.Why)
	}
}
