package ledger

import (
	"bytes"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/fluxseal/fluxseal/reason"
)

// Limits on an entry of the state. MaxValue also bounds one piece of evidence.
const (
	MaxKey   = 2048
	MaxValue = 64 << 20
)

// Get returns the value of a key, or nil if there is none. A key may hold any bytes.
func (tx *Tx) Get(key string) ([]byte, error) {
	value, err := tx.get(statePrefix + key)
	return bytes.Clone(value), err
}

// Load reads keys in one round trip, so that [Tx.Get] needs none for them. The commit has to know
// what each write replaces, so it saves another to load the keys that will be written as well.
func (tx *Tx) Load(keys ...string) error {
	// The settings come along for [Tx.Policy], which would otherwise take a round trip of its own.
	stored := append(make([]string, 0, 1+len(keys)), settingsKey)
	for _, key := range keys {
		stored = append(stored, statePrefix+key)
	}
	return tx.load(stored...)
}

// Put sets the value of a key.
func (tx *Tx) Put(key string, value []byte) {
	if len(key) > MaxKey {
		tx.fail(reason.Refuse(reason.LimitExceeded, "a ledger key of %d bytes is past the limit of %d", len(key), MaxKey))
	}
	tx.put(statePrefix+key, value)
}

// Delete removes a key, if it is there.
func (tx *Tx) Delete(key string) {
	if tx.writable() {
		tx.writes[statePrefix+key] = nil
	}
}

// Scan yields the entries whose keys start with prefix, in byte order and in bounded memory. The
// transaction may be used meanwhile; the scan does not see what is written after it began.
// An error ends the sequence.
func (tx *Tx) Scan(prefix string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for entry, err := range tx.scan(statePrefix + prefix) {
			entry.Key = strings.TrimPrefix(entry.Key, statePrefix)
			if !yield(entry, err) {
				return
			}
		}
	}
}

func (tx *Tx) load(keys ...string) error {
	if err := tx.ctx.Err(); err != nil {
		return err
	}
	return tx.batch.load(keys)
}

// get returns a value that must not be changed.
func (tx *Tx) get(key string) ([]byte, error) {
	if value, written := tx.writes[key]; written {
		return value, nil
	}
	if err := tx.load(key); err != nil {
		return nil, err
	}
	value, _ := tx.batch.value(key)
	return value, nil
}

func (tx *Tx) put(key string, value []byte) {
	if len(value) > MaxValue {
		tx.fail(reason.Refuse(reason.LimitExceeded, "a ledger value of %d bytes is past the limit of %d", len(value), MaxValue))
	} else if tx.writable() {
		tx.writes[key] = present(bytes.Clone(value))
	}
}

// scan merges the stored entries with those that wait for the commit.
func (tx *Tx) scan(prefix string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		waiting := map[string][]byte{}
		for _, writes := range []map[string][]byte{tx.batch.writes, tx.writes} {
			for key, value := range writes {
				if strings.HasPrefix(key, prefix) {
					waiting[key] = value
				}
			}
		}
		keys := slices.Sorted(maps.Keys(waiting))
		yieldWaitingUpTo := func(last string) bool {
			for ; len(keys) > 0 && keys[0] <= last; keys = keys[1:] {
				if value := waiting[keys[0]]; value != nil && !yield(Entry{keys[0], bytes.Clone(value)}, nil) {
					return false
				}
			}
			return true
		}
		for entry, err := range tx.scanStored(prefix) {
			if err != nil {
				yield(Entry{}, err)
				return
			}
			_, replaced := waiting[entry.Key]
			if !yieldWaitingUpTo(entry.Key) || !replaced && !yield(entry, nil) {
				return
			}
		}
		yieldWaitingUpTo(prefixEnd(prefix))
	}
}

func (tx *Tx) scanStored(prefix string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for from, limit := prefix, firstPage; ; {
			entries, err := query(tx.batch, func(s Session) ([]Entry, error) { return s.Range(from, prefixEnd(prefix), limit) })
			if err == nil {
				err = tx.ctx.Err()
			}
			if err != nil {
				yield(Entry{}, err)
				return
			}
			size := 0
			for _, entry := range entries {
				size += len(entry.Value)
				if !yield(Entry{entry.Key, present(entry.Value)}, nil) {
					return
				}
			}
			if len(entries) < limit {
				return
			}
			from, limit = entries[limit-1].Key+"\x00", nextPage(limit, size)
		}
	}
}

// Reads go page by page: few rows at first, then more for as long as they are small.
const (
	firstPage    = 16
	maxPage      = 1024
	maxPageBytes = 1 << 20
)

func nextPage(rows, size int) int {
	if size > maxPageBytes {
		return max(rows/2, 1)
	}
	return min(rows*2, maxPage)
}

// prefixEnd returns the first key past all that start with prefix. Stored keys start with a letter.
func prefixEnd(prefix string) string {
	for i := len(prefix) - 1; i >= 0; i-- {
		if prefix[i] != 0xff {
			return prefix[:i] + string([]byte{prefix[i] + 1})
		}
	}
	return "\xff"
}
