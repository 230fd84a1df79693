package main

import (
	"context"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/verifier"
)

// signedArchiveFlags are the flags of a command that reads an archive and its signatures, and trusts neither.
type signedArchiveFlags struct {
	readFlags
	signatures []string
}

func (f *signedArchiveFlags) add(cmd *cobra.Command) {
	f.readFlags.add(cmd)
	cmd.Flags().StringArrayVar(&f.signatures, "signature", nil, "use this signature `FILE`, and none from beside the archive; may be repeated")
}

func (f *signedArchiveFlags) read(ctx context.Context, a *app, path string) (*verifier.Bundle, []verifier.SignatureFile, error) {
	if err := refuseStdinTwice(append([]string{path}, f.signatures...)...); err != nil {
		return nil, nil, err
	}
	b, err := a.readArchive(ctx, path, f.options(), a.progress("reading"))
	if err != nil {
		return nil, nil, err
	}
	if len(f.signatures) > 0 || path == stdinName {
		signatures, err := a.readSignatures(f.signatures)
		return b, signatures, err
	}
	signatures, err := verifier.FindSignatures(path, b.Name)
	return b, signatures, err
}

type inspectResult struct {
	// Verified is always false: it is there so that "ok" is not mistaken for a verdict.
	Verified      bool                           `json:"verified"`
	Name          string                         `json:"name"`
	MerkleRoot    predicate.Digest               `json:"merkle_root"`
	ArchiveDigest predicate.Digest               `json:"archive_digest"`
	Profile       predicate.Profile              `json:"profile"`
	Canonical     bool                           `json:"canonical"`
	Claims        predicate.Predicate            `json:"claims"`
	Signatures    []verifier.UnverifiedSignature `json:"signatures"`
	Files         []inspectedFile                `json:"files"`
}

type inspectedFile struct {
	Path   string           `json:"path"`
	Size   int64            `json:"size"`
	Digest predicate.Digest `json:"digest"`
}

func (a *app) inspectCommand() *cobra.Command {
	var flags signedArchiveFlags
	cmd := &cobra.Command{
		Use:   "inspect ARCHIVE",
		Short: "Show an archive's files, claims and signers, without trusting them",
		Long: `Show an archive's files, claims and signers, without trusting them.

The archive must agree with its own manifest, but no signature is checked: use 'fluxseal verify' for that.`,
		Example: "  fluxseal inspect acme-1.4.0.flux.tgz",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			b, signatures, err := flags.read(cmd.Context(), a, args[0])
			if err != nil {
				return err
			}
			result := &inspectResult{
				Name: b.Name, MerkleRoot: b.Manifest.MerkleRoot, ArchiveDigest: b.ArchiveDigest, Profile: b.Manifest.Attestation.Profile,
				Canonical: b.Canonical, Claims: b.Manifest.Predicate(), Signatures: b.Unverified(signatures),
			}
			for i, file := range b.Manifest.Files {
				result.Files = append(result.Files, inspectedFile{file.Path, b.Sizes[i], file.Digest})
			}
			return report(a, result, nil, func() { a.showInspection(result) })
		},
	}
	flags.add(cmd)
	return cmd
}

func (a *app) showInspection(r *inspectResult) {
	form := "canonical"
	if !r.Canonical {
		form = "not canonical: it has an order, modes, owners or times of its own"
	}
	a.printf("UNVERIFIED: no signature was checked, so anyone could have made what follows")
	a.printf("")
	a.printf("bundle     %s", r.Name)
	a.printf("root       %s", r.MerkleRoot)
	a.printf("archive    %s (%s)", r.ArchiveDigest, form)
	a.printf("profile    %s", r.Profile)
	a.printf("validator  %s: %s of FLUX %s", r.Claims.Validator.Status, text.Count(int(r.Claims.Validator.Documents), "document"), strings.Join(r.Claims.FluxVersions, ", "))
	for _, card := range r.Claims.Scorecards {
		a.printf("scorecard  %s: grade %s, credibility %g", card.PlaybackID, card.Grade, card.Credibility.Value)
	}
	for _, seam := range r.Claims.Seam {
		a.printf("emits      %s of %s (FLUID %s), from %s", seam.ExposeID, seam.ProductRef, seam.FluidVersion, seam.SimulationID)
	}

	a.printf("")
	a.printf("%s, unverified", text.Count(len(r.Signatures), "signature"))
	for _, s := range r.Signatures {
		a.printf("  %s: %s", s.File, claimedSigner(s))
	}
	a.printf("")
	a.printf("%s", text.Count(len(r.Files), "file"))
	for _, file := range r.Files {
		a.printf("  %.12s %9s  %s", file.Digest.Hex(), humanize.IBytes(uint64(file.Size)), file.Path)
	}
}

func claimedSigner(s verifier.UnverifiedSignature) string {
	switch {
	case s.Problem != "":
		return "cannot hold: " + s.Problem
	case s.Identity != nil:
		return "claims to be by " + s.Identity.String()
	case len(s.Principals) > 0:
		return "claims to be by " + strings.Join(s.Principals, ", ") + " with the key " + s.Fingerprint
	case s.Fingerprint != "":
		return "claims to be by the key " + s.Fingerprint
	case !s.KeyID.IsZero():
		return "claims to be by the key " + s.KeyID.String()
	default:
		return "names no signer"
	}
}
