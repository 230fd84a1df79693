package postgres

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/reason"
)

func open(t *testing.T, location string) (*database, *ledger.Ledger) {
	t.Helper()
	db, err := Open(t.Context(), location, ledger.Create)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	return db.(*database), ledger.Open(db, ledger.Options{})
}

func size(t *testing.T, l *ledger.Ledger) int64 {
	t.Helper()
	summary, err := l.Check(t.Context(), ledger.CheckOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return summary.Records
}

var record = ledger.Record{Kind: ledger.KindVerify, Verdict: ledger.Pass}

// The test server's default is to commit asynchronously, which loses the last commits in a crash.
func TestCommitsSurviveAServerCrash(t *testing.T) {
	server := testenv.OwnPostgres(t)
	location := server.Database(t)
	if err := testenv.PostgresExec(location, "ALTER SYSTEM SET wal_writer_delay = '10s'"); err != nil {
		t.Fatal(err)
	}
	if err := testenv.PostgresExec(location, "SELECT pg_reload_conf()"); err != nil {
		t.Fatal(err)
	}
	_, l := open(t, location)
	for range 20 {
		if err := l.Append(t.Context(), record); err != nil {
			t.Fatal(err)
		}
	}
	err := l.Update(t.Context(), func(tx *ledger.Tx) error {
		tx.Append(record)
		return server.Crash()
	})
	if !reason.Is(err, ledger.CommitUnknown) && !reason.Is(err, ledger.Unavailable) {
		t.Fatalf("an update across a crash gave %v", err)
	}
	if err := l.Append(t.Context(), record); !reason.Is(err, ledger.Unavailable) {
		t.Fatalf("an update with no server gave %v", err)
	}
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	if err := l.Append(t.Context(), record); err != nil || size(t, l) != 21 {
		t.Fatalf("after the restart: %v, with %d records", err, size(t, l))
	}
}

func TestASilentWriterLosesItsLock(t *testing.T) {
	location := testenv.Postgres(t)
	db, silent := open(t, location)
	_, other := open(t, location)
	if err := other.Append(t.Context(), record); err != nil {
		t.Fatal(err)
	}
	db.lock = lockStatement(500 * time.Millisecond)
	err := silent.Update(t.Context(), func(tx *ledger.Tx) error {
		tx.Append(record)
		return other.Append(t.Context(), record)
	})
	if err == nil || reason.Of(err).Kind != reason.Unchecked || size(t, other) != 2 {
		t.Fatalf("the silent writer got %v, and the log has %d records", err, size(t, other))
	}
}

func TestLeastPrivileges(t *testing.T) {
	location := testenv.Postgres(t)
	open(t, location)
	target, _ := url.Parse(location)
	as := func(role, grants string) *ledger.Ledger {
		role += strings.TrimPrefix(target.Path, "/")
		sql := "CREATE ROLE {role} LOGIN PASSWORD 'x'; GRANT SELECT ON fluxseal_schema, fluxseal_log, fluxseal_state TO {role};" + grants
		if err := testenv.PostgresExec(location, strings.ReplaceAll(sql, "{role}", role)); err != nil {
			t.Fatal(err)
		}
		target.User = url.UserPassword(role, "x")
		_, l := open(t, target.String())
		return l
	}
	writer := as("writer", "GRANT INSERT ON fluxseal_log TO {role}; GRANT INSERT, UPDATE, DELETE ON fluxseal_state TO {role}")
	auditor := as("auditor", "")
	if err := writer.Append(t.Context(), record); err != nil {
		t.Fatal(err)
	}
	if err := auditor.Append(t.Context(), record); !reason.Is(err, ledger.Unavailable) || size(t, auditor) != 1 {
		t.Fatalf("the auditor's write gave %v", err)
	}
}

// relay forwards to the server at location, and returns the URL to reach it by. Once armed, it
// hangs up in place of passing on the answer to a commit.
func relay(t *testing.T, location string, armed *atomic.Bool) string {
	target, _ := url.Parse(location)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	forward := func(client net.Conn, address string) {
		defer client.Close()
		server, err := net.Dial("tcp", address)
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(server, client)
			server.Close()
		}()
		for answer := make([]byte, 1<<16); err == nil; {
			var n int
			n, err = server.Read(answer)
			if bytes.Contains(answer[:n], []byte("COMMIT\x00")) && armed.CompareAndSwap(true, false) {
				return
			}
			_, _ = client.Write(answer[:n])
		}
	}
	go func(address string) {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go forward(client, address)
		}
	}(target.Host)
	target.Host = listener.Addr().String()
	return target.String()
}

func TestALostAnswerToACommitIsUnknownAndNotRetried(t *testing.T) {
	var armed atomic.Bool
	_, l := open(t, relay(t, testenv.Postgres(t), &armed))
	armed.Store(true)
	calls := 0
	err := l.Update(t.Context(), func(tx *ledger.Tx) error {
		calls++
		tx.Put("spent", []byte("once"))
		return nil
	})
	if !reason.Is(err, ledger.CommitUnknown) || reason.Of(err).Kind != reason.Unchecked || calls != 1 {
		t.Fatalf("got %v after %d calls", err, calls)
	}
	err = l.Update(t.Context(), func(tx *ledger.Tx) error {
		value, err := tx.Get("spent")
		if string(value) != "once" {
			t.Errorf("the next update saw %q", value)
		}
		return err
	})
	if err != nil || size(t, l) != 1 {
		t.Fatalf("got %v, with %d records", err, size(t, l))
	}
}

func TestNoErrorHoldsThePassword(t *testing.T) {
	good, _ := url.Parse(testenv.Postgres(t))
	for _, form := range []string{
		"postgres://fluxseal:SECRET@HOST/test?sslmode=disable",
		"postgres://fluxseal@HOST/test?password=SECRET",
		"postgres://fluxseal:SECRET@HOST/test?sslmode=nonsense",
		"postgres://fluxseal:SECRET@HOST/test?sslmode=require",
		"postgres://fluxseal:SECRET@HOST:port/test",
		"postgres://fluxseal:%zzSECRET@HOST/test",
		"postgres://fluxseal:a SECRET@HOST/test",
		"postgres://fluxseal:1/SECRET@HOST/test",
		"postgres://fluxseal:1?SECRET@HOST/test",
		"postgres://fluxseal:1#SECRET@HOST/test",
		"postgres://fluxseal:a@SECRET@HOST/test",
		"postgres://fluxseal@HOST/test&password=SECRET",
		"postgres://fluxseal@HOST/test?sslmode=disable?password=SECRET",
		"postgres://fluxseal@HOST/test?user=fluxseal;password=SECRET",
		"postgres://fluxseal@HOST/test?password=SECRET&connect_timeout=x",
		"host=127.0.0.1 password=SECRET",
		"host=127.0.0.1 password = 'SECRET",
	} {
		_, err := Open(context.Background(), strings.Replace(form, "HOST", good.Host, 1), ledger.Create)
		if err == nil || strings.Contains(strings.ToUpper(fmt.Sprintf("%+v", *reason.Of(err))), "SECRET") {
			t.Errorf("%s: got %v", form, err)
		}
	}
	if db, _ := open(t, good.String()); strings.Contains(db.Name(), testenv.PostgresPassword) {
		t.Errorf("the name is %s", db.Name())
	}
}
