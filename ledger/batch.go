package ledger

import (
	"bytes"
	"maps"
	"slices"
	"time"
)

// What is remembered between reads: bytes of state, and rows of hashes.
const (
	maxCached       = 8 << 20
	maxCachedHashes = 2048
)

// A snapshot is what is known of the ledger at one size.
type snapshot struct {
	size int64
	// hashes holds the Hashes of the last row, and of others that were used lately.
	hashes map[int64][]byte
	// cache holds stored values; nil is a key known to be absent.
	cache  map[string][]byte
	cached int
}

func (s *snapshot) remember(key string, value []byte) {
	const overhead = 64
	s.cached += len(key) + len(value) + overhead
	s.cache[key] = value
}

// A batch is one database session, and the finished updates that wait for its commit.
type batch struct {
	*snapshot
	session Session
	head    Head
	began   time.Time

	rows   []Row
	writes map[string][]byte

	// err is the first failure of the session, which dooms every update in it.
	err  error
	done chan struct{}
}

func newBatch(session Session, head Head, known *snapshot) *batch {
	if known == nil || known.size != head.Size || !bytes.Equal(known.hashes[head.Size-1], head.Hashes) {
		known = &snapshot{size: head.Size, hashes: map[int64][]byte{head.Size - 1: head.Hashes}, cache: map[string][]byte{}}
	}
	return &batch{
		snapshot: known, session: session, head: head, began: time.Now(),
		writes: map[string][]byte{}, done: make(chan struct{}),
	}
}

func (b *batch) now() time.Time { return b.head.Now.Add(time.Since(b.began)) }

// query runs one read of the session.
func query[T any](b *batch, read func(Session) (T, error)) (result T, err error) {
	if b.err == nil {
		result, b.err = read(b.session)
	}
	return result, b.err
}

// value returns the value of a key as the finished updates left it, if that is known.
func (b *batch) value(key string) (value []byte, known bool) {
	if value, known = b.writes[key]; !known {
		value, known = b.cache[key]
	}
	return value, known
}

// load makes the value of each key known, until the next load that has to read.
func (b *batch) load(keys []string) error {
	var missing []string
	for _, key := range keys {
		if _, known := b.value(key); !known {
			missing = append(missing, key)
		}
	}
	if len(missing) == 0 {
		return b.err
	}
	if b.cached > maxCached {
		b.cache, b.cached = map[string][]byte{}, 0
		return b.load(keys)
	}
	entries, err := query(b, func(s Session) ([]Entry, error) { return s.Get(missing) })
	if err != nil {
		return err
	}
	for _, key := range missing {
		b.remember(key, nil)
	}
	for _, entry := range entries {
		b.remember(entry.Key, present(entry.Value))
	}
	return nil
}

// present keeps an empty value apart from an absent one.
func present(value []byte) []byte {
	if value == nil {
		return []byte{}
	}
	return value
}

// readRows returns the rows with the given ascending numbers, stored or waiting.
func (b *batch) readRows(seqs []int64) ([]Row, error) {
	stored, _ := slices.BinarySearch(seqs, b.head.Size)
	var rows []Row
	if stored > 0 {
		var err error
		if rows, err = query(b, func(s Session) ([]Row, error) { return s.Rows(seqs[:stored]) }); err != nil {
			return nil, err
		}
	}
	for _, seq := range seqs[stored:] {
		rows = append(rows, b.rows[seq-b.head.Size])
	}
	return rows, requireRows(rows, seqs)
}

// readTerms returns the terms of the rows from one number up to another, stored or waiting.
func (b *batch) readTerms(from, to int64) ([]Row, error) {
	rows, err := query(b, func(s Session) ([]Row, error) { return s.Terms(from, to) })
	if err != nil {
		return nil, err
	}
	for seq := max(from, b.head.Size); seq < to; seq++ {
		rows = append(rows, b.rows[seq-b.head.Size])
	}
	return rows, requireRows(rows, span(from, to))
}

func requireRows(rows []Row, seqs []int64) error {
	for i, seq := range seqs {
		if i == len(rows) || rows[i].Seq != seq {
			return damaged("record %d is missing", seq)
		}
	}
	return nil
}

func span(from, to int64) []int64 {
	seqs := make([]int64, 0, max(to-from, 0))
	for seq := from; seq < to; seq++ {
		seqs = append(seqs, seq)
	}
	return seqs
}

// append adds encoded records to the tree, and indexes each segment that they fill.
func (b *batch) append(rows []Row) error {
	for _, row := range rows {
		if err := b.grow(row); err != nil {
			return err
		}
		if b.size%segmentSize == 0 {
			if err := b.indexSegment(b.size/segmentSize - 1); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *batch) commit() {
	defer close(b.done)
	if b.err != nil || len(b.rows) == 0 {
		b.session.Rollback()
		return
	}
	writes := make([]Entry, 0, len(b.writes))
	for _, key := range slices.Sorted(maps.Keys(b.writes)) {
		writes = append(writes, Entry{key, b.writes[key]})
		b.remember(key, b.writes[key])
	}
	b.err = b.session.Commit(b.rows, writes)
}
