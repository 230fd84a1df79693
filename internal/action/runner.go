package action

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"html"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/reason"
)

// maxFindingsShown keeps a summary well under the runner's limit of 1 MiB a step.
const maxFindingsShown = 100

// A fact is one thing to tell of a result: as an output, if it has that name, and in the summary.
type fact struct {
	output, label string
	values        []string
}

func (r *result) facts() []fact {
	var written, counted, ignored []string
	for _, signature := range r.Signatures {
		switch {
		case signature.Counted == nil:
			written = append(written, signature.Path)
		case *signature.Counted:
			counted = append(counted, signature.KeyID)
		default:
			ignored = append(ignored, signature.File+": "+signature.Message)
		}
	}
	var facts []fact
	add := func(output, label string, values ...string) {
		if len(values) > 0 && values[0] != "" {
			facts = append(facts, fact{output, label, values})
		}
	}
	add("verdict", "Verdict", r.verdict())
	add("reason", "Reason", r.Reason)
	add("", "Message", r.Message)
	add("", "Hint", r.Hint)
	// A workflow that carries on after a refusal must find nothing to carry on with.
	if r.status == 0 {
		add("name", "Bundle", r.Name)
		add("archive-path", "Archive", r.Archive)
		add("manifest-path", "Manifest", r.Manifest)
		add("statement-path", "Statement", r.Statement)
		add("signature-path", "Signatures", written...)
		add("merkle-root", "Merkle root", r.MerkleRoot)
		add("archive-digest", "Archive digest", r.ArchiveDigest)
		add("profile", "Profile", r.Profile)
	}
	add("", "Signed by", counted...)
	add("", "Not counted", ignored...)
	add("", "Step", r.Step)
	add("outcome", "Outcome", r.Outcome)
	add("exit-code", "Exit status", strconv.Itoa(r.status))
	return facts
}

// publish hands a result to the runner.
func (j *Job) publish(command string, r *result) error {
	facts := r.facts()
	var log, outputs strings.Builder
	for _, warning := range r.Warnings {
		log.WriteString(j.annotation("warning", "fluxseal", warning))
	}
	for _, finding := range r.Findings {
		log.WriteString(j.annotation("error", r.Reason, finding))
	}
	if r.status != 0 {
		log.WriteString(j.annotation("error", r.Reason, reason.Finding{Message: r.Message, Fix: r.Hint}))
	}
	for _, f := range facts {
		for _, value := range f.values {
			fmt.Fprintf(&log, "%-15s %s\n", f.label, text.Escape(value))
		}
		if f.output != "" {
			// No value can hold a delimiter that is chosen after it.
			fmt.Fprintf(&outputs, "%s<<%[3]s\n%[2]s\n%[3]s\n", f.output, strings.Join(f.values, "\n"), rand.Text())
		}
	}
	_, err := io.WriteString(j.Log, log.String())
	return errors.Join(err, j.appendTo("GITHUB_OUTPUT", outputs.String()), j.appendTo("GITHUB_STEP_SUMMARY", summary(command, facts, r)))
}

// annotation returns a workflow command. It names the file only if the workspace holds it.
func (j *Job) annotation(level, title string, finding reason.Finding) string {
	property := strings.NewReplacer("%", "%25", ":", "%3A", ",", "%2C").Replace
	properties := "title=" + property(text.Escape(cmp.Or(title, "fluxseal")))
	if file, ok := within(j.Getenv("GITHUB_WORKSPACE"), finding.File); ok {
		properties += ",file=" + property(text.Escape(filepath.ToSlash(file)))
		if finding.Line > 0 {
			properties += ",line=" + strconv.Itoa(finding.Line)
		}
	}
	data := func(s string) string { return strings.ReplaceAll(text.Escape(s), "%", "%25") }
	// The log shows only the message, so that names the place as well.
	message := data(finding.String())
	if finding.Fix != "" {
		message += "%0A" + data(finding.Fix)
	}
	return "::" + level + " " + properties + "::" + message + "\n"
}

// within returns the path of an existing file relative to dir, if it lies below it.
func within(dir, path string) (string, bool) {
	if dir == "" || path == "" {
		return "", false
	}
	resolve := func(path string) string {
		path, _ = filepath.Abs(path)
		path, _ = filepath.EvalSymlinks(path) // It is empty on failure, which Rel refuses beside a full path.
		return path
	}
	relative, err := filepath.Rel(resolve(dir), resolve(path))
	return relative, err == nil && relative != "." && filepath.IsLocal(relative)
}

// summary is one block of HTML. Markdown is not read inside such a block until a blank line, which
// escaped text cannot hold, so no input can make a link, an image or a heading.
func summary(command string, facts []fact, r *result) string {
	var out strings.Builder
	row := func(label string, values []string) {
		var cells []string
		for _, value := range values[:min(len(values), maxFindingsShown)] {
			cells = append(cells, "<code>"+html.EscapeString(text.Escape(fmt.Sprintf("%.500s", value)))+"</code>")
		}
		if more := len(values) - len(cells); more > 0 {
			cells = append(cells, fmt.Sprintf("and %d more in the log", more))
		}
		if cells != nil {
			fmt.Fprintf(&out, "<tr><th align=\"left\">%s</th><td>%s</td></tr>\n", label, strings.Join(cells, "<br>"))
		}
	}
	lines := func(findings []reason.Finding) (lines []string) {
		for _, finding := range findings {
			lines = append(lines, finding.String())
		}
		return lines
	}
	fmt.Fprintf(&out, "### %s: %s\n\n<table>\n", strings.TrimSpace("fluxseal "+command), r.verdict())
	for _, f := range facts {
		row(f.label, f.values)
	}
	row("Errors", lines(r.Findings))
	row("Warnings", lines(r.Warnings))
	return out.String() + "</table>\n\n"
}

// appendTo adds to the runner's file that a variable names.
func (j *Job) appendTo(variable, content string) error {
	f, err := os.OpenFile(j.Getenv(variable), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return fmt.Errorf("cannot write to $%s: %w", variable, err)
	}
	_, err = f.WriteString(content)
	return errors.Join(err, f.Close())
}
