package ledger

import (
	"math/bits"
	"slices"

	"golang.org/x/mod/sumdb/tlog"
)

// A frontier is the right edge of the tree: all that appending needs.
type frontier struct {
	size int64
	// peaks holds the root of each complete subtree, the largest first.
	peaks []tlog.Hash
}

// append adds a leaf and returns its hash, followed by the hash of each subtree that it completes.
func (f *frontier) append(record []byte) []byte {
	hash := tlog.RecordHash(record)
	completed := bits.TrailingZeros64(uint64(f.size + 1))
	hashes := append(make([]byte, 0, (1+completed)*tlog.HashSize), hash[:]...)
	for range completed {
		last := len(f.peaks) - 1
		hash, f.peaks = tlog.NodeHash(f.peaks[last], hash), f.peaks[:last]
		hashes = append(hashes, hash[:]...)
	}
	f.size, f.peaks = f.size+1, append(f.peaks, hash)
	return hashes
}

// root returns the hash of a tree that is not empty (RFC 6962, section 2.1).
func (f *frontier) root() tlog.Hash {
	hash := f.peaks[len(f.peaks)-1]
	for _, peak := range slices.Backward(f.peaks[:len(f.peaks)-1]) {
		hash = tlog.NodeHash(peak, hash)
	}
	return hash
}

func (b *batch) readFrontier() (*frontier, error) {
	var indexes []int64
	for level := bits.Len64(uint64(b.size)) - 1; level >= 0; level-- {
		if count := b.size >> level; count&1 == 1 {
			indexes = append(indexes, tlog.StoredHashIndex(level, count-1))
		}
	}
	peaks, err := b.ReadHashes(indexes)
	return &frontier{b.size, peaks}, err
}

// ReadHashes implements [tlog.HashReader]. A subtree's hash is in the row of its last record.
func (b *batch) ReadHashes(indexes []int64) ([]tlog.Hash, error) {
	levels, seqs := make([]int, len(indexes)), make([]int64, len(indexes))
	for i, index := range indexes {
		level, n := tlog.SplitStoredHashIndex(index)
		levels[i], seqs[i] = level, (n+1)<<level-1
	}
	if b.hashes == nil || len(b.hashes) > maxPage {
		b.hashes = map[int64][]byte{}
	}
	unread := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(seqs))), func(seq int64) bool { return b.hashes[seq] != nil })
	rows, err := b.readRows(unread)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		b.hashes[row.Seq] = row.Hashes
	}
	hashes := make([]tlog.Hash, len(indexes))
	for i, seq := range seqs {
		stored := b.hashes[seq]
		if len(stored) < (levels[i]+1)*tlog.HashSize {
			return nil, damaged("the hashes of record %d are cut short", seq)
		}
		hashes[i] = tlog.Hash(stored[levels[i]*tlog.HashSize:])
	}
	return hashes, nil
}
