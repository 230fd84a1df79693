package admission

import (
	"cmp"
	"context"

	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// Release gives up an occurrence that has not begun, and frees its charges and resources. Only the
// program's total goes on counting it. why is an id for the record, and may be empty.
func (s *Store) Release(ctx context.Context, claim Claim, why string) (*Record, error) {
	return s.release(ctx, programPath, claim, cmp.Or(why, "program_released_before_invocation"))
}

func (s *Store) release(ctx context.Context, p path, claim Claim, why string) (*Record, error) {
	owner, err := claim.check()
	if err := cmp.Or(err, checkID("the reason for releasing", why)); err != nil {
		return nil, err
	}
	return decide(ctx, s, "release", func(t *txn) (*Record, error) {
		h, err := t.owned(claim, owner)
		if err != nil {
			return nil, err
		}
		if err := cmp.Or(h.onPath(p), h.releasable()); err != nil {
			return nil, err
		}
		return t.letGo(h, EventReleased, program.Released, why)
	})
}

func (a *admitted) releasable() error {
	if a.Record.Right == RightIsConsumed {
		return reason.Refuse(RightConsumed, "the admission %s has begun, so nothing can be given back", a.Record.AdmissionID).
			WithHint("record or reconcile its outcome instead")
	}
	return a.inState(program.Reserved)
}

// Expire is [Store.Release] for an occurrence whose snapshot has expired. Nothing expires by itself.
func (s *Store) Expire(ctx context.Context, claim Claim) (*Record, error) {
	return s.expire(ctx, programPath, claim)
}

func (s *Store) expire(ctx context.Context, p path, claim Claim) (*Record, error) {
	owner, err := claim.check()
	if err != nil {
		return nil, err
	}
	return decide(ctx, s, "expire", func(t *txn) (*Record, error) {
		h, err := t.owned(claim, owner)
		if err != nil {
			return nil, err
		}
		if err := cmp.Or(h.onPath(p), h.lapsed(t.now)); err != nil {
			return nil, err
		}
		return t.letGo(h, EventExpired, StateExpired, string(Expired))
	})
}

// lapsed refuses unless the admission is still reserved and can no longer begin.
func (a *admitted) lapsed(now program.Time) error {
	if err := a.inState(program.Reserved); err != nil || a.ExpiresAt <= now {
		return err
	}
	return reason.Refuse(StateConflict, "the admission %s does not expire until %s", a.Record.AdmissionID, a.ExpiresAt)
}

// Reap is [Store.Expire] for anyone, on either path. It takes no token.
func (s *Store) Reap(ctx context.Context, ref Ref, revision int64) (*Record, error) {
	if err := ref.check(); err != nil {
		return nil, err
	}
	return decide(ctx, s, "reap", func(t *txn) (*Record, error) {
		h, err := t.hold(ref, nil)
		if err != nil {
			return nil, err
		}
		if err := cmp.Or(h.atRevision(revision), h.lapsed(t.now)); err != nil {
			return nil, err
		}
		return t.letGo(h, EventAbandoned, StateExpired, "abandoned_before_invocation")
	})
}

// ReapExpired reaps every expired reservation of a program, such as dead processes leave, and
// returns how many there were. With none, it writes nothing.
func (s *Store) ReapExpired(ctx context.Context, ref ProgramRef) (reaped int, err error) {
	lapsed, err := view(ctx, s, func(t *txn) (lapsed []*Record, err error) {
		for _, admissionID := range unfinished.key(ref.TenantID, ref.Digest.Hex()).all(t) {
			a, err := t.admission(Ref{ref.TenantID, *admissionID})
			if err != nil {
				return nil, mustExist(err)
			}
			if a.lapsed(t.now) == nil {
				lapsed = append(lapsed, &a.Record)
			}
		}
		return lapsed, nil
	})
	for _, record := range lapsed {
		// A conflict means that someone else has just let go of it.
		if _, err := s.Reap(ctx, record.Ref(), record.Revision); err != nil && !reason.Is(err, RevisionConflict) {
			return reaped, err
		}
		reaped++
	}
	return reaped, err
}
