package plan

import (
	"cmp"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

const head = "program_id: release\ntenant_id: acme\nsubject_id: ci\nobjective: Publish.\nvalid_for: 1h\n"

// full uses every member of a step.
const full = head + `budgets: {uploads: 5}
steps:
  - {id: test, run: [make, test]}
  - id: publish
    run: [sh, publish.sh, "{bundle}"]
    needs: [test]
    max_runs: 2
    repeat: false
    charges: {uploads: 2}
    not_committed_on: [1, 2]
    inputs: [publish.sh, assets]
    env: {STAGE: prod}
    secrets: [TOKEN]
    timeout: 10m
    bundle: {name: acme}
`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantCode(t testing.TB, err error, want reason.Code) {
	t.Helper()
	if want == "" && err != nil || want != "" && !reason.Is(err, want) {
		t.Fatalf("got %v, want the code %q", err, want)
	}
}

func write(dir, name, content string) {
	path := filepath.Join(dir, name)
	must(0, os.MkdirAll(filepath.Dir(path), 0o755))
	must(0, os.WriteFile(path, []byte(content), 0o644))
}

func folderForFull(t testing.TB) string {
	dir := t.TempDir()
	write(dir, "publish.sh", "true\n")
	write(dir, "assets/a/logo", "logo")
	return dir
}

func compile(t testing.TB, dir, text string) (*program.Program, error) {
	p, err := Parse(filepath.Join(dir, "plan.yaml"), []byte(text))
	if err != nil {
		return nil, err
	}
	return p.Compile(t.Context(), Target{Now: time.Date(2030, 3, 1, 9, 0, 0, 0, time.UTC), Audience: "here"})
}

func TestFaultsNameTheirLine(t *testing.T) {
	for _, c := range []struct {
		old, changed, says string
		line               int
	}{
		{"max_runs", "max_run", `no member "max_run"`, 12},
		{"max_runs: 2", "max_runs: 2\n    max_runs: 9", "given twice", 13},
		{"max_runs: 2", "max_runs: 010", "not a whole number", 12},
		{"max_runs: 2", "max_runs:", "has no value", 12},
		{"repeat: false", "repeat: no", "not one of", 13},
		{"[make, test]", "make test", "no shell runs it", 8},
		{"[make, test]", "[]", "names no command", 8},
		{"[make, test]", `[make, "a\0"]`, "zero byte", 8},
		{`"{bundle}"`, "{bundle}", "put quotes around", 10},
		{"    bundle: {name: acme}\n", "", "the step needs a bundle", 10},
		{"{name: acme}", "{}", "bundle takes a name", 20},
		{"{name: acme}", "{name: acme, any: true}", "bundle takes a name", 20},
		{"{name: acme}", "{name: acme, root: sha256:" + strings.Repeat("0", 64) + "}", "all zeros", 20},
		{"[test]", "[tset]", "not a step", 11},
		{"[test]", "[publish]", "needs itself", 11},
		{"[test]", "[test, {step: test, on: not_committed}]", "on: either", 11},
		{"id: publish", "id: test", "taken by another", 9},
		{"{uploads: 2}", "{uploads: 6}", "from 1 to 5", 14},
		{"{uploads: 2}", "{upload: 2}", "not among the plan's budgets", 14},
		{"[1, 2]", "[0]", "from 1 to 255", 15},
		{"{STAGE: prod}", "{TOKEN: x}", "both env and secrets", 17},
		{"[TOKEN]", "[TOKEN=hunter2]", "a variable's name", 18},
		{"10m", "600", "not a length of time", 19},
		{"10m", "1d-23h", "not a length of time", 19},
		{"tenant_id: acme\n", "", "tenant_id is missing", 1},
		{"release", "release 1", "must be 1 to 512", 1},
	} {
		_, err := Parse("plan.yaml", []byte(strings.Replace(full, c.old, c.changed, 1)))
		found := false
		for _, finding := range reason.Of(cmp.Or(err, os.ErrInvalid)).Findings {
			found = found || finding.Line == c.line && strings.Contains(finding.Message, c.says) && !strings.Contains(finding.Message, "hunter2")
		}
		if !found {
			t.Errorf("%q: want %q on line %d, got %+v", c.changed, c.says, c.line, reason.Of(err))
		}
	}
	_, err := compile(t, folderForFull(t), strings.Replace(full, "{id: test,", "{id: test, needs: [publish],", 1))
	if wantCode(t, err, Invalid); !strings.Contains(err.Error(), "publish needs test needs publish") {
		t.Error(err)
	}
}

func TestSpellingIsNotBound(t *testing.T) {
	dir := folderForFull(t)
	want := must(compile(t, dir, full))
	for name, text := range map[string]string{
		"CRLF":   strings.ReplaceAll(full, "\n", "\r\n"),
		"BOM":    "\uFEFF# A comment.\n---\n" + full,
		"UTF-16": must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(full)),
		"respelled": strings.NewReplacer("[1, 2]", "[2, 1]", "publish.sh, assets", "assets, 'publish.sh'", "10m", "600s", "    repeat: false\n", "",
			"[test]", "[{step: test, on: committed}]", "{id: test,", "{id: test, max_runs: 1, inputs: [],").Replace(full),
	} {
		if got, err := compile(t, dir, text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s compiles to another program: %v", name, err)
		}
	}
}

// A program that is signed today must be measured alike by every later release.
func TestMeasurementIsStable(t *testing.T) {
	sum := func(s string) string { return predicate.DigestOf([]byte(s)).Hex() }
	logo := predicate.DigestOf([]byte("logo"))
	want := `{"action_type":"tool.call.1","args":{"input_digests":{"assets":{"folder":"sha256:` + sum("a/logo\x00"+string(logo[:])) +
		`"},"publish.sh":{"file":"sha256:` + sum("true\n") + `"}},"step":{"bundle":{"name":"acme"},` +
		`"charges":[{"amount":1,"budget_id":"runs"},{"amount":2,"budget_id":"uploads"}],"env":{"STAGE":"prod"},"id":"publish",` +
		`"inputs":["assets","publish.sh"],"max_runs":2,"needs":[{"node_id":"test","outcomes":["COMMITTED"]}],"not_committed_on":[1,2],` +
		`"run":["sh","publish.sh","{bundle}"],"secrets":["TOKEN"],"timeout":600000}},"target":"local","tool":"fluxseal.step.1"}`
	compiled := must(compile(t, folderForFull(t), full))
	if got := compiled.Node("publish").Action.ProfileDigest.Hex(); got != sum(want) {
		t.Errorf("the step's digest is %s", got)
	}
	if got := compiled.AuthorizationDigest.Hex(); got != "a8f952dd32162d1a2a41764ce921135afb6722a396075cb15515e81dd0a5f4d8" {
		t.Errorf("the authorization digest is %s", got)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(full)
	f.Add(head + "version: 2\nsteps: [{id: a, run: [b], needs: [{step: c, on: either}]}, {id: c, run: [d], bundle: {any: true}}]")
	f.Fuzz(func(t *testing.T, text string) {
		p, err := Parse("plan.yaml", []byte(text))
		if err != nil {
			if !reason.IsRefusal(err) {
				t.Fatal(err)
			}
			return
		}
		// A plan that parses compiles, but for a cycle. No file that the fuzzer names is read.
		p.Authorization, p.Version, p.Supersedes, p.ValidFrom = "", 0, nil, 0
		for _, step := range p.Steps {
			step.Inputs = nil
		}
		if _, err := p.Compile(t.Context(), Target{Audience: "here"}); err != nil && !strings.Contains(err.Error(), "cycle") {
			t.Fatal(err)
		}
	})
}
