package agt

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/internal/strictjson"
	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// MaxResultBytes is the largest file that [Reported] reads.
const MaxResultBytes = 16 << 20

// An Origin is what a host knows of an evaluation and a result envelope does not say.
type Origin struct {
	PolicyID   string `json:"policy_id"`
	Dispatcher string `json:"dispatcher"`
	// Point is needed only for a result with no policy input.
	Point Point `json:"intervention_point"`
	// Mode defaults to [Enforce].
	Mode Mode `json:"mode"`
}

// An envelope is a [Result] as somebody else wrote it.
type envelope struct {
	Origin
	Verdict           jsontext.Value    `json:"verdict"`
	TransformedTarget jsontext.Value    `json:"transformed_policy_target"`
	Applied           *bool             `json:"transformed_policy_target_applied"`
	Input             *Input            `json:"policy_input"`
	InputIdentity     *predicate.Digest `json:"input_identity"`
	EnforcedIdentity  *predicate.Digest `json:"enforced_identity"`
	ActionIdentity    *predicate.Digest `json:"action_identity"`
}

// Reported returns the audit record of an outside dispatcher's result envelope. The members of
// origin may also be written in the envelope; where both give one, they must agree.
//
// The verdict and its evidence are checked. With a policy_input, the identities are recomputed and
// any that the envelope states must match; without one, it must state them. Nothing shows that the
// dispatcher really said this.
func Reported(result []byte, origin Origin) (*AuditRecord, error) {
	e, err := parseEnvelope(result)
	if err != nil {
		return nil, err
	}
	verdict, err := parseVerdict(e.Verdict, true)
	if err != nil {
		return nil, err
	}
	if err := e.settleOrigin(origin); err != nil {
		return nil, err
	}
	if err := e.settleIdentities(verdict); err != nil {
		return nil, err
	}
	return Result{Verdict: verdict, InputIdentity: e.InputIdentity, EnforcedIdentity: e.EnforcedIdentity}.Audit(e.Origin), nil
}

// Audit returns the record of a result. It leaves out the message, the target and any transform's
// value, which may be sensitive.
func (r Result) Audit(origin Origin) *AuditRecord {
	record := &AuditRecord{
		InputIdentity: r.InputIdentity, EnforcedIdentity: r.EnforcedIdentity,
		Point: origin.Point, Mode: cmp.Or(origin.Mode, Enforce),
		PolicyID: origin.PolicyID, Dispatcher: origin.Dispatcher,
		Verdict: r.Verdict.Decision, Reason: r.Verdict.Reason,
	}
	if r.Input != nil {
		record.Point = r.Input.Point
	}
	if e := r.Verdict.Evidence; e != nil {
		record.EvidenceArtefact, record.VerificationPointers, record.EvidenceExtra = e.Artefact, e.VerificationPointers, e.Extra
	}
	if isReserved(record.Reason) {
		record.ErrorClass = runtimeErrorClass
	}
	return record
}

func invalidResult(format string, args ...any) *reason.Error {
	return reason.Refuse(ResultInvalid, format, args...)
}

func parseEnvelope(data []byte) (*envelope, error) {
	const shape = `a result looks like {"verdict": {"decision": "allow", "evidence": {…}}, "policy_input": {…}}`
	if len(data) > MaxResultBytes {
		return nil, reason.Refuse(reason.LimitExceeded, "the result is %d bytes, and the limit is %d", len(data), MaxResultBytes)
	}
	var e envelope
	data, err := text.Decode(data)
	if err == nil {
		err = strictjson.Unmarshal(data, &e)
	}
	if err != nil {
		return nil, invalidResult("not a result envelope: %w", err).WithHint(shape)
	}
	if e.Verdict == nil {
		return nil, invalidResult("the result has no verdict").WithHint(shape)
	}
	return &e, nil
}

func (e *envelope) settleOrigin(given Origin) error {
	err := cmp.Or(
		agree("policy_id", &e.PolicyID, given.PolicyID),
		agree("dispatcher", &e.Dispatcher, given.Dispatcher),
		agree("intervention_point", &e.Point, given.Point),
		agree("mode", &e.Mode, given.Mode),
	)
	if err == nil && e.Input != nil {
		err = agree("intervention_point", &e.Point, e.Input.Point)
	}
	e.Mode = cmp.Or(e.Mode, Enforce)
	switch {
	case err != nil:
		return err
	case e.PolicyID == "" || e.Dispatcher == "":
		return reason.Misuse("an audit record needs the policy id and the dispatcher, and the result does not name both")
	case e.Point == "":
		return reason.Misuse("an audit record needs the intervention point, and the result has no policy_input to name it")
	case strings.HasPrefix(e.Dispatcher, ownDispatcher):
		return invalidResult("the dispatcher name %.80q is kept for fluxseal's own decisions", e.Dispatcher)
	}
	return cmp.Or(e.Point.check(), e.Mode.check())
}

func (e *envelope) settleIdentities(verdict Verdict) error {
	if err := agreeOnDigest("enforced_identity", &e.EnforcedIdentity, e.ActionIdentity); err != nil {
		return err
	}
	if isReserved(verdict.Reason) {
		if verdict.Decision != Deny || verdict.Evidence != nil || e.InputIdentity != nil || e.EnforcedIdentity != nil {
			return invalidOutput("the reason %.80q marks a runtime error, which is a denial with no evidence and no identities", verdict.Reason)
		}
		return nil
	}
	applied := verdict.Decision == Transform && e.Mode == Enforce
	switch {
	case e.Applied != nil && *e.Applied != applied:
		return invalidResult("transformed_policy_target_applied is %t for a %s verdict in %s mode", *e.Applied, verdict.Decision, e.Mode)
	case e.Input != nil:
		return e.recompute(verdict)
	case e.InputIdentity == nil || e.EnforcedIdentity == nil:
		return invalidResult("the result does not say what was judged").
			WithHint("add its policy_input, or both input_identity and enforced_identity")
	case !applied && *e.InputIdentity != *e.EnforcedIdentity:
		return invalidResult("the two identities differ, though no transform was enforced")
	}
	return nil
}

func (e *envelope) recompute(verdict Verdict) error {
	want, err := resolve(*e.Input, e.Mode, verdict)
	if err != nil {
		return err
	}
	if !isAbsent(e.TransformedTarget) && !sameValue(e.TransformedTarget, want.TransformedTarget) {
		return invalidResult("transformed_policy_target is not what the verdict makes of the policy_input")
	}
	return cmp.Or(
		agreeOnDigest("input_identity", &e.InputIdentity, want.InputIdentity),
		agreeOnDigest("enforced_identity", &e.EnforcedIdentity, want.EnforcedIdentity),
	)
}

// agree fills in a member that the envelope left out, and refuses one that it states otherwise.
func agree[T ~string](name string, stated *T, known T) error {
	if *stated != "" && known != "" && *stated != known {
		return invalidResult("the result's %s is %.80q, not %.80q", name, *stated, known)
	}
	*stated = cmp.Or(*stated, known)
	return nil
}

func agreeOnDigest(name string, stated **predicate.Digest, known *predicate.Digest) error {
	if *stated != nil && known != nil && **stated != *known {
		return invalidResult("the result's %s is %s, but the rest of it gives %s", name, *stated, known)
	}
	*stated = cmp.Or(*stated, known)
	return nil
}

func sameValue(a, b jsontext.Value) bool {
	a, errA := Canonical(a)
	b, errB := Canonical(b)
	return errA == nil && errB == nil && bytes.Equal(a, b)
}
