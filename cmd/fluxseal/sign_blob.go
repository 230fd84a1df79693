package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/packer"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

type signBlobResult struct {
	File       string           `json:"file"`
	Digest     predicate.Digest `json:"digest,omitzero"`
	Signatures []signedFile     `json:"signatures,omitempty"`
}

func (a *app) signBlobCommand() *cobra.Command {
	var flags signerFlags
	var options packer.BlobOptions
	cmd := &cobra.Command{
		Use:   "sign-blob FILE --key KEY -o SIGNATURE",
		Short: "Sign any file, for cosign, ssh-keygen or openssl to check",
		Long: `Sign any file, for cosign, ssh-keygen or openssl to check.

The format is sigstore, or ssh for an SSH key unless SIGNATURE ends in .json. The others are raw (a
bare signature), legacy (cosign's older bundle) and dsse (a bare envelope; FILE is an in-toto Statement).`,
		Example: `  fluxseal sign-blob notes.pdf --key release.key -o notes.pdf.sigstore.json
  fluxseal sign-blob notes.pdf --key release.key --format raw -o notes.pdf.sig`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.signBlob(cmd.Context(), args[0], &flags, options)
		},
	}
	flags.add(cmd)
	cmd.Flags().Func("format", "sign in this `FORMAT`: sigstore, ssh, raw, legacy or dsse", func(format string) error {
		if options.Format != "" {
			return reason.Misuse("one signature file holds one format")
		}
		options.Format = keys.Format(format)
		return nil
	})
	cmd.Flags().StringVar(&options.Namespace, "namespace", "", "the `NAMESPACE` of an SSH signature (default flux)")
	cmd.Flags().FuncP("output", "o", "write the signature to the file `SIGNATURE`, or to standard output for -", setNotEmpty(&options.Path))
	cobra.CheckErr(cmd.MarkFlagRequired("output"))
	cmd.MarkFlagsMutuallyExclusive("key", "keyless")
	return cmd
}

func (a *app) signBlob(ctx context.Context, path string, flags *signerFlags, options packer.BlobOptions) error {
	toStdout := options.Path == stdinName
	switch {
	case len(flags.keyRefs) > 1:
		return reason.Misuse("sign-blob takes one --key").WithHint("run it once for each key")
	case path == stdinName && slices.Contains([]string{cmp.Or(flags.keyRefs...), flags.token, flags.signingConfig, flags.trustedRoot}, stdinName):
		return reason.Misuse("standard input can hold only one thing, and it holds the file to sign")
	case toStdout && a.json:
		return reason.Misuse("--json and -o - both need standard output")
	case toStdout:
		options.Path = ""
	default:
		if err := checkReplaceable(options.Path, path); err != nil {
			return err
		}
	}
	blob, err := a.open(path)
	if err != nil {
		return err
	}
	defer blob.Close()
	signers, err := flags.openSigners(ctx, a)
	if err != nil {
		return err
	}
	options.Signer, options.TimestampURL = signers[0], flags.timestamp
	defer flags.ledger.close()
	if options.Ledger, err = flags.ledger.open(ctx, a, ledger.Create); err != nil {
		return err
	}
	if options.Ledger != nil {
		if err := refuseLedgerAsOutput(options.Path, options.Ledger.Name()); err != nil {
			return err
		}
	}
	bar := a.progress("signing")
	signed, err := packer.SignBlob(ctx, path, bar.reading(blob), options)
	bar.stop()

	result := &signBlobResult{File: path}
	if err != nil {
		return report(a, result, fmt.Errorf("%s: %w", path, err), nil)
	}
	if toStdout {
		a.write(signed.Signature.File)
		return nil
	}
	shown := path
	if path == stdinName {
		shown = "FILE"
	}
	result.Digest, result.Signatures = signed.Digest, flags.describe(nil, shown, signed.Signature)
	return report(a, result, nil, func() {
		a.printf("signed %s (%s)", path, result.Digest)
		a.showSigned(result.Signatures)
	})
}

// checkReplaceable refuses an output that would take the place of a key, an input, a link or a device.
func checkReplaceable(output string, inputs ...string) error {
	existing, err := os.Lstat(output)
	if err != nil {
		return nil //nolint:nilerr // There is nothing to lose, and writing will tell what is wrong.
	}
	if !existing.Mode().IsRegular() {
		return reason.Misuse("%s is not a regular file, and is not replaced", output)
	}
	for _, input := range inputs {
		if info, err := os.Stat(input); err == nil && os.SameFile(existing, info) {
			return reason.Misuse("%s is both an input and the output", output)
		}
	}
	if data, _ := readRegular(output, keys.MaxKeyFileSize); keys.IsKeyFile(data) {
		return reason.Refuse(keys.KeyExists, "%s is a key, and no key is ever overwritten", output).WithHint("choose another path")
	}
	return nil
}

// readRegular is for a file that the user did not ask to have read, which might be a pipe that blocks.
func readRegular(path string, limit int64) ([]byte, error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil, err
	}
	return files.Read(path, limit)
}
