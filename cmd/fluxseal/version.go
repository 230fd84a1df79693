package main

import (
	"cmp"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// A release build sets these through the linker. Any other build has what Go recorded.
var releaseVersion, releaseCommit string

type versionResult struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitzero"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Show the version, and what it was built from",
		Example: "  fluxseal version",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			v := thisVersion()
			return report(a, &v, nil, func() {
				a.printf("fluxseal %s (%s, %s)", v.Version, v.Go, v.Platform)
				if v.Commit != "" {
					a.printf("commit %s", v.Commit)
				}
			})
		},
	}
}

func thisVersion() versionResult {
	v := versionResult{releaseVersion, releaseCommit, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		if info.Main.Version != "(devel)" {
			v.Version = cmp.Or(v.Version, info.Main.Version)
		}
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				v.Commit = cmp.Or(v.Commit, setting.Value)
			}
		}
	}
	v.Version = cmp.Or(v.Version, "devel")
	return v
}
