//go:build unix

package plan_test

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/ledger/sqlite"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/program/plan"
	"github.com/fluxseal/fluxseal/program/recorded"
	"github.com/fluxseal/fluxseal/reason"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func Example() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)

	// Once: a key, a policy that trusts it, and a ledger that stores the policy.
	_, private, _ := ed25519.GenerateKey(nil)
	approver := must(keys.NewSigner(private))
	trusted := must(policy.Parse(fmt.Appendf(nil,
		"{version: 1, name: acme, keys: [{id: approver, roles: [program_authorizer], public_key: %s}]}", approver.Public().SSH())))
	l := ledger.Open(must(sqlite.Open(ctx, filepath.Join(dir, "ledger.db"), ledger.Create)), ledger.Options{})
	defer l.Close()
	must(l.Init(ctx, trusted, ""))
	runner, desk := must(plan.NewRunner(l)), recorded.Desk{Ledger: l}

	// The approver signs the plan.
	release := must(plan.Parse(filepath.Join(dir, "plan.yaml"), []byte(`
program_id: release:1.4.0
tenant_id: acme
subject_id: ci:release
objective: Publish 1.4.0 once.
valid_for: 2h
steps:
  - {id: publish, run: [echo, published]}`)))
	compiled := must(release.Compile(ctx, must(runner.Target(ctx, release, ""))))
	signed := must(desk.Sign(ctx, compiled, must(desk.IssuerFor(ctx, approver.Public(), policy.ProgramAuthorizer)), approver))

	// The pipeline registers it, and tries the step twice.
	must(runner.EnrollPlan(ctx, signed.Artifact, release, admission.EnrollOptions{Activate: true}))
	for range 2 {
		result, err := runner.Run(ctx, release, "publish", plan.RunOptions{Process: plan.Process{Env: os.Environ(), Stdout: os.Stdout}})
		if err != nil {
			fmt.Println(result.ExitCode, reason.Of(err).Code)
		}
	}
	// Output:
	// published
	// 125 program_occurrence_exhausted
}
