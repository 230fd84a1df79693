package main

import (
	"os/exec"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
)

func init() {
	scriptCommands["postgres"] = scriptPostgres
	scriptCommands["namespaces"] = scriptNamespaces
	scriptCommands["sql"] = scriptSQL
}

// scriptPostgres is "postgres [VARIABLE]": it sets the variable, by default FLUXSEAL_LEDGER, to the
// URL of an empty database, and DB_PASSWORD to the password in it.
func scriptPostgres(ts *testscript.TestScript, _ bool, args []string) {
	ts.Setenv(append(args, "FLUXSEAL_LEDGER")[0], testenv.Postgres(scriptTest(ts)))
	ts.Setenv("DB_PASSWORD", testenv.PostgresPassword)
}

// scriptNamespaces is "namespaces": the rest of the script needs to mount file systems of its own.
func scriptNamespaces(ts *testscript.TestScript, _ bool, _ []string) {
	if exec.Command("unshare", "-rm", "true").Run() != nil {
		testenv.Missing(scriptTest(ts), "user and mount namespaces")
	}
}

// scriptSQL is "sql LEDGER STATEMENTS", with the tables named {log} and {state}.
func scriptSQL(ts *testscript.TestScript, _ bool, args []string) {
	at := ledgertest.Location(args[0])
	if !at.IsPostgres() {
		at = ledgertest.Location(ts.MkAbs(args[0]))
	}
	at.Exec(scriptTest(ts), args[1])
}
