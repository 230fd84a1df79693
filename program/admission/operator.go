package admission

import (
	"context"
	"strings"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// Reconcile lets an operator record the final outcome of an admission that began, with no token at
// all: whoever can write the ledger may. The ledger keeps the evidence, or the note if there is
// none, and the log says that no token was shown. Nothing is given back but the concurrency slot.
func (s *Store) Reconcile(ctx context.Context, ref Ref, value program.State, evidence []byte, note string) (*Record, error) {
	if !value.IsTerminal() {
		return nil, reason.Refuse(InvalidOutcome, "an admission is reconciled as COMMITTED or PROVEN_NOT_COMMITTED, not as %.40q", value)
	}
	if len(evidence) == 0 {
		if strings.TrimSpace(note) == "" {
			return nil, reason.Refuse(EvidenceRequired, "reconciling needs evidence, or a note that says how the outcome is known")
		}
		evidence = []byte(note)
	}
	return s.override(ctx, "reconcile", ref, note, func(t *txn, h *held) error {
		if h.Record.Right != RightIsConsumed {
			return reason.Refuse(StateConflict, "the admission %s is %s and never began, so it has no outcome", ref.AdmissionID, h.Record.State)
		}
		if err := t.recordOutcome(h, Outcome{Value: value, EvidenceDigest: new(predicate.DigestOf(evidence))}); err != nil {
			return err
		}
		t.log.Evidence = append(t.log.Evidence, t.tx.Keep(evidence))
		t.log.Message = "an operator recorded " + string(value) + " without the admission's tokens"
		return nil
	})
}

// Abandon lets an operator release a reservation with no token, without waiting for it to expire.
// If its owner is alive after all, its Begin is refused, so nothing can start twice.
func (s *Store) Abandon(ctx context.Context, ref Ref, note string) (*Record, error) {
	return s.override(ctx, "abandon", ref, note, func(t *txn, h *held) error {
		if err := h.releasable(); err != nil {
			return err
		}
		t.log.Message = "an operator released the reservation without its owner token"
		_, err := t.letGo(h, EventReleased, program.Released, "released_by_operator")
		return err
	})
}

func (s *Store) override(ctx context.Context, action string, ref Ref, note string, change func(*txn, *held) error) (*Record, error) {
	if err := ref.check(); err != nil {
		return nil, err
	}
	return decide(ctx, s, action, func(t *txn) (*Record, error) {
		t.detail.WithoutTokens, t.detail.Note = true, note
		h, err := t.hold(ref, nil)
		if err != nil {
			return nil, err
		}
		return &h.Record, change(t, h)
	})
}
