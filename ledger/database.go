package ledger

import (
	"context"
	"time"

	"github.com/fluxseal/fluxseal/reason"
)

// SchemaVersion is the version of the tables, and of the records and state in them.
const SchemaVersion = 1

// MaxWait is how long a writer waits for its turn before it gives up.
const MaxWait = 2 * time.Minute

// An Access says what opening a database may do to it.
type Access int

const (
	// Create reads and writes, and makes the ledger if there is none.
	Create Access = iota
	// ReadWrite reads and writes a ledger that exists.
	ReadWrite
	// ReadOnly reads a ledger that exists, also on read-only media.
	ReadOnly
)

// A Database stores two tables, the log and the state, and knows nothing of what they mean.
// The packages sqlite and postgres implement it. Its errors are [reason.Unchecked].
type Database interface {
	// Begin starts a session. A writing session waits until it is the only one, among all
	// processes; a reading session sees one snapshot. The context bounds only the wait.
	Begin(ctx context.Context, write bool) (Session, Head, error)
	// Name says where the database is, without any password.
	Name() string
	// Created reports whether opening the database made the ledger.
	Created() bool
	Close() error
}

// A Head is what a session finds when it starts.
type Head struct {
	// Now is the database's clock.
	Now time.Time
	// Size is the number of records, and Hashes those of the last row.
	Size   int64
	Hashes []byte
}

// A Session is one database transaction. It ends with one call of Commit or Rollback.
type Session interface {
	// Get returns the entries that exist among keys, in any order.
	Get(keys []string) ([]Entry, error)
	// Range returns the first limit entries with from <= key < to, in byte order.
	Range(from, to string, limit int) ([]Entry, error)
	// Rows returns the rows that exist among seqs, which are ascending, in order.
	Rows(seqs []int64) ([]Row, error)
	// Terms returns the rows with from <= seq < to, in order, with only Seq and Terms set.
	Terms(from, to int64) ([]Row, error)
	// Verify checks what only the database can: its own structure, and that no row precedes the first.
	Verify() error
	// Commit appends rows, applies writes (a nil value deletes), and returns once all is durable.
	Commit(rows []Row, writes []Entry) error
	Rollback()
}

// A Row is one record as stored.
type Row struct {
	Seq int64
	// Hashes holds the record's leaf hash, then the hash of each subtree that it completes.
	Hashes []byte
	// Terms is what the record is found by.
	Terms  []byte
	Record []byte
}

// An Entry is one key of the state, with its value.
type Entry struct {
	Key   string
	Value []byte
}

// CheckSchema is for a [Database] to refuse a schema version that this release does not know.
func CheckSchema(name string, version int64) error {
	switch {
	case version > SchemaVersion:
		return reason.CannotCheck(NewerSchema, "the ledger %s has schema version %d, which is newer than this release's %d",
			name, version, SchemaVersion).WithHint("upgrade fluxseal; the ledger was left untouched")
	case version < SchemaVersion:
		return reason.CannotCheck(NotALedger, "%s is not a ledger: no release has schema version %d", name, version)
	}
	return nil
}
