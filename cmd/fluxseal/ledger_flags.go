package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/ledger/postgres"
	"github.com/fluxseal/fluxseal/ledger/sqlite"
	"github.com/fluxseal/fluxseal/reason"
)

// ledgerFlags choose the ledger. The zero value heeds only the environment.
type ledgerFlags struct {
	location, telemetry string
	off                 bool
	// required is set for a command that has no --no-ledger.
	required bool

	opened        *ledger.Ledger
	telemetryFile *os.File
}

// add gives a command that can do without a ledger all three flags.
func (f *ledgerFlags) add(cmd *cobra.Command) {
	f.addRequired(cmd)
	f.required = false
	cmd.Flags().BoolVar(&f.off, "no-ledger", false, "record nothing, and go without the ledger's memory of revoked keys")
	cmd.MarkFlagsMutuallyExclusive("ledger", "no-ledger")
	cmd.MarkFlagsMutuallyExclusive("telemetry", "no-ledger")
}

// addRequired gives --ledger and --telemetry to a command that must write to a ledger.
func (f *ledgerFlags) addRequired(cmd *cobra.Command) {
	f.addLocation(cmd)
	cmd.Flags().StringVar(&f.telemetry, "telemetry", "", "append the AGT events of each recorded decision to `FILE`, as JSON Lines")
}

// addLocation gives a command --ledger alone.
func (f *ledgerFlags) addLocation(cmd *cobra.Command) {
	f.required = true
	// An unset variable in a script must not send the record, and the check for revoked keys, elsewhere.
	cmd.Flags().Func("ledger", "the ledger, a `FILE` or postgres:// URL (default $FLUXSEAL_LEDGER, or a file in your state folder)",
		func(location string) error {
			if f.location = location; location == "" {
				return errors.New("it is empty")
			}
			return nil
		})
}

// open returns the ledger, or nil with --no-ledger. The caller must defer close.
func (f *ledgerFlags) open(ctx context.Context, a *app, access ledger.Access) (*ledger.Ledger, error) {
	if f.off {
		return nil, nil
	}
	db, err := f.openDatabase(ctx, access)
	if err != nil {
		return nil, f.explain(err)
	}
	if db.Created() {
		a.notef("fluxseal: created the ledger %s", db.Name())
	}
	var options ledger.Options
	if f.telemetry != "" {
		if f.telemetryFile, err = openTelemetry(f.telemetry, db.Name()); err != nil {
			db.Close()
			return nil, err
		}
		options.Telemetry = slog.New(slog.NewJSONHandler(telemetryWriter{a, f.telemetryFile}, nil))
	}
	f.opened = ledger.Open(hintedDatabase{db, f}, options)
	return f.opened, nil
}

// close closes what open opened. All that was reported is durable already.
func (f *ledgerFlags) close() {
	if f.opened != nil {
		f.opened.Close()
	}
	if f.telemetryFile != nil {
		f.telemetryFile.Close()
	}
}

func (f *ledgerFlags) openDatabase(ctx context.Context, access ledger.Access) (ledger.Database, error) {
	location := cmp.Or(f.location, os.Getenv("FLUXSEAL_LEDGER"))
	switch {
	case postgres.IsURL(location):
		return postgres.Open(ctx, location, access)
	case looksLikeConnectionString(location):
		// Taken for a path, it would make a fresh ledger and print its name, password and all.
		return nil, reason.Misuse("the ledger's location is neither a file nor a URL that starts with postgres://").
			WithHint("write postgres://USER:PASSWORD@HOST:PORT/DATABASE, or start a file's name with ./")
	case location == "":
		dir, err := stateDir()
		if err != nil {
			return nil, reason.CannotCheck(ledger.Unavailable, "there is no folder for the default ledger: %w", err)
		}
		location = filepath.Join(dir, "fluxseal", "ledger.db")
	}
	return sqlite.Open(ctx, location, access)
}

func looksLikeConnectionString(location string) bool {
	if filepath.IsAbs(location) || strings.HasPrefix(location, "./") {
		return false
	}
	location = strings.ToLower(location)
	if login, _, ok := strings.Cut(location, "@"); ok && strings.Contains(login, ":") {
		return true
	}
	for _, sign := range []string{"://", "postgres:", "postgresql:", ":memory:", "password=", "host=", "dbname=", "service="} {
		if strings.Contains(strings.ReplaceAll(location, " ", ""), sign) {
			return true
		}
	}
	return false
}

// refuseStrayURL stops a database URL that is anywhere but after --ledger, where an error or a
// record would quote it, password and all.
func refuseStrayURL(args []string) error {
	for i, arg := range args {
		flag, value, joined := strings.Cut(arg, "=")
		if !joined || !strings.HasPrefix(flag, "-") {
			flag, value = args[max(i-1, 0)], arg
		}
		if postgres.IsURL(value) && flag != "--ledger" {
			return reason.Misuse("a PostgreSQL URL is out of place on the command line").WithHint("give it as --ledger URL, or in FLUXSEAL_LEDGER")
		}
	}
	return nil
}

func stateDir() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return dir, nil
	}
	switch runtime.GOOS {
	case "windows":
		return os.UserCacheDir() // %LocalAppData%, which does not roam.
	case "darwin":
		return os.UserConfigDir()
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state"), err
}

// explain adds the ways out to a ledger's failure that names none.
func (f *ledgerFlags) explain(err error) error {
	failure := reason.Of(err)
	switch {
	case failure == nil || failure.Hint != "" || failure.Code == reason.Interrupted:
		return err
	case failure.Code == ledger.NotFound:
		return failure.WithHint("name the right one with --ledger, or make one with 'fluxseal ledger init --policy FILE'")
	case f.required:
		return failure.WithHint("put that right, or name another ledger with --ledger")
	}
	return failure.WithHint("put that right, name another ledger with --ledger, or go without a record with --no-ledger")
}

// A hintedDatabase names the flags when writing fails, wherever in the library that is.
type hintedDatabase struct {
	ledger.Database
	flags *ledgerFlags
}

func (db hintedDatabase) Begin(ctx context.Context, write bool) (ledger.Session, ledger.Head, error) {
	session, head, err := db.Database.Begin(ctx, write)
	return hintedSession{session, db.flags}, head, db.flags.explain(err)
}

type hintedSession struct {
	ledger.Session
	flags *ledgerFlags
}

func (s hintedSession) Commit(rows []ledger.Row, writes []ledger.Entry) error {
	return s.flags.explain(s.Session.Commit(rows, writes))
}

func openTelemetry(path, ledgerName string) (*os.File, error) {
	if err := refuseLedgerAsOutput(path, ledgerName); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
}

func refuseLedgerAsOutput(path, ledgerName string) error {
	output, err := os.Stat(path)
	for _, suffix := range []string{"", "-wal", "-shm"} {
		if part, _ := os.Stat(ledgerName + suffix); err == nil && os.SameFile(output, part) {
			return reason.Misuse("%s is the ledger itself, and cannot take output", path)
		}
	}
	return nil
}

// A telemetryWriter warns of events that were lost, which slog would keep quiet about. The decision
// is in the ledger by then, so it stands.
type telemetryWriter struct {
	app  *app
	file *os.File
}

func (w telemetryWriter) Write(event []byte) (int, error) {
	n, err := w.file.Write(event)
	if err != nil {
		w.app.warn(reason.Finding{Message: "a telemetry event was lost: " + err.Error()})
	}
	return n, err
}
