package main

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/reason"
	"github.com/fluxseal/fluxseal/verifier"
)

type verifyFlags struct {
	policy        policyFlags
	ledger        ledgerFlags
	read          readFlags
	expect        expectFlags
	signatures    []string
	extract       string
	integrityOnly bool
}

// verifyOutput is the outcome for one archive.
type verifyOutput struct {
	Archive       string `json:"archive"`
	IntegrityOnly bool   `json:"integrity_only,omitzero"`
	verifier.Result
	Extracted string `json:"extracted,omitzero"`
}

func (a *app) verifyCommand() *cobra.Command {
	var f verifyFlags
	cmd := &cobra.Command{
		Use:   "verify ARCHIVE... --policy FILE",
		Short: "Check that an archive is intact and signed as a policy requires",
		Long: `Check that an archive is intact and signed as a policy requires.

Signatures are found beside the archive unless --signature names them. Any bundle that the policy's
owners ever signed will pass, so say which one you want with --expect-name or --expect-root.`,
		Example: `  fluxseal verify acme-1.4.0.flux.tgz --policy policy.yaml
  fluxseal verify download.tgz --policy policy.yaml --expect-name acme-1.4.0 --extract acme
  fluxseal verify out/*.flux.tgz --integrity-only`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, archives []string) error {
			if err := cmp.Or(refuseEmptyFlags(cmd, "extract"), f.checkUsage(archives)); err != nil {
				return err
			}
			return a.verify(cmd.Context(), &f, archives)
		},
	}
	f.policy.add(cmd)
	f.expect.add(cmd)
	cmd.Flags().StringArrayVar(&f.signatures, "signature", nil, "use this signature `FILE`, and none from beside the archive; may be repeated")
	cmd.Flags().StringVar(&f.extract, "extract", "", "after a pass, put the bundle's files in `DIR`, which must be new or empty")
	cmd.Flags().BoolVar(&f.integrityOnly, "integrity-only", false, "check no signature: only that the archive agrees with itself")
	f.ledger.add(cmd)
	f.read.add(cmd)
	for _, other := range []string{"policy", "policy-digest", "signature"} {
		cmd.MarkFlagsMutuallyExclusive("integrity-only", other)
	}
	return cmd
}

func (f *verifyFlags) checkUsage(archives []string) error {
	switch piped := slices.Contains(archives, stdinName); {
	case !f.integrityOnly && !f.policy.given():
		return reason.Misuse("no key policy was named").
			WithHint("give --policy FILE or set FLUXSEAL_POLICY; --integrity-only checks the contents, but not who made them")
	case f.extract != "" && len(archives) > 1:
		return reason.Misuse("--extract takes one archive")
	case piped && len(archives) > 1:
		return reason.Misuse("standard input must be the only archive")
	case piped && !f.integrityOnly && len(f.signatures) == 0:
		return reason.Misuse("no signature lies beside standard input").WithHint("name the signature files with --signature")
	}
	return refuseStdinTwice(slices.Concat(archives, f.signatures, []string{f.policy.file()})...)
}

func refuseStdinTwice(paths ...string) error {
	if i := slices.Index(paths, stdinName); i >= 0 && slices.Contains(paths[i+1:], stdinName) {
		return reason.Misuse("standard input can stand for only one file")
	}
	return nil
}

func (a *app) verify(ctx context.Context, f *verifyFlags, archives []string) error {
	options := verifier.ArchiveOptions{Read: f.read.options()}
	var err error
	if options.Expect, err = f.expect.parse(); err != nil {
		return err
	}
	if f.extract != "" {
		if options.Read.Stage, err = verifier.NewStage(f.extract); err != nil {
			return err
		}
		defer options.Read.Stage.Discard()
	}
	bar := a.progress("verifying")
	if len(archives) == 1 {
		options.Watch = bar.reading
	}
	recording := a.recordTo(ctx, &f.ledger)
	defer recording.close()
	start := a.signedOutcomes
	if f.integrityOnly {
		start = a.integrityOutcomes
	}
	outcomes, err := start(ctx, f, archives, options, recording)
	if err != nil {
		return err
	}
	var results []error
	for result, err := range outcomes {
		bar.stop()
		recording.wait()
		out := &verifyOutput{Archive: archives[len(results)], IntegrityOnly: f.integrityOnly, Result: *result}
		if err == nil {
			out.Extracted = f.extract
		}
		results = append(results, a.reportArchive(out, err, len(archives) > 1))
	}
	return worst(results)
}

type archiveOutcomes = iter.Seq2[*verifier.Result, error]

func (a *app) signedOutcomes(ctx context.Context, f *verifyFlags, archives []string, options verifier.ArchiveOptions, recording *recording) (archiveOutcomes, error) {
	signatures, err := a.readSignatures(f.signatures)
	if err != nil {
		return nil, err
	}
	v, err := a.policyVerifier(&f.policy, recording)
	if err != nil {
		return nil, err
	}
	if archives[0] == stdinName {
		return func(yield func(*verifier.Result, error) bool) { yield(v.Archive(ctx, a.stdin, signatures, options)) }, nil
	}
	return v.Files(ctx, archives, verifier.FileOptions{ArchiveOptions: options, Signatures: signatures}), nil
}

func (a *app) integrityOutcomes(ctx context.Context, _ *verifyFlags, archives []string, options verifier.ArchiveOptions, recording *recording) (archiveOutcomes, error) {
	checker, err := verifier.NewIntegrityChecker(recording.start())
	if err != nil {
		return nil, err
	}
	if archives[0] == stdinName {
		return func(yield func(*verifier.Result, error) bool) { yield(checker.Archive(ctx, a.stdin, options)) }, nil
	}
	return checker.Files(ctx, archives, options), nil
}

func (a *app) reportArchive(out *verifyOutput, err error, several bool) error {
	if failure := reason.Of(err); failure != nil && several && !strings.Contains(failure.Message, out.Archive) {
		failure.Message = out.Archive + ": " + failure.Message
		err = failure
	}
	if !a.json {
		a.warn(out.Warnings...)
	}
	a.noteSignatures(out.Tally, err)
	return report(a, out, err, func() {
		if out.IntegrityOnly {
			a.printf("intact %s: no signature was checked, so this does not show who made it", out.Archive)
		} else {
			a.printf("verified %s", out.Archive)
		}
		a.printf("  bundle   %s, %s, profile %s", out.Name, text.Count(out.Files, "file"), out.Profile)
		a.printf("  root     %s", out.MerkleRoot)
		a.printf("  archive  %s", out.ArchiveDigest)
		showSignatures(out.Tally, a.printf)
		if out.Extracted != "" {
			a.printf("  unpacked into %s", out.Extracted)
		}
	})
}
