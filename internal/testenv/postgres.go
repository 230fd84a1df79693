package testenv

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// PostgresPassword is the password in every URL of a test server. No output may hold it.
const PostgresPassword = "hush-7c1e9b42"

// A PostgresServer listens on a loopback port, and ends with the test process however that ends.
type PostgresServer struct {
	bin, dir  string
	port      int
	databases atomic.Int64
	keeper    *exec.Cmd
	// lifeline is the keeper's input.
	lifeline io.WriteCloser
}

var shared struct {
	sync.Once
	server *PostgresServer
	err    error
}

// Postgres returns the URL of a new, empty database on the server that the test process shares.
func Postgres(t testing.TB) string {
	t.Helper()
	bin := postgresBin(t)
	shared.Do(func() { shared.server, shared.err = newPostgres(bin) })
	if shared.err != nil {
		t.Fatal(shared.err)
	}
	return shared.server.Database(t)
}

// OwnPostgres starts a server that the test may stop and start.
func OwnPostgres(t testing.TB) *PostgresServer {
	t.Helper()
	server, err := newPostgres(postgresBin(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.remove)
	return server
}

// PostgresProgram returns the path of one of the programs that come with the server.
func PostgresProgram(t testing.TB, name string) string {
	t.Helper()
	return filepath.Join(postgresBin(t), name)
}

func postgresBin(t testing.TB) string {
	t.Helper()
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1])
	}
	return filepath.Dir(Peer(t, "initdb"))
}

// keeperScript waits for its input to close, which happens when the test process ends, and cleans up.
const keeperScript = `trap '' INT TERM HUP; read -r _; "$0/pg_ctl" stop -D "$1/data" -m immediate; cd /; rm -rf "$1"`

func newPostgres(bin string) (s *PostgresServer, err error) {
	s = &PostgresServer{bin: bin}
	if s.dir, err = os.MkdirTemp("", "fluxseal-postgres-"); err != nil {
		return nil, err
	}
	password := filepath.Join(s.dir, "password")
	if err := errors.Join(os.WriteFile(password, []byte(PostgresPassword), 0o644), handOver(s.dir)); err != nil {
		return nil, err
	}
	s.keeper = s.command("sh", "-c", keeperScript, bin, s.dir)
	if s.lifeline, err = s.keeper.StdinPipe(); err != nil {
		return nil, err
	}
	if err := s.keeper.Start(); err != nil {
		return nil, err
	}
	err = s.run("initdb", "-D", "data", "-U", "fluxseal", "--pwfile", password, "--auth=md5", "--no-sync", "--no-locale", "-E", "UTF8")
	if err == nil {
		err = s.startOnFreePort()
	}
	if err != nil {
		s.remove()
		return nil, err
	}
	return s, nil
}

// startOnFreePort tries again if another process takes the port in between.
func (s *PostgresServer) startOnFreePort() (err error) {
	for range 3 {
		var probe net.Listener
		if probe, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
			return err
		}
		s.port = probe.Addr().(*net.TCPAddr).Port
		probe.Close()
		if err = s.Start(); err == nil {
			break
		}
	}
	return err
}

func (s *PostgresServer) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = s.dir
	detach(cmd)
	return cmd
}

func (s *PostgresServer) run(program string, args ...string) error {
	if output, err := s.command(filepath.Join(s.bin, program), args...).CombinedOutput(); err != nil {
		log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
		return fmt.Errorf("%s: %w\n%s%s", program, err, output, log)
	}
	return nil
}

// Start starts a stopped server. Its default is to commit asynchronously, which a ledger must override.
func (s *PostgresServer) Start() error {
	return s.run("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", fmt.Sprintf(
		"-p %d -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c max_connections=200 -c synchronous_commit=off", s.port))
}

// Crash stops the server without a checkpoint.
func (s *PostgresServer) Crash() error {
	return s.run("pg_ctl", "stop", "-w", "-D", "data", "-m", "immediate")
}

func (s *PostgresServer) remove() {
	s.lifeline.Close()
	_ = s.keeper.Wait() // Nothing can be done about a folder that stays.
}

func (s *PostgresServer) url(database string) string {
	return fmt.Sprintf("postgres://fluxseal:%s@127.0.0.1:%d/%s?sslmode=disable", PostgresPassword, s.port, database)
}

// Database returns the URL of a new, empty database.
func (s *PostgresServer) Database(t testing.TB) string {
	t.Helper()
	name := fmt.Sprintf("test%d", s.databases.Add(1))
	if err := PostgresExec(s.url("postgres"), "CREATE DATABASE "+name); err != nil {
		t.Fatal(err)
	}
	return s.url(name)
}

// PostgresExec runs SQL in the database at url.
func PostgresExec(url, sql string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := pgconn.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return conn.Exec(ctx, sql).Close()
}
