//go:build manpages

package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// The build tag keeps the Markdown and roff renderers out of the binary that ships.
func init() { buildCommands = append(buildCommands, (*app).manpagesCommand) }

func (a *app) manpagesCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "manpages DIR",
		Short:  "Write a man page for each command, dated by $SOURCE_DATE_EPOCH",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cmd.Root().DisableAutoGenTag = true
			return doc.GenManTree(cmd.Root(), &doc.GenManHeader{Section: "1", Source: "fluxseal", Manual: "fluxseal manual"}, args[0])
		},
	}
}
