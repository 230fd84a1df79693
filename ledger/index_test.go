package ledger

import (
	"slices"
	"testing"
)

func FuzzLookUp(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x00\x00\x00\x00\x07\x00\x02\x00\x01\x00\x09"), uint64(7))
	f.Fuzz(func(t *testing.T, bucket []byte, wanted uint64) {
		offsets, _ := lookUp(bucket, term(wanted))
		if len(offsets) > 0 && (!slices.IsSorted(offsets) || slices.Max(offsets) >= segmentSize) {
			t.Fatalf("got offsets %v", offsets)
		}
	})
}
