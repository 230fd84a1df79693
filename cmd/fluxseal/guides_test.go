package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fluxseal/fluxseal/internal/testenv"
)

// A shownCommand is a "$ " line of a console block, and the output that the page shows for it.
type shownCommand struct {
	line   string
	output []string
}

func shownCommands(page string) (commands []shownCommand) {
	for _, block := range regexp.MustCompile("(?ms)^```console\n(.*?)^```$").FindAllStringSubmatch(page, -1) {
		for line := range strings.Lines(strings.ReplaceAll(block[1], "\\\n", "")) {
			if command, ok := strings.CutPrefix(line, "$ "); ok {
				commands = append(commands, shownCommand{line: command})
			} else {
				last := &commands[len(commands)-1]
				last.output = append(last.output, strings.TrimSpace(line))
			}
		}
	}
	return commands
}

// followPage types a page's console blocks into one shell. Each line of output shown must come, in
// order, with "…" for any text. A command must fail exactly when the page shows an error.
func followPage(t *testing.T, dir, name string) {
	page, err := os.ReadFile(filepath.Join(testenv.Root(t), name))
	if err != nil {
		t.Fatal(err)
	}
	commands := shownCommands(string(page))
	script := []string{"exec 2>&1", `cosign() { cosign3 "$@"; }`}
	for _, command := range commands {
		script = append(script, command.line+`printf '\0%s\0' $?`)
	}
	argv := testenv.Offline(testenv.Peer(t, "bash"), "-c", strings.Join(script, "\n"))
	shell := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	shell.Dir, shell.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "FLUXSEAL_PASSWORD=typed at the prompt", "GORACE=" + promptExit}
	transcript, err := shell.Output()
	results := strings.Split(string(transcript), "\x00")
	if err != nil || len(commands) == 0 || len(results) != 2*len(commands)+1 {
		t.Fatalf("%s: %d commands gave %q, %v", name, len(commands), transcript, err)
	}
	for i, command := range commands {
		output, status := results[2*i], results[2*i+1]
		var pattern strings.Builder
		for _, line := range command.output {
			pattern.WriteString(`(?s:.*)^\s*` + strings.ReplaceAll(regexp.QuoteMeta(line), "…", ".*") + `$`)
		}
		showsError := strings.Contains(pattern.String(), "error:")
		if !regexp.MustCompile("(?m)"+pattern.String()).MatchString(output) || showsError != (status != "0") {
			t.Fatalf("%s: $ %sexit status %s, output:\n%s\nbut the page shows:\n%s", name, command.line, status, output, strings.Join(command.output, "\n"))
		}
	}
}

// checkoutWithExamples returns a folder that looks enough like a checkout to follow a page in.
func checkoutWithExamples(t *testing.T) string {
	dir := t.TempDir()
	if err := os.CopyFS(filepath.Join(dir, "examples"), os.DirFS(filepath.Join(testenv.Root(t), "examples"))); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestReadme(t *testing.T) {
	t.Parallel()
	followPage(t, checkoutWithExamples(t), "README.md")

	quickstart := exec.CommandContext(t.Context(), testenv.Peer(t, "sh"), filepath.Join(testenv.Root(t), "examples", "quickstart.sh"))
	quickstart.Env = append(os.Environ(), "FLUXSEAL="+testenv.Peer(t, "fluxseal"))
	if output, err := quickstart.CombinedOutput(); err != nil || !strings.Contains(string(output), "[subject_mismatch]") {
		t.Errorf("the quick start: %v\n%s", err, output)
	}
}

// The partner receives what the release engineer made.
func TestGuides(t *testing.T) {
	t.Parallel()
	testenv.Peer(t, "ssh-keygen")
	testenv.Peer(t, "cosign3")
	dir := checkoutWithExamples(t)
	followPage(t, dir, "docs/releasing.md")
	followPage(t, filepath.Join(dir, "out"), "docs/verifying.md")
}
