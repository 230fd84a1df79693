package sqlite

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"math/rand/v2"
	"time"

	"modernc.org/sqlite"
	lib "modernc.org/sqlite/lib"

	"github.com/fluxseal/fluxseal/ledger"
)

// A conn is one connection with its prepared statements. It bypasses database/sql, whose pool and
// goroutines would cost more than the statements do.
type conn struct {
	raw        driver.Conn
	statements map[string]statement
}

type statement interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

func (c *conn) prepare(sql string) (statement, error) {
	if prepared, ok := c.statements[sql]; ok {
		return prepared, nil
	}
	prepared, err := c.raw.Prepare(sql)
	if err != nil {
		return nil, err
	}
	c.statements[sql] = prepared.(statement)
	return c.statements[sql], nil
}

func named(args []driver.Value) []driver.NamedValue {
	values := make([]driver.NamedValue, len(args))
	for i, arg := range args {
		values[i] = driver.NamedValue{Ordinal: i + 1, Value: arg}
	}
	return values
}

func (c *conn) exec(sql string, args ...driver.Value) error {
	prepared, err := c.prepare(sql)
	if err == nil {
		_, err = prepared.ExecContext(context.Background(), named(args))
	}
	return err
}

// A row is the columns of one result. Its accessors take whatever type an edit left there.
type row []driver.Value

func (r row) int(i int) int64 {
	n, _ := r[i].(int64)
	return n
}

func (r row) bytes(i int) []byte {
	if text, ok := r[i].(string); ok {
		return []byte(text)
	}
	data, _ := r[i].([]byte)
	return data
}

func (c *conn) query(sql string, each func(row), args ...driver.Value) error {
	prepared, err := c.prepare(sql)
	if err != nil {
		return err
	}
	rows, err := prepared.QueryContext(context.Background(), named(args))
	if err != nil {
		return err
	}
	defer rows.Close()
	for columns := make(row, len(rows.Columns())); ; each(columns) {
		if err := rows.Next(columns); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (c *conn) queryInt(sql string) (n int64, err error) {
	err = c.query(sql, func(r row) { n = r.int(0) })
	return n, err
}

// rollback ends the transaction, if a failure has not ended it already.
func (c *conn) rollback() { _ = c.exec("ROLLBACK") }

func (c *conn) close() error {
	for _, prepared := range c.statements {
		prepared.Close()
	}
	return c.raw.Close()
}

// resultCode returns SQLite's primary result code for an error, or 0.
func resultCode(err error) int {
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		return failure.Code() & 0xff
	}
	return 0
}

func isBusy(err error) bool {
	return resultCode(err) == lib.SQLITE_BUSY || resultCode(err) == lib.SQLITE_PROTOCOL
}

// whenFree repeats an attempt for as long as another connection is in its way. SQLite's own busy
// handler is skipped where it fears a deadlock, and sleeps so long that a busy writer starves the rest.
func whenFree(ctx context.Context, attempt func() error) error {
	const shortest, longest = 200 * time.Microsecond, 10 * time.Millisecond
	deadline := time.Now().Add(ledger.MaxWait)
	for pause := shortest; ; pause = min(2*pause, longest) {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := attempt(); !isBusy(err) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause/2 + rand.N(pause))
	}
}
