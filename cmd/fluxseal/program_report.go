package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/recorded"
	"github.com/fluxseal/fluxseal/reason"
)

// A reportSummary is a report with counts in place of its lists.
type reportSummary struct {
	Path         string           `json:"path"`
	ReportID     string           `json:"report_id"`
	ReportDigest predicate.Digest `json:"report_digest"`
	programIdentity
	RelyingPartyID string                `json:"relying_party_id"`
	Status         program.Status        `json:"status"`
	Interval       program.Interval      `json:"report_interval"`
	GeneratedAt    program.Time          `json:"generated_at"`
	Budgets        []program.BudgetState `json:"budgets"`
	Steps          []reportedStep        `json:"steps"`
	ClaimBoundary  string                `json:"claim_boundary"`
}

type reportedStep struct {
	ID           string `json:"id"`
	Committed    int64  `json:"committed"`
	NotCommitted int64  `json:"not_committed"`
	Unresolved   int    `json:"unresolved"`
	Reserved     int    `json:"reserved"`
	MaxRuns      int64  `json:"max_runs"`
}

func summarize(path string, r *program.Report, digest predicate.Digest) *reportSummary {
	s := &reportSummary{
		Path: path, ReportID: r.ID, ReportDigest: digest, programIdentity: programIdentity{r.ProgramID, r.TenantID, r.ProgramVersion, r.ProgramDigest},
		RelyingPartyID: r.RelyingPartyID, Status: r.Status, Interval: r.Interval, GeneratedAt: r.GeneratedAt, Budgets: r.Budgets,
		ClaimBoundary: program.ReportClaimBoundary,
	}
	for _, b := range r.Nodes {
		s.Steps = append(s.Steps, reportedStep{b.NodeID, b.Count(program.Committed), b.Count(program.ProvenNotCommitted), len(b.Unresolved), len(b.Reserved), b.MaxOccurrences})
	}
	return s
}

func (a *app) showReport(did string, s *reportSummary) {
	a.printf("%s %s: the report of %s on %s, version %d", did, s.Path, s.RelyingPartyID, s.ProgramID, s.Version)
	a.printf("  digest  %s", s.ReportDigest)
	a.printf("  status  %s, as of %s", plainWord(s.Status), plainTime(s.Interval.End))
	a.printf("")
	rows := []string{"STEP\tCOMMITTED\tNOT COMMITTED\tUNRESOLVED\tALLOWED"}
	for _, step := range s.Steps {
		rows = append(rows, fmt.Sprintf("%s\t%d\t%d\t%d\t%d", step.ID, step.Committed, step.NotCommitted, step.Unresolved, step.MaxRuns))
	}
	a.printColumns(rows)
}

type programReportFlags struct {
	programFlags
	signing issuerFlags
	id      string
}

func (a *app) programReportCommand() *cobra.Command {
	var f programReportFlags
	cmd := &cobra.Command{
		Use:     "report PROGRAM --key KEY -o REPORT",
		Short:   "Sign an account of all that ran under a program",
		Long:    "Sign an account of all that ran under a program. The key needs the role report_signer.\n\n" + programNameHelp,
		Example: "  fluxseal program report plan.yaml --key reports.key -o release.report.json",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := cmp.Or(f.signing.check(cmd, args[0]), refuseEmptyFlags(cmd, "report-id")); err != nil {
				return err
			}
			defer f.ledger.close()
			return a.signReport(cmd.Context(), &f, args[0])
		},
	}
	f.add(cmd)
	f.signing.add(cmd)
	cmd.Flags().StringVar(&f.id, "report-id", "", "the report's `ID` (default: a random one)")
	return cmd
}

func (a *app) signReport(ctx context.Context, f *programReportFlags, name string) error {
	named, err := f.find(ctx, a, ledger.ReadWrite, name)
	if err != nil {
		return err
	}
	desk, err := f.signing.desk(a, named.ledger)
	if err != nil {
		return err
	}
	signer, issuer, err := f.signing.open(ctx, a, desk, policy.ReportSigner)
	if err != nil {
		return err
	}
	signed, err := desk.Report(ctx, named.ref, f.id, issuer, signer)
	if err != nil {
		return err
	}
	if err := f.signing.write(signed.Artifact); err != nil {
		return err
	}
	summary := summarize(f.signing.output, signed.Report, signed.Digest)
	return report(a, summary, nil, func() { a.showReport("signed", summary) })
}

type verifyReportFlags struct {
	deskFlags
	program  string
	expected recorded.ExpectedReport
}

func (a *app) programVerifyReportCommand() *cobra.Command {
	var f verifyReportFlags
	cmd := &cobra.Command{
		Use:   "verify-report REPORT --program PROGRAM --policy FILE",
		Short: "Check a signed report against its signed program",
		Long: `Check a signed report against its signed program. The policy must trust the program's authorizer and the report's signer.

A pass means that the report is authentic and keeps to the program, not that the release succeeded:
name the steps that you rely on with --expect-committed. It says nothing of what ran outside the ledger.`,
		Example: "  fluxseal program verify-report release.report.json --program release.program.json --policy policy.yaml --expect-committed publish",
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if (len(args) == 2) == (f.program != "") {
				return reason.Misuse("verify-report needs the report and one signed program").WithHint("name the program with --program")
			}
			f.program = cmp.Or(f.program, args[len(args)-1])
			if err := cmp.Or(refuseEmptyFlags(cmd, "expect-signer"), refuseStdinTwice(args[0], f.program, f.policy.file())); err != nil {
				return err
			}
			if !cmd.Flags().Changed("max-age") {
				f.expected.MaxAge = program.NoMaxAge
			}
			defer f.ledger.close()
			return a.verifyReport(cmd.Context(), &f, args[0])
		},
	}
	f.add(cmd)
	cmd.Flags().StringVar(&f.program, "program", "", "the signed `PROGRAM` that the report must be on")
	cmd.Flags().StringArrayVar(&f.expected.Committed, "expect-committed", nil, "refuse a report in which `STEP` has not committed; may be repeated")
	cmd.Flags().StringVar(&f.expected.RelyingPartyID, "expect-signer", "", "refuse a report from any other of the policy's report signers than `OWNER`")
	cmd.Flags().DurationVar(&f.expected.MaxAge, "max-age", 0, "refuse a report older than `DURATION` (default: any age)")
	return cmd
}

func (a *app) verifyReport(ctx context.Context, f *verifyReportFlags, path string) error {
	desk, err := f.open(ctx, a)
	if err != nil {
		return err
	}
	signedProgram, err := a.read(f.program, program.MaxProgramSize)
	if err != nil {
		return err
	}
	artifact, err := a.read(path, program.MaxReportSize)
	if err != nil {
		return err
	}
	verified, err := desk.VerifyReport(ctx, artifact, signedProgram, f.expected)
	if err != nil {
		return err
	}
	summary := summarize(path, verified.Report, verified.Digest)
	return report(a, summary, nil, func() { a.showReport("verified", summary) })
}
