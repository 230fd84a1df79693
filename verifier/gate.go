package verifier

import (
	"context"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/ledger/agt"
	"github.com/fluxseal/fluxseal/policy/agentgate"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// A Gate decides calls to a model under one agent policy, and gives no answer before its record is
// durable. It is safe for concurrent use, and concurrent decisions share a commit.
type Gate struct {
	recorder
	policy *AgentPolicy
	// policyID and evidence are the same in every record.
	policyID string
	evidence []byte
}

// NewGate returns a gate for a policy.
func NewGate(policy *AgentPolicy, options Options) (*Gate, error) {
	if policy == nil || policy.Policy == nil {
		return nil, reason.Misuse("a gate needs an agent policy")
	}
	r, err := options.recorder()
	if err != nil {
		return nil, err
	}
	return &Gate{recorder: r, policy: policy, policyID: policy.Digest().String(), evidence: policy.Bytes()}, nil
}

// Decide answers one request, which is JSON. A denial gives both the decision and a refusal.
// If the decision could not be recorded, there is only an error.
func (g *Gate) Decide(ctx context.Context, request []byte) (*agentgate.Decision, error) {
	var group decisionGroup
	g.judge(&group, request)
	if err := g.commit(ctx, group.records); err != nil {
		return nil, err
	}
	decision := &group.decisions[0]
	if decision.Code == agentgate.InvalidPolicy {
		return decision, g.policy.Err()
	}
	return decision, decision.Err()
}

// A decisionGroup holds decisions that wait for one commit.
type decisionGroup struct {
	decisions []agentgate.Decision
	records   []ledger.Record
}

// gateDetail is what a record says of the call. It leaves out the purpose and any other member of
// the request: those are free text, and the log can never forget them.
type gateDetail struct {
	Code            agentgate.Code `json:"reason_code"`
	UseCase         string         `json:"use_case,omitzero"`
	Tokens          *int64         `json:"tokens,omitzero"`
	EffectiveBudget *int64         `json:"effective_budget,omitzero"`
	Skill           *string        `json:"skill,omitzero"`
	Source          string         `json:"policy_file,omitzero"`
	Warning         string         `json:"warning,omitzero"`
}

// judge adds the decision on one request to a group.
func (g *Gate) judge(group *decisionGroup, request []byte) {
	d := g.policy.Decide(request)
	group.decisions = append(group.decisions, d)
	if g.ledger == nil {
		return
	}
	record := ledger.Record{
		Kind: ledger.KindGate, Reason: d.Code.Reason(), Subject: clip(d.Call.Model),
		Evidence: []predicate.Digest{d.PolicyDigest},
	}
	judgement := agt.Judgement{Action: "gate", ModelCall: true, PolicyID: g.policyID, Allow: d.Allow, Reason: string(record.Reason)}
	// A request past the limit was never read whole, so it has no digest.
	if len(request) <= agentgate.MaxRequestBytes {
		judgement.Subject = predicate.DigestOf(request)
		record.Digests = []predicate.Digest{judgement.Subject, d.PolicyDigest}
		if !g.policy.Archive.IsZero() {
			record.Digests = append(record.Digests, g.policy.Archive)
		}
	}
	record.Audit = agt.Decided(judgement)
	detail := gateDetail{d.Code, clip(d.Call.UseCase), nil, d.EffectiveBudget, d.Skill, g.policy.File, d.Warning}
	if d.Call.Model != "" {
		detail.Tokens = new(d.Call.Tokens)
	}
	if !d.Allow {
		record.Message = d.Reason
	}
	record.Detail, _ = json.Marshal(&detail, jsontext.AllowInvalidUTF8(true)) // Strings and integers cannot fail.
	group.records = append(group.records, record)
}

// clip keeps a caller from filling the log through a name. The request's digest covers all of it.
func clip(name string) string {
	const most = 256
	if len(name) <= most {
		return name
	}
	return strings.ToValidUTF8(name[:most], "") + "…"
}

func (g *Gate) commit(ctx context.Context, records []ledger.Record) error {
	return g.update(ctx, func(tx *ledger.Tx, _ time.Time) error {
		if tx == nil {
			return nil
		}
		tx.Keep(g.evidence)
		for _, record := range records {
			tx.Append(record)
		}
		return nil
	})
}
