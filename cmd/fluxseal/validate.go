package main

import (
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/packer"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// sourceFlags are the flags of every command that reads a bundle's folder.
type sourceFlags struct {
	readFlags
	packer packer.Options
}

func (f *sourceFlags) add(cmd *cobra.Command) {
	f.readFlags.add(cmd)
	f.addExclude(cmd)
	flags := cmd.Flags()
	flags.StringArrayVar(&f.packer.AllowSecrets, "allow-secret", nil, "pack the private key or .env file at `PATH` in the folder (repeatable)")
	flags.StringVar(&f.packer.SchemaVersion, "schema-version", "", "use the FLUX schema of this `VERSION`, for a partner whose verifier is older")
}

func (f *sourceFlags) addExclude(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.packer.Exclude, "exclude", nil, "leave out of a folder what matches `PATTERN`, written as in .gitignore (repeatable)")
}

func (f *sourceFlags) packOptions() packer.Options {
	options := f.packer
	options.Limits, options.Schemas = f.limits, f.schemas.fs
	return options
}

type validateResult struct {
	Folder    string            `json:"folder"`
	Profile   predicate.Profile `json:"profile,omitzero"`
	Documents predicate.Count   `json:"documents,omitzero"`
	Warnings  []reason.Finding  `json:"warnings,omitempty"`
}

func (a *app) validateCommand() *cobra.Command {
	var flags sourceFlags
	cmd := &cobra.Command{
		Use:     "validate DIR...",
		Short:   "Check a folder's FLUX documents and contracts, and list every fault",
		Example: "  fluxseal validate my-release",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, dirs []string) error {
			var results []error
			for _, dir := range dirs {
				v, err := packer.Validate(cmd.Context(), dir, flags.packOptions())
				a.warn(inFolder(dir, v.Warnings)...)
				result := &validateResult{dir, v.Attestation.Profile, v.Attestation.Validator.Documents, inFolder(dir, v.Warnings)}
				results = append(results, report(a, result, faultsInFolder(dir, err), func() {
					a.printf("%s: valid (%s, profile %s)", dir, text.Count(int(result.Documents), "document"), result.Profile)
				}))
			}
			return worst(results)
		},
	}
	flags.add(cmd)
	return cmd
}

// inFolder gives findings the paths by which an editor in the current folder would open their files.
func inFolder(dir string, findings []reason.Finding) []reason.Finding {
	findings = slices.Clone(findings)
	for i, finding := range findings {
		if finding.File != "" {
			findings[i].File = filepath.Join(dir, finding.File)
		}
	}
	return findings
}

// faultsInFolder applies [inFolder] to an error's findings.
func faultsInFolder(dir string, err error) error {
	if failure := reason.Of(err); failure != nil {
		return failure.WithFindings(inFolder(dir, failure.Findings)...)
	}
	return nil
}
