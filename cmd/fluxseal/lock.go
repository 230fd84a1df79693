package main

import (
	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/packer"
	"github.com/fluxseal/fluxseal/reason"
)

type lockResult struct {
	Lockfile  string           `json:"lockfile,omitzero"`
	Changed   bool             `json:"changed"`
	Modules   []packer.Pin     `json:"modules"`
	Contracts []packer.Pin     `json:"contracts"`
	Warnings  []reason.Finding `json:"warnings,omitempty"`
}

func (a *app) lockCommand() *cobra.Command {
	var flags sourceFlags
	cmd := &cobra.Command{
		Use:   "lock DIR",
		Short: "Write a folder's flux.lock, and show the digests of its contracts",
		Long: `Write a folder's flux.lock, and show the digests of its contracts.

The lockfile pins each Module that is asked for as id@range. Comments and other entries
in it are kept. A contract's digest is for provenance.contractDigest in a Simulation.`,
		Example: "  fluxseal lock my-release",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir := args[0]
			locking, err := packer.Lock(cmd.Context(), dir, flags.packOptions())
			if err != nil {
				return faultsInFolder(dir, err)
			}
			result := &lockResult{locking.Path, locking.Changed, locking.Modules, locking.Contracts, inFolder(dir, locking.Warnings)}
			a.warn(result.Warnings...)
			return report(a, result, nil, func() { a.showLocking(locking) })
		},
	}
	flags.add(cmd)
	return cmd
}

func (a *app) showLocking(locking *packer.Locking) {
	switch {
	case locking.Path == "":
		a.printf("no lockfile is needed: nothing asks for a Module as id@range")
	case locking.Changed:
		a.printf("wrote %s", locking.Path)
	default:
		a.printf("%s is up to date", locking.Path)
	}
	for _, module := range locking.Modules {
		a.printf("  module    %s  %s %s", module.Digest, module.ID, module.Version)
	}
	for _, contract := range locking.Contracts {
		a.printf("  contract  %s  %s", contract.Digest, contract.ID)
	}
}
