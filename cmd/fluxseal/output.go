package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/reason"
)

// An exitError ends the run with a status. Whatever there was to say has been said.
type exitError int

func (e exitError) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// outcome holds the members that open every --json object.
type outcome struct {
	OK       bool             `json:"ok"`
	Reason   reason.Code      `json:"reason,omitzero"`
	Message  string           `json:"message,omitzero"`
	Hint     string           `json:"hint,omitzero"`
	Findings []reason.Finding `json:"findings,omitempty"`
}

// report shows the outcome for one input and returns its [exitError], or nil for a pass.
// With --json it prints result, a struct or nil, also beside an error. Without, it calls show on a pass.
func report[T any](a *app, result *T, err error, show func()) error {
	failure := reason.Of(err)
	switch {
	case a.json:
		line := struct {
			outcome
			Result *T `json:",embed"`
		}{outcome{OK: true}, result}
		if failure != nil {
			line.outcome = outcome{false, failure.Code, failure.Message, failure.Hint, failure.Findings}
		}
		a.printJSON(line)
	case failure != nil:
		a.printError(failure)
	case show != nil:
		show()
	}
	if failure != nil {
		return exitError(failure.Kind)
	}
	return nil
}

// worst joins the results of [report] for several inputs. A refusal is definite, so it comes first.
func worst(results []error) error {
	var first error
	for _, err := range results {
		if errors.Is(err, exitError(reason.Refused)) {
			return err
		}
		first = cmp.Or(first, err)
	}
	return first
}

// finish reports what a command left unreported, and returns the exit status.
func (a *app) finish(err error) int {
	if err == nil && a.writeErr != nil {
		a.json, err = false, a.writeErr
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Path == os.Stdout.Name() && errors.Is(failed, syscall.EPIPE) {
		return int(reason.Unchecked) // A reader such as head has seen enough, and wants no message.
	}
	status, reported := errors.AsType[exitError](err)
	if err != nil && !reported {
		errors.As(report[struct{}](a, nil, err, nil), &status)
	}
	return int(status)
}

// printf writes one line of results. The line is escaped whole, so input in it stays text.
func (a *app) printf(format string, args ...any) {
	a.write([]byte(safeLine(format, args...)))
}

// printJSON writes a value as one line of results.
func (a *app) printJSON(value any) {
	line, err := json.Marshal(value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		a.writeErr = cmp.Or(a.writeErr, err)
		return
	}
	a.write(append(text.EscapeJSON(line), '\n'))
}

// write puts bytes on stdout as they are.
func (a *app) write(data []byte) {
	_, err := a.stdout.Write(data)
	a.writeErr = cmp.Or(a.writeErr, err)
}

// notef writes one escaped line to stderr.
func (a *app) notef(format string, args ...any) {
	_, _ = io.WriteString(a.stderr, safeLine(format, args...)) // There is nowhere left to report a failure.
}

// warn shows warnings on stderr.
func (a *app) warn(warnings ...reason.Finding) {
	for _, warning := range warnings {
		a.printFinding("warning", warning)
	}
}

func (a *app) printError(failure *reason.Error) {
	for _, finding := range failure.Findings {
		a.printFinding("error", finding)
	}
	a.notef("fluxseal: error: %s [%s]", failure.Message, failure.Code)
	if failure.Hint != "" {
		a.notef("fluxseal: hint: %s", failure.Hint)
	}
}

func (a *app) printFinding(level string, finding reason.Finding) {
	a.notef("fluxseal: %s: %s", level, finding)
	if finding.Fix != "" {
		a.notef("  fix: %s", finding.Fix)
	}
}

func safeLine(format string, args ...any) string {
	line := text.Escape(fmt.Sprintf(format, args...))
	// GitHub's runner obeys a line that starts with "::", also after spaces.
	if strings.HasPrefix(strings.TrimLeft(line, " "), "::") {
		line = strings.Replace(line, ":", `\x3a`, 1)
	}
	return line + "\n"
}
