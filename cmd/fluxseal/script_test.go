package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/fluxseal/fluxseal/internal/testenv"
)

// promptExit spares each process the second for which the race detector would linger.
const promptExit = "atexit_sleep_ms=0"

func TestMain(m *testing.M) {
	os.Setenv("GORACE", promptExit)
	testscript.Main(m, map[string]func(){"fluxseal": main, "sigstore-kms-fluxseal": main})
}

// TestScript runs each transcript in testdata/script as a user would type it. Scripts get a home
// folder and default ledger of their own, $EXAMPLES, $SHARED, and the commands in scriptCommands.
func TestScript(t *testing.T) { testscript.Run(t, scriptParams(t)) }

func scriptParams(t *testing.T) testscript.Params {
	root := testenv.Root(t)
	return testscript.Params{
		Dir:                 filepath.Join("testdata", "script"),
		RequireExplicitExec: true,
		RequireUniqueNames:  true,
		Cmds:                scriptCommands,
		Setup: func(env *testscript.Env) error {
			env.Values[scriptTestKey{}] = env.T()
			env.Setenv("HOME", filepath.Join(env.WorkDir, ".home"))
			env.Setenv("EXAMPLES", filepath.Join(root, "examples"))
			env.Setenv("SHARED", filepath.Join(root, "..", "shared"))
			env.Setenv("FLUXSEAL_PASSWORD", "")
			env.Setenv("COSIGN_PASSWORD", "")
			return os.Mkdir(env.Getenv("HOME"), 0o700)
		},
	}
}

var scriptCommands = map[string]scriptCommand{
	"status":  scriptStatus,
	"needs":   scriptNeeds,
	"copydir": scriptCopyDir,
}

type scriptCommand = func(ts *testscript.TestScript, neg bool, args []string)

type scriptTestKey struct{}

// scriptTest returns the subtest that runs a script.
func scriptTest(ts *testscript.TestScript) testing.TB {
	return ts.Value(scriptTestKey{}).(testing.TB)
}

// scriptStatus is "status N PROGRAM ARG...": exec, wanting exactly that exit status.
func scriptStatus(ts *testscript.TestScript, _ bool, args []string) {
	want, err := strconv.Atoi(args[0])
	ts.Check(err)
	got, err := 0, ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		got, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if got != want {
		ts.Fatalf("exit status %d, want %d", got, want)
	}
}

// scriptNeeds is "needs WHAT...": each is a peer program, or a path that starts with shared/.
func scriptNeeds(ts *testscript.TestScript, _ bool, args []string) {
	for _, what := range args {
		if name, ok := strings.CutPrefix(what, "shared/"); ok {
			testenv.Shared(scriptTest(ts), name)
		} else {
			testenv.Peer(scriptTest(ts), what)
		}
	}
}

// scriptCopyDir is "copydir FROM TO". The copy is writable.
func scriptCopyDir(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(os.CopyFS(ts.MkAbs(args[1]), os.DirFS(ts.MkAbs(args[0]))))
}
