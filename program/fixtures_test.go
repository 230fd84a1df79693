package program_test

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/fluxseal/fluxseal/internal/strictjson"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
)

var (
	start  = program.TimeOf(time.Date(2030, 3, 1, 9, 0, 0, 0, time.UTC))
	signer = signerFromSeed(strings.Repeat("5e", ed25519.SeedSize))
	issuer = program.Issuer{ID: "acme", KeyID: "acme-2030"}
	pins   = program.Pins{issuer.KeyID: {IssuerID: issuer.ID, Key: signer.Public()}}
)

func digestOf(s string) predicate.Digest { return predicate.DigestOf([]byte(s)) }

func nodeName(i int) string { return fmt.Sprintf("step-%03d", i) }

// chain returns a program in which each node depends on up to fanIn of those before it.
func chain(nodes, fanIn int) *program.Program {
	p := &program.Program{
		ID: "release:1.4.0", TenantID: "acme", SubjectID: "ci:release", Audience: "ledger:main", Version: 1,
		ObjectiveDigest: digestOf("objective"), PresentationDigest: digestOf("presentation"), AuthorizationDigest: digestOf("approval"),
		IssuedAt: start, ValidFrom: start, ExpiresAt: start.Add(time.Hour),
		MaxTotalOccurrences: program.MaxOccurrences, MaxConcurrentEffects: 1,
		Budgets: []program.Budget{{ID: "cost", Unit: "cent", Limit: program.MaxInteger}, {ID: "runs", Unit: "run", Limit: program.MaxOccurrences}},
	}
	for i := range nodes {
		node := program.Node{
			ID: nodeName(i), TrustProgramDigest: digestOf("trust"), MaxOccurrences: program.MaxOccurrences,
			Action:  must(program.ExactAction(map[string]any{"action_type": "tool.call.1", "target": "local", "tool": nodeName(i), "args": map[string]any{}})),
			Charges: []program.Charge{{BudgetID: "cost", Amount: 25}, {BudgetID: "runs", Amount: 1}},
		}
		if i%2 == 1 {
			node.Action = program.Action{Mode: program.Profile, ProfileID: "profile:upload", ProfileDigest: digestOf("profile")}
		}
		for j := max(0, i-fanIn); j < i; j++ {
			node.DependsOn = append(node.DependsOn, program.Dependency{NodeID: nodeName(j), Outcomes: []program.State{program.Committed}})
		}
		p.Nodes = append(p.Nodes, node)
	}
	return p
}

func sign(p *program.Program) *program.Signed {
	return must(program.Sign(context.Background(), p, issuer, signer))
}

func expected(p *program.Program) program.Expected {
	return program.Expected{
		Context: program.Context{ProgramID: p.ID, TenantID: p.TenantID, AuthorizationDigest: p.AuthorizationDigest, Audience: p.Audience},
		Now:     start.Std(),
	}
}

type object = map[string]any

// resigned edits an artifact's body and signs it again, with none of the package's own code.
func resigned(artifact []byte, edit func(body object)) []byte {
	var body object
	must(0, json.Unmarshal(artifact, &body))
	format, proof := body["@version"].(string), body["proof"].(object)
	delete(body, "proof")
	edit(body)
	canonical := must(strictjson.Canonical(body))
	proof["body_digest"] = predicate.DigestOf(canonical)
	proof["signature_b64u"] = base64.RawURLEncoding.EncodeToString(must(signer.Sign(context.Background(), append([]byte(format+"\x00"), canonical...))))
	body["proof"] = proof
	return must(json.Marshal(body))
}

func item(parent object, list string, i int) object { return parent[list].([]any)[i].(object) }

// history returns a request for a report on occurrences in the given states, spread over the nodes in turn.
func history(p *program.Program, states ...program.State) program.ReportRequest {
	verified := must(program.Authenticate(sign(p).Artifact, pins))
	state := program.NewRuntimeState(verified, start)
	occurrences := make([]program.Occurrence, len(states))
	for i, s := range states {
		node := &verified.Program.Nodes[i%len(p.Nodes)]
		occurrences[i] = program.Occurrence{
			TenantID: p.TenantID, ProgramDigest: verified.Digest, NodeID: node.ID, State: s, Charges: node.Charges,
			ID: fmt.Sprintf("run:%026d", i), AdmissionID: fmt.Sprintf("admission:%026d", i), CreatedAt: start, UpdatedAt: start + 1,
		}
		for j, charge := range node.Charges {
			if s == program.Reserved {
				state.Budgets[j].Reserved += charge.Amount
			} else if s != program.Released {
				state.Budgets[j].Consumed += charge.Amount
			}
		}
	}
	state.TotalOccurrences = int64(len(states))
	return program.ReportRequest{
		ID: "report:1", RelyingPartyID: issuer.ID, Interval: program.Interval{Start: start, End: start + 10}, GeneratedAt: start + 10,
		Program: verified, Snapshot: must(program.NewReportSnapshot(state, occurrences)),
	}
}

var justGenerated = program.Freshness{Now: (start + 10).Std()}
