package verifier_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/ledger/sqlite"
	"github.com/fluxseal/fluxseal/verifier"
)

func ExampleGate() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "gate")
	db, err := sqlite.Open(ctx, filepath.Join(dir, "ledger.db"), ledger.Create)
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	l := ledger.Open(db, ledger.Options{})
	defer l.Close()

	policy := verifier.ParseAgentPolicy("agent.yaml", []byte("{allowedModels: [small], allowedUseCases: [triage], tokenBudget: 4000}"))
	gate, err := verifier.NewGate(policy, verifier.Options{Ledger: l})
	if err != nil {
		fmt.Println(err)
		return
	}

	// Only a nil error lets the call go ahead. By then its record is durable.
	_, err = gate.Decide(ctx, []byte(`{"model": "large", "useCase": "triage", "purpose": "route a ticket", "tokens": 900}`))
	fmt.Println(err)
	// Output: the call is denied: the model "large" is not in allowedModels
}
