package yaml11

import (
	"fmt"
	"sync/atomic"
)

// The bounds on all the documents that share a [Budget] of scale 1.
const (
	maxTotalDocuments  = 250_000
	maxTotalValues     = 5_000_000
	maxTotalCharacters = 256 << 20
	// maxTotalCopies is lower than the bound on values because a merge, unlike an alias, takes memory.
	maxTotalCopies = 1_000_000
)

// A Budget keeps many small documents, each within bounds, from expanding without end.
// The zero value is unspent. It is safe for concurrent use.
type Budget struct {
	// Scale, if above 1, multiplies every bound.
	Scale int32

	documents, values, characters, copies atomic.Int64
}

// Exceeded reports whether more was loaded than the totals allow.
func (b *Budget) Exceeded() bool {
	return b.documents.Load() > b.scaled(maxTotalDocuments) || b.values.Load() > b.scaled(maxTotalValues) ||
		b.characters.Load() > b.scaled(maxTotalCharacters) || b.copies.Load() > b.scaled(maxTotalCopies)
}

// Excess says what it means that the budget is exceeded.
func (b *Budget) Excess() string {
	return fmt.Sprintf("the documents together are past a limit: %d documents, %d values or %d characters with aliases expanded, or %d values copied by merges",
		b.scaled(maxTotalDocuments), b.scaled(maxTotalValues), b.scaled(maxTotalCharacters), b.scaled(maxTotalCopies))
}

func (b *Budget) scaled(bound int64) int64 { return bound * int64(max(1, b.Scale)) }
