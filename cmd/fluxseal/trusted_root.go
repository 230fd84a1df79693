package main

import (
	"cmp"
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// repositoryFlags name a TUF repository. The zero value heeds only the variables that cosign does.
type repositoryFlags struct{ mirror, root string }

func (f *repositoryFlags) fetch(ctx context.Context, a *app) (*keys.Instance, error) {
	repository := keys.PublicRepository()
	mirror, root := cmp.Or(f.mirror, os.Getenv("TUF_MIRROR")), cmp.Or(f.root, os.Getenv("TUF_ROOT_JSON"))
	repository.Mirror = cmp.Or(mirror, repository.Mirror)
	if root != "" {
		var err error
		if repository.Root, err = a.read(root, keys.MaxTrustedRootSize); err != nil {
			return nil, err
		}
	}
	return repository.Fetch(ctx)
}

type trustedRootResult struct {
	Mirror        string           `json:"mirror"`
	TrustedRoot   string           `json:"trusted_root"`
	Digest        predicate.Digest `json:"digest"`
	SigningConfig string           `json:"signing_config,omitzero"`
}

func (a *app) trustedRootCommand() *cobra.Command {
	var repository repositoryFlags
	var result trustedRootResult
	fetch := &cobra.Command{
		Use:   "fetch -o FILE",
		Short: "Download and verify a Sigstore trusted root, over TUF",
		Long: `Download and verify a Sigstore trusted root, over TUF.

Verifying never fetches anything, so pin this file, and fetch it again when the instance changes
its keys. Without --mirror, the instance is Sigstore's public one.`,
		Example: `  fluxseal trusted-root fetch -o trusted_root.json
  fluxseal trusted-root fetch -o trusted_root.json --mirror https://tuf.example.com --root root.json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.fetchTrustedRoot(cmd.Context(), &repository, &result)
		},
	}
	flags := fetch.Flags()
	flags.FuncP("output", "o", "write the trusted root to `FILE`", setNotEmpty(&result.TrustedRoot))
	flags.Func("signing-config", "also write the signing config to `FILE`", setNotEmpty(&result.SigningConfig))
	flags.Func("mirror", "the `URL` of the TUF repository (default $TUF_MIRROR, or Sigstore's)", setNotEmpty(&repository.mirror))
	flags.Func("root", "the repository's root.json `FILE` (default $TUF_ROOT_JSON, or Sigstore's)", setNotEmpty(&repository.root))
	cobra.CheckErr(fetch.MarkFlagRequired("output"))

	return parentCommand("trusted-root", "Fetch what keyless signatures are verified against", fetch)
}

func (a *app) fetchTrustedRoot(ctx context.Context, repository *repositoryFlags, result *trustedRootResult) error {
	if result.TrustedRoot == result.SigningConfig {
		return reason.Misuse("the trusted root and the signing config need a file each")
	}
	if err := cmp.Or(checkReplaceable(result.TrustedRoot, repository.root), checkReplaceable(result.SigningConfig, repository.root)); err != nil {
		return err
	}
	instance, err := repository.fetch(ctx, a)
	if err != nil {
		return err
	}
	if result.SigningConfig != "" {
		if instance.SigningConfig == nil {
			return reason.Refuse(keys.InvalidSigningConfig, "the repository has no signing config that verifies").WithHint("leave out --signing-config")
		}
		if err := files.Write(result.SigningConfig, instance.SigningConfig, 0o644); err != nil {
			return err
		}
	}
	if err := files.Write(result.TrustedRoot, instance.TrustedRoot, 0o644); err != nil {
		return err
	}
	result.Mirror, result.Digest = instance.Mirror, predicate.DigestOf(instance.TrustedRoot)
	return report(a, result, nil, func() {
		a.printf("wrote %s (%s) from %s", result.TrustedRoot, result.Digest, result.Mirror)
		if result.SigningConfig != "" {
			a.printf("wrote %s", result.SigningConfig)
		}
	})
}
