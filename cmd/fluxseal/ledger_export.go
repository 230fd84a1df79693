package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
)

func (a *app) readCheckpoints(paths []string) (checkpoints []*ledger.Checkpoint, err error) {
	for _, path := range paths {
		data, err := a.read(path, ledger.MaxCheckpoint)
		if err != nil {
			return nil, err
		}
		checkpoint, err := ledger.ParseCheckpoint(data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		checkpoints = append(checkpoints, checkpoint)
	}
	return checkpoints, nil
}

// checkpointFlags are those of a command that makes a checkpoint.
type checkpointFlags struct {
	output, key string
	older       []string
}

func (f *checkpointFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&f.output, "output", "o", stdinName, "write to `FILE`")
	cmd.Flags().StringVar(&f.key, "key", "", "also sign the checkpoint with this Ed25519 `KEY`, kept apart from the ledger")
	cmd.Flags().StringArrayVar(&f.older, "checkpoint", nil, "prove that the log extends the older checkpoint in `FILE` (repeatable)")
}

func (f *checkpointFlags) load(cmd *cobra.Command, a *app, l *ledger.Ledger) (older []*ledger.Checkpoint, cosigner keys.Signer, err error) {
	if err := cmp.Or(refuseEmptyFlags(cmd, "key", "output"), refuseLedgerAsOutput(f.output, l.Name()), checkReplaceable(f.output)); err != nil {
		return nil, nil, err
	}
	if older, err = a.readCheckpoints(f.older); err == nil && f.key != "" {
		cosigner, err = a.openKey(cmd.Context(), f.key)
	}
	return older, cosigner, err
}

func (a *app) ledgerCheckpointCommand() *cobra.Command {
	var lf ledgerFlags
	var cf checkpointFlags
	cmd := &cobra.Command{
		Use:   "checkpoint",
		Short: "Sign the present size and root of the log",
		Long: `Sign the present size and root of the log, for 'ledger check --checkpoint' to hold it to later.

Keep the checkpoint where those who can write the ledger cannot change it. A checkpoint
that is at the output already is replaced only if the log extends it.`,
		Example: "  fluxseal ledger checkpoint -o /mnt/audit/latest.checkpoint",
		Args:    cobra.NoArgs,
	}
	cmd.RunE = lf.using(a, ledger.ReadOnly, func(cmd *cobra.Command, l *ledger.Ledger) error {
		older, cosigner, err := cf.load(cmd, a, l)
		if err != nil {
			return err
		}
		var present *ledger.Checkpoint
		err = l.View(cmd.Context(), func(tx *ledger.Tx) (err error) {
			if present, err = tx.Checkpoint(); err != nil {
				return err
			}
			for _, checkpoint := range older {
				if _, err := tx.ProveExtends(checkpoint); err != nil {
					return err
				}
			}
			if replaced := checkpointAt(cf.output); replaced != nil {
				if _, err := tx.ProveExtends(replaced); err != nil {
					return fmt.Errorf("%s is not replaced: %w", cf.output, err)
				}
			}
			return nil
		})
		if err == nil && cosigner != nil {
			err = present.Cosign(cmd.Context(), cosigner)
		}
		if err == nil && cf.output != stdinName {
			err = files.Write(cf.output, present.Bytes(), 0o644)
		}
		if err != nil {
			return err
		}
		result := struct {
			Tree *ledger.Checkpoint `json:",embed"`
			Note string             `json:"checkpoint"`
		}{present, string(present.Bytes())}
		return report(a, &result, nil, func() {
			if cf.output == stdinName {
				a.write(present.Bytes())
			} else {
				a.printf("wrote %s: %s, root %s", cf.output, text.Count(present.Size, "record"), present.Root)
			}
		})
	})
	lf.addLocation(cmd)
	cf.add(cmd)
	return cmd
}

// checkpointAt returns the checkpoint in a file, or nil if it holds none.
func checkpointAt(path string) *ledger.Checkpoint {
	data, _ := readRegular(path, ledger.MaxCheckpoint)
	checkpoint, _ := ledger.ParseCheckpoint(data)
	return checkpoint
}

func (a *app) ledgerExportCommand() *cobra.Command {
	var lf ledgerFlags
	var cf checkpointFlags
	var ff filterFlags
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Write records, evidence and proofs that an auditor can check offline",
		Example: `  fluxseal ledger export --since 2027-01-01 --checkpoint auditors.checkpoint -o q1.jsonl
  fluxseal ledger check q1.jsonl --checkpoint auditors.checkpoint`,
		Args: cobra.NoArgs,
	}
	cmd.RunE = lf.using(a, ledger.ReadOnly, func(cmd *cobra.Command, l *ledger.Ledger) (err error) {
		var options ledger.ExportOptions
		if options.Checkpoints, options.Cosigner, err = cf.load(cmd, a, l); err != nil {
			return err
		}
		if options.Filter, err = ff.load(cmd, a); err != nil {
			return err
		}
		if cf.output == stdinName {
			_, err := l.Export(cmd.Context(), a.stdout, options)
			return err
		}
		if err := checkReplaceable(cf.output, cf.older...); err != nil {
			return err
		}
		file, err := files.Begin(cf.output, 0o600)
		if err != nil {
			return err
		}
		defer file.Discard()
		summary, err := l.Export(cmd.Context(), file, options)
		if err == nil {
			err = file.Commit()
		}
		return report(a, summary, err, func() { a.printf("wrote %s: %s", cf.output, describeSummary(summary)) })
	})
	lf.addLocation(cmd)
	cf.add(cmd)
	ff.add(cmd)
	return cmd
}

func describeSummary(s *ledger.Summary) string {
	records := text.Count(s.Records, "record")
	if s.Checkpoint != nil && s.Records < s.Checkpoint.Size {
		records = fmt.Sprintf("%d of %s", s.Records, text.Count(s.Checkpoint.Size, "record"))
	}
	return records + " and " + text.Count(s.Evidence, "piece") + " of evidence"
}
