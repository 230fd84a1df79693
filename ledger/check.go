package ledger

import (
	"bytes"
	"cmp"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"math/bits"
	"slices"
	"strings"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// CheckOptions say what a ledger or an export is checked against.
type CheckOptions struct {
	// Checkpoints were made earlier, and kept out of reach of the ledger's writers. With none,
	// a check shows only that the ledger agrees with itself.
	Checkpoints []*Checkpoint
	// Visit, if set, is called with each record in turn, before the check is complete.
	Visit func(*Record)
}

// A Summary says what a check covered.
type Summary struct {
	// Checkpoint is that of the log that was checked. An empty log has none.
	Checkpoint *Checkpoint `json:"checkpoint,omitzero"`
	// Records is fewer than the checkpoint's size only for an export of part of a log.
	Records  int64 `json:"records"`
	Evidence int64 `json:"evidence"`
}

// Check reads the whole ledger, in bounded memory and without holding up writers. It recomputes the
// tree and the index from the records, and requires the state to be what the records say they left.
// It refuses with [CheckpointMismatch] or [Tampered].
func (l *Ledger) Check(ctx context.Context, options CheckOptions) (*Summary, error) {
	var summary *Summary
	err := l.View(ctx, func(tx *Tx) error {
		c := &checker{tx: tx, options: options, state: newMultiset()}
		err := c.run()
		if reason.Is(err, Damaged) && tx.batch.err == nil {
			// The database could be read, so this is a verdict on what it holds.
			err = tampered("%s", strings.TrimPrefix(err.Error(), damagedPrefix))
		}
		if err == nil {
			summary = &c.summary
		}
		return err
	})
	return summary, err
}

func tampered(format string, args ...any) error {
	return reason.Refuse(Tampered, "the ledger was changed behind its log: "+format, args...).
		WithHint("stop relying on it, keep a copy, and compare it with a backup")
}

type checker struct {
	tx      *Tx
	options CheckOptions
	summary Summary
	tree    frontier
	// state holds what the records added, less what they removed and what the database has.
	state *multiset
	// segment holds the terms of the segment so far.
	segment []Row
}

func (c *checker) run() error {
	size := c.tx.Size()
	for _, checkpoint := range c.options.Checkpoints {
		if err := checkpoint.checkReached(size); err != nil {
			return err
		}
	}
	if _, err := query(c.tx.batch, func(s Session) (struct{}, error) { return struct{}{}, s.Verify() }); err != nil {
		return err
	}
	for limit := firstPage; c.tree.size < size; {
		rows, err := c.tx.batch.readRows(span(c.tree.size, min(c.tree.size+int64(limit), size)))
		if err = cmp.Or(err, c.tx.ctx.Err()); err != nil {
			return err
		}
		pageBytes := 0
		for _, row := range rows {
			if err := c.checkRow(row); err != nil {
				return err
			}
			pageBytes += len(row.Record)
		}
		limit = nextPage(limit, pageBytes)
	}
	c.summary.Records = size
	return c.checkState()
}

func (c *checker) checkRow(row Row) error {
	if !bytes.Equal(c.tree.append(row.Record), row.Hashes) {
		return tampered("record %d does not match its hashes", row.Seq)
	}
	record, err := decodeRow(row)
	if err != nil {
		return err
	}
	if !bytes.Equal(record.encodeTerms(), row.Terms) {
		return tampered("record %d does not match its search terms", row.Seq)
	}
	if len(record.State.Added)%entryHashSize != 0 || len(record.State.Removed)%entryHashSize != 0 {
		return tampered("record %d is malformed", row.Seq)
	}
	c.state.add(record.State.Added)
	c.state.remove(record.State.Removed)
	if c.options.Visit != nil {
		c.options.Visit(record)
	}
	for _, checkpoint := range c.options.Checkpoints {
		if checkpoint.Size != c.tree.size {
			continue
		}
		origin, _, err := c.tx.identity()
		if err = cmp.Or(err, checkpoint.checkOrigin(origin)); err != nil {
			return err
		}
		if checkpoint.Root != c.tree.root() {
			return checkpoint.rewritten()
		}
	}
	if c.segment = append(c.segment, Row{Seq: row.Seq, Terms: row.Terms}); len(c.segment) == segmentSize {
		return c.expectIndex()
	}
	return nil
}

// expectIndex adds the index of a full segment to what the state should hold.
func (c *checker) expectIndex() error {
	index, err := buildIndex(c.segment[0].Seq/segmentSize, c.segment)
	for key, value := range index {
		c.state.add(appendEntryHash(nil, key, value))
	}
	c.segment = c.segment[:0]
	return err
}

func (c *checker) checkState() (err error) {
	for entry, err := range c.tx.scanStored("") {
		if err != nil {
			return err
		}
		c.state.remove(appendEntryHash(nil, entry.Key, entry.Value))
		if digest, ok := strings.CutPrefix(entry.Key, evidencePrefix); ok {
			if c.summary.Evidence++; evidenceKey(predicate.DigestOf(entry.Value)) != entry.Key {
				return tampered("the evidence sha256:%s does not match its digest", digest)
			}
		}
	}
	if !c.state.isEmpty() {
		return tampered("its evidence, trust, program state or index is not what the records left, or records were cut off its end")
	}
	if c.summary.Records > 0 {
		c.summary.Checkpoint, err = c.tx.Checkpoint()
	}
	return err
}

// A multiset of entry hashes, in constant space: the sum of their images under a random
// permutation. That is drawn after the ledger was written, so nobody can arrange for edits to cancel.
type multiset struct {
	permutation cipher.Block
	high, low   uint64
	image       [aes.BlockSize]byte
}

func newMultiset() *multiset {
	key := make([]byte, 16)
	rand.Read(key)
	permutation, _ := aes.NewCipher(key) // It fails only for a key of the wrong length.
	return &multiset{permutation: permutation}
}

func (m *multiset) add(hashes []byte) { m.apply(hashes, bits.Add64) }

func (m *multiset) remove(hashes []byte) { m.apply(hashes, bits.Sub64) }

func (m *multiset) apply(hashes []byte, operation func(x, y, carry uint64) (uint64, uint64)) {
	for hash := range slices.Chunk(hashes, entryHashSize) {
		m.permutation.Encrypt(m.image[:], hash)
		var carry uint64
		m.low, carry = operation(m.low, binary.BigEndian.Uint64(m.image[8:]), 0)
		m.high, _ = operation(m.high, binary.BigEndian.Uint64(m.image[:8]), carry)
	}
}

func (m *multiset) isEmpty() bool { return m.high == 0 && m.low == 0 }
