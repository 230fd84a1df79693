package admission

import (
	"context"

	"github.com/fluxseal/fluxseal/predicate"
)

// A Fence is an authorization and the program that claimed it.
type Fence struct {
	TenantID, Authorization string
	Program                 predicate.Digest
}

// Fences lists the stored fences, by tenant and authorization.
func (s *Store) Fences(ctx context.Context) ([]Fence, error) {
	return view(ctx, s, func(t *txn) (all []Fence, _ error) {
		for parts, claimant := range fences.key().all(t) {
			all = append(all, Fence{parts[0], "sha256:" + parts[1], *claimant})
		}
		return all, nil
	})
}
