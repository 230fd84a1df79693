package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
)

// A ledgerCheck is one run of "ledger check".
type ledgerCheck struct {
	ledger                   ledgerFlags
	checkpoints, requiredFor []string
	key, artefacts           string
}

type ledgerCheckResult struct {
	Summary *ledger.Summary `json:",embed"`
	// Checkpoints is how many the log was held to.
	Checkpoints int                   `json:"checkpoints"`
	Artefacts   *ledger.ArtefactCheck `json:"artefacts,omitzero"`
}

func (a *app) ledgerCheckCommand() *cobra.Command {
	var c ledgerCheck
	cmd := &cobra.Command{
		Use:   "check [EXPORT]",
		Short: "Check the ledger, or an export of it, for tampering",
		Long: `Check the ledger, or an export of it, for tampering.

The tree and the index are recomputed from the records. Evidence, trust and program state must be
what the records left, and programs must keep their invariants. Only a checkpoint can show that the
log was not cut short, rewritten as a whole, or restored from an older copy.`,
		Example: `  fluxseal ledger check --checkpoint /mnt/audit/latest.checkpoint
  fluxseal ledger check q1.jsonl --checkpoint auditors.checkpoint --artefacts proofs/`,
		Args: cobra.MaximumNArgs(1),
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		result, err := c.run(cmd, a, args)
		return report(a, result, err, func() {
			a.printf("ok: %s", describeSummary(result.Summary))
			if result.Checkpoints > 0 {
				a.printf("the log extends %s", text.Count(result.Checkpoints, "checkpoint"))
			} else if c.key == "" {
				a.notef("fluxseal: without --checkpoint, this shows only that the log agrees with itself")
			}
			if found := result.Artefacts; found != nil {
				a.printf("artefacts: %d found, %d not required or named by URI", found.Found, found.Skipped)
			}
		})
	}
	c.ledger.addLocation(cmd)
	flags := cmd.Flags()
	flags.StringArrayVar(&c.checkpoints, "checkpoint", nil, "require the log to extend the checkpoint in `FILE` (repeatable)")
	flags.StringVar(&c.key, "checkpoint-key", "", "require the public key in `FILE` to have signed each checkpoint, and an export's own if that is later")
	flags.StringVar(&c.artefacts, "artefacts", "", "require `DIR` to hold the content-addressed artefacts that records name")
	flags.StringSliceVar(&c.requiredFor, "artefacts-of", nil, "require artefacts for records of this `KIND` (default reported,verify)")
	return cmd
}

func (c *ledgerCheck) run(cmd *cobra.Command, a *app, export []string) (*ledgerCheckResult, error) {
	switch {
	case len(export) > 0 && c.ledger.location != "":
		return nil, reason.Misuse("name an export or --ledger, not both")
	case c.key != "" && len(export)+len(c.checkpoints) == 0:
		return nil, reason.Misuse("--checkpoint-key needs --checkpoint or an export")
	case c.artefacts == "" && len(c.requiredFor) > 0:
		return nil, reason.Misuse("--artefacts-of needs --artefacts")
	}
	checkpoints, err := a.readCheckpoints(c.checkpoints)
	if err = cmp.Or(refuseEmptyFlags(cmd, "checkpoint-key", "artefacts"), err); err != nil {
		return nil, err
	}
	result, options := &ledgerCheckResult{Checkpoints: len(checkpoints)}, ledger.CheckOptions{Checkpoints: checkpoints}
	if c.artefacts != "" {
		if result.Artefacts, err = c.readArtefacts(cmd); err != nil {
			return nil, err
		}
		options.Visit = result.Artefacts.Visit
	}
	if len(export) > 0 {
		result.Summary, err = checkExport(cmd, a, export[0], options)
	} else {
		result.Summary, err = c.checkLedger(cmd, a, options)
	}
	if err != nil {
		return nil, err
	}
	// Records past the given checkpoints rest on the export's own, which any reader of the ledger can forge.
	own := result.Summary.Checkpoint
	if len(export) > 0 && !slices.ContainsFunc(checkpoints, func(given *ledger.Checkpoint) bool { return given.Size == own.Size }) {
		checkpoints = append(checkpoints, own)
	}
	if err = c.checkCosigner(cmd, a, checkpoints); err == nil && result.Artefacts != nil {
		err = result.Artefacts.Err()
	}
	return result, err
}

func (c *ledgerCheck) readArtefacts(cmd *cobra.Command) (*ledger.ArtefactCheck, error) {
	kinds := make([]ledger.Kind, len(c.requiredFor))
	for i, name := range c.requiredFor {
		if err := oneOf(&kinds[i], ledger.Kinds())(name); err != nil {
			return nil, reason.Misuse("--artefacts-of %q: %w", name, err)
		}
	}
	artefacts, err := ledger.NewArtefactCheck(cmd.Context(), os.DirFS(c.artefacts), kinds...)
	if err != nil {
		return nil, fmt.Errorf("reading the artefacts in %s: %w", c.artefacts, err)
	}
	return artefacts, nil
}

func (c *ledgerCheck) checkCosigner(cmd *cobra.Command, a *app, checkpoints []*ledger.Checkpoint) error {
	if c.key == "" {
		return nil
	}
	key, err := a.publicHalf(cmd.Context(), c.key)
	for _, checkpoint := range checkpoints {
		if err == nil {
			err = checkpoint.CheckCosigner(key)
		}
	}
	return err
}

func checkExport(cmd *cobra.Command, a *app, path string, options ledger.CheckOptions) (*ledger.Summary, error) {
	export, err := a.open(path)
	if err != nil {
		return nil, err
	}
	defer export.Close()
	summary, err := ledger.CheckExport(cmd.Context(), export, options)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return summary, nil
}

func (c *ledgerCheck) checkLedger(cmd *cobra.Command, a *app, options ledger.CheckOptions) (*ledger.Summary, error) {
	l, err := c.ledger.open(cmd.Context(), a, ledger.ReadOnly)
	if err != nil {
		return nil, err
	}
	defer c.ledger.close()
	summary, err := l.Check(cmd.Context(), options)
	if err != nil {
		return nil, err
	}
	return summary, checkInvariants(cmd, a, l)
}

func checkInvariants(cmd *cobra.Command, a *app, l *ledger.Ledger) error {
	const maxFindings = 20
	var findings []reason.Finding
	var broken, expired int
	err := admission.Check(cmd.Context(), l, func(v admission.Violation) {
		if !v.IsDamage() {
			expired++
		} else if broken++; broken <= maxFindings {
			findings = append(findings, reason.Finding{Message: v.String()})
		}
	})
	if broken > 0 {
		return reason.Refuse(ledger.Tampered, "the state of programs breaks its invariants in %s", text.Count(broken, "place")).
			WithFindings(findings...).WithHint("run no more steps on this ledger, and compare it with a backup")
	}
	if expired > 0 {
		a.warn(reason.Finding{Message: text.Count(expired, "reservation") + " expired without being begun or released"})
	}
	return err
}
