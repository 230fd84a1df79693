package admission

import (
	"cmp"
	"context"

	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// RecordOutcome says what came of an admission that began, on either path and whatever has become
// of its program. A final outcome frees the concurrency slot and can be repeated but not changed;
// an indeterminate one is reconciled by calling this again.
func (s *Store) RecordOutcome(ctx context.Context, claim Claim, token InvocationToken, outcome Outcome) (*Grant, error) {
	return s.observe(ctx, "outcome", claim, token, func(t *txn, h *held) error { return t.recordOutcome(h, outcome) })
}

func (t *txn) recordOutcome(h *held, outcome Outcome) error {
	if !outcome.Value.IsTerminal() && outcome.Value != program.Indeterminate {
		return reason.Refuse(InvalidOutcome, "an outcome is COMMITTED, PROVEN_NOT_COMMITTED or INDETERMINATE, not %.40q", outcome.Value)
	}
	stored, err := outcome.follow(h.Record.Outcome, t.now)
	if err != nil {
		return err
	}
	next := h.Record
	next.State, next.ProviderAttempt, next.Outcome = outcome.Value, outcome.Value, stored
	return t.advance(h, EventOutcome, next)
}

// RecordEffectRelation says whether the effect of an admission that began is the one asked for.
// It may come before or after the outcome, and counts towards nothing.
func (s *Store) RecordEffectRelation(ctx context.Context, claim Claim, token InvocationToken, relation Observation[Relation]) (*Grant, error) {
	return s.observe(ctx, "effect-relation", claim, token, func(t *txn, h *held) (err error) {
		if v := relation.Value; v != ObservedAsRequested && v != Diverged && v != RelationIndeterminate {
			return reason.Refuse(InvalidEffectRelation, "an effect relation is OBSERVED_AS_REQUESTED, DIVERGED or INDETERMINATE, not %.40q", v)
		}
		next := h.Record
		if next.EffectRelation, err = relation.follow(h.Record.EffectRelation, t.now); err != nil {
			return err
		}
		t.detail.Relation = relation.Value
		return t.advance(h, EventEffectRelation, next)
	})
}

func (s *Store) observe(ctx context.Context, action string, claim Claim, token InvocationToken, record func(*txn, *held) error) (*Grant, error) {
	owner, err := claim.check()
	if err != nil {
		return nil, err
	}
	invocation, malformed := token.digest()
	return decide(ctx, s, action, func(t *txn) (*Grant, error) {
		h, err := t.owned(claim, owner)
		switch {
		case err != nil:
			return nil, err
		case h.Record.Right != RightIsConsumed:
			return nil, reason.Refuse(InvocationTokenConflict, "the admission %s never began", claim.AdmissionID)
		case malformed != nil || !samePointee(h.Record.InvocationTokenDigest, &invocation):
			return nil, reason.Refuse(InvocationTokenConflict, "the invocation token is not the current one of the admission %s", claim.AdmissionID)
		}
		if err := record(t, h); err != nil {
			return nil, err
		}
		return h.grant(claim.OwnerToken, claim.facts(), token), nil
	})
}

func (o *Observation[V]) isFinal() bool {
	return o != nil && string(o.Value) != string(program.Indeterminate)
}

// follow returns the observation as it is to be stored, if it may come after the stored one.
func (o Observation[V]) follow(stored *Observation[V], now program.Time) (*Observation[V], error) {
	o.ObservedAt, o.EvidenceDigest = cmp.Or(o.ObservedAt, now), copyOf(o.EvidenceDigest)
	var f faults
	switch f.time("observed_at", o.ObservedAt); {
	case f.first != nil:
		return nil, f.first
	case o.isFinal() && o.EvidenceDigest == nil:
		return nil, reason.Refuse(EvidenceRequired, "%s is final, and so needs the digest of some evidence", o.Value)
	case stored.isFinal() && (o.Value != stored.Value || !samePointee(o.EvidenceDigest, stored.EvidenceDigest)):
		return nil, reason.Refuse(OutcomeConflict, "%s is recorded already, on the evidence %s, and that is final", stored.Value, stored.EvidenceDigest)
	}
	return &o, nil
}

// Recover is for an owner who crashed after beginning and lost the invocation token. It marks the
// admission indeterminate and replaces the token, once. The prepared token may be empty.
func (s *Store) Recover(ctx context.Context, ref Ref, ownerToken OwnerToken, prepared InvocationToken) (*Grant, error) {
	owner, err := Claim{Ref: ref, OwnerToken: ownerToken}.check()
	if err != nil {
		return nil, err
	}
	token := cmp.Or(prepared, NewInvocationToken())
	invocation, err := token.digest()
	if err != nil {
		return nil, err
	}
	return decide(ctx, s, "recover", func(t *txn) (*Grant, error) {
		h, err := t.hold(ref, nil)
		if err != nil {
			return nil, err
		}
		if err := cmp.Or(h.ownedBy(owner), h.inState(program.Invoking)); err != nil {
			return nil, err
		}
		next := h.Record
		next.State, next.ProviderAttempt, next.InvocationTokenDigest = program.Indeterminate, program.Indeterminate, &invocation
		next.Outcome, next.RefusalReason = &Outcome{Value: program.Indeterminate, ObservedAt: t.now}, new("ambiguous_provider_entry")
		if err := t.advance(h, EventRecovered, next); err != nil {
			return nil, err
		}
		return h.grant(ownerToken, nil, token), nil
	})
}
