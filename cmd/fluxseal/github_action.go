package main

import (
	"context"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/internal/action"
)

func (a *app) githubActionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "github-action",
		Short:   "Do what action.yml asks through FLUXSEAL_INPUT_* variables",
		Example: "  FLUXSEAL_INPUT_COMMAND=install fluxseal github-action",
		Hidden:  true,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			job := action.Job{Getenv: os.Getenv, Log: a.stdout, Fluxseal: func(ctx context.Context, stdout io.Writer, args []string) int {
				inner := &app{stdin: a.stdin, stdout: stdout, stderr: a.stderr}
				return inner.run(ctx, append([]string{"fluxseal"}, args...))
			}}
			status, err := job.Run(cmd.Context())
			if err != nil || status == 0 {
				return err
			}
			return exitError(status)
		},
	}
}
