// Package ledgertest runs a test on each database that a ledger can live in.
package ledgertest

import (
	"context"
	"database/sql"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/ledger/postgres"
	"github.com/fluxseal/fluxseal/ledger/sqlite"
)

// A Location is a file path or a PostgreSQL URL, as --ledger takes it.
type Location string

// File returns the location of a file ledger that does not exist yet.
func File(t testing.TB) Location { return Location(filepath.Join(t.TempDir(), "ledger.db")) }

// Postgres returns the location of a PostgreSQL ledger that does not exist yet.
func Postgres(t testing.TB) Location { return Location(testenv.Postgres(t)) }

// Each runs a test or benchmark once for each database, with a ledger that does not exist yet.
func Each[T interface {
	testing.TB
	Run(string, func(T)) bool
}](t T, test func(T, Location)) {
	t.Helper()
	t.Run("sqlite", func(t T) { test(t, File(t)) })
	t.Run("postgres", func(t T) { test(t, Postgres(t)) })
}

// IsPostgres tells the two kinds of location apart.
func (at Location) IsPostgres() bool { return postgres.IsURL(string(at)) }

// Another returns a new location of the same kind.
func (at Location) Another(t testing.TB) Location {
	if at.IsPostgres() {
		return Postgres(t)
	}
	return File(t)
}

// Database opens the database at the location.
func (at Location) Database(ctx context.Context, access ledger.Access) (ledger.Database, error) {
	if at.IsPostgres() {
		return postgres.Open(ctx, string(at), access)
	}
	return sqlite.Open(ctx, string(at), access)
}

// Open opens or creates the ledger, until the test ends. Each call stands for another process.
func (at Location) Open(t testing.TB, options ledger.Options) *ledger.Ledger {
	t.Helper()
	db, err := at.Database(t.Context(), ledger.Create)
	if err != nil {
		t.Fatal(err)
	}
	l := ledger.Open(db, options)
	t.Cleanup(func() { l.Close() })
	return l
}

// Exec runs SQL behind the ledger's back. It names the tables {log} and {state}.
func (at Location) Exec(t testing.TB, statements string) {
	t.Helper()
	if at.IsPostgres() {
		statements = strings.NewReplacer("{log}", "fluxseal_log", "{state}", "fluxseal_state").Replace(statements)
		if err := testenv.PostgresExec(string(at), statements); err != nil {
			t.Fatal(err)
		}
		return
	}
	db, err := sql.Open("sqlite", string(at)+"?_busy_timeout=60000")
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	if _, err := db.Exec(strings.NewReplacer("{log}", "log", "{state}", "state").Replace(statements)); err != nil {
		t.Fatal(err)
	}
}
