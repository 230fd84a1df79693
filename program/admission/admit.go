package admission

import (
	"cmp"
	"context"

	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

const useNewIDs = "ids are never freed; each attempt needs a new admission id, operation id and occurrence id"

// checkNew makes the checks that a new admission must pass on either path.
func (t *txn) checkNew(b *Body) error {
	if b.Supersedes != nil {
		return reason.Refuse(RelationConflict, "the admission %s says that it supersedes another, which a reservation cannot do", b.AdmissionID)
	}
	if err := t.checkUnused(b); err != nil {
		return err
	}
	if operations.key(b.TenantID, b.OperationID).exists(t) {
		return reason.Refuse(OperationExists, "the operation %s has been admitted before", b.OperationID).WithHint(useNewIDs)
	}
	return cmp.Or(t.checkUnexpired(b.AdmissionID, b.ExpiresAt), t.checkRemedy(b), t.checkResources(b, ""))
}

func (t *txn) checkUnused(b *Body) error {
	if admissionKey(b.ref()).exists(t) {
		return reason.Refuse(Exists, "the admission id %s has been used before", b.AdmissionID).WithHint(useNewIDs)
	}
	return nil
}

func (t *txn) checkUnexpired(admissionID string, expiresAt program.Time) error {
	if expiresAt <= t.now {
		return reason.Refuse(Expired, "the admission %s expired at %s, and the ledger's clock says %s", admissionID, expiresAt, t.now)
	}
	return nil
}

func (t *txn) checkRemedy(b *Body) error {
	remedy := b.RemedyFor
	if remedy == nil {
		return nil
	}
	conflict := func(why string) error {
		return reason.Refuse(RelationConflict, "the admission %s cannot be a remedy for %s: %s", b.AdmissionID, remedy.AdmissionID, why)
	}
	if remedy.TenantID != b.TenantID {
		return conflict("that is another tenant's")
	}
	a := admissionKey(Ref{remedy.TenantID, remedy.AdmissionID}).get(t)
	if a == nil || a.Record.SnapshotDigest != remedy.SnapshotDigest {
		return reason.Refuse(RelationNotFound, "there is no admission %s with the snapshot %s to remedy", remedy.AdmissionID, remedy.SnapshotDigest)
	}
	snapshot, err := t.snapshot(remedy.SnapshotDigest)
	if err != nil {
		return mustExist(err)
	}
	switch target := snapshot.body; {
	case a.Record.Right != RightIsConsumed:
		return conflict("that never began")
	case remedy.OperationID != target.OperationID,
		remedy.CAID != nil && *remedy.CAID != target.CAID,
		remedy.ActionDigest != nil && *remedy.ActionDigest != target.ActionDigest:
		return conflict("that has another operation or action than remedy_for says")
	case b.OperationID == target.OperationID || b.CAID == target.CAID:
		return conflict("a remedy must be another operation and another action")
	}
	return nil
}

// checkResources takes what the admission being replaced holds, if there is one, for free.
func (t *txn) checkResources(b *Body, replaced string) error {
	for _, r := range b.Resources {
		if r.Kind != KindCounter {
			if holder := holderKey(b.TenantID, r).get(t); holder != nil && *holder != replaced {
				return reason.Refuse(ResourceConflict, "the %s %s is held by the admission %s", r.Kind, r.ID, *holder)
			}
		} else if head := counters.key(b.TenantID, r.ID).get(t); head == nil {
			return reason.Refuse(ResourceConflict, "the counter %s has not been provisioned", r.ID)
		} else if *head != *r.ExpectedValue {
			return reason.Refuse(ResourceConflict, "the counter %s is at %d, not at %d", r.ID, *head, *r.ExpectedValue)
		}
	}
	return nil
}

// admit writes the first revision of an admission into h, which has its program and node if any.
func (t *txn) admit(r *reservation, h *held) (*Grant, error) {
	b := r.snapshot.body
	h.admitted = &admitted{Link: r.link, Authorization: b.authorization(), ExpiresAt: b.ExpiresAt}
	first := Record{
		Format: RecordFormat, TenantID: b.TenantID, AdmissionID: b.AdmissionID, OperationID: b.OperationID, SnapshotDigest: r.snapshot.digest,
		State: program.Reserved, Right: RightIsReserved, ProviderAttempt: NotEntered, OwnerDigest: r.owner, CreatedAt: t.now,
	}
	if h.program != nil {
		first.CreatedAt = max(t.now, h.program.RegisteredAt)
	}
	first.UpdatedAt = first.CreatedAt
	for _, resource := range b.Resources {
		first.Resources = append(first.Resources, HeldResource{Resource: resource.clone()})
	}
	if err := t.advance(h, EventReserved, first); err != nil {
		return nil, err
	}
	t.tx.Put(string(snapshots.key(r.snapshot.digest.Hex())), r.snapshot.canonical)
	operations.key(b.TenantID, b.OperationID).put(t, b.AdmissionID)
	return h.grant(r.token, &facts{r.snapshot, r.link}, ""), nil
}

// ProvisionCounter creates a monotonic counter at a value, or moves one forward to it. A counter
// never goes back: that is refused with [ResourceConflict].
func (s *Store) ProvisionCounter(ctx context.Context, tenantID, resourceID string, value int64) error {
	var f faults
	f.id("tenant_id", tenantID)
	f.id("resource_id", resourceID)
	if f.integer("the counter's value", value, MaxCounter); f.first != nil {
		return f.first
	}
	return s.update(ctx, "provision-counter", func(t *txn) error {
		t.log.Subject, t.detail.TenantID, t.detail.Counter = resourceID, tenantID, &value
		counter := counters.key(tenantID, resourceID)
		if head := counter.get(t); head != nil && *head > value {
			return reason.Refuse(ResourceConflict, "the counter %s is at %d, and cannot go back to %d", resourceID, *head, value)
		}
		counter.put(t, value)
		return nil
	})
}
