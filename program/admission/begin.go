package admission

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// Begin spends an occurrence's right to act, and its charges. The action may start once Begin has
// returned nil, and at no other time.
//
// A refusal for the program's status or window, or with [CurrentnessRefused], releases the
// reservation. After [Expired] or [ConcurrencyExhausted] it stays reserved, under the same claim.
func (s *Store) Begin(ctx context.Context, claim Claim) (*Grant, error) {
	return s.begin(ctx, programPath, claim, NewInvocationToken())
}

// BeginPrepared is [Store.Begin] with a token that the caller has saved, so a crash cannot lose it.
func (s *Store) BeginPrepared(ctx context.Context, claim Claim, prepared InvocationToken) (*Grant, error) {
	return s.begin(ctx, programPath, claim, prepared)
}

// An entrance is a well-formed attempt to begin, with what the sources said of it.
type entrance struct {
	path              path
	claim             Claim
	owner, invocation predicate.Digest

	status      statusAnswer
	currentness answer[Currentness]
}

func (s *Store) begin(ctx context.Context, p path, claim Claim, token InvocationToken) (_ *Grant, err error) {
	e := &entrance{path: p, claim: claim}
	if e.owner, err = claim.check(); err != nil {
		return nil, err
	}
	if e.invocation, err = token.digest(); err != nil {
		return nil, err
	}
	refusal := s.askAboutEntrance(ctx, e)
	if refusal != nil && !reason.IsRefusal(refusal) {
		return nil, refusal
	}
	return decide(ctx, s, "begin", func(t *txn) (*Grant, error) {
		h, err := t.stillReserved(e)
		if err := cmp.Or(refusal, err); err != nil {
			return nil, err
		}
		if err := t.begin(h, e); err != nil {
			return nil, err
		}
		return h.grant(claim.OwnerToken, e.claim.known, token), nil
	})
}

func (s *Store) askAboutEntrance(ctx context.Context, e *entrance) (err error) {
	if e.claim.facts() == nil {
		e.claim.known, err = view(ctx, s, func(t *txn) (*facts, error) {
			h, err := t.stillReserved(e)
			if err != nil {
				return nil, err
			}
			snapshot, err := t.snapshot(h.Record.SnapshotDigest)
			return &facts{snapshot, h.Link}, mustExist(err)
		})
		if err != nil {
			return err
		}
	}
	known := e.claim.known
	e.currentness = s.config.Currentness.ask(ctx, known.snapshot)
	if known.link != nil && !s.onLedger {
		signed, err := s.signedProgram(ctx, known.link.program(e.claim.TenantID))
		if err != nil {
			return err
		}
		e.status = s.askStatus(ctx, signed)
	}
	return nil
}

func (t *txn) stillReserved(e *entrance) (*held, error) {
	h, err := t.owned(e.claim, e.owner)
	if err != nil {
		return nil, err
	}
	return h, cmp.Or(h.onPath(e.path), h.inState(program.Reserved))
}

func (t *txn) begin(h *held, e *entrance) error {
	snapshot := e.claim.known.snapshot
	if snapshot.digest != h.Record.SnapshotDigest {
		return reason.Misuse("the claim on the admission %s comes from another ledger", h.Record.AdmissionID)
	}
	if h.Link != nil {
		if err := t.applyStatus(h.program, e.status); err != nil {
			return t.refuseAndLetGo(h, err)
		}
	}
	if err := t.checkUnexpired(h.Record.AdmissionID, h.ExpiresAt); err != nil {
		return err
	}
	if err := t.checkCurrent(snapshot, e.currentness); err != nil {
		return t.refuseAndLetGo(h, reason.Refuse(CurrentnessRefused, "the admission %s is not known to be current: %v", h.Record.AdmissionID, err).
			WithHint("nothing started, and the reservation was released; reserve again"))
	}
	if h.Link != nil {
		if err := h.program.Tally.freeSlot(h.program.Program); err != nil {
			return err
		}
	}
	next := h.Record
	next.State, next.Right, next.ProviderAttempt = program.Invoking, RightIsConsumed, program.Invoking
	next.InvocationTokenDigest, next.InvocationStartedAt = &e.invocation, new(t.now)
	return t.advance(h, EventInvoking, next)
}

func (t *txn) refuseAndLetGo(h *held, refusal error) error {
	if !reason.IsRefusal(refusal) {
		return refusal
	}
	_, err := t.letGo(h, EventReleased, program.Released, string(reason.Of(refusal).Code))
	return cmp.Or(err, refusal)
}

func (t *txn) checkCurrent(snapshot *Snapshot, said answer[Currentness]) error {
	if said.missing != nil {
		return said.missing
	}
	if said.value.ObservedNow {
		said.value.ObservedAt = t.now.Add(-time.Since(said.arrived))
	}
	if err := said.value.confirms(snapshot, t.now, t.config.MaxCurrentnessAge); err != nil {
		return err
	}
	for _, r := range snapshot.body.Resources {
		if r.Kind != KindCounter {
			continue
		}
		if head := counters.key(snapshot.body.TenantID, r.ID).get(t); head == nil || *head < *r.NextValue {
			return fmt.Errorf("the counter %s has gone back", r.ID)
		}
	}
	return nil
}
