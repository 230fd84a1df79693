package agentgate_test

import (
	"fmt"
	"log"

	"github.com/fluxseal/fluxseal/policy/agentgate"
)

func ExampleLoad() {
	policy := agentgate.Load(
		[]byte(`{"allowedModels": ["small"], "allowedUseCases": ["triage"], "tokenBudget": 4000}`),
		[]byte(`{"name": "ticket-router", "tokenBudget": 500}`),
	)
	if err := policy.Err(); err != nil {
		log.Fatal(err)
	}

	decision := policy.Decide([]byte(`{"model": "small", "useCase": "triage", "purpose": "route a ticket", "tokens": 900}`))
	fmt.Println(decision.Code, decision.Reason)
	fmt.Println(policy.Check(agentgate.Call{Model: "small", UseCase: "triage", Purpose: "route a ticket", Tokens: 400}))
	// Output:
	// TOKEN_BUDGET_EXCEEDED the request is for 900 tokens, and the budget is 500
	// ALLOWED
}
