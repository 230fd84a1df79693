package main

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"runtime"
	"slices"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
	"github.com/fluxseal/fluxseal/verifier"
)

type verifyBlobFlags struct {
	policy              policyFlags
	ledger              ledgerFlags
	bundles, signatures []string
	key, trustedRoot    string
	identity            keys.Identity
	predicateType       string
}

func (a *app) verifyBlobCommand() *cobra.Command {
	var f verifyBlobFlags
	cmd := &cobra.Command{
		Use:   "verify-blob FILE|sha256:HEX --bundle|--signature FILE",
		Short: "Check the signatures on any file, against a policy, a key or a keyless identity",
		Example: `  fluxseal verify-blob app.tar --bundle app.sigstore.json --policy policy.yaml
  fluxseal verify-blob app.tar --signature app.sig --key release.pub
  fluxseal verify-blob app.tar --bundle app.sigstore.json --trusted-root trusted_root.json \
      --certificate-identity release@acme.example --certificate-oidc-issuer https://accounts.google.com`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := refuseEmptyFlags(cmd, "key", "trusted-root", "certificate-identity", "certificate-oidc-issuer", "type"); err != nil {
				return err
			}
			return a.verifyBlob(cmd.Context(), &f, args[0])
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&f.bundles, "bundle", nil, "a signature `FILE` in any format; may be repeated")
	flags.StringArrayVar(&f.signatures, "signature", nil, "another name for --bundle `FILE`")
	f.policy.add(cmd)
	flags.StringVar(&f.key, "key", "", "trust the public key in `FILE`, and use no policy")
	flags.StringVar(&f.identity.Subject, "certificate-identity", "", "trust the keyless signer with exactly this `SUBJECT`, and use no policy")
	flags.StringVar(&f.identity.Issuer, "certificate-oidc-issuer", "", "the `URL` of that signer's OIDC issuer")
	flags.StringVar(&f.trustedRoot, "trusted-root", "", "the Sigstore trusted root `FILE`; with --key, also require a log entry and time from the services that it lists")
	flags.StringVar(&f.predicateType, "type", "", "count only in-toto Statements with this predicate type `URI`")
	f.ledger.add(cmd)
	cmd.MarkFlagsOneRequired("bundle", "signature")
	cmd.MarkFlagsRequiredTogether("certificate-identity", "certificate-oidc-issuer")
	cmd.MarkFlagsMutuallyExclusive("policy", "key", "certificate-identity")
	cmd.MarkFlagsMutuallyExclusive("policy-digest", "key", "certificate-identity")
	return cmd
}

func (a *app) verifyBlob(ctx context.Context, f *verifyBlobFlags, blob string) error {
	paths := slices.Concat(f.bundles, f.signatures)
	if err := refuseStdinTwice(append(paths, blob, f.key, f.trustedRoot, f.policy.path)...); err != nil {
		return err
	}
	recording := a.recordTo(ctx, &f.ledger)
	defer recording.close()
	v, err := a.blobVerifier(f, recording)
	if err != nil {
		return err
	}
	signatures, err := a.readSignatures(paths)
	if err != nil {
		return err
	}
	result, err := a.checkBlob(ctx, v, blob, signatures, verifier.BlobOptions{Name: blob, PredicateType: f.predicateType})
	recording.wait()
	a.noteSignatures(result.Tally, err)
	return report(a, &struct {
		File string `json:"file"`
		verifier.BlobResult
	}{blob, *result}, err, func() {
		a.printf("verified %s", blob)
		a.printf("  digest   %s", result.Digest)
		showSignatures(result.Tally, a.printf)
	})
}

func (a *app) checkBlob(ctx context.Context, v *verifier.Verifier, blob string, signatures []verifier.SignatureFile, options verifier.BlobOptions) (*verifier.BlobResult, error) {
	if digest, err := predicate.ParseDigest(blob); err == nil {
		if _, err := os.Lstat(blob); errors.Is(err, fs.ErrNotExist) || runtime.GOOS == "windows" {
			return v.Digest(ctx, digest, signatures, options)
		}
	}
	file, err := a.open(blob)
	if err != nil {
		return &verifier.BlobResult{}, err
	}
	defer file.Close()
	bar := a.progress("verifying")
	defer bar.stop()
	return v.Blob(ctx, bar.reading(file), signatures, options)
}

func (a *app) blobVerifier(f *verifyBlobFlags, recording *recording) (v *verifier.Verifier, err error) {
	switch pinned := cmp.Or(f.key, f.identity.Subject) != ""; {
	case !pinned && !f.policy.given():
		return nil, reason.Misuse("nobody was named to be trusted").
			WithHint("give --policy FILE, --key FILE, or --certificate-identity with --certificate-oidc-issuer and --trusted-root")
	case !pinned && f.trustedRoot != "":
		return nil, reason.Misuse("a policy pins its own trusted root").WithHint("put it there with 'fluxseal policy add --trusted-root'")
	case !pinned:
		return a.policyVerifier(&f.policy, recording)
	case f.key == "" && f.trustedRoot == "":
		return nil, reason.Misuse("a keyless signer needs --trusted-root").WithHint("get one with 'fluxseal trusted-root fetch'")
	}
	pin := verifier.Pin{Identity: f.identity}
	if f.key != "" {
		if pin.Key, err = a.readPublicKey(f.key); err != nil {
			return nil, err
		}
	}
	if f.trustedRoot != "" {
		if pin.TrustedRoot, err = a.read(f.trustedRoot, keys.MaxTrustedRootSize); err != nil {
			return nil, err
		}
		pin.TrustedRoot = append([]byte{}, pin.TrustedRoot...) // An empty file is a bad root, not none.
	}
	return verifier.ForPin(pin, recording.start())
}
