package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

const untilTrusted = "programs and their bundle steps go by the ledger's own copy of the policy, until 'fluxseal ledger trust'"

// A policyEdit is one run of a command that changes a policy file.
type policyEdit struct {
	path string
	// ledger is set for an edit that takes trust away, which older copies of the file must not undo.
	ledger *ledgerFlags
	said   []string
}

// sayf adds a line to what is shown once the edit is done.
func (e *policyEdit) sayf(format string, args ...any) {
	e.said = append(e.said, fmt.Sprintf(format, args...))
}

func (a *app) editPolicy(ctx context.Context, edit *policyEdit, change func(*policy.Draft) error) error {
	if edit.path == stdinName {
		return errPolicyOnStdin()
	}
	var before *policy.Policy
	p, err := policy.EditFile(ctx, edit.path, func(d *policy.Draft) error {
		before = d.Base()
		return change(d)
	})
	if err != nil {
		return err
	}
	summary, now := summarizePolicy(edit.path, p), time.Now()
	known := before.Warnings(now)
	summary.Warnings = slices.DeleteFunc(p.Warnings(now), func(w reason.Finding) bool { return slices.Contains(known, w) })
	a.warn(summary.Warnings...)
	if edit.ledger != nil {
		if summary.Ledger, err = a.tellLedger(ctx, edit.ledger, p); reason.IsRefusal(err) {
			err = reason.Of(fmt.Errorf("%s now holds the change, but is out of date: %w", edit.path, err)).
				WithHint("the ledger remembers what it revokes, but not what it suspends; make the change in the current policy file too")
		} else if err != nil {
			err = fmt.Errorf("%s now holds the change, but the ledger does not: %w", edit.path, err)
		}
	}
	return report(a, summary, err, func() {
		for _, line := range edit.said {
			a.printf("%s", line)
		}
		if p == before {
			a.printf("%s said so already, and stays at serial %d", edit.path, p.Serial())
		} else {
			a.printf("%s is now at serial %d", edit.path, p.Serial())
		}
		if summary.Ledger != "" {
			a.printf("recorded in the ledger %s; other ledgers learn of it when they see this policy", summary.Ledger)
		}
	})
}

// tellLedger returns the name of the ledger that now knows the policy, if there is one.
func (a *app) tellLedger(ctx context.Context, flags *ledgerFlags, p *policy.Policy) (string, error) {
	l, err := flags.open(ctx, a, ledger.Create)
	if l == nil {
		return "", err
	}
	defer flags.close()
	if err := l.Observe(ctx, p); err != nil {
		return "", err
	}
	return l.Name(), nil
}

func (a *app) policyRequireCommand() *cobra.Command {
	var asked policy.Rule
	var profile string
	var anyOwner, noneRequired bool
	cmd := &cobra.Command{
		Use:   "require FILE --threshold N [--among OWNER]...",
		Short: "Set whose signatures a bundle needs",
		Long:  "Set whose signatures a bundle needs. What the flags leave out stays as it is.",
		Example: `  fluxseal policy require policy.yaml --threshold 2 --among build --among security --among qa
  fluxseal policy require policy.yaml --required security --min-profile enterprise`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("threshold") && asked.Threshold < 1 {
				return reason.Misuse("--threshold must be at least 1")
			}
			if err := refuseEmptyFlags(cmd, "min-profile"); err != nil {
				return err
			}
			edit := &policyEdit{path: args[0]}
			return a.editPolicy(cmd.Context(), edit, func(d *policy.Draft) error {
				rule := d.Base().Bundles()
				rule.Threshold, rule.MinProfile = cmp.Or(asked.Threshold, rule.Threshold), cmp.Or(predicate.Profile(profile), rule.MinProfile)
				if asked.Among != nil || anyOwner {
					rule.Among = asked.Among
				}
				if asked.Required != nil || noneRequired {
					rule.Required = asked.Required
				}
				d.Require(rule)
				edit.sayf("bundles must be %s", describeRule(rule))
				edit.sayf(untilTrusted)
				return nil
			})
		},
	}
	cmd.Flags().IntVar(&asked.Threshold, "threshold", 0, "how many distinct owners must sign")
	cmd.Flags().StringArrayVar(&asked.Among, "among", nil, "an `OWNER` who counts towards the threshold; repeat it for each")
	cmd.Flags().BoolVar(&anyOwner, "any-owner", false, "let every owner count again")
	cmd.Flags().StringArrayVar(&asked.Required, "required", nil, "an `OWNER` who must always sign; repeat it for each")
	cmd.Flags().BoolVar(&noneRequired, "none-required", false, "require no particular owner any more")
	cmd.Flags().StringVar(&profile, "min-profile", "", "the lowest FLUX profile to accept: core or enterprise")
	cmd.MarkFlagsOneRequired("threshold", "among", "any-owner", "required", "none-required", "min-profile")
	cmd.MarkFlagsMutuallyExclusive("among", "any-owner")
	cmd.MarkFlagsMutuallyExclusive("required", "none-required")
	return cmd
}

