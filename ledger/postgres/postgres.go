// Package postgres keeps a ledger in a PostgreSQL database, shared by any number of hosts.
//
// The ledger is three tables whose names start with fluxseal_, in the connection's search path.
// Writers queue on an advisory lock, and the server supplies the clock. Every commit is synchronous
// whatever the server's default. No error and no name holds the password.
//
// As with libpq, what the URL leaves out comes from the PG* variables and the password file.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/reason"
)

const (
	connectTimeout = 15 * time.Second
	// maxConnections leaves room for long views. All updates share one.
	maxConnections = 16
)

// Values stay whole and uncompressed up to a page, and pages keep room for updates in place.
const schema = `
CREATE TABLE fluxseal_schema (version bigint NOT NULL);
CREATE TABLE fluxseal_log (seq bigint PRIMARY KEY, hashes bytea NOT NULL, terms bytea NOT NULL, record text NOT NULL)
	WITH (toast_tuple_target = 8160);
CREATE TABLE fluxseal_state (key bytea PRIMARY KEY, value bytea NOT NULL) WITH (toast_tuple_target = 8160, fillfactor = 80);
INSERT INTO fluxseal_schema VALUES (%d)`

// Every query here is a walk of a primary key, but a plan made for empty tables would not be.
// The keepalives free the lock of a client whose host vanished in the middle of a message.
const settings = `
SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4`

type database struct {
	pool     *pgxpool.Pool
	name     string
	lock     string
	readOnly bool
	created  bool
}

// IsURL reports whether location starts as a PostgreSQL URL does.
func IsURL(location string) bool {
	return strings.HasPrefix(location, "postgres://") || strings.HasPrefix(location, "postgresql://")
}

// Open opens the ledger in the database that a postgres:// URL names. The database must exist.
func Open(ctx context.Context, location string, access ledger.Access) (ledger.Database, error) {
	config, err := parse(location)
	if err != nil {
		return nil, err
	}
	server := config.ConnConfig
	name := url.URL{
		Scheme: "postgres", User: url.User(server.User),
		Host: net.JoinHostPort(server.Host, strconv.Itoa(int(server.Port))), Path: "/" + server.Database,
	}
	db := &database{name: name.String(), lock: lockStatement(maxSilence), readOnly: access == ledger.ReadOnly}
	if db.pool, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), config); err != nil {
		return nil, db.explain(err)
	}
	if err := db.findTables(ctx, access); err != nil {
		db.pool.Close()
		return nil, db.explain(err)
	}
	return db, nil
}

// parse quotes nothing of a URL that it refuses, since it cannot know which part is the password.
func parse(location string) (*pgxpool.Config, error) {
	malformed := reason.Misuse("the ledger's PostgreSQL URL, or a file or PG* variable that goes with it, cannot be read").
		WithHint("write postgres://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, with any of @ / ? # %% & in a value percent-encoded")
	if !IsURL(location) || spillsPassword(location) {
		return nil, malformed
	}
	config, err := pgxpool.ParseConfig(location)
	if err != nil {
		return nil, malformed
	}
	server := config.ConnConfig
	if server.ConnectTimeout == 0 {
		server.ConnectTimeout = connectTimeout
	}
	server.RuntimeParams["client_encoding"] = "UTF8"
	if server.RuntimeParams["application_name"] == "" {
		server.RuntimeParams["application_name"] = "fluxseal"
	}
	if !strings.Contains(location, "pool_max_conns") {
		config.MaxConns = maxConnections
	}
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, settings)
		return err
	}
	return config, nil
}

// spillsPassword reports whether a password may have ended up in a part of the URL that errors
// quote: after an unescaped delimiter in it, or as an option that is not where options go.
func spillsPassword(location string) bool {
	_, rest, _ := strings.Cut(location, "://")
	if user, host, ok := strings.Cut(rest, "@"); ok {
		if strings.ContainsAny(user, "/?#") || strings.Contains(host, "@") {
			return true
		}
		rest = host
	}
	place, options, _ := strings.Cut(rest, "?")
	for option := range strings.SplitSeq(options, "&") {
		if name, value, _ := strings.Cut(option, "="); !strings.HasSuffix(name, "password") && strings.Contains(strings.ToLower(value), "password=") {
			return true
		}
	}
	return strings.Contains(place, "=")
}

func (db *database) findTables(ctx context.Context, access ledger.Access) error {
	var version int64
	err := db.pool.QueryRow(ctx, selectVersion, pgx.QueryExecModeSimpleProtocol).Scan(&version)
	switch {
	case err == nil:
		return ledger.CheckSchema(db.name, version)
	case sqlState(err) != undefinedTable:
		return err
	case access != ledger.Create:
		return reason.CannotCheck(ledger.NotFound, "there is no ledger in %s", db.name)
	}
	if err := db.create(ctx); err != nil {
		return err
	}
	return db.findTables(ctx, ledger.ReadWrite)
}

// create makes the tables, unless another client gets there first.
func (db *database) create(ctx context.Context) error {
	const creationLock = 0x4658534c_00000000 // "FXSL"; writers lock a table's 32-bit id.
	return pgx.BeginTxFunc(ctx, db.pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, fmt.Sprintf("SELECT %s, pg_advisory_xact_lock(%d)", writerSettings(maxSilence), int64(creationLock))); err != nil {
			return err
		}
		// Unlike a look-up by name, a query of the catalogue sees what was committed during the wait.
		err := tx.QueryRow(ctx, "SELECT NOT EXISTS (SELECT FROM pg_tables WHERE tablename = 'fluxseal_schema' AND schemaname = current_schema())").
			Scan(&db.created)
		if err == nil && db.created {
			_, err = tx.Exec(ctx, fmt.Sprintf(schema, ledger.SchemaVersion))
		}
		return err
	})
}

func (db *database) Name() string { return db.name }

func (db *database) Created() bool { return db.created }

func (db *database) Close() error {
	db.pool.Close()
	return nil
}

const (
	undefinedTable   = "42P01"
	lockNotAvailable = "55P03"
)

func sqlState(err error) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return failure.Code
	}
	return ""
}

// explain turns a failure of the server or the network into an error that names the ledger.
func (db *database) explain(err error) error {
	_, explained := errors.AsType[*reason.Error](err)
	switch {
	case err == nil || explained || errors.Is(err, context.Canceled):
		return err
	case sqlState(err) == lockNotAvailable:
		return reason.CannotCheck(ledger.Unavailable, "another client has held the ledger %s for %v", db.name, ledger.MaxWait).
			WithHint("look for it in pg_stat_activity")
	}
	return reason.CannotCheck(ledger.Unavailable, "cannot use the ledger %s: %s", db.name, oneLine(err))
}

// oneLine keeps the last of the attempts that a connection error lists.
func oneLine(err error) string {
	message := err.Error()
	return strings.TrimSpace(message[strings.LastIndexByte(message, '\n')+1:])
}
