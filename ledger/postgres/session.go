package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/reason"
)

// maxSilence is how long either side waits for the other in a transaction. The server then drops
// a writer, and its lock with it.
const maxSilence = 45 * time.Second

const selectVersion = "SELECT coalesce(max(version), 0) FROM fluxseal_schema"

// writerSettings last for one transaction, so they also hold behind a connection pooler.
func writerSettings(silence time.Duration) string {
	return fmt.Sprintf(`set_config('idle_in_transaction_session_timeout', '%d', true), set_config('lock_timeout', '%d', true),
		CASE WHEN current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') THEN set_config('synchronous_commit', 'on', true) END`,
		silence.Milliseconds(), ledger.MaxWait.Milliseconds())
}

// lockStatement waits for the turn to write. Each ledger in a database has a lock of its own.
func lockStatement(silence time.Duration) string {
	return "SELECT " + writerSettings(silence) + ", pg_advisory_xact_lock('fluxseal_log'::regclass::oid::bigint)"
}

type session struct {
	db   *database
	conn *pgxpool.Conn
}

// Begin takes one round trip.
func (db *database) Begin(ctx context.Context, write bool) (ledger.Session, ledger.Head, error) {
	s, head, err := db.begin(ctx, write)
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	return s, head, err
}

func (db *database) begin(ctx context.Context, write bool) (ledger.Session, ledger.Head, error) {
	var head ledger.Head
	if write && db.readOnly {
		return nil, head, db.explain(errors.New("it was opened read-only"))
	}
	ctx, cancel := context.WithTimeout(ctx, ledger.MaxWait+maxSilence)
	defer cancel()
	conn, err := db.pool.Acquire(ctx)
	if err != nil {
		return nil, head, db.explain(err)
	}
	var batch pgx.Batch
	if write {
		// At a stricter level, the snapshot would be taken before the wait for the lock.
		batch.Queue("BEGIN ISOLATION LEVEL READ COMMITTED")
		batch.Queue(db.lock)
	} else {
		batch.Queue("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
	}
	var version int64
	batch.Queue(`SELECT (` + selectVersion + `), clock_timestamp(), coalesce(seq + 1, 0), hashes
		FROM (SELECT) one LEFT JOIN (SELECT seq, hashes FROM fluxseal_log WHERE seq >= 0 ORDER BY seq DESC LIMIT 1) last ON true`).
		QueryRow(func(row pgx.Row) error { return row.Scan(&version, &head.Now, &head.Size, &head.Hashes) })
	if err = conn.SendBatch(ctx, &batch).Close(); err == nil {
		err = ledger.CheckSchema(db.name, version)
	}
	if err != nil {
		conn.Release() // The pool closes a connection that is in a transaction.
		return nil, head, db.explain(err)
	}
	return session{db, conn}, head, nil
}

// patiently returns the context for one exchange. Several updates may share a session, so none of
// them may cancel it.
func patiently() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), maxSilence)
}

func collect[T any](s session, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	ctx, cancel := patiently()
	defer cancel()
	rows, _ := s.conn.Query(ctx, sql, args...) // The rows carry the error.
	results, err := pgx.CollectRows(rows, scan)
	return results, s.db.explain(err)
}

func scanEntry(row pgx.CollectableRow) (entry ledger.Entry, err error) {
	var key []byte
	err = row.Scan(&key, &entry.Value)
	entry.Key = string(key)
	return entry, err
}

func (s session) Get(keys []string) ([]ledger.Entry, error) {
	raw := make([][]byte, len(keys))
	for i, key := range keys {
		raw[i] = []byte(key)
	}
	return collect(s, scanEntry, "SELECT key, value FROM fluxseal_state WHERE key = ANY($1)", raw)
}

func (s session) Range(from, to string, limit int) ([]ledger.Entry, error) {
	return collect(s, scanEntry, "SELECT key, value FROM fluxseal_state WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3",
		[]byte(from), []byte(to), limit)
}

