package agt

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
)

// maxReasonCode is the length past which a reason is taken for free text.
const maxReasonCode = 96

// Emit sends the record's two telemetry events: policy.invoked, then intervention_point.allowed,
// .denied, .warned, .escalated or .transformed. The name is both the message and the event_type.
//
// An event holds the keys of the verification pointers, never their URLs, and no free text from the
// policy. A nil logger gets nothing.
func (r *AuditRecord) Emit(ctx context.Context, logger *slog.Logger) {
	if logger == nil || !logger.Enabled(ctx, slog.LevelInfo) {
		return
	}
	keys := slices.AppendSeq([]string{}, maps.Keys(r.VerificationPointers))
	slices.Sort(keys)
	var identity string
	if r.EnforcedIdentity != nil {
		identity = r.EnforcedIdentity.String()
	}
	for _, event := range []string{"policy.invoked", r.Verdict.event()} {
		logger.LogAttrs(ctx, slog.LevelInfo, event,
			slog.String("event_type", event),
			slog.String("intervention_point", string(r.Point)),
			slog.String("decision", string(r.Verdict)),
			slog.String("policy_id", r.PolicyID),
			slog.String("enforcement_mode", string(r.Mode)),
			stringOrNull("reason_code", reasonCode(r.Reason)),
			stringOrNull("error_class", r.ErrorClass),
			stringOrNull("action_identity", identity),
			stringOrNull("evidence_artefact", r.EvidenceArtefact),
			slog.Any("evidence_verification_pointer_keys", keys),
		)
	}
}

func (d Decision) event() string {
	switch d {
	case Allow:
		return "intervention_point.allowed"
	case Warn:
		return "intervention_point.warned"
	case Transform:
		return "intervention_point.transformed"
	case Escalate:
		return "intervention_point.escalated"
	default:
		return "intervention_point.denied"
	}
}

// reasonCode keeps a reason that looks like an identifier. Free text could quote the input.
func reasonCode(why string) string {
	if len(why) > maxReasonCode || strings.Trim(why, alphanumerics+"_-.:/") != "" {
		return "policy_reason"
	}
	return why
}

func stringOrNull(key, value string) slog.Attr {
	if value == "" {
		return slog.Any(key, nil)
	}
	return slog.String(key, value)
}