// signerCommand returns a command that changes the entry named by --id.
func (a *app) signerCommand(verb, short string, tellsLedger bool, change func(d *policy.Draft, id string, edit *policyEdit) error) *cobra.Command {
	var id string
	var flags ledgerFlags
	cmd := &cobra.Command{
		Use:     verb + " FILE --id ID",
		Short:   short,
		Example: "  fluxseal policy " + verb + " policy.yaml --id release-2027",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := refuseEmptyFlags(cmd, "at", "key"); err != nil {
				return err
			}
			if id == "" && !cmd.Flags().Changed("key") {
				return reason.Misuse("name the signer to %s", verb).WithHint("give --id ID; 'fluxseal policy check' lists the ids")
			}
			edit := &policyEdit{path: args[0]}
			if tellsLedger {
				edit.ledger = &flags
			}
			return a.editPolicy(cmd.Context(), edit, func(d *policy.Draft) error { return change(d, id, edit) })
		},
	}
	cmd.Flags().StringVar(&id, "id", "", "the id of the key, identity or authority")
	if tellsLedger {
		flags.add(cmd)
	}
	return cmd
}

func (a *app) policyRetireCommand() *cobra.Command {
	var at string
	cmd := a.signerCommand("retire", "End a key's validity, keeping what it is known to have signed before", false,
		func(d *policy.Draft, id string, edit *policyEdit) error {
			end, err := timeFlag("at", at)
			if end.IsZero() {
				end = time.Now().Truncate(time.Microsecond)
			}
			if s, _ := d.Base().Signer(id); !s.NotAfter.IsZero() && s.NotAfter.Before(end) {
				end = s.NotAfter
			}
			edit.sayf("retired %q as of %s", id, end.UTC().Format(time.RFC3339))
			edit.sayf("after that, its signatures stop verifying, except one that carries a trusted timestamp from before then,")
			edit.sayf("or that the verifier's own ledger counted before then; sign again what a new partner or ledger must accept")
			edit.sayf(untilTrusted)
			return cmp.Or(err, d.Retire(id, end))
		})
	cmd.Flags().StringVar(&at, "at", "", "the last `TIME` at which it is valid (default: now)")
	return cmd
}

func (a *app) policySuspendCommand() *cobra.Command {
	return a.signerCommand("suspend", "Stop trusting a key for now", true, func(d *policy.Draft, id string, edit *policyEdit) error {
		edit.sayf("suspended %q: nothing that it signed verifies until 'fluxseal policy resume'", id)
		return d.Suspend(id)
	})
}

func (a *app) policyResumeCommand() *cobra.Command {
	return a.signerCommand("resume", "Trust a suspended key again", false, func(d *policy.Draft, id string, edit *policyEdit) error {
		edit.sayf("resumed %q", id)
		edit.sayf(untilTrusted)
		return d.Resume(id)
	})
}

func (a *app) policyRevokeCommand() *cobra.Command {
	var keyFile string
	cmd := a.signerCommand("revoke", "Stop trusting a key for good, and all that it ever signed", true, func(d *policy.Draft, id string, edit *policyEdit) error {
		const effect = "revoked %q: nothing that it signed verifies any more, whenever it was signed"
		if id != "" {
			edit.sayf(effect, id)
			return d.Revoke(id)
		}
		key, err := a.readPublicKey(keyFile)
		if err != nil {
			return err
		}
		edit.sayf(effect, key)
		return d.RevokeKeys(policy.Revocation{Key: key})
	})
	cmd.Flags().StringVar(&keyFile, "key", "", "revoke the key in this public key or certificate `FILE`, listed or not")
	cmd.MarkFlagsMutuallyExclusive("id", "key")
	return cmd
}
