package main

import (
	"context"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/reason"
)

// An app is one run of the command line.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	// json is the --json flag.
	json bool
	// writeErr is the first failure to write a result. A result that was lost is not a pass.
	writeErr error
}

// Help lists commands in the order in which people need them.
func init() { cobra.EnableCommandSorting = false }

// buildCommands are added by build tags, for the release build alone.
var buildCommands []func(*app) *cobra.Command

// run carries out a command line, program name included, and returns the exit status.
func (a *app) run(ctx context.Context, argv []string) int {
	switch {
	case calledAsKMSPlugin(argv):
		return a.finish(a.kmsPlugin(ctx, argv[1:]))
	case calledAsSSHKeygen(argv):
		return a.finish(a.sshKeygen(ctx, argv[1:]))
	}
	if err := refuseStrayURL(argv[1:]); err != nil {
		a.json = slices.Contains(argv, "--json")
		return a.finish(err)
	}
	root := a.rootCommand()
	root.SetArgs(argv[1:])
	started := false
	markStarted(root, &started)

	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !started {
		// Cobra stopped at the arguments, perhaps before it reached --json.
		a.json = a.json || slices.Contains(argv, "--json")
		err = usageError(cmd, err)
	}
	return a.finish(err)
}

// usageError is cobra's complaint about a command line, with the way to write it.
func usageError(cmd *cobra.Command, err error) error {
	hint := "see '" + cmd.CommandPath() + " --help'"
	if cmd.HasParent() && !cmd.HasSubCommands() {
		hint = "write '" + cmd.Parent().CommandPath() + " " + cmd.Use + "', or " + hint
	}
	return reason.Misuse("%w", err).WithHint("%s", hint)
}

func (a *app) rootCommand() *cobra.Command {
	root := parentCommand("fluxseal", "Pack, sign and verify FLUX evidence bundles, and run releases under signed plans")
	root.Long = `Pack, sign and verify FLUX evidence bundles, and run releases under signed plans.

Exit status: 0 passed or done, 1 refused, 2 wrong usage, 3 could not check.`
	root.Example = `  fluxseal pack my-release -o out --key release.key
  fluxseal verify out/my-release.flux.tgz --policy policy.yaml`
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print one JSON object for each input, also on failure")
	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	section("Make a bundle:", a.initCommand(), a.validateCommand(), a.lockCommand(), a.packCommand(), a.signCommand(), a.signBlobCommand())
	section("Check what you were sent:", a.verifyCommand(), a.verifyBlobCommand(), a.inspectCommand(), a.diffCommand(), a.proveCommand(), a.verifyProofCommand())
	section("Keys, policy and ledger:", a.keyCommand(), a.policyCommand(), a.ledgerCommand(), a.trustedRootCommand())
	section("Bound what may run:", a.programCommand(), a.gateCommand())
	root.AddCommand(a.versionCommand(), a.githubActionCommand())
	for _, command := range buildCommands {
		root.AddCommand(command(a))
	}
	return root
}

// parentCommand returns a command that only holds others. Cobra's default for a missing or
// misspelt subcommand is to print help and succeed, which a pipeline would take for a pass.
func parentCommand(use, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			cmd.PrintErr(cmd.UsageString())
			return reason.Misuse("%s needs a command", cmd.CommandPath())
		}
		unknown := reason.Misuse("%s has no command %q", cmd.CommandPath(), args[0])
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			return unknown.WithHint("did you mean '%s %s'?", cmd.CommandPath(), near[0])
		}
		return unknown.WithHint("see '%s --help'", cmd.CommandPath())
	}
	cmd.AddCommand(children...)
	return cmd
}

// markStarted sets *started once any command's own code runs. An error before that is wrong usage.
func markStarted(cmd *cobra.Command, started *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	}
	for _, child := range cmd.Commands() {
		markStarted(child, started)
	}
}
