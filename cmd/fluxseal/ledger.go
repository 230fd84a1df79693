package main

import (
	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/ledger/agt"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/reason"
)

func (a *app) ledgerCommand() *cobra.Command {
	cmd := parentCommand("ledger", "Read, check and set up the record of every decision",
		a.ledgerInitCommand(), a.ledgerTrustCommand(), a.ledgerLogCommand(), a.ledgerCheckCommand(),
		a.ledgerCheckpointCommand(), a.ledgerExportCommand(), a.ledgerAppendCommand())
	cmd.Example = `  fluxseal ledger log --signer release-2027 --verdict pass
  fluxseal ledger checkpoint -o today.checkpoint
  fluxseal ledger check --checkpoint today.checkpoint`
	return cmd
}

// using returns a command's RunE, which calls run with the ledger open.
func (f *ledgerFlags) using(a *app, access ledger.Access, run func(*cobra.Command, *ledger.Ledger) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		l, err := f.open(cmd.Context(), a, access)
		if err != nil {
			return err
		}
		defer f.close()
		return run(cmd, l)
	}
}

func (a *app) ledgerInitCommand() *cobra.Command {
	var lf ledgerFlags
	var pf policyFlags
	var audience string
	cmd := &cobra.Command{
		Use:   "init --policy FILE",
		Short: "Store the policy and audience that programs are admitted under",
		Long: `Store the policy and audience that programs are admitted under, making the ledger if there is none.

Only a program signed for the audience registers here. Never give two ledgers the same audience:
each would hand out a program's whole budget.`,
		Example: "  fluxseal ledger init --policy policy.yaml",
		Args:    cobra.NoArgs,
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := refuseEmptyFlags(cmd, "audience"); err != nil {
			return err
		}
		p, err := pf.load(a)
		if err != nil {
			return err
		}
		return lf.using(a, ledger.Create, func(cmd *cobra.Command, l *ledger.Ledger) error {
			if _, err := l.Init(cmd.Context(), p, audience); err != nil {
				return err
			}
			return a.showProgramTrust(cmd, l)
		})(cmd, args)
	}
	lf.addLocation(cmd)
	pf.add(cmd)
	cmd.Flags().StringVar(&audience, "audience", "", "the `ID` that programs must be signed for (default random)")
	return cmd
}

func (a *app) ledgerTrustCommand() *cobra.Command {
	var lf ledgerFlags
	var pf policyFlags
	cmd := &cobra.Command{
		Use:   "trust [--policy FILE]",
		Short: "Replace the policy that programs are admitted under, or show it",
		Long: `Replace the policy that programs are admitted under. With no policy named, show the present one.

A lower serial than the ledger has seen is refused, and keys that were revoked stay revoked.
A ledger that is not set up for programs only learns the policy's serial and revocations.`,
		Example: "  fluxseal ledger trust --policy policy.yaml",
		Args:    cobra.NoArgs,
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !pf.given() && !cmd.Flags().Changed("policy") {
			return lf.using(a, ledger.ReadOnly, a.showProgramTrust)(cmd, args)
		}
		p, err := pf.load(a)
		if err != nil {
			return err
		}
		return lf.using(a, ledger.ReadWrite, func(cmd *cobra.Command, l *ledger.Ledger) error {
			if err := l.Trust(cmd.Context(), p); reason.Is(err, ledger.NotInitialized) {
				return a.observePolicy(cmd, l, p)
			} else if err != nil {
				return err
			}
			return a.showProgramTrust(cmd, l)
		})(cmd, args)
	}
	lf.addLocation(cmd)
	pf.add(cmd)
	return cmd
}

func (a *app) observePolicy(cmd *cobra.Command, l *ledger.Ledger, p *policy.Policy) error {
	result := &programTrust{Ledger: l.Name(), Policy: ledger.RefOf(p)}
	return report(a, result, l.Observe(cmd.Context(), p), func() {
		a.printf("the ledger %s has seen policy %q at serial %d, and what it revokes", l.Name(), p.Name(), p.Serial())
		a.printf("it admits no programs until 'fluxseal ledger init'")
	})
}

