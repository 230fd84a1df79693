package agt

import (
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/predicate"
)

// An AuditRecord is what a host keeps of one evaluation. Its JSON always has the ten members that
// AGT-EVIDENCE requires; one that does not apply is empty, or null for an identity.
type AuditRecord struct {
	EvidenceArtefact     string            `json:"evidence_artefact"`
	VerificationPointers map[string]string `json:"verification_pointers"`
	// The identities are nil after a runtime error.
	InputIdentity    *predicate.Digest `json:"input_identity"`
	EnforcedIdentity *predicate.Digest `json:"enforced_identity"`
	Point            Point             `json:"intervention_point"`
	Mode             Mode              `json:"mode"`
	PolicyID         string            `json:"policy_id"`
	Dispatcher       string            `json:"dispatcher"`
	Verdict          Decision          `json:"verdict"`
	Reason           string            `json:"reason"`

	// ErrorClass is "runtime_error" when the reason is a reserved one.
	ErrorClass string `json:"error_class,omitzero"`
	// EvidenceExtra is the rest of the evidence: see [Evidence.Extra].
	EvidenceExtra map[string]jsontext.Value `json:"evidence_extra,omitempty"`
}

// ArtefactDigest returns the digest that the evidence names, if it is addressed by content.
func (r *AuditRecord) ArtefactDigest() (predicate.Digest, bool) {
	digest, err := predicate.ParseDigest(r.EvidenceArtefact)
	return digest, err == nil
}

// ownDispatcher starts the dispatcher of each record that [Decided] makes, and of no other.
const ownDispatcher = "fluxseal/"

// A Judgement is a decision that fluxseal itself has made.
type Judgement struct {
	// Action names what was asked for, such as "verify" or "program.begin".
	Action string
	// ModelCall marks a decision about a call to a model. Any other is about a call to a tool.
	ModelCall bool
	PolicyID  string
	// Subject is the digest of what was judged, and becomes the evidence artefact. It is zero if
	// the subject could not be read.
	Subject predicate.Digest
	Allow   bool
	// Reason is the reason code. An allowance need not have one.
	Reason string
}

// Decided returns the audit record of a decision of our own. Its policy input holds only the action
// and the subject's digest, so that anyone can recompute the identities from the record.
func Decided(j Judgement) *AuditRecord {
	identity := j.identity()
	record := &AuditRecord{
		InputIdentity: &identity, EnforcedIdentity: &identity,
		Point: PreToolCall, Mode: Enforce,
		PolicyID: j.PolicyID, Dispatcher: ownDispatcher + j.Action,
		Verdict: Deny, Reason: j.Reason,
	}
	if j.ModelCall {
		record.Point = PreModelCall
	}
	if j.Allow {
		record.Verdict = Allow
	}
	if !j.Subject.IsZero() {
		record.EvidenceArtefact = j.Subject.String()
	}
	return record
}

// identity is [Input.Identity] for the judgement's policy input, written straight in canonical form.
func (j Judgement) identity() predicate.Digest {
	quoted, _ := jsontext.AppendQuote(make([]byte, 0, 64), j.Action) // Bad UTF-8 is replaced.
	action, subject := string(quoted), `{"digest":"`+j.Subject.String()+`"}`
	if j.ModelCall {
		return predicate.DigestOf([]byte(`{"annotations":{},"intervention_point":"pre_model_call",` +
			`"policy_target":{"kind":` + action + `,"path":"$snap.model_request","value":` + subject + `},` +
			`"snapshot":{"model_request":` + subject + `},"tool":null}`))
	}
	return predicate.DigestOf([]byte(`{"annotations":{},"intervention_point":"pre_tool_call",` +
		`"policy_target":{"kind":` + action + `,"path":"$snap.tool_call.args","value":` + subject + `},` +
		`"snapshot":{"tool_call":{"args":` + subject + `,"name":` + action + `}},"tool":{"name":` + action + `}}`))
}
