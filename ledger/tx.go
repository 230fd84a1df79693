package ledger

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// The sections of the stored state. Callers see only the first.
const (
	statePrefix    = "state/"
	evidencePrefix = "evidence/"
	trustPrefix    = "trust/"
	indexPrefix    = "index/"
	settingsKey    = "ledger/programs"
	signingKeyKey  = "ledger/checkpoint-key"
)

// A Tx is one transaction, for one goroutine, until the function that received it returns.
//
// Writes are held back until the commit, and the transaction's own reads of the state see them.
// A method that writes returns no error: a fault in it fails the transaction.
type Tx struct {
	ctx    context.Context
	ledger *Ledger
	batch  *batch
	now    time.Time
	// writes is nil in a view. A nil value deletes.
	writes  map[string][]byte
	records []Record
	// storedPolicy is the one that [Tx.Policy] returned, which is known to be kept.
	storedPolicy *predicate.Digest
	err          error
}

// Now returns the time of the transaction, in UTC. It was read after any wait for the turn.
func (tx *Tx) Now() time.Time { return tx.now }

// Size returns the number of records in the log, without this transaction's own.
func (tx *Tx) Size() int64 { return tx.batch.size }

// Append adds a record to the log and returns its number. The record must not be changed afterwards.
func (tx *Tx) Append(record Record) int64 {
	record.Version, record.Seq, record.Time = SchemaVersion, tx.Size()+int64(len(tx.records)), tx.now
	record.State = StateChange{}
	if tx.writable() {
		tx.fail(record.complete())
		tx.records = append(tx.records, record)
	}
	return record.Seq
}

func evidenceKey(digest predicate.Digest) string { return evidencePrefix + digest.Hex() }

// Keep stores evidence, once however often it is given, and returns the digest to list in a record.
func (tx *Tx) Keep(evidence []byte) predicate.Digest {
	digest := predicate.DigestOf(evidence)
	tx.put(evidenceKey(digest), evidence)
	return digest
}

// Evidence returns what [Tx.Keep] stored under a digest, or nil.
func (tx *Tx) Evidence(digest predicate.Digest) ([]byte, error) {
	evidence, err := tx.get(evidenceKey(digest))
	if evidence != nil && predicate.DigestOf(evidence) != digest {
		return nil, damaged("the evidence %s has been changed", digest)
	}
	return bytes.Clone(evidence), err
}

func (tx *Tx) fail(err error) { tx.err = cmp.Or(tx.err, err) }

func (tx *Tx) writable() bool {
	if tx.writes == nil {
		tx.fail(reason.Misuse("a view of the ledger cannot write"))
	}
	return tx.writes != nil
}

// finish hands the transaction's work to its batch.
func (tx *Tx) finish() error {
	if err := cmp.Or(tx.err, tx.ctx.Err()); err != nil {
		return err
	}
	if err := tx.requireEvidence(); err != nil {
		return err
	}
	change, err := tx.stateChange()
	if err != nil {
		return err
	}
	if len(tx.records) == 0 {
		if len(tx.writes) == 0 {
			return nil
		}
		tx.Append(Record{Kind: KindState})
	}
	if tx.Size() == 0 {
		tx.put(signingKeyKey, newSigningKey())
		change.Added = appendEntryHash(change.Added, signingKeyKey, tx.writes[signingKeyKey])
	}
	tx.records[len(tx.records)-1].State = change

	rows := make([]Row, len(tx.records))
	for i := range tx.records {
		if rows[i], err = tx.records[i].row(); err != nil {
			return err
		}
	}
	b := tx.batch
	maps.Copy(b.writes, tx.writes)
	b.err = cmp.Or(b.err, b.append(rows))
	return b.err
}

// requireEvidence keeps out of the log a record that could never be exported.
func (tx *Tx) requireEvidence() error {
	listed := map[predicate.Digest]bool{}
	for i := range tx.records {
		for digest := range tx.records[i].kept {
			listed[digest] = true
		}
	}
	if tx.storedPolicy != nil {
		delete(listed, *tx.storedPolicy)
	}
	for digest := range listed {
		if evidence, err := tx.get(evidenceKey(digest)); evidence == nil {
			return cmp.Or[error](err, reason.Misuse("a ledger record lists the evidence or policy %s, which was not kept", digest))
		}
	}
	return nil
}

// stateChange drops the writes that change nothing, and describes the rest.
func (tx *Tx) stateChange() (change StateChange, err error) {
	keys := slices.Sorted(maps.Keys(tx.writes))
	if err := tx.batch.load(keys); err != nil {
		return change, err
	}
	for _, key := range keys {
		before, _ := tx.batch.value(key)
		after := tx.writes[key]
		if (before == nil) == (after == nil) && bytes.Equal(before, after) {
			delete(tx.writes, key)
			continue
		}
		change.Removed = appendEntryHash(change.Removed, key, before)
		change.Added = appendEntryHash(change.Added, key, after)
	}
	return change, nil
}

// entryHashSize is enough against a second preimage, which is what passing off an edit would take.
const entryHashSize = 16

// appendEntryHash appends the hash of an entry of the state, unless the entry is absent.
func appendEntryHash(hashes []byte, key string, value []byte) []byte {
	if value == nil {
		return hashes
	}
	h := sha256.New()
	h.Write(append(binary.BigEndian.AppendUint32(make([]byte, 0, 4+len(key)), uint32(len(key))), key...))
	h.Write(value)
	return h.Sum(hashes)[:len(hashes)+entryHashSize]
}

const damagedPrefix = "the ledger is damaged: "

func damaged(format string, args ...any) error {
	return reason.CannotCheck(Damaged, damagedPrefix+format, args...).
		WithHint("run 'fluxseal ledger check', and restore the ledger from a backup")
}
