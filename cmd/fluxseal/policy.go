package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

func (a *app) policyCommand() *cobra.Command {
	cmd := parentCommand("policy", "Say who is trusted to sign, and how many must",
		a.policyInitCommand(), a.policyAddCommand(), a.policyRequireCommand(),
		a.policyRetireCommand(), a.policySuspendCommand(), a.policyResumeCommand(), a.policyRevokeCommand(),
		a.policyCheckCommand(), a.policyExportCommand())
	cmd.Example = `  fluxseal policy init policy.yaml --name acme-releases
  fluxseal policy add policy.yaml --key release.key.pub --id release-2027 --owner acme`
	return cmd
}

// policySummary is what the policy commands print with --json.
type policySummary struct {
	File     string           `json:"file"`
	Name     string           `json:"name"`
	ID       string           `json:"id"`
	Serial   int64            `json:"serial"`
	Digest   predicate.Digest `json:"policy_digest"`
	Bundles  policy.Rule      `json:"bundles"`
	Signers  []signerSummary  `json:"signers,omitzero"`
	Ledger   string           `json:"ledger,omitzero"`
	Warnings []reason.Finding `json:"warnings,omitempty"`
}

type signerSummary struct {
	Kind        policy.Kind   `json:"kind"`
	ID          string        `json:"id"`
	Owner       string        `json:"owner"`
	Roles       []policy.Role `json:"roles"`
	Status      policy.Status `json:"status"`
	NotBefore   time.Time     `json:"not_before,omitzero"`
	NotAfter    time.Time     `json:"not_after,omitzero"`
	Fingerprint string        `json:"fingerprint,omitzero"`
	Issuer      string        `json:"issuer,omitzero"`
	Subject     string        `json:"subject,omitzero"`
}

func summarizePolicy(file string, p *policy.Policy) *policySummary {
	return &policySummary{File: file, Name: p.Name(), ID: p.ID(), Serial: p.Serial(), Digest: p.Digest(), Bundles: p.Bundles()}
}

func (a *app) policyInitCommand() *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use:     "init FILE --name NAME",
		Short:   "Start a policy that trusts nobody yet",
		Example: "  fluxseal policy init policy.yaml --name acme-releases",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if name == "" {
				return reason.Misuse("a policy needs a name").WithHint("give --name NAME")
			}
			if args[0] == stdinName {
				return errPolicyOnStdin()
			}
			p, err := policy.Create(args[0], name)
			if err != nil {
				return err
			}
			return report(a, summarizePolicy(args[0], p), nil, func() {
				a.printf("created %s: policy %q, id %s", args[0], p.Name(), p.ID())
				a.printf("next: fluxseal policy add %s --key KEY.pub --id ID", text.ShellWord(args[0]))
			})
		},
	}
	cmd.Flags().StringVar(&name, "name", "", "what people call the policy")
	return cmd
}

func errPolicyOnStdin() error {
	return reason.Misuse("a policy that is written must be a file, not standard input")
}

func (a *app) policyCheckCommand() *cobra.Command {
	var flags policyFlags
	var strict bool
	cmd := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Show a policy, and warn of keys about to expire or a threshold that cannot be met",
		Example: `  fluxseal policy check policy.yaml
  fluxseal policy check policy.yaml --strict`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			p, err := a.loadPolicyArgument(&flags, args)
			if err != nil {
				return err
			}
			if root := p.TrustedRoot(); root != nil {
				if _, err := keys.ParseTrustedRoot(root); err != nil {
					return fmt.Errorf("%s: trusted_root: %w", flags.file(), err)
				}
			}
			now := time.Now()
			summary := summarizePolicy(flags.file(), p)
			summary.Signers, summary.Warnings = []signerSummary{}, p.Warnings(now)
			for _, s := range p.Signers() {
				summary.Signers = append(summary.Signers, signerSummary{s.Kind, s.ID, s.Owner, s.Roles, s.Status,
					s.NotBefore, s.NotAfter, s.PublicKey.Fingerprint(), s.Issuer, cmp.Or(s.Subject, s.SubjectPattern)})
			}
			a.warn(summary.Warnings...)
			if strict && len(summary.Warnings) > 0 {
				err = reason.Refuse(policy.Invalid, "%s has %s, and --strict allows none", flags.file(), text.Count(len(summary.Warnings), "warning"))
			}
			return report(a, summary, err, func() { a.showPolicy(summary, now) })
		},
	}
	flags.add(cmd)
	cmd.Flags().BoolVar(&strict, "strict", false, "exit 1 if there is a warning")
	return cmd
}

