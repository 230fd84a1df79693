package main

import (
	"bufio"
	"cmp"
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/policy/agentgate"
	"github.com/fluxseal/fluxseal/reason"
)

func (a *app) gateCommand() *cobra.Command {
	cmd := parentCommand("gate", "Decide calls to AI models under a FLUX agent policy",
		a.gateDecideCommand(), a.gateStreamCommand(), a.gateVectorsCommand())
	cmd.Example = "  fluxseal gate decide --agent-policy agent.yaml --request request.json"
	return cmd
}

type gateResult struct {
	Decision *agentgate.Decision `json:"decision,omitzero"`
	Warnings []reason.Finding    `json:"warnings,omitempty"`
}

func gateResultOf(decision *agentgate.Decision) *gateResult {
	result := &gateResult{Decision: decision}
	if decision != nil && decision.Warning != "" {
		result.Warnings = []reason.Finding{{Message: decision.Warning}}
	}
	return result
}

func (a *app) gateDecideCommand() *cobra.Command {
	var flags gateFlags
	var request string
	cmd := &cobra.Command{
		Use:   "decide --agent-policy FILE | --document FILE --request FILE",
		Short: "Decide one call, and record the decision",
		Long: `Decide one call by FLUX RFC-04, and record the decision. A denial is exit status 1.

The request is a JSON object with model, useCase, tokens and purpose.`,
		Example: `  fluxseal gate decide --agent-policy agent.yaml --request request.json
  fluxseal gate decide --document support.flux.yml --skill ticket-router --request - --json
  fluxseal gate decide --archive acme-1.4.0.flux.tgz --policy policy.yaml --request request.json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.gateDecide(cmd.Context(), &flags, request) },
	}
	flags.add(cmd)
	cmd.Flags().StringVar(&request, "request", "", "the request, a JSON `FILE`")
	cobra.CheckErr(cmd.MarkFlagRequired("request"))
	return cmd
}

func (a *app) gateDecide(ctx context.Context, flags *gateFlags, path string) error {
	if err := flags.checkUsage(path); err != nil {
		return err
	}
	request, err := a.readGateRequest(path)
	if err != nil {
		return err
	}
	recording := a.recordTo(ctx, &flags.verify.ledger)
	defer recording.close()
	gate, policy, err := flags.open(ctx, a, recording)
	if err != nil {
		return err
	}
	decision, err := gate.Decide(ctx, request)
	result := gateResultOf(decision)
	result.Warnings = append(policy.Warnings(), result.Warnings...)
	a.warn(result.Warnings...)
	if !a.json && decision != nil && !decision.Allow {
		a.printf("%s", decision.Code)
	}
	return report(a, result, err, func() {
		call := decision.Call
		a.printf("%s: %s for %s, %d of %d tokens", decision.Code, call.Model, call.UseCase, call.Tokens, *decision.EffectiveBudget)
	})
}

// readGateRequest reads one byte past the limit at most, which is enough for the gate to deny it.
func (a *app) readGateRequest(path string) ([]byte, error) {
	f, err := a.open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(text.NewReader(f), agentgate.MaxRequestBytes+1))
}

func (a *app) gateStreamCommand() *cobra.Command {
	var flags gateFlags
	cmd := &cobra.Command{
		Use:   "stream --agent-policy FILE | --document FILE",
		Short: "Load a policy once, and answer a request on each line of standard input",
		Long: `Load a policy once, and answer a request on each line of standard input.

Every line gets one line back, in order, once its record is durable. An answer is the object that
"gate decide --json" prints. Denials do not change the exit status, unless the policy is invalid.`,
		Example: "  fluxseal gate stream --agent-policy agent.yaml <requests.jsonl",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.gateStream(cmd.Context(), &flags) },
	}
	flags.add(cmd)
	return cmd
}

func (a *app) gateStream(ctx context.Context, flags *gateFlags) error {
	if err := flags.checkUsage(stdinName); err != nil {
		return err
	}
	recording := a.recordTo(ctx, &flags.verify.ledger)
	defer recording.close()
	gate, policy, err := flags.open(ctx, a, recording)
	if err != nil {
		return err
	}
	a.warn(policy.Warnings()...)
	var status error
	if fault := reason.Of(policy.Err()); fault != nil {
		a.printError(fault)
		status = exitError(fault.Kind)
	}

	out := bufio.NewWriterSize(a.stdout, 64<<10)
	answers := &app{stdout: out, stderr: a.stderr, json: true}
	err = gate.Stream(ctx, a.stdin, func(decisions []agentgate.Decision) error {
		for i := range decisions {
			_ = report(answers, gateResultOf(&decisions[i]), decisions[i].Err(), nil) // A denial is an answer.
		}
		return cmp.Or(answers.writeErr, out.Flush())
	})
	return cmp.Or(err, status)
}

func (a *app) gateVectorsCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "vectors FILE",
		Short:   "Check this gate against a file of RFC-04 conformance vectors",
		Example: "  fluxseal gate vectors enforcement-vectors.json",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			file, err := a.read(args[0], agentgate.MaxVectorsBytes)
			if err != nil {
				return err
			}
			result, err := agentgate.RunVectors(file, agentgate.Decide)
			return report(a, result, err, func() { a.printf("%d of %s passed", result.Passed, text.Count(result.Total, "vector")) })
		},
	}
}
