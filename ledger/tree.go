package ledger

import (
	"math/bits"
	"slices"

	"golang.org/x/mod/sumdb/tlog"
)

// A frontier is the right edge of a tree that is rebuilt from its leaves alone.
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

// grow adds a row to the tree. Most rows need no stored hash but the last row's.
func (b *batch) grow(row Row) error {
	hashes, err := tlog.StoredHashes(row.Seq, row.Record, b)
	if err != nil {
		return err
	}
	row.Hashes = make([]byte, 0, len(hashes)*tlog.HashSize)
	for _, hash := range hashes {
		row.Hashes = append(row.Hashes, hash[:]...)
	}
	b.rows = append(b.rows, row)
	b.size, b.hashes[row.Seq] = b.size+1, row.Hashes
	return nil
}

// ReadHashes implements [tlog.HashReader]. A subtree's hash is in the row of its last record.
func (b *batch) ReadHashes(indexes []int64) ([]tlog.Hash, error) {
	levels, seqs := make([]int, len(indexes)), make([]int64, len(indexes))
	for i, index := range indexes {
		level, n := tlog.SplitStoredHashIndex(index)
		levels[i], seqs[i] = level, (n+1)<<level-1
	}
	if len(b.hashes) > maxCachedHashes {
		b.hashes = map[int64][]byte{b.size - 1: b.hashes[b.size-1]}
	}
	unread := slices.DeleteFunc(slices.Clone(seqs), func(seq int64) bool { return b.hashes[seq] != nil })
	slices.Sort(unread)
	rows, err := b.readRows(slices.Compact(unread))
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
