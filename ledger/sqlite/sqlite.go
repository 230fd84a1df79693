// Package sqlite keeps a ledger in one file, shared by any number of processes on one host.
//
// The file is an SQLite database with a write-ahead log, synced at every commit. While it is open,
// and after a crash, the files PATH-wal and PATH-shm belong to it; the last process to close it
// folds them in. It must be on a local file system. Nothing else in the process may open and close
// these files meanwhile, because POSIX would drop SQLite's locks with them.
//
// Opening a ledger changes modernc.org/sqlite for the whole process. It uses fdatasync, as C builds
// of SQLite do, and on Linux it locks database files in a way that outlasts such a stray close.
package sqlite

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"modernc.org/sqlite"
	lib "modernc.org/sqlite/lib"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/ledger"
)

// applicationID is "FXSL". It marks the file as a ledger.
const applicationID = 0x4658534c

// The state has row ids so that new values are written side by side, and only their keys scatter.
const schema = `
CREATE TABLE log (seq INTEGER PRIMARY KEY, hashes BLOB NOT NULL, terms BLOB NOT NULL, record TEXT NOT NULL);
CREATE TABLE state (key BLOB NOT NULL UNIQUE, value BLOB NOT NULL);
PRAGMA application_id = %d;
PRAGMA user_version = %d;`

const settings = `
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA trusted_schema = OFF;
PRAGMA cache_size = -16384;
PRAGMA journal_size_limit = 67108864;`

type database struct {
	path    string
	access  ledger.Access
	created bool
	// options are those of the URI that connections are opened with.
	options string

	mu     sync.Mutex
	idle   []*conn
	closed bool
}

// Open opens the ledger in a file. A new file, and any folder made for it, is private to the user.
// A file that holds anything but a ledger of a known version is refused and left as it is.
func Open(ctx context.Context, path string, access ledger.Access) (ledger.Database, error) {
	_, _ = sqlite.Fdatasync(true)  // Where there is none, fsync does the same.
	_, _ = sqlite.OFDLocking(true) // Where there are none, POSIX locks remain.
	db := &database{path: path, access: access, options: "mode=rw"}
	if err := db.open(ctx); err != nil {
		return nil, db.explain(err)
	}
	return db, nil
}

func (db *database) open(ctx context.Context) (err error) {
	if db.path, err = filepath.Abs(db.path); err != nil {
		return err
	}
	if err := db.findFile(); err != nil {
		return err
	}
	c, err := db.connect(ctx)
	if db.access == ledger.ReadOnly && (errors.Is(err, fs.ErrPermission) || isReadOnly(err)) {
		db.options = db.withoutLocks()
		c, err = db.connect(ctx)
	}
	if err == nil {
		db.release(c)
	}
	return err
}

// creating keeps one goroutine from closing a new file that another has already locked.
var creating sync.Mutex

