package main

import (
	"errors"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"
	"go.yaml.in/yaml/v3"

	"github.com/fluxseal/fluxseal/internal/testenv"
)

func init() {
	scriptCommands["action"] = scriptAction
	scriptCommands["action-builds"] = scriptActionBuilds
	// "action-secret VARIABLE FILE" sets a variable to the file's contents.
	scriptCommands["action-secret"] = func(ts *testscript.TestScript, _ bool, args []string) {
		ts.Setenv(args[0], ts.ReadFile(args[1]))
	}
	// "action-output NAME VALUE" wants that output of the last action.
	scriptCommands["action-output"] = func(ts *testscript.TestScript, _ bool, args []string) {
		if got := ts.Getenv(outputVariable(args[0])); got != args[1] {
			ts.Fatalf("the output %s is %q, want %q", args[0], got, args[1])
		}
	}
}

func outputVariable(name string) string { return "OUT_" + strings.ReplaceAll(name, "-", "_") }

type actionFile struct {
	Inputs  map[string]struct{ Default string }
	Outputs map[string]struct{ Value string }
	Runs    struct{ Steps []actionStep }
}

type actionStep struct {
	ID, Name, If, Uses, Shell, Run string
	Env                            map[string]string
}

// An actionRunner does for a composite action what GitHub's runner does.
type actionRunner struct {
	ts *testscript.TestScript
	// context holds what expressions can name, such as inputs.key and steps.go.outputs.missing.
	context map[string]string
}

// scriptAction is "action STATUS INPUT=VALUE...": it runs the steps of action.yml in the current
// folder, wanting that exit status. \n in a value is a line break. Afterwards each output is in a
// variable such as $OUT_merkle_root, and the job summary is in the file $GITHUB_STEP_SUMMARY.
func scriptAction(ts *testscript.TestScript, _ bool, args []string) {
	root := testenv.Root(scriptTest(ts))
	testenv.Peer(scriptTest(ts), "bash")
	var action actionFile
	ts.Check(yaml.Unmarshal([]byte(ts.ReadFile(root+"/action.yml")), &action))

	r := actionRunner{ts, map[string]string{}}
	for name, input := range action.Inputs {
		r.context["inputs."+name] = input.Default
	}
	for _, arg := range append([]string{"binary-path=fluxseal"}, args[1:]...) {
		name, value, _ := strings.Cut(arg, "=")
		if _, declared := action.Inputs[name]; !declared {
			ts.Fatalf("action.yml has no input %q", name)
		}
		r.context["inputs."+name] = strings.ReplaceAll(value, `\n`, "\n")
	}
	temp := ts.Getenv("WORK") + "/runner temp"
	ts.Check(os.MkdirAll(temp, 0o700))
	ts.Setenv("RUNNER_TEMP", temp)
	ts.Setenv("GITHUB_ACTIONS", "true")
	ts.Setenv("GITHUB_ACTION_PATH", root)
	ts.Setenv("GITHUB_WORKSPACE", ts.MkAbs("."))

	status := 0
	for _, step := range action.Runs.Steps {
		if status == 0 && r.holds(step.If) {
			status = r.run(step)
		}
	}
	for name, output := range action.Outputs {
		ts.Setenv(outputVariable(name), r.expand(output.Value))
	}
	for name := range r.context {
		if output, ok := strings.CutPrefix(name, "steps.fluxseal.outputs."); ok && action.Outputs[output].Value == "" {
			ts.Fatalf("the step set the output %q, which action.yml does not declare", output)
		}
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}

func (r actionRunner) holds(condition string) bool {
	name, value, ok := strings.Cut(condition, " == ")
	if !ok && condition != "" {
		r.ts.Fatalf("cannot evaluate %q", condition)
	}
	return !ok || "'"+r.context[name]+"'" == value
}

func (r actionRunner) expand(s string) string {
	return regexp.MustCompile(`\$\{\{ \S+ \}\}`).ReplaceAllStringFunc(s, func(expression string) string {
		return r.context[strings.Fields(expression)[1]]
	})
}

func (r actionRunner) run(step actionStep) (status int) {
	ts := r.ts
	if step.Shell != "bash" || strings.Contains(step.Run, "${{") {
		ts.Fatalf("the step %q is not a bash script free of expressions", step.Name)
	}
	file := func(name, content string) string {
		path := ts.Getenv("RUNNER_TEMP") + "/" + name
		ts.Check(os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	for _, name := range []string{"GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY", "GITHUB_PATH"} {
		ts.Setenv(name, file(name, ""))
	}
	var command []string
	for _, name := range slices.Sorted(maps.Keys(step.Env)) {
		command = append(command, name+"="+r.expand(step.Env[name]))
	}
	err := ts.Exec("env", append(command, "bash", "--noprofile", "--norc", "-eo", "pipefail", file("step.sh", step.Run))...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status, err = exit.ExitCode(), nil
	}
	ts.Check(err)

	for rest := ts.ReadFile(ts.Getenv("GITHUB_OUTPUT")); rest != ""; {
		var line string
		line, rest, _ = strings.Cut(rest, "\n")
		name, value, ok := strings.Cut(line, "=")
		if !ok {
			name, value, _ = strings.Cut(line, "<<")
			if value, rest, ok = strings.Cut(rest, "\n"+value+"\n"); !ok {
				ts.Fatalf("the output %q never ends", line)
			}
		}
		r.context["steps."+step.ID+".outputs."+name] = value
	}
	for dir := range strings.Lines(ts.ReadFile(ts.Getenv("GITHUB_PATH"))) {
		ts.Setenv("PATH", strings.TrimSuffix(dir, "\n")+string(os.PathListSeparator)+ts.Getenv("PATH"))
	}
	return status
}

// scriptActionBuilds is "action-builds": it lends the script Go's caches, for the Action's own
// build. With a cold cache that takes minutes, so the release check alone asks for it.
func scriptActionBuilds(ts *testscript.TestScript, _ bool, _ []string) {
	if os.Getenv("FLUXSEAL_TEST_ACTION_BUILD") == "" {
		scriptTest(ts).Skip("set FLUXSEAL_TEST_ACTION_BUILD to have the Action build fluxseal")
	}
	for _, name := range []string{"GOCACHE", "GOMODCACHE", "GOPROXY"} {
		value, err := exec.Command("go", "env", name).Output()
		ts.Check(err)
		ts.Setenv(name, strings.TrimSpace(string(value)))
	}
}
