package predicate

import (
	"math/bits"

	"golang.org/x/mod/sumdb/tlog"
)

// MerkleRoot returns the root of the tree over the files.
func (files Files) MerkleRoot() Digest {
	switch len(files) {
	case 0:
		return DigestOf([]byte{0})
	case 1:
		return files[0].leaf()
	}
	left, right := files.halves()
	return Digest(tlog.NodeHash(tlog.Hash(left.MerkleRoot()), tlog.Hash(right.MerkleRoot())))
}

// siblings returns the hashes that lead from the file at index to the root, lowest first.
func (files Files) siblings(index int) []Digest {
	if len(files) == 1 {
		return nil
	}
	left, right := files.halves()
	if index < len(left) {
		return append(left.siblings(index), right.MerkleRoot())
	}
	return append(right.siblings(index-len(left)), left.MerkleRoot())
}

// halves splits two or more files after the largest power of two that is below their number.
func (files Files) halves() (left, right Files) {
	split := 1 << (bits.Len(uint(len(files)-1)) - 1)
	return files[:split], files[split:]
}

func (f File) leaf() Digest {
	input := make([]byte, 1, 256)
	input = append(append(input, f.Path...), 0)
	return DigestOf(append(input, f.Digest[:]...))
}