func (s session) Rows(seqs []int64) ([]ledger.Row, error) {
	return collect(s, func(row pgx.CollectableRow) (r ledger.Row, err error) {
		err = row.Scan(&r.Seq, &r.Hashes, &r.Terms, &r.Record)
		return r, err
	}, "SELECT seq, hashes, terms, record FROM fluxseal_log WHERE seq = ANY($1) ORDER BY seq", seqs)
}

func (s session) Terms(from, to int64) ([]ledger.Row, error) {
	return collect(s, func(row pgx.CollectableRow) (r ledger.Row, err error) {
		err = row.Scan(&r.Seq, &r.Terms)
		return r, err
	}, "SELECT seq, terms FROM fluxseal_log WHERE seq >= $1 AND seq < $2 ORDER BY seq", from, to)
}

func (s session) Verify() error {
	faults, err := collect(s, pgx.RowTo[string], `SELECT 'a row precedes the first record' FROM fluxseal_log WHERE seq < 0
		UNION ALL SELECT 'a key is out of range' FROM fluxseal_state WHERE key >= '\xff' LIMIT 1`)
	if len(faults) > 0 {
		return reason.CannotCheck(ledger.Damaged, "the ledger %s is damaged: %s", s.db.name, faults[0]).WithHint("restore it from a backup")
	}
	return err
}

// Commit takes one round trip.
func (s session) Commit(rows []ledger.Row, writes []ledger.Entry) error {
	defer s.conn.Release()
	var batch pgx.Batch
	queueRows(&batch, rows)
	queueWrites(&batch, writes)
	batch.Queue("COMMIT").Exec(func(tag pgconn.CommandTag) error {
		if tag.String() != "COMMIT" {
			return pgx.ErrTxCommitRollback
		}
		return nil
	})
	ctx, cancel := patiently()
	defer cancel()
	err := s.conn.SendBatch(ctx, &batch).Close()
	// A server that is going down says FATAL, and may have committed first.
	failure, answered := errors.AsType[*pgconn.PgError](err)
	if err == nil || answered && failure.SeverityUnlocalized == "ERROR" || errors.Is(err, pgx.ErrTxCommitRollback) {
		return s.db.explain(err)
	}
	return reason.CannotCheck(ledger.CommitUnknown, "lost the ledger %s while committing: %s", s.db.name, oneLine(err)).
		WithHint("see with 'fluxseal ledger log' whether the record was written")
}

func queueRows(batch *pgx.Batch, rows []ledger.Row) {
	var seqs []int64
	var hashes, terms, records [][]byte
	for _, r := range rows {
		seqs, hashes, terms, records = append(seqs, r.Seq), append(hashes, r.Hashes), append(terms, r.Terms), append(records, r.Record)
	}
	batch.Queue(`INSERT INTO fluxseal_log SELECT seq, hashes, terms, convert_from(record, 'UTF8')
		FROM unnest($1::bigint[], $2::bytea[], $3::bytea[], $4::bytea[]) AS new (seq, hashes, terms, record)`, seqs, hashes, terms, records)
}

func queueWrites(batch *pgx.Batch, writes []ledger.Entry) {
	var deleted, keys, values [][]byte
	for _, entry := range writes {
		if entry.Value == nil {
			deleted = append(deleted, []byte(entry.Key))
		} else {
			keys, values = append(keys, []byte(entry.Key)), append(values, entry.Value)
		}
	}
	if deleted != nil {
		batch.Queue("DELETE FROM fluxseal_state WHERE key = ANY($1)", deleted)
	}
	if keys != nil {
		batch.Queue(`INSERT INTO fluxseal_state SELECT * FROM unnest($1::bytea[], $2::bytea[])
			ON CONFLICT (key) DO UPDATE SET value = excluded.value`, keys, values)
	}
}

func (s session) Rollback() {
	defer s.conn.Release()
	ctx, cancel := patiently()
	defer cancel()
	_, _ = s.conn.Exec(ctx, "ROLLBACK") // If this fails, the pool closes the connection.
}
