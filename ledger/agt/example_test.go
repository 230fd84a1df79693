package agt_test

import (
	"fmt"

	"github.com/fluxseal/fluxseal/ledger/agt"
)

func ExampleEvaluate() {
	input := agt.Input{
		Point:    agt.AgentOutput,
		Snapshot: []byte(`{"output": {"text": "the code is 4711"}}`),
		Target:   agt.Target{Path: "$snap.output", Value: []byte(`{"text": "the code is 4711"}`)},
	}
	result := agt.Evaluate(input, agt.Enforce, []byte(`{
		"decision": "transform",
		"transform": {"path": "$policy_target.text", "value": "the code is ****"},
		"evidence": {"artefact": "https://proofs.example/17"}
	}`))
	fmt.Println(result.TransformedTarget)

	record := result.Audit(agt.Origin{PolicyID: "redaction", Dispatcher: "smt"})
	fmt.Println(record.Verdict, record.EvidenceArtefact, *record.InputIdentity == *record.EnforcedIdentity)
	// Output:
	// {"text":"the code is ****"}
	// transform https://proofs.example/17 false
}
