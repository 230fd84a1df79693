package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/reason"
)

// signerFlags say who signs, for every command that does.
type signerFlags struct {
	keyRefs   []string
	timestamp string
	ledger    ledgerFlags

	keyless                           bool
	token, signingConfig, trustedRoot string

	// publicFiles holds the PEM file that lies beside each opened key, if one does.
	publicFiles map[keys.PublicKey]string
}

func (f *signerFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.keyRefs, "key", nil, keyHelp)
	flags.Func("timestamp", "add an RFC 3161 timestamp from the authority at `URL`", setNotEmpty(&f.timestamp))
	flags.BoolVar(&f.keyless, "keyless", false, "sign with an OIDC identity, which is published in a transparency log")
	flags.Func("identity-token", "the OIDC `TOKEN` for --keyless, or its file (default $SIGSTORE_ID_TOKEN, or that of GitHub Actions)", setNotEmpty(&f.token))
	flags.Func("signing-config", "the `FILE` that names the services for --keyless (default: Sigstore's public ones)", setNotEmpty(&f.signingConfig))
	flags.Func("trusted-root", "check each new --keyless signature against the trusted root in `FILE`", setNotEmpty(&f.trustedRoot))
	f.ledger.add(cmd)
}

// setNotEmpty keeps an unset variable in a script from choosing a default, such as the public log.
func setNotEmpty(into *string) func(string) error {
	return func(value string) error {
		if *into = value; value == "" {
			return reason.Misuse("it is empty")
		}
		return nil
	}
}

// openSigners opens each key once. It is an error if there is none.
func (f *signerFlags) openSigners(ctx context.Context, a *app) ([]keys.Signer, error) {
	switch {
	case !f.keyless && cmp.Or(f.token, f.signingConfig, f.trustedRoot) != "":
		return nil, reason.Misuse("--identity-token, --signing-config and --trusted-root go only with --keyless")
	case !f.keyless && len(f.keyRefs) == 0:
		return nil, reason.Misuse("signing needs --key or --keyless").WithHint("make a key with 'fluxseal key generate release.key'")
	}
	var signers []keys.Signer
	f.publicFiles = map[keys.PublicKey]string{}
	for _, ref := range f.keyRefs {
		if ref == "" {
			return nil, reason.Misuse("--key is empty")
		}
		signer, err := a.openKey(ctx, ref)
		if err != nil {
			return nil, err
		}
		signers = append(signers, signer)
		// fluxseal names the public half one way, and cosign the other.
		for _, path := range []string{strings.TrimSuffix(ref, ".key") + ".pub", ref + ".pub"} {
			if data, _ := readRegular(path, keys.MaxKeyFileSize); string(data) == string(signer.Public().PEM()) {
				f.publicFiles[signer.Public()] = path
			}
		}
	}
	if f.keyless {
		signer, err := f.openKeyless(ctx, a)
		if err != nil {
			return nil, err
		}
		signers = append(signers, signer)
	}
	return signers, nil
}

func (f *signerFlags) openKeyless(ctx context.Context, a *app) (keys.Signer, error) {
	token, err := f.tokenSource(a)
	if err != nil {
		return nil, err
	}
	instance := &keys.Instance{}
	if f.signingConfig != "" {
		instance.SigningConfig, err = a.read(f.signingConfig, keys.MaxTrustedRootSize)
	} else {
		instance, err = new(repositoryFlags).fetch(ctx, a)
	}
	if err == nil && f.trustedRoot != "" {
		instance.TrustedRoot, err = a.read(f.trustedRoot, keys.MaxTrustedRootSize)
	}
	if err != nil {
		return nil, err
	}
	options := keys.KeylessOptions{SigningConfig: instance.SigningConfig, Token: token}
	if instance.TrustedRoot != nil {
		if options.Root, err = keys.ParseTrustedRoot(instance.TrustedRoot); err != nil {
			return nil, fmt.Errorf("%s: %w", f.trustedRoot, err)
		}
	}
	return keys.OpenKeyless(options)
}

func (f *signerFlags) tokenSource(a *app) (func(context.Context) (string, error), error) {
	token := cmp.Or(f.token, os.Getenv("SIGSTORE_ID_TOKEN"))
	if token == "" {
		if ambient := keys.GitHubToken(os.Getenv); ambient != nil {
			return ambient, nil
		}
		return nil, reason.Misuse("--keyless found no OIDC token").
			WithHint("in GitHub Actions, give the job the permission 'id-token: write'; elsewhere, set SIGSTORE_ID_TOKEN")
	}
	if !isJWT(token) {
		// The value may be a damaged token, so no message repeats it.
		data, _ := a.read(token, keys.MaxKeyFileSize)
		data, _ = text.Decode(data)
		if token = string(data); !isJWT(token) {
			return nil, reason.Misuse("the identity token is neither a JWT nor a readable file that holds one")
		}
	}
	return func(context.Context) (string, error) { return strings.TrimSpace(token), nil }, nil
}

// isJWT looks for three parts, of which the first is the base64 of a JSON object.
func isJWT(token string) bool {
	return strings.HasPrefix(strings.TrimSpace(token), "ey") && strings.Count(token, ".") == 2
}
