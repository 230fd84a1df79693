package admission

import (
	"cmp"
	"context"

	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// ReserveOrdinary admits an action that belongs to no program. The prepared token may be empty.
func (s *Store) ReserveOrdinary(ctx context.Context, admission Form, prepared OwnerToken) (*Grant, error) {
	body, snapshot, err := openForm(admission)
	if err != nil {
		return nil, err
	}
	if snapshot == nil {
		snapshot = sealNormal(body)
	}
	r, err := newReservation(facts{snapshot: snapshot}, prepared)
	if err != nil {
		return nil, err
	}
	return decide(ctx, s, "reserve", func(t *txn) (*Grant, error) {
		t.aboutAdmission(body.ref(), &snapshot.digest, nil)
		t.prefetch(r.keys()...)
		if err := cmp.Or(t.checkUnfenced(body), t.checkNew(body)); err != nil {
			return nil, err
		}
		return t.admit(r, new(held))
	})
}

func (t *txn) checkUnfenced(b *Body) error {
	if claimant := fences.key(b.TenantID, b.authorization().Hex()).get(t); claimant != nil {
		return reason.Refuse(ProgramRequired, "the authorization %s belongs to the program %s", b.authorization(), claimant).
			WithHint("reserve an occurrence of that program instead")
	}
	return nil
}

// BeginOrdinary is [Store.Begin] for an admission that belongs to no program.
func (s *Store) BeginOrdinary(ctx context.Context, claim Claim) (*Grant, error) {
	return s.begin(ctx, ordinaryPath, claim, NewInvocationToken())
}

// ReleaseOrdinary is [Store.Release] for an admission that belongs to no program.
func (s *Store) ReleaseOrdinary(ctx context.Context, claim Claim, why string) (*Record, error) {
	return s.release(ctx, ordinaryPath, claim, cmp.Or(why, "released_before_invocation"))
}

// ExpireOrdinary is [Store.Expire] for an admission that belongs to no program.
func (s *Store) ExpireOrdinary(ctx context.Context, claim Claim) (*Record, error) {
	return s.expire(ctx, ordinaryPath, claim)
}

// SupersedeOrdinary replaces a reserved ordinary admission with one for the same operation on
// fresher evidence. The successor takes over the operation id, and has a new owner token.
func (s *Store) SupersedeOrdinary(ctx context.Context, claim Claim, successor *Body) (*Grant, error) {
	owner, err := claim.check()
	if err != nil {
		return nil, err
	}
	if successor == nil {
		return nil, missingForm()
	}
	linked := *successor
	linked.Supersedes, linked.RemedyFor = &claim.AdmissionID, nil
	snapshot, err := linked.Seal()
	if err != nil {
		return nil, err
	}
	r, err := newReservation(facts{snapshot: snapshot}, "")
	if err != nil {
		return nil, err
	}
	return decide(ctx, s, "supersede-admission", func(t *txn) (*Grant, error) {
		old, err := t.owned(claim, owner)
		if err != nil {
			return nil, err
		}
		if err := cmp.Or(old.onPath(ordinaryPath), old.inState(program.Reserved)); err != nil {
			return nil, err
		}
		before, err := t.snapshot(old.Record.SnapshotDigest)
		if err != nil {
			return nil, mustExist(err)
		}
		b := snapshot.body
		t.prefetch(r.keys()...)
		err = cmp.Or(checkSameOperation(before.body, b), t.checkUnfenced(b), t.checkUnused(b),
			t.checkUnexpired(b.AdmissionID, b.ExpiresAt), t.checkResources(b, claim.AdmissionID))
		if err != nil {
			return nil, err
		}
		next := old.Record
		next.State, next.Right, next.SupersededBy = StateSuperseded, RightIsReleased, &b.AdmissionID
		if err := t.advance(old, EventSuperseded, next); err != nil {
			return nil, err
		}
		t.aboutAdmission(b.ref(), &snapshot.digest, nil)
		t.log.Digests = append(t.log.Digests, before.digest)
		return t.admit(r, new(held))
	})
}

func checkSameOperation(old, next *Body) error {
	switch {
	case next.AdmissionID == old.AdmissionID:
		return reason.Refuse(OperationConflict, "the successor of %s needs an admission id of its own", old.AdmissionID)
	case next.TenantID != old.TenantID, next.OperationID != old.OperationID, next.IdempotencyKey != old.IdempotencyKey,
		next.CAID != old.CAID, next.ActionDigest != old.ActionDigest, next.EffectRequestDigest != old.EffectRequestDigest,
		next.Provider != old.Provider, next.ExecutorAdapterDigest != old.ExecutorAdapterDigest:
		return reason.Refuse(OperationConflict, "the successor of %s must keep its tenant, operation id, idempotency key, "+
			"action, effect request, provider and executor adapter", old.AdmissionID)
	}
	return nil
}