// loadPolicyArgument loads the policy that a command's one argument names, or else its flags do.
func (a *app) loadPolicyArgument(flags *policyFlags, args []string) (*policy.Policy, error) {
	if len(args) > 0 {
		if flags.path != "" || args[0] == "" {
			return nil, reason.Misuse("name one policy, as an argument or with --policy")
		}
		flags.path = args[0]
	}
	return flags.load(a)
}

func (a *app) showPolicy(p *policySummary, now time.Time) {
	a.printf("policy %q, id %s, serial %d", p.Name, p.ID, p.Serial)
	a.printf("  digest   %s", p.Digest)
	a.printf("  bundles  %s", describeRule(p.Bundles))
	for _, s := range p.Signers {
		standing := string(s.Status)
		switch {
		case s.Status != policy.Active:
		case now.Before(s.NotBefore):
			standing += " from " + s.NotBefore.Format(time.RFC3339)
		case s.NotAfter.IsZero():
		case now.After(s.NotAfter):
			standing = "retired " + s.NotAfter.Format(time.RFC3339)
		default:
			standing += " until " + s.NotAfter.Format(time.RFC3339)
		}
		a.printf("  %-8s %s, owner %s, %v, %s, %s", s.Kind, s.ID, s.Owner, s.Roles, standing, cmp.Or(s.Fingerprint, s.Subject+" at "+s.Issuer))
	}
}

func describeRule(rule policy.Rule) string {
	description := "signed by " + text.Count(rule.Threshold, "owner")
	if len(rule.Among) > 0 {
		description += " among " + strings.Join(rule.Among, ", ")
	}
	if len(rule.Required) > 0 {
		description += "; always by " + strings.Join(rule.Required, ", ")
	}
	return description + "; profile " + string(rule.MinProfile) + " or above"
}

func (a *app) policyExportCommand() *cobra.Command {
	var flags policyFlags
	var format, id, out string
	cmd := &cobra.Command{
		Use:   "export [FILE] --format allowed-signers|revoked-keys|krl|pem",
		Short: "Write the policy's keys for ssh-keygen, cosign or openssl",
		Example: `  fluxseal policy export policy.yaml --format allowed-signers -o allowed_signers
  fluxseal policy export policy.yaml --format pem --id release-2027 -o release.pem`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, err := a.loadPolicyArgument(&flags, args)
			if err = cmp.Or(err, refuseEmptyFlags(cmd, "id", "output")); err != nil {
				return err
			}
			export, err := exportPolicy(p, strings.ReplaceAll(format, "_", "-"), id)
			if err != nil {
				return err
			}
			a.warn(export.Warnings...)
			result := &struct {
				File     string           `json:"file,omitzero"`
				Text     string           `json:"text,omitzero"`
				Warnings []reason.Finding `json:"warnings,omitempty"`
			}{File: out, Warnings: export.Warnings}
			switch {
			case out == "" && format == "krl":
				return reason.Misuse("a KRL is binary").WithHint("give -o FILE")
			case out == "":
				result.Text = string(export.Data)
				return report(a, result, nil, func() { a.write(export.Data) })
			}
			if err := checkReplaceable(out, flags.file()); err != nil {
				return err
			}
			return report(a, result, files.Write(out, export.Data, 0o644), func() { a.printf("wrote %s", out) })
		},
	}
	flags.add(cmd)
	cmd.Flags().StringVar(&format, "format", "allowed-signers", "allowed-signers, revoked-keys or krl for ssh-keygen; pem for cosign and openssl")
	cmd.Flags().StringVar(&id, "id", "", "with pem, export this key alone")
	cmd.Flags().StringVarP(&out, "output", "o", "", "write to `FILE`, not to standard output")
	return cmd
}

func exportPolicy(p *policy.Policy, format, id string) (policy.Export, error) {
	switch {
	case format == "pem":
		return p.PEM(id, time.Now())
	case id != "":
		return policy.Export{}, reason.Misuse("--id goes with --format pem")
	case format == "allowed-signers":
		return p.AllowedSigners()
	case format == "revoked-keys":
		return p.RevokedKeys()
	case format == "krl":
		return p.KRL(), nil
	}
	return policy.Export{}, reason.Misuse("there is no format %q", format).WithHint("choose allowed-signers, revoked-keys, krl or pem")
}
