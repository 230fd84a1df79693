package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/packer"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
	"github.com/fluxseal/fluxseal/verifier"
)

type diffResult struct {
	// Sameness says how far two things with the same files are alike.
	Sameness verifier.Sameness  `json:"sameness,omitzero"`
	Changes  []predicate.Change `json:"changes"`
}

// A diffSide is an archive, or a folder, for which bundle is nil.
type diffSide struct {
	files  predicate.Files
	bundle *verifier.Bundle
}

var samenessText = map[verifier.Sameness]string{
	verifier.SameBytes:    "the same archive, byte for byte",
	verifier.Recompressed: "same content, other compression",
	verifier.Repacked:     "same content and manifest, other bundle name, order, modes or times",
	verifier.SameFiles:    "same content",
}

func (a *app) diffCommand() *cobra.Command {
	var flags sourceFlags
	cmd := &cobra.Command{
		Use:   "diff A B",
		Short: "Compare the contents of two archives, or of an archive and a folder",
		Long: `Compare the contents of two archives, or of an archive and a folder.

It exits 0 when both hold the same files, however they were compressed. It checks no signature.`,
		Example: `  fluxseal diff acme-1.3.0.flux.tgz acme-1.4.0.flux.tgz
  fluxseal diff out/my-release.flux.tgz my-release`,
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if args[0] == stdinName && args[1] == stdinName {
				return reason.Misuse("only one side can be standard input")
			}
			var sides [2]diffSide
			group, ctx := errgroup.WithContext(cmd.Context())
			for i, path := range args {
				group.Go(func() (err error) {
					if sides[i], err = a.readDiffSide(ctx, path, &flags); err != nil {
						return fmt.Errorf("%s: %w", path, err)
					}
					return nil
				})
			}
			if err := group.Wait(); err != nil {
				return err
			}
			return a.reportDiff(sides[0], sides[1])
		},
	}
	flags.readFlags.add(cmd)
	flags.addExclude(cmd)
	return cmd
}

func (a *app) readDiffSide(ctx context.Context, path string, flags *sourceFlags) (diffSide, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		files, err := packer.List(ctx, path, flags.packOptions())
		return diffSide{files: files}, err
	}
	b, err := a.readArchive(ctx, path, flags.options(), &progress{})
	if err != nil {
		return diffSide{}, err
	}
	return diffSide{b.Manifest.Files, b}, nil
}

func (a *app) reportDiff(before, after diffSide) error {
	result := &diffResult{Changes: before.files.Diff(after.files)}
	if len(result.Changes) == 0 {
		result.Sameness = verifier.SameFiles
		if before.bundle != nil && after.bundle != nil {
			result.Sameness = before.bundle.Sameness(after.bundle)
		}
		return report(a, result, nil, func() {
			a.printf("%s (%s, merkle root %s)", samenessText[result.Sameness], text.Count(len(before.files), "file"), before.files.MerkleRoot())
		})
	}
	if !a.json {
		for _, change := range result.Changes {
			a.printf("%-8s %s", change.Kind, change.Path)
		}
	}
	return report(a, result, reason.Refuse(verifier.ContentsDiffer, "the contents differ in %s", text.Count(len(result.Changes), "file")), nil)
}
