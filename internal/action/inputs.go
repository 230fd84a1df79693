// Package action is the GitHub Action, less its YAML: it turns inputs into fluxseal command lines,
// and their JSON into outputs, annotations and a job summary. It decides nothing about a bundle.
//
// An input is only ever one argument, and whatever a result quotes stays text on the runner.
package action

import (
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/reason"
)

// notGiven is the default of the inputs for which an empty value is a mistake.
const notGiven = "(none)"

// An input says what one of the Action's inputs is for, and how it reaches the command line.
type input struct {
	// commands take the input, and requiredBy cannot do without it.
	commands, requiredBy string
	// flag carries the value. It is empty for an operand, and where commands differ.
	flag string
	// list takes a value a line; boolean takes true or false; guarded defaults to notGiven.
	list, boolean, guarded bool
}

func inputs() map[string]input {
	return map[string]input{
		"source-path":       {commands: "validate pack", requiredBy: "validate pack"},
		"output-path":       {commands: "pack"},
		"name":              {commands: "pack", flag: "name"},
		"exclude":           {commands: "validate pack", flag: "exclude", list: true},
		"key":               {commands: "pack sign", flag: "key", guarded: true},
		"keyless":           {commands: "pack sign", flag: "keyless", boolean: true},
		"format":            {commands: "pack sign", flag: "format", list: true},
		"timestamp-url":     {commands: "pack sign", flag: "timestamp"},
		"archive-path":      {commands: "sign verify run", requiredBy: "sign verify"},
		"policy-path":       {commands: "verify", requiredBy: "verify", flag: "policy"},
		"policy-digest":     {commands: "verify", flag: "policy-digest", guarded: true},
		"signature-path":    {commands: "verify", flag: "signature", list: true},
		"expect-name":       {commands: "verify", flag: "expect-name", guarded: true},
		"expect-root":       {commands: "sign verify", flag: "expect-root", guarded: true},
		"extract-path":      {commands: "verify", flag: "extract"},
		"ledger":            {commands: "pack sign verify run", flag: "ledger", guarded: true},
		"plan-path":         {commands: "run", requiredBy: "run"},
		"step":              {commands: "run", requiredBy: "run"},
		"program-path":      {commands: "run"},
		"skip-if-committed": {commands: "run", flag: "skip-if-committed", boolean: true},
	}
}

// variable names the environment variable in which action.yml passes an input.
func variable(name string) string {
	return "FLUXSEAL_INPUT_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

// A request is what the workflow asked for.
type request struct {
	command string
	// values holds each input that was given, and flags those of them that are flags.
	values map[string]string
	flags  []string
}

func readRequest(getenv func(string) string) (request, error) {
	r := request{command: strings.TrimSpace(getenv(variable("command"))), values: map[string]string{}}
	if commands := []string{"validate", "pack", "sign", "verify", "run", "install"}; !slices.Contains(commands, r.command) {
		return request{}, reason.Misuse("the input command is %.40q", r.command).WithHint("use one of %s", strings.Join(commands, ", "))
	}
	all := inputs()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if err := r.add(name, all[name], getenv(variable(name))); err != nil {
			return r, err
		}
	}
	if r.values["key"] != "" && r.values["keyless"] != "" {
		return r, reason.Misuse("the inputs key and keyless exclude each other")
	}
	return r, nil
}

// add checks one input. No message quotes a value, since it could be a secret.
func (r *request) add(name string, in input, value string) error {
	// A YAML block and a pasted secret both tend to end in a line break.
	value = strings.TrimRight(value, "\r\n")
	isFor := func(commands string) bool { return slices.Contains(strings.Fields(commands), r.command) }
	if in.boolean {
		value = strings.ToLower(value)
	}
	if name == "key" && strings.Contains(value, "-----BEGIN") {
		value = "env://" + variable(name)
	}
	switch {
	case value == "" && in.guarded:
		return reason.Misuse("the input %s is empty", name).WithHint("check the secret or output that it names, or leave the input out")
	case value == "" && isFor(in.requiredBy):
		return reason.Misuse("the command %s needs the input %s", r.command, name)
	case value == "", in.guarded && value == notGiven, in.boolean && value == "false":
		return nil
	case !isFor(in.commands):
		return reason.Misuse("the command %s does not take the input %s", r.command, name).WithHint("it is for: %s", in.commands)
	case in.boolean && value != "true":
		return reason.Misuse("the input %s must be true or false", name)
	case !in.list && strings.ContainsAny(value, "\r\n"):
		return reason.Misuse("the input %s has more than one line", name)
	case name == "key" && !namesKey(value):
		return reason.Misuse("the input key is no file, URI or key").WithHint("check the path, or give the key file's text as it is, not in base64")
	}
	r.values[name] = value
	for line := range strings.Lines(value) {
		if line = strings.TrimRight(line, "\r\n"); in.flag != "" && line != "" {
			r.flags = append(r.flags, "--"+in.flag+"="+line)
		}
	}
	return nil
}

// namesKey is false for a secret in a form that is not ours. Taken for a path, it would be quoted
// in an error, and the runner masks no secret that is cut short.
func namesKey(value string) bool {
	_, noFile := os.Stat(value)
	_, noKey := keys.ParsePublicKey([]byte(value))
	return noFile == nil || noKey == nil || strings.Contains(value, "://")
}

// commandLine puts operands after "--", so that none can pass for a flag.
func commandLine(command string, flags []string, operands ...string) []string {
	return slices.Concat(strings.Fields(command), flags, []string{"--"}, operands)
}