type programTrust struct {
	Ledger   string           `json:"ledger"`
	Audience string           `json:"audience,omitzero"`
	Policy   ledger.PolicyRef `json:"policy"`
	Signers  []signerStanding `json:"signers"`
}

type signerStanding struct {
	ID     string        `json:"id"`
	Owner  string        `json:"owner"`
	Roles  []policy.Role `json:"roles"`
	Status policy.Status `json:"status"`
}

func (a *app) showProgramTrust(cmd *cobra.Command, l *ledger.Ledger) error {
	result := programTrust{Ledger: l.Name()}
	var trust *ledger.Trust
	err := l.View(cmd.Context(), func(tx *ledger.Tx) (err error) {
		if result.Audience, err = tx.Audience(); err == nil {
			trust, err = tx.Policy()
		}
		return err
	})
	if err != nil {
		return err
	}
	p := trust.Policy
	result.Policy = ledger.RefOf(p)
	for _, s := range p.Signers() {
		result.Signers = append(result.Signers, signerStanding{s.ID, s.Owner, s.Roles, trust.Standing(s).Status})
	}
	return report(a, &result, nil, func() {
		a.printf("ledger    %s", result.Ledger)
		a.printf("audience  %s", result.Audience)
		a.printf("policy    %s, serial %d, %s", p.Name(), p.Serial(), p.Digest())
		for _, s := range result.Signers {
			a.printf("signer    %s (%s) %s %v", s.ID, s.Owner, s.Status, s.Roles)
		}
	})
}

func (a *app) ledgerAppendCommand() *cobra.Command {
	var lf ledgerFlags
	var origin agt.Origin
	cmd := &cobra.Command{
		Use:   "append RESULT",
		Short: "Record an outside dispatcher's AGT result, marked as reported",
		Long: `Record an outside dispatcher's AGT result, such as a verdict backed by an SMT proof or a TEE quote.

The verdict and its evidence must be well formed. Nothing checks that the dispatcher really said it,
so the record has the kind "reported" and is never an acceptance. A reported denial also exits 0.`,
		Example: "  fluxseal ledger append result.json --policy-id spend-limits --dispatcher z3",
		Args:    cobra.ExactArgs(1),
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		data, err := a.read(args[0], agt.MaxResultBytes)
		if err != nil {
			return err
		}
		audit, err := agt.Reported(data, origin)
		if err != nil {
			return err
		}
		return lf.using(a, ledger.Create, func(cmd *cobra.Command, l *ledger.Ledger) error {
			result := struct {
				Seq   int64            `json:"seq"`
				Kind  ledger.Kind      `json:"kind"`
				Audit *agt.AuditRecord `json:"audit"`
			}{Kind: ledger.KindReported, Audit: audit}
			err := l.Update(cmd.Context(), func(tx *ledger.Tx) error {
				result.Seq = tx.Append(ledger.Record{Kind: result.Kind, Subject: audit.Dispatcher, Audit: audit})
				return nil
			})
			if err != nil {
				return err
			}
			return report(a, &result, nil, func() {
				a.printf("record %d: %s is reported to have answered %s under %s", result.Seq, audit.Dispatcher, audit.Verdict, audit.PolicyID)
			})
		})(cmd, args)
	}
	lf.addRequired(cmd)
	flags := cmd.Flags()
	flags.StringVar(&origin.PolicyID, "policy-id", "", "the `ID` of the dispatcher's policy, unless the result has policy_id")
	flags.StringVar(&origin.Dispatcher, "dispatcher", "", "the dispatcher's `NAME`, unless the result has dispatcher")
	flags.StringVar((*string)(&origin.Point), "intervention-point", "", "the `POINT` that was judged, for a result with no policy_input")
	flags.StringVar((*string)(&origin.Mode), "mode", "", "the `MODE`: enforce (the default) or evaluate_only")
	return cmd
}