func (db *database) findFile() error {
	creating.Lock()
	defer creating.Unlock()
	info, err := os.Stat(db.path)
	switch {
	case err == nil && (!info.Mode().IsRegular() || info.Size() == 1): // SQLite takes one byte for none.
		return db.notALedger()
	case !errors.Is(err, fs.ErrNotExist):
		return err
	case db.access != ledger.Create:
		return db.notFound()
	}
	dir := filepath.Dir(db.path)
	if err := makeDir(dir); err != nil {
		return err
	}
	f, err := os.OpenFile(db.path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(f.Close(), files.SyncDir(dir))
}

// makeDir is [os.MkdirAll], made durable.
func makeDir(dir string) error {
	parent := filepath.Dir(dir)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := makeDir(parent); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return files.SyncDir(parent)
}

// withoutLocks returns the options for reading where no side file can be made.
func (db *database) withoutLocks() string {
	path, _ := filepath.EvalSymlinks(db.path)
	if _, err := os.Stat(path + "-wal"); err != nil {
		return "mode=ro&immutable=1"
	}
	if _, err := os.Stat(path + "-shm"); err == nil {
		return "mode=ro"
	}
	// In exclusive mode, the index of the write-ahead log is kept in memory.
	vfs := "unix-none"
	if filepath.Separator == '\\' {
		vfs = "win32-none"
	}
	return "mode=ro&vfs=" + vfs + "&_pragma=locking_mode(EXCLUSIVE)"
}

func isReadOnly(err error) bool {
	return resultCode(err) == lib.SQLITE_READONLY || resultCode(err) == lib.SQLITE_CANTOPEN
}

func (db *database) connect(ctx context.Context) (*conn, error) {
	uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(db.path), "/"), RawQuery: db.options + "&_error_rc=1"}
	raw, err := new(sqlite.Driver).Open(uri.String())
	if err != nil {
		return nil, err
	}
	c := &conn{raw: raw, statements: map[string]statement{}}
	if err := whenFree(ctx, func() error { return db.setUp(c) }); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (db *database) setUp(c *conn) error {
	// Reading a write-protected file would leave write-protected side files, in later writers' way.
	protected, err := c.raw.(interface{ IsReadOnly(string) (bool, error) }).IsReadOnly("main")
	if err != nil {
		return err
	}
	if protected && db.options == "mode=rw" {
		return fmt.Errorf("the file is read-only: %w", fs.ErrPermission)
	}
	if err := c.exec(settings); err != nil {
		return err
	}
	id, err := c.queryInt("PRAGMA application_id")
	if err != nil {
		return err
	}
	if id != applicationID {
		if err := db.create(c); err != nil {
			return err
		}
	}
	if err := db.checkSchema(c); err != nil {
		return err
	}
	if db.access == ledger.ReadOnly {
		return c.exec("PRAGMA query_only = ON")
	}
	// A copy made with VACUUM INTO has lost the mode.
	return c.exec("PRAGMA journal_mode = WAL")
}

func (db *database) checkSchema(c *conn) error {
	version, err := c.queryInt("PRAGMA user_version")
	if err != nil {
		return err
	}
	return ledger.CheckSchema(db.path, version)
}

// create makes the tables in an empty database, unless another process gets there first.
func (db *database) create(c *conn) error {
	if needed, err := db.needsTables(c); !needed {
		return err
	}
	if db.access != ledger.Create {
		return db.notFound()
	}
	if err := c.exec("PRAGMA journal_mode = WAL"); err != nil {
		return err
	}
	if err := c.exec("BEGIN IMMEDIATE"); err != nil {
		return err
	}
	defer c.rollback()
	if needed, err := db.needsTables(c); !needed {
		return err
	}
	err := c.exec(fmt.Sprintf(schema+"COMMIT", applicationID, ledger.SchemaVersion))
	db.created = err == nil
	return err
}

func (db *database) needsTables(c *conn) (bool, error) {
	var id, contents int64
	err := c.query("SELECT application_id, user_version != 0 OR EXISTS (SELECT 1 FROM sqlite_schema) FROM pragma_application_id, pragma_user_version",
		func(r row) { id, contents = r.int(0), r.int(1) })
	switch {
	case err != nil || id == applicationID:
		return false, err
	case id != 0 || contents != 0:
		return false, db.notALedger()
	}
	return true, nil
}

// take returns the connection that was used last, whose cache is warm, or a new one.
func (db *database) take(ctx context.Context) (*conn, error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.closed {
		return nil, fs.ErrClosed
	}
	if len(db.idle) == 0 {
		return db.connect(ctx)
	}
	c := db.idle[len(db.idle)-1]
	db.idle = db.idle[:len(db.idle)-1]
	return c, nil
}

func (db *database) release(c *conn) {
	const maxIdle = 4
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.closed || len(db.idle) == maxIdle {
		c.close()
		return
	}
	db.idle = append(db.idle, c)
}

func (db *database) Name() string { return db.path }

func (db *database) Created() bool { return db.created }

func (db *database) Close() (err error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	for _, c := range db.idle {
		err = errors.Join(err, c.close())
	}
	db.idle, db.closed = nil, true
	return db.explain(err)
}
