package main

import (
	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/packer"
)

type initResult struct {
	Document string `json:"document"`
}

func (a *app) initCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "init DIR",
		Short:   "Make any folder a bundle, by adding one FLUX document to it",
		Example: "  fluxseal init dist\n  fluxseal pack dist -o out",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			path, err := packer.Init(args[0])
			if err != nil {
				return err
			}
			return report(a, &initResult{path}, nil, func() {
				a.printf("wrote %s", path)
				a.notef("next: name your team in it, then pack the folder with 'fluxseal pack'")
			})
		},
	}
}
