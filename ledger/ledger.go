// Package ledger keeps one tamper-evident log of decisions, and the state that they change.
//
// Open a database with package sqlite or postgres and hand it to [Open]. All work happens in
// [Ledger.Update] or [Ledger.View]. Updates run one after another, across all processes, and an
// update that returned nil is durable.
//
// # The log
//
// A [Record] is one line of JSON, and those bytes are a leaf of an RFC 6962 Merkle tree. A
// [Checkpoint] is the tree's size and root as a signed note (c2sp.org/tlog-checkpoint).
//
// # The state
//
// Beside the log lies an ordered key-value state. The last record of each update names the
// entries that the update removed and added, by hash, so the log vouches for all of the state:
// evidence, the memory of policies, and whatever other packages keep. [Ledger.Check] replays it.
//
// # What this proves
//
// Whoever can write the database owns the ledger, and can rewrite it into another that agrees with
// itself. What they cannot do is make that agree with a checkpoint kept out of their reach.
package ledger

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/fluxseal/fluxseal/policy"
)

// Options are the choices of whoever opens a ledger.
type Options struct {
	// Clock replaces the database's clock. It is read once for each transaction.
	Clock func() time.Time
	// Telemetry receives the AGT events of each audit record, once it is durable.
	Telemetry *slog.Logger
}

// A Ledger is safe for concurrent use.
type Ledger struct {
	db      Database
	options Options
	// parsed is the stored policy that was read last.
	parsed atomic.Pointer[policy.Policy]

	// turn is held by the one update that is running or committing. It guards the fields below.
	turn chan struct{}
	open *batch
	// known is what the last batch knew. Every change appends a record, so it holds for as long
	// as the log ends where it did.
	known *snapshot
}

// Open returns the ledger in db, and takes over closing it.
func Open(db Database, options Options) *Ledger {
	return &Ledger{db: db, options: options, turn: make(chan struct{}, 1)}
}

// Name says where the ledger is. It never holds a password.
func (l *Ledger) Name() string { return l.db.Name() }

// Close closes the database. No transaction may be running.
func (l *Ledger) Close() error { return l.db.Close() }

// View calls read with one snapshot of the ledger. It does not hold up writers.
func (l *Ledger) View(ctx context.Context, read func(*Tx) error) error {
	session, head, err := l.db.Begin(ctx, false)
	if err != nil {
		return err
	}
	defer session.Rollback()
	tx := &Tx{ctx: ctx, ledger: l, batch: newBatch(session, head, nil), now: l.now(head.Now)}
	if err := read(tx); err != nil {
		return err
	}
	return tx.err
}

// Update calls change once, with no other writer at work, and commits what it did unless it
// returns an error. It never retries. After an error nothing was recorded, unless its code is
// [CommitUnknown]. change must be quick, and must not call Update or wait for another to return.
//
// Concurrent updates of one Ledger share a commit, and fail together if that fails.
func (l *Ledger) Update(ctx context.Context, change func(*Tx) error) error {
	select {
	case l.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := l.begin(ctx); err != nil {
		<-l.turn
		return err
	}
	return l.run(ctx, l.open, change)
}

// Append records one record in an update of its own.
func (l *Ledger) Append(ctx context.Context, record Record) error {
	return l.Update(ctx, func(tx *Tx) error {
		tx.Append(record)
		return nil
	})
}

func (l *Ledger) begin(ctx context.Context) error {
	if err := ctx.Err(); err != nil || l.open != nil {
		return err
	}
	session, head, err := l.db.Begin(ctx, true)
	if err != nil {
		return err
	}
	l.open, l.known = newBatch(session, head, l.known), nil
	return nil
}

// run adds one update to the open batch, gives up the turn, and waits for the batch to end.
func (l *Ledger) run(ctx context.Context, b *batch, change func(*Tx) error) (err error) {
	tx := &Tx{ctx: ctx, ledger: l, batch: b, now: l.now(b.now()), writes: map[string][]byte{}}
	// Even a refusal waits, because it may rest on an earlier update that has yet to commit.
	defer func() {
		<-l.turn
		if failure := l.settle(b); failure != nil {
			err = failure
		}
		if err == nil {
			l.emit(ctx, tx.records)
		}
	}()
	if err := change(tx); err != nil {
		return err
	}
	return tx.finish()
}

// settle queues for the turn again, behind the updates that are waiting, so that those join the
// batch before the first of its members to come round commits it.
func (l *Ledger) settle(b *batch) error {
	select {
	case <-b.done:
	case l.turn <- struct{}{}:
		if l.open == b {
			l.open = nil
			if b.commit(); b.err == nil {
				l.known = b.snapshot
			}
		}
		<-l.turn
	}
	return b.err
}

func (l *Ledger) emit(ctx context.Context, records []Record) {
	for i := range records {
		if audit := records[i].Audit; audit != nil {
			audit.Emit(ctx, l.options.Telemetry)
		}
	}
}

func (l *Ledger) now(database time.Time) time.Time {
	if l.options.Clock != nil {
		return l.options.Clock().UTC()
	}
	return database.UTC().Truncate(time.Microsecond)
}
