package plan

import (
	"cmp"
	"fmt"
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
	var budgets strings.Builder
	for i := range program.MaxBudgets - 1 {
		fmt.Fprintf(&budgets, "b%d: 1, ", i)
	}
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
		{"10m", "1.5d1h", "not a length of time", 19},
		{"10m", "1d12", "not a length of time", 19},
		{"10m", "0s", "not a length of time", 19},
		{"10m", "36500d1s", "not a length of time", 19},
		{"[make, test]", `["", test]`, "names no command", 8},
		{"{STAGE: prod}", "{STAGE: prod, STAGE: test}", `"STAGE" twice`, 17},
		{"[test]", "[" + strings.Repeat("test, ", program.MaxDependencies) + "test]", "the limit is 64", 11},
		{"{uploads: 5}", "{" + budgets.String() + "uploads: 5}", "there are 65 budgets", 6},
		{full, head + "steps: []", "there are 0 steps", 6},
		{full, head + "steps: [" + strings.Repeat("a, ", program.MaxNodes) + "a]", "there are 257 steps", 6},
		{"budgets:", "valid_from: tomorrow\nbudgets:", "valid_from: ", 6},
		{"budgets:", "version: 1\nsupersedes: " + predicate.DigestOf(nil).String() + "\nbudgets:", "supersedes nothing", 7},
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

func TestWhatCouldNeverRunIsNotCompiled(t *testing.T) {
	const text = head + "steps: [{id: a, run: [true]}]\n"
	dir := t.TempDir()
	first := &Predecessor{must(compile(t, dir, text)), predicate.DigestOf([]byte("version 1"))}
	for _, c := range []struct {
		text   string
		before *Predecessor
		want   reason.Code
	}{
		{text + "version: 2\n", first, ""},
		{text + "version: 2\n", nil, NoPredecessor},
		{text + "version: 3\n", first, NoPredecessor},
		{text + "supersedes: " + predicate.DigestOf(nil).String(), first, NoPredecessor},
		{strings.Replace(text, "Publish", "Delete", 1), first, NotASuccessor},
		{text + "valid_from: 2020-01-01T00:00:00Z\n", nil, program.Expired},
	} {
		_, err := must(Parse(filepath.Join(dir, "plan.yaml"), []byte(c.text))).Compile(t.Context(), Target{Audience: "here", Predecessor: c.before})
		wantCode(t, err, c.want)
	}
	_, err := compile(t, dir, text+"[")
	wantCode(t, err, Invalid)
	_, err = compile(t, dir, text+strings.Repeat("#", MaxSize))
	wantCode(t, err, reason.LimitExceeded)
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
