package main

import (
	"context"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/packer"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
	"github.com/fluxseal/fluxseal/verifier"
)

// signFlags are the flags with which sign and pack sign a bundle.
type signFlags struct {
	signerFlags
	formats []string
	options packer.SignOptions
}

func (f *signFlags) add(cmd *cobra.Command) {
	f.signerFlags.add(cmd)
	cmd.Flags().StringSliceVar(&f.formats, "format", nil, "sign in this `FORMAT`: sigstore, ssh or raw (default sigstore, and also ssh for an SSH key)")
}

// given reports whether any flag asks for a signature.
func (f *signFlags) given() bool {
	return f.keyless || len(f.keyRefs)+len(f.formats) > 0 || f.timestamp+f.token+f.signingConfig+f.trustedRoot != ""
}

// open opens the keys and the ledger, so that neither fails after long work. The caller must defer close.
func (f *signFlags) open(ctx context.Context, a *app) (err error) {
	f.options.TimestampURL = f.timestamp
	for _, format := range f.formats {
		f.options.Formats = append(f.options.Formats, keys.Format(format))
	}
	if f.options.Signers, err = f.openSigners(ctx, a); err != nil {
		return err
	}
	if err := f.options.Check(); err != nil {
		return err
	}
	f.options.Ledger, err = f.ledger.open(ctx, a, ledger.Create)
	return err
}

func (f *signFlags) close() { f.ledger.close() }

// signPacked signs an archive that has just been packed.
func (f *signFlags) signPacked(ctx context.Context, packed *packer.Result) ([]signedFile, error) {
	f.options.Dir = filepath.Dir(packed.ArchivePath)
	signed, err := packer.SignBundle(ctx, packed.Bundle, f.options)
	return f.describe(packed.Bundle, packed.ArchivePath, signed.Signatures...), err
}

// A signedFile is the --json form of a new signature.
type signedFile struct {
	Path     string         `json:"path"`
	Format   keys.Format    `json:"format"`
	Signs    packer.Subject `json:"signs"`
	Key      string         `json:"key"`
	Identity *keys.Identity `json:"identity,omitzero"`
	// CheckWith is a shell command that needs no fluxseal.
	CheckWith string `json:"check_with,omitzero"`
}

func (f *signerFlags) describe(bundle *verifier.Bundle, signedPath string, signatures ...packer.Signature) []signedFile {
	var described []signedFile
	for _, s := range signatures {
		paths := packer.StockFiles{Signed: signedPath, PublicKey: f.publicFiles[s.Key], TrustedRoot: f.trustedRoot}
		described = append(described, signedFile{s.Path, s.Format, s.Subject, s.Key.Fingerprint(), s.Identity, s.StockCommand(bundle, paths)})
	}
	return described
}

// showSigned lists new signatures, and the stock commands that check the signed file itself.
func (a *app) showSigned(signed []signedFile) {
	var whole, manifestOnly []string
	for _, file := range signed {
		signer := file.Key
		if file.Identity != nil {
			signer = file.Identity.String()
		}
		a.printf("wrote %s (%s signed by %s)", file.Path, file.Signs, signer)
		switch {
		case file.CheckWith == "":
		case file.Signs != packer.SubjectManifest:
			whole = append(whole, file.CheckWith)
		case file.Format != keys.SSH: // The SSH format also signs the archive.
			manifestOnly = append(manifestOnly, file.CheckWith)
		}
	}
	a.showCommands("to check it offline, without fluxseal:", whole)
	a.showCommands("to check the manifest alone, but not the files that it lists:", manifestOnly)
}

func (a *app) showCommands(heading string, commands []string) {
	if len(commands) > 0 {
		a.printf("%s", heading)
	}
	for _, command := range commands {
		a.printf("  %s", command)
	}
}

type signResult struct {
	Archive       string            `json:"archive"`
	Name          string            `json:"name,omitzero"`
	MerkleRoot    predicate.Digest  `json:"merkle_root,omitzero"`
	ArchiveDigest predicate.Digest  `json:"archive_digest,omitzero"`
	Profile       predicate.Profile `json:"profile,omitzero"`
	Signatures    []signedFile      `json:"signatures,omitempty"`
	Warnings      []reason.Finding  `json:"warnings,omitempty"`
}

func (a *app) signCommand() *cobra.Command {
	var flags signFlags
	var read readFlags
	cmd := &cobra.Command{
		Use:   "sign ARCHIVE --key KEY",
		Short: "Check an archive's integrity, then add signatures beside it",
		Long: `Check an archive's integrity, then add signatures beside it.

Each file is named NAME.TAG.*, where TAG stands for the signer, so no other signer's file is touched.
A password comes from FLUXSEAL_PASSWORD, COSIGN_PASSWORD or a prompt.`,
		Example: `  fluxseal sign out/my-release.flux.tgz --key release.key
  fluxseal sign out/my-release.flux.tgz --key ~/.ssh/id_ed25519.pub --format ssh
  fluxseal sign out/my-release.flux.tgz --keyless`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return a.sign(cmd.Context(), args[0], &flags, &read) },
	}
	flags.add(cmd)
	read.add(cmd)
	cmd.Flags().StringVarP(&flags.options.Dir, "output", "o", "", "write into the folder `DIR` (default: that of the archive)")
	cmd.Flags().Func("expect-root", "refuse a bundle whose Merkle root is not `ROOT`", func(value string) error {
		root, err := predicate.ParseDigest(value)
		flags.options.ExpectRoot = &root
		return err
	})
	return cmd
}

func (a *app) sign(ctx context.Context, path string, flags *signFlags, read *readFlags) error {
	if flags.options.Dir == "" {
		if path == stdinName {
			return reason.Misuse("an archive on standard input has no folder for its signatures").WithHint("name one with -o")
		}
		flags.options.Dir = filepath.Dir(path)
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return reason.Misuse("%s is a folder, and what is signed is its archive", path).WithHint("pack and sign it with 'fluxseal pack DIR -o OUT --key KEY'")
	}
	archive, err := a.open(path)
	if err != nil {
		return err
	}
	defer archive.Close()
	defer flags.close()
	if err := flags.open(ctx, a); err != nil {
		return err
	}
	if err := os.MkdirAll(flags.options.Dir, 0o777); err != nil {
		return err
	}
	bar := a.progress("checking")
	signed, err := packer.Sign(ctx, path, bar.reading(archive), read.options(), flags.options)
	bar.stop()

	result := &signResult{Archive: path}
	if b := signed.Bundle; b != nil {
		result.Name, result.MerkleRoot, result.ArchiveDigest = b.Name, b.Manifest.MerkleRoot, b.ArchiveDigest
		result.Profile, result.Warnings = b.Manifest.Attestation.Profile, b.Warnings
		if path == stdinName {
			path = b.Name + predicate.ArchiveSuffix
		}
		result.Signatures = flags.describe(b, path, signed.Signatures...)
	}
	a.warn(result.Warnings...)
	return report(a, result, err, func() {
		a.printf("signed %s (bundle %s, profile %s)", result.Archive, result.Name, result.Profile)
		a.printf("  merkle root     %s", result.MerkleRoot)
		a.printf("  archive digest  %s", result.ArchiveDigest)
		a.showSigned(result.Signatures)
	})
}
