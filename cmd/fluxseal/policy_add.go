package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/reason"
)

type policyAddFlags struct {
	signer                                   policy.Signer
	roles                                    []string
	key, authority, notBefore, notAfter      string
	allowedSigners, revokedKeys, trustedRoot string
}

func (a *app) policyAddCommand() *cobra.Command {
	var f policyAddFlags
	var ledger ledgerFlags
	cmd := &cobra.Command{
		Use:   "add FILE --key PUB --id ID",
		Short: "Trust a key, a keyless identity or an SSH authority, or import OpenSSH's lists",
		Example: `  fluxseal policy add policy.yaml --key release.key.pub --id release-2027 --owner acme
  fluxseal policy add policy.yaml --id ci --issuer https://token.actions.githubusercontent.com \
      --subject-pattern 'https://github.com/acme/app/.github/workflows/release.yml@refs/tags/*' --trusted-root trusted_root.json
  fluxseal policy add policy.yaml --authority ca.pub --id staff --principal '*@acme.example'
  fluxseal policy add policy.yaml --allowed-signers allowed_signers --revoked-keys revoked.krl`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := refuseEmptyFlags(cmd, "key", "authority", "owner", "not-before", "not-after", "allowed-signers", "revoked-keys", "trusted-root"); err != nil {
				return err
			}
			if cmd.Flags().Changed("role") && len(f.roles) == 0 {
				return reason.Misuse("--role is empty").WithHint("give it a value, or leave it out")
			}
			edit := policyEdit{path: args[0]}
			if f.revokedKeys != "" {
				edit.ledger = &ledger
			}
			return a.editPolicy(cmd.Context(), &edit, func(d *policy.Draft) error {
				return a.addToPolicy(cmd, &f, d, &edit)
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.key, "key", "", "the public key `FILE`: PEM, OpenSSH or base64url")
	flags.StringVar(&f.signer.ID, "id", "", "a name for the entry, unique in the policy")
	flags.StringVar(&f.signer.Owner, "owner", "", "who holds the key; thresholds count owners (default: the id)")
	flags.StringSliceVar(&f.roles, "role", nil, "bundle_signer (the default), commit_signer, program_authorizer or report_signer; may be repeated")
	flags.StringVar(&f.notBefore, "not-before", "", "the first `TIME` at which it is valid, such as 2027-01-01T00:00:00Z")
	flags.StringVar(&f.notAfter, "not-after", "", "the last `TIME` at which it is valid")
	flags.StringVar(&f.authority, "authority", "", "the public key `FILE` of an SSH certificate authority")
	flags.StringArrayVar(&f.signer.Principals, "principal", nil, "an SSH principal or `PATTERN` that the entry may go by; may be repeated")
	flags.StringArrayVar(&f.signer.Namespaces, "namespace", nil, "narrow commit_signer to this SSH namespace; may be repeated")
	flags.StringVar(&f.signer.Issuer, "issuer", "", "the OIDC issuer `URL` of a keyless identity")
	flags.StringVar(&f.signer.Subject, "subject", "", "the identity's exact subject")
	flags.StringVar(&f.signer.SubjectPattern, "subject-pattern", "", "the identity's subject, with * and ? as wildcards")
	flags.StringVar(&f.trustedRoot, "trusted-root", "", "copy this Sigstore trusted root `FILE` into the policy")
	flags.StringVar(&f.allowedSigners, "allowed-signers", "", "import an OpenSSH allowed_signers `FILE`")
	flags.StringVar(&f.revokedKeys, "revoked-keys", "", "import a `FILE` of revoked keys, one a line, or a KRL")
	ledger.add(cmd)
	cmd.MarkFlagsOneRequired("key", "authority", "issuer", "allowed-signers", "revoked-keys", "trusted-root")
	cmd.MarkFlagsMutuallyExclusive("key", "authority", "issuer", "allowed-signers")
	cmd.MarkFlagsMutuallyExclusive("key", "authority", "subject", "subject-pattern", "allowed-signers")
	for _, own := range []string{"id", "not-before", "not-after", "principal", "namespace"} {
		cmd.MarkFlagsMutuallyExclusive(own, "allowed-signers")
	}
	return cmd
}

func (a *app) addToPolicy(cmd *cobra.Command, f *policyAddFlags, d *policy.Draft, edit *policyEdit) error {
	for _, role := range f.roles {
		f.signer.Roles = append(f.signer.Roles, policy.Role(role))
	}
	if f.trustedRoot != "" {
		data, err := a.read(f.trustedRoot, policy.MaxSize)
		if err != nil {
			return err
		}
		if err := d.SetTrustedRoot(data); err != nil {
			return fmt.Errorf("%s: %w", f.trustedRoot, err)
		}
		edit.sayf("pinned the trusted root from %s", f.trustedRoot)
	}
	if f.revokedKeys != "" {
		list, err := readList(a, f.revokedKeys, policy.ParseRevocations)
		if err = cmp.Or(err, d.RevokeKeys(list...)); err != nil {
			return err
		}
		edit.sayf("revoked %s from %s", text.Count(len(list), "key"), f.revokedKeys)
	}
	switch {
	case f.allowedSigners != "":
		return a.importSigners(f, d, edit)
	case cmd.Flags().Changed("issuer") || f.key != "" || f.authority != "":
		s, err := a.signerFromFlags(f)
		if err != nil {
			return err
		}
		edit.sayf("added %s of owner %q: %s", s, cmp.Or(s.Owner, s.ID), cmp.Or(s.PublicKey.Fingerprint(), s.Subject, s.SubjectPattern))
		return d.Add(s)
	case f.signer.ID != "" || f.signer.Subject != "" || f.signer.SubjectPattern != "":
		return reason.Misuse("an entry needs --key, --authority or --issuer")
	}
	return nil
}

func (a *app) signerFromFlags(f *policyAddFlags) (s policy.Signer, err error) {
	s = f.signer
	if s.ID == "" {
		return s, reason.Misuse("the entry needs a name").WithHint("give --id ID, such as --id release-2027")
	}
	if s.NotBefore, err = timeFlag("not-before", f.notBefore); err != nil {
		return s, err
	}
	if s.NotAfter, err = timeFlag("not-after", f.notAfter); err != nil {
		return s, err
	}
	switch {
	case f.key != "":
		s.Kind = policy.KindKey
		s.PublicKey, err = a.readPublicKey(f.key)
	case f.authority != "":
		s.Kind = policy.KindAuthority
		s.PublicKey, err = a.readPublicKey(f.authority)
	default:
		s.Kind = policy.KindIdentity
	}
	return s, err
}

func (a *app) importSigners(f *policyAddFlags, d *policy.Draft, edit *policyEdit) error {
	signers, err := readList(a, f.allowedSigners, policy.ParseAllowedSigners)
	if err != nil {
		return err
	}
	added, err := d.Import(signers, f.signer.Owner, f.signer.Roles)
	for _, s := range added {
		edit.sayf("added %s of owner %q as %v: %s", s, cmp.Or(s.Owner, s.ID), s.Roles, s.PublicKey)
	}
	return err
}

func readList[T any](a *app, path string, parse func(file string, data []byte) ([]T, error)) ([]T, error) {
	data, err := a.read(path, policy.MaxSize)
	if err != nil {
		return nil, err
	}
	return parse(path, data)
}

func (a *app) readPublicKey(path string) (keys.PublicKey, error) {
	data, err := a.read(path, keys.MaxKeyFileSize)
	if err != nil {
		return keys.PublicKey{}, err
	}
	key, err := keys.ParsePublicKey(data)
	if err != nil {
		return key, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}

// timeFlag returns the zero time for a flag that was left out.
func timeFlag(name, value string) (time.Time, error) {
	if value == "" {
		return time.Time{}, nil
	}
	t, err := policy.ParseTime(value)
	if err != nil {
		return t, reason.Misuse("--%s: %v", name, err)
	}
	return t, nil
}
