package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/reason"
	"github.com/fluxseal/fluxseal/verifier"
)

// gateFlags say where the agent policy comes from, and where decisions are recorded.
type gateFlags struct {
	agentPolicy, document, archive string
	choice                         verifier.AgentPolicyChoice
	// verify holds the ledger's flags, and those that only an archive needs.
	verify verifyFlags
	cmd    *cobra.Command
}

func (f *gateFlags) add(cmd *cobra.Command) {
	f.cmd = cmd
	flags := cmd.Flags()
	flags.StringVar(&f.agentPolicy, "agent-policy", "", "a `FILE` that holds only an agentPolicy, as YAML or JSON")
	flags.StringVar(&f.document, "document", "", "use the agentPolicy of the FLUX document in `FILE`; with --archive, a path inside the bundle")
	flags.StringVar(&f.archive, "archive", "", "use the agentPolicy of a document in this `ARCHIVE`, which must verify under --policy")
	flags.StringVar(&f.choice.ID, "id", "", "among several documents with an agentPolicy, use the one with this `ID`")
	flags.StringVar(&f.choice.Skill, "skill", "", "make the calls through the document's skill of this `NAME`")
	flags.StringArrayVar(&f.verify.signatures, "signature", nil, "use this signature `FILE`, and none from beside the archive; may be repeated")
	f.verify.policy.add(cmd)
	f.verify.expect.add(cmd)
	f.verify.read.add(cmd)
	f.verify.ledger.add(cmd)
	cmd.MarkFlagsOneRequired("agent-policy", "document", "archive")
	for _, other := range []string{"document", "archive", "id", "skill"} {
		cmd.MarkFlagsMutuallyExclusive("agent-policy", other)
	}
}

// checkUsage refuses what would leave a check undone. requests is where those come from.
func (f *gateFlags) checkUsage(requests string) error {
	err := refuseEmptyFlags(f.cmd, "agent-policy", "document", "archive", "id", "skill")
	if f.archive != "" {
		paths := append([]string{requests, f.archive, f.verify.policy.file()}, f.verify.signatures...)
		return cmp.Or(err, refuseStdinTwice(paths...))
	}
	for _, name := range []string{"policy", "policy-digest", "signature", "expect-name", "expect-root"} {
		if err == nil && f.cmd.Flags().Changed(name) {
			return reason.Misuse("--%s is for verifying an archive, and no --archive was given", name)
		}
	}
	return cmp.Or(err, refuseStdinTwice(requests, f.agentPolicy, f.document))
}

// open returns the gate and its policy, once the ledger is known to open.
func (f *gateFlags) open(ctx context.Context, a *app, recording *recording) (*verifier.Gate, *verifier.AgentPolicy, error) {
	policy, err := f.load(ctx, a, recording)
	if err != nil {
		return nil, nil, err
	}
	l, err := recording.open()
	if err != nil {
		return nil, nil, err
	}
	gate, err := verifier.NewGate(policy, verifier.Options{Ledger: l, NoLedger: f.verify.ledger.off})
	return gate, policy, err
}

func (f *gateFlags) load(ctx context.Context, a *app, recording *recording) (*verifier.AgentPolicy, error) {
	if f.archive != "" {
		bundle, err := f.verifiedBundle(ctx, a, recording)
		if err != nil {
			return nil, err
		}
		return bundle.AgentPolicy(f.document, f.choice)
	}
	data, err := a.read(cmp.Or(f.agentPolicy, f.document), verifier.MaxAgentPolicyBytes)
	switch {
	case err != nil:
		return nil, err
	case f.agentPolicy != "":
		return verifier.ParseAgentPolicy(f.agentPolicy, data), nil
	}
	return verifier.AgentPolicyOfDocument(f.document, data, f.choice)
}

func (f *gateFlags) verifiedBundle(ctx context.Context, a *app, recording *recording) (bundle *verifier.Bundle, err error) {
	options := verifier.ArchiveOptions{Read: f.verify.read.options()}
	if options.Expect, err = f.verify.expect.parse(); err != nil {
		return nil, err
	}
	outcomes, err := a.signedOutcomes(ctx, &f.verify, []string{f.archive}, options, recording)
	if err != nil {
		return nil, err
	}
	for result, verdict := range outcomes {
		recording.wait()
		a.noteSignatures(result.Tally, verdict)
		bundle, err = result.Bundle, verdict
	}
	return bundle, err
}
