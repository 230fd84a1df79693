package sqlite

import (
	"context"
	"time"

	lib "modernc.org/sqlite/lib"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/reason"
)

type session struct {
	db *database
	*conn
}

func (db *database) Begin(ctx context.Context, write bool) (ledger.Session, ledger.Head, error) {
	c, err := db.take(ctx)
	if err != nil {
		return nil, ledger.Head{}, db.explain(err)
	}
	s := session{db, c}
	var head ledger.Head
	err = whenFree(ctx, func() (err error) {
		if head, err = s.begin(write); err != nil {
			s.rollback()
		}
		return err
	})
	if err != nil {
		c.close()
		return nil, head, db.explain(err)
	}
	return s, head, nil
}

func (s session) begin(write bool) (head ledger.Head, err error) {
	begin := "BEGIN"
	if write {
		begin = "BEGIN IMMEDIATE"
	}
	if err := s.exec(begin); err != nil {
		return head, err
	}
	// A later release may have upgraded the file since it was opened.
	if err := s.db.checkSchema(s.conn); err != nil {
		return head, err
	}
	head.Now = time.Now()
	err = s.query("SELECT seq, hashes FROM log WHERE seq >= 0 ORDER BY seq DESC LIMIT 1", func(r row) {
		head.Size, head.Hashes = r.int(0)+1, r.bytes(1)
	})
	return head, err
}

func (s session) Get(keys []string) (entries []ledger.Entry, err error) {
	for _, key := range keys {
		err := s.query("SELECT value FROM state WHERE key = ?", func(r row) {
			entries = append(entries, ledger.Entry{Key: key, Value: r.bytes(0)})
		}, []byte(key))
		if err != nil {
			return nil, s.db.explain(err)
		}
	}
	return entries, nil
}

func (s session) Range(from, to string, limit int) (entries []ledger.Entry, err error) {
	// The casts keep an empty bound from being NULL, and the limit from costing a new query plan.
	err = s.query("SELECT key, value FROM state WHERE key >= CAST(? AS BLOB) AND key < ? ORDER BY key LIMIT CAST(? AS INTEGER)",
		func(r row) { entries = append(entries, ledger.Entry{Key: string(r.bytes(0)), Value: r.bytes(1)}) },
		from, []byte(to), int64(limit))
	return entries, s.db.explain(err)
}

func (s session) Rows(seqs []int64) (rows []ledger.Row, err error) {
	for len(seqs) > 0 && err == nil {
		run := 1
		for run < len(seqs) && seqs[run] == seqs[run-1]+1 {
			run++
		}
		err = s.query("SELECT seq, hashes, terms, CAST(record AS BLOB) FROM log WHERE seq BETWEEN ? AND ? ORDER BY seq", func(r row) {
			rows = append(rows, ledger.Row{Seq: r.int(0), Hashes: r.bytes(1), Terms: r.bytes(2), Record: r.bytes(3)})
		}, seqs[0], seqs[run-1])
		seqs = seqs[run:]
	}
	return rows, s.db.explain(err)
}

func (s session) Terms(from, to int64) (rows []ledger.Row, err error) {
	rows = make([]ledger.Row, 0, to-from)
	err = s.query("SELECT seq, terms FROM log WHERE seq >= ? AND seq < ? ORDER BY seq", func(r row) {
		rows = append(rows, ledger.Row{Seq: r.int(0), Terms: r.bytes(1)})
	}, from, to)
	return rows, s.db.explain(err)
}

func (s session) Verify() error {
	var fault string
	err := s.query(`SELECT integrity_check FROM pragma_integrity_check WHERE integrity_check != 'ok'
		UNION ALL SELECT 'a row precedes the first record' FROM log WHERE seq < 0
		UNION ALL SELECT 'a key is out of range' FROM state WHERE key < x'' OR key >= x'ff' LIMIT 1`,
		func(r row) { fault = string(r.bytes(0)) })
	if fault != "" {
		return s.db.damaged(fault)
	}
	return s.db.explain(err)
}

func (s session) Commit(rows []ledger.Row, writes []ledger.Entry) error {
	if err := s.write(rows, writes); err != nil {
		s.close()
		return s.db.explain(err)
	}
	err := s.exec("COMMIT")
	if err == nil {
		s.db.release(s.conn)
		return nil
	}
	s.close()
	if resultCode(err) == lib.SQLITE_FULL {
		return s.db.explain(err)
	}
	// After a failed sync, the commit may yet be on the disk.
	return reason.CannotCheck(ledger.CommitUnknown, "the ledger %s failed while committing: %w", s.db.path, err).
		WithHint("check the disk and its free space, then see with 'fluxseal ledger log' whether the record was written")
}

func (s session) write(rows []ledger.Row, writes []ledger.Entry) (err error) {
	for _, r := range rows {
		if err := s.exec("INSERT INTO log VALUES (?, ?, ?, CAST(? AS TEXT))", r.Seq, r.Hashes, r.Terms, r.Record); err != nil {
			return err
		}
	}
	for _, entry := range writes {
		if entry.Value == nil {
			err = s.exec("DELETE FROM state WHERE key = ?", []byte(entry.Key))
		} else {
			err = s.exec("INSERT INTO state VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value", []byte(entry.Key), entry.Value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s session) Rollback() {
	if err := s.exec("ROLLBACK"); err != nil {
		s.close()
		return
	}
	s.db.release(s.conn)
}
