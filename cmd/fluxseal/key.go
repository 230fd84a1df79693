package main

import (
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/reason"
)

func (a *app) keyCommand() *cobra.Command {
	return parentCommand("key", "Make a signing key, or show one's public half", a.keyGenerateCommand(), a.keyShowCommand())
}

// keyDescription is the --json form of a public key.
type keyDescription struct {
	Type        keys.Type `json:"type"`
	Fingerprint string    `json:"fingerprint"`
	Tag         string    `json:"tag"`
	SecurityKey bool      `json:"security_key,omitzero"`
	SSH         string    `json:"ssh"`
	PEM         string    `json:"pem"`

	PrivateKeyFile string `json:"private_key_file,omitzero"`
	PublicKeyFile  string `json:"public_key_file,omitzero"`
}

func describeKey(key keys.PublicKey) *keyDescription {
	return &keyDescription{
		Type: key.Type(), Fingerprint: key.Fingerprint(), Tag: key.Tag(),
		SecurityKey: key.IsSecurityKey(), SSH: key.SSH(), PEM: string(key.PEM()),
	}
}

func (a *app) keyGenerateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "generate PATH",
		Short: "Write a new private key to PATH, and its public key to PATH.pub",
		Long: `Write a new private key to PATH, in cosign's format, and its public key to PATH.pub.

The password comes from FLUXSEAL_PASSWORD, COSIGN_PASSWORD or a prompt. For a key with no password,
set FLUXSEAL_PASSWORD=''. No file is ever overwritten.`,
		Example: "  fluxseal key generate release.key\n  fluxseal key generate authorizer.key --type ed25519",
		Args:    cobra.ExactArgs(1),
	}
	kind := cmd.Flags().String("type", string(keys.P256), "the `TYPE` of key: p256, ed25519, p384 or rsa")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		private, public := args[0], args[0]+".pub"
		if private == stdinName {
			return reason.Misuse("a private key is written only to a file")
		}
		for _, path := range []string{private, public} {
			if _, err := os.Lstat(path); err == nil {
				return reason.Refuse(keys.KeyExists, "%s already exists, and no key is ever overwritten", path).WithHint("choose another path")
			}
		}
		password, err := a.newPassword(cmd.Context())
		if err != nil {
			return err
		}
		file, key, err := keys.Generate(keys.Type(strings.ToLower(strings.ReplaceAll(*kind, "-", ""))), password)
		if err != nil {
			return err
		}
		if err := files.Create(private, file, 0o600); err != nil {
			return err
		}
		if err := files.Create(public, key.PEM(), 0o644); err != nil {
			os.Remove(private) // This run made it, and nobody has seen it.
			return err
		}
		result := describeKey(key)
		result.PrivateKeyFile, result.PublicKeyFile = private, public
		return report(a, result, nil, func() {
			protection := "keep it secret"
			if len(password) == 0 {
				protection += ": it has no password"
			}
			a.printf("generated %s key %s", key.Type(), key)
			a.printf("  private key  %s (%s)", private, protection)
			a.printf("  public key   %s", public)
			a.printf("to trust it: fluxseal policy add POLICY --key %s --id ID", text.ShellWord(public))
		})
	}
	return cmd
}

func (a *app) keyShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show PATH",
		Short:   "Show the public half of a key: a public or private key file, or anything that --key takes",
		Example: "  fluxseal key show release.key.pub\n  fluxseal key show ~/.ssh/id_ed25519.pub --format pem > release.pem",
		Args:    cobra.ExactArgs(1),
	}
	format := cmd.Flags().String("format", "", "print only the public key, in this `FORMAT`: pem or ssh")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *format != "" && *format != "pem" && *format != "ssh" {
			return reason.Misuse("%q is not a key format", *format).WithHint("choose pem or ssh")
		}
		key, err := a.publicHalf(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		return report(a, describeKey(key), nil, func() {
			switch *format {
			case "pem":
				a.write(key.PEM())
			case "ssh":
				a.printf("%s", key.SSH())
			default:
				a.printf("type         %s", key.Type())
				a.printf("fingerprint  %s", key)
				a.printf("tag          %s", key.Tag())
				a.printf("ssh          %s", key.SSH())
				a.write(key.PEM())
			}
		})
	}
	return cmd
}

// publicHalf is [keys.OpenPublic], with - for standard input.
func (a *app) publicHalf(ctx context.Context, ref string) (keys.PublicKey, error) {
	if ref != stdinName {
		return keys.OpenPublic(ctx, ref, a.keyOptions(ctx, ref))
	}
	data, err := a.read(ref, keys.MaxKeyFileSize)
	if err != nil {
		return keys.PublicKey{}, err
	}
	return keys.LoadPublic(ctx, data, a.keyOptions(ctx, "the key"))
}
