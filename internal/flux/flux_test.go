package flux

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

func library(t testing.TB) map[string]string {
	return readFolder(t, filepath.Join(testenv.Root(t), "examples", "library-renewals"))
}

// edited returns the example, free of its contract digest, with each old text replaced by the new one after it.
func edited(t testing.TB, pairs ...string) map[string]string {
	t.Helper()
	files := library(t)
	files["simulation.flux.yml"], _, _ = strings.Cut(files["simulation.flux.yml"], "      provenance:")
	for pair := range slices.Chunk(pairs, 2) {
		before := maps.Clone(files)
		for name, content := range files {
			files[name] = strings.ReplaceAll(content, pair[0], pair[1])
		}
		if maps.Equal(before, files) {
			t.Fatalf("the example does not hold %q", pair[0])
		}
	}
	return files
}

func documentOf(kind, id, rest string) string {
	return fmt.Sprintf("---\nfluxVersion: '0.5.0'\nkind: %s\nid: %s\nname: N\nmetadata: {owner: {team: t}}\n%s\n", kind, id, rest)
}

func scored(id, world, credibility string) string {
	return documentOf("Playback", id, "spec: {worldRef: "+world+", sourceStream: 'a://b', scorecard: {grade: F, credibility: "+credibility+
		"}, personaMapping: [{behaviorPattern: p, mapToPersona: commuting-reader}]}")
}

func TestExampleIsClean(t *testing.T) {
	report, err := Validate(t.Context(), sourceOf(library(t)), Options{})
	if err != nil || len(report.Warnings) > 0 {
		t.Fatalf("error %v, warnings:\n%s", err, describe(report.Warnings))
	}
}

// TestFindings wants exactly one error or one warning from each change to the example.
func TestFindings(t *testing.T) {
	const segment = "spec: {query: q}\n"
	experiment := func(spec string) string { return documentOf("Experiment", "e", "spec: {"+spec+"}") }
	variant := func(name, weight string) string {
		return "{name: " + name + ", weight: " + weight + ", treatmentRef: offer-renewal},"
	}
	measured := experiment("variants: [" + variant("a", "1") + "], metrics: [{name: m, semanticRef: loans/renewed}]")
	binding := func(config string) string {
		return documentOf("Module", "m", "spec: {resources: [m], binds: [{port: ossie-model, config: "+config+"}]}")
	}
	policy := func(rest string) string {
		return documentOf("Segment", "s", segment+"agentPolicy: {allowedModels: [small], "+rest)
	}
	for _, c := range []struct {
		edit                  []string
		add, as, err, warning string
	}{
		{edit: []string{"rateLimitPerSecond", "ratelimitPerSecnod"}, err: `channel.flux.yml:10: spec has the unknown .* did you mean "rateLimitPerSecond"`},
		{edit: []string{"  query:", "  qeury:"}, err: `did you mean "query"`},
		{edit: []string{"harbour-branch", "NO"}, err: `markets\[1\] must be text, but is NO, which YAML reads as a boolean . put it in quotes: "NO"`},
		{edit: []string{"channelRef: reminder-email", "channelRef: reminder-mail"}, err: `campaign.flux.yml:11: .* did you mean "reminder-email"`},
		{edit: []string{"  type: email", "\ttype: email"}, err: `channel.flux.yml:9: a tab`},
		{edit: []string{"min: 0, max: 12", "min: 12, max: 12"}, err: "has min 12 and max 12"},
		{edit: []string{"2027-03-01T00:00:00Z", "2027-06-01T00:00:00.50Z", `end: "2027-06-01T00:00:00Z`, `end: "2027-06-01T00:00:00.5Z`}, err: "is not before"},
		{edit: []string{"2027-03-01T00:00:00Z", "2027-03-01T23:59:60Z"}, err: "start cannot be"},
		{edit: []string{"allowedUseCases: [analysis]", "allowedUseCases: [search]"}, err: "which does not allow that"},
		{edit: []string{"@^1.2", "@1.2.1"}, err: "does not admit"},
		{edit: []string{"    version: 1.2.0", "    version: 1.2.00"}, err: `locked at version "1.2.00"`},
		{edit: []string{"lockVersion: 1", "lockVersion: 1\nlockVersion: 1"}, err: "flux.lock:3: duplicate key"},
		{edit: []string{`      fluidVersion: "0.7.6"`, `      fluidVersion: "~0.7.7"`}, err: "no FLUID release"},
		{edit: []string{"name: Renewals after a reminder", "name: R\nconsumers: []", `"0.7.6"`, `"0.7.5"`}, err: "came in a later version"},
		{edit: []string{"    email: circulation@library.example", "  createdAt: 2027-02-30"}, err: "createdAt cannot be"},
		{add: "- a\n", err: "must be a mapping, but this is a list"},
		{add: documentOf("Segment", "library.renewals", segment), err: "already used at extra.flux.yml:4"},
		{add: experiment("variants: [" + variant("a", "0.5") + variant("b", "0.4") + "]"), err: "add up to 0.9,"},
		{add: experiment("variants: [" + variant("a", "0.5") + variant("a", "0.5") + "]"), err: "two variants"},
		{add: measured, err: "no Module binds one"},
		{add: policy("tokenBudget: 9}\nskills: [{name: k, skillRef: r, purpose: p, model: smal}]"), err: `did you mean "small"`},
		{add: policy("tokenBudget: 9007199254740992}\nskills: [{name: k, skillRef: r, purpose: p, tokenBudget: 9007199254740993}]"), err: "above the policy's"},

		{add: measured + binding("{model: fines, measures: {renewed: 1}}"), warning: "names a model that no Module binds"},
		{add: binding("{measures: renewed}"), warning: "each of its characters"},
		{add: policy("tokenBudget: 9007199254740992}"), warning: "deny every call"},
		{add: policy("tokenBudget: 9, deniedUseCases: [ads]}"), warning: "only denies"},
		{add: scored("p", "town-library", "0.1"), warning: "the one in extra.flux.yml has only 0.1"},
		{add: documentOf("Segment", "s", segment+"extensions: {x-a: {null: exclude}}"), warning: "the key null is read as null"},
		{add: "broken: [", as: "drafts/a.flux.yml", warning: "drafts/a.flux.yml: this looks like a document"},
		{add: "broken: [", as: "a.FLUX.YML", warning: "is not validated"},
		{edit: []string{"        allowedUseCases: [analysis]", "        canStore: false"}, warning: "states no use cases"},
		{edit: []string{"[training, fine_tuning]", "[advertising]"}, warning: `denying "advertising" binds no contract`},
		{edit: []string{"lockVersion: 1", "lockVersion: 2"}, warning: "lockVersion is 2"},
		{edit: []string{"    email: circulation@library.example", "  createdAt: last week"}, warning: "some validators refuse"},
	} {
		t.Run(c.err+c.warning, func(t *testing.T) {
			files := edited(t, c.edit...)
			if c.as != "" {
				files[c.as] = c.add
			} else {
				files["extra.flux.yml"] = c.add
			}
			report, err := Validate(t.Context(), sourceOf(files), Options{})
			found := report.Warnings
			if err != nil {
				found = reason.Of(err).Findings
			}
			if (err != nil) != (c.err != "") || len(found) != 1 || !regexp.MustCompile(c.err+c.warning).MatchString(describe(found)) {
				t.Errorf("error %v, with:\n%s", err, describe(found))
			}
		})
	}
}

func TestRanges(t *testing.T) {
	for _, c := range []struct{ versions, admits, refuses string }{
		{"2.1", "2.1.0 02.01.00", "2.1.3 2.0.0"},
		{"~2.1.3", "2.1.3 2.1.10", "2.1.2 2.2.0"},
		{"^0.6", "0.6.0 0.7.5 0.99999999999999999999.0", "0.5.9 1.0.0 0.7.x"},
	} {
		for version := range strings.FieldsSeq(c.admits + " " + c.refuses) {
			if got := satisfies(version, c.versions); got != slices.Contains(strings.Fields(c.admits), version) {
				t.Errorf("satisfies(%s, %s) = %v", version, c.versions, got)
			}
		}
	}
}

func TestAttestation(t *testing.T) {
	files := library(t)
	simulation := func(id string) string {
		return documentOf("Simulation", id, "spec: {worldRef: town-library, emits: [{productRef: library.renewals, exposeId: weekly_renewals, fluidVersion: ^0.7}]}")
	}
	files["a.flux.yaml"] = simulation("last") + scored("z", "town-library", "1")
	files["z.flux.yml"] = simulation("third") + simulation("fourth") + scored("a", "town-library", "1.0")
	files["Z.flux.yml"] = simulation("first")
	report, err := Validate(t.Context(), sourceOf(files), Options{})
	if err != nil {
		t.Fatal(err)
	}
	var order []string
	for _, seam := range report.Attestation.Seam {
		order = append(order, fmt.Sprint(seam.SimulationID, " ", seam.ContractDigest.IsZero()))
	}
	got := fmt.Sprint(report.FluxVersions, report.Attestation.Profile, report.Attestation.Validator, report.Attestation.Scorecards, order)
	const want = "[0.5.0 0.5.5]" + predicate.Enterprise + "{17 green} [{{1 false} F a} {{0.86 false} A last-year-of-loans} {{1 true} F z}] " +
		"[first true spring-term false third true fourth true last true]"
	if got != string(want) {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestOtherSchemaVersions(t *testing.T) {
	preview, later := []string{`"0.7.6"`, `"0.7.7"`}, []string{`"0.5.5"`, `"0.6.0"`}
	supply := func(name, content string) Options {
		return Options{Schemas: fstest.MapFS{name: {Data: []byte(content)}}}
	}
	const fluid, flux = "fluid-schema-0.7.7.json", "flux-schema-0.6.0.json"
	for name, c := range map[string]struct {
		edit    []string
		options Options
		code    reason.Code
		says    string
	}{
		"older":                   {[]string{`"0.5.5"`, `"0.5.1"`}, Options{SchemaVersion: "0.5.1"}, "", "flux-schema-0.5.1.json"},
		"older than a document":   {nil, Options{SchemaVersion: "0.5.1"}, InvalidDocuments, "under the FLUX schema 0.5.1"},
		"older than a pin":        {[]string{`"0.5.5"`, `"0.5.0"`}, Options{SchemaVersion: "0.5.0"}, InvalidDocuments, `fluidVersion cannot be "0.7.6"`},
		"not a version":           {nil, Options{SchemaVersion: "../x"}, reason.InvalidUsage, "not the version"},
		"not carried":             {nil, Options{SchemaVersion: "0.6.0"}, reason.Unsupported, "FLUX schema 0.6.0"},
		"not carried, bad YAML":   {[]string{"seed: 7", "seed: ["}, Options{SchemaVersion: "0.6.0"}, InvalidDocuments, "simulation.flux.yml"},
		"preview":                 {preview, Options{}, reason.Unsupported, "FLUID schema 0.7.7"},
		"preview, definite error": {append(preview, "[analysis]", "analysis"), Options{}, InvalidDocuments, "wrong shape"},
		"supplied":                {preview, supply(fluid, `{"required": ["id"]}`), "", "flux-schema-0.5.5.json"},
		"supplied refuses": {preview, supply(fluid, `{"properties": {"exposes": {"items": {"properties": {"kind": {"const": "api"}}}}}}`),
			InvalidDocuments, "renewals.fluid.yml:11: exposes[0].kind does not fit"},
		"supplied FLUX":        {later, supply(flux, `{}`), "", flux},
		"never replaces ours":  {nil, supply("fluid-schema-0.7.6.json", "false"), "", ""},
		"malformed":            {later, supply(flux, `{`), reason.Unsupported, "cannot use the schema"},
		"refers to a file":     {preview, supply(fluid, `{"$ref": "file:///no/such/schema.json"}`), reason.Unsupported, "no URLLoader"},
		"refers to a neighbor": {preview, supply(fluid, `{"$ref": "other.json"}`), reason.Unsupported, "no URLLoader"},
		"unknown lookahead":    {preview, supply(fluid, `{"pattern": "(?!x)"}`), reason.Unsupported, "cannot use the schema"},
	} {
		t.Run(name, func(t *testing.T) {
			files := edited(t, c.edit...)
			if pins, err := Resolve(t.Context(), sourceOf(files), c.options); err == nil {
				lock, _ := Relock(nil, pins.Modules)
				files[LockName] = string(lock)
			}
			report, err := Validate(t.Context(), sourceOf(files), c.options)
			code, said := reason.Code(""), report.SchemaID
			if failure := reason.Of(err); failure != nil {
				code, said = failure.Code, failure.Message+"\n"+describe(failure.Findings)
			}
			if code != c.code || !strings.Contains(said, c.says) {
				t.Errorf("got %q, %s", code, said)
			}
		})
	}
}

func TestSchemaVersionOf(t *testing.T) {
	for version, want := range map[string]bool{"0.5.0": true, "0.4.1": true, "1.0.0": true, "0.2.0": false, "latest": false, "0.5.05": false, "0.6": false} {
		if got, ok := SchemaVersionOf(schemaIDPrefix + "flux-schema-" + version + ".json"); ok != want || ok && got != version {
			t.Errorf("%s: got %q, %v", version, got, ok)
		}
	}
	if _, ok := SchemaVersionOf("0.5.5"); ok {
		t.Error("a bare version passed for a schemaId")
	}
}

// withCopies adds n documents to the example, each in its own file.
func withCopies(t testing.TB, n int) map[string]string {
	files := library(t)
	kinds := []string{"campaign", "persona", "playback", "segment", "signal"}
	for i := range n {
		kind := kinds[i%len(kinds)]
		files[fmt.Sprint(kind, i, ".flux.yml")] = strings.Replace(files[kind+".flux.yml"], "\nid: ", fmt.Sprint("\nid: n", i), 1)
	}
	return files
}

func TestManyErrorsAreCutShortTheSameWayOnAnyCoreCount(t *testing.T) {
	files := withCopies(t, 3000)
	for name, content := range files {
		files[name] = strings.Replace(content, "team:", "squad:", 1)
	}
	var outputs []string
	for _, cores := range []int{1, 8} {
		before := runtime.GOMAXPROCS(cores)
		_, err := Validate(t.Context(), sourceOf(files), Options{})
		runtime.GOMAXPROCS(before)
		outputs = append(outputs, describe(reason.Of(err).Findings))
	}
	if outputs[0] != outputs[1] || !strings.HasSuffix(outputs[0], "not shown: 5023 more errors | \n") {
		t.Errorf("the lists differ, or end wrongly: %s", outputs[0][len(outputs[0])-80:])
	}
}

func TestManySmallBombsShareOneLimit(t *testing.T) {
	files := library(t)
	for i := range 30 {
		files[fmt.Sprint(i, ".flux.yml")] = documentOf("Treatment", fmt.Sprint("t", i),
			"spec: {actionType: a, payloadTemplate: {a: &a ["+strings.Repeat("1,", 900)+"], b: ["+strings.Repeat("*a,", 900)+"]}}")
	}
	if _, err := Validate(t.Context(), sourceOf(files), Options{}); !reason.Is(err, reason.LimitExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestMergesCannotCopyWithoutEnd(t *testing.T) {
	var members strings.Builder
	for i := range 10_000 {
		fmt.Fprintf(&members, "k%d: 0, ", i)
	}
	// Sixty copies of one mapping, which expand to no more than one.
	nested := strings.Repeat("{<<: ", 60) + "{" + members.String() + "}" + strings.Repeat("}", 60)
	source := sourceOf(map[string]string{"t.flux.yml": documentOf("Treatment", "t", "spec: {actionType: a, payloadTemplate: "+nested+"}")})
	if _, err := Validate(t.Context(), source, Options{}); !reason.Is(err, reason.LimitExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestCancelledIsNoVerdict(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Validate(ctx, sourceOf(library(t)), Options{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

// FuzzValidate replaces one file of the example. Whatever passes must also lock to the same lockfile.
func FuzzValidate(f *testing.F) {
	base := library(f)
	names := slices.Sorted(maps.Keys(base))
	for i, name := range names {
		f.Add(uint8(i), base[name])
	}
	f.Fuzz(func(t *testing.T, which uint8, content string) {
		files := maps.Clone(base)
		files[names[int(which)%len(names)]] = content
		source := sourceOf(files)
		_, invalid := Validate(t.Context(), source, Options{})
		if failure := reason.Of(invalid); failure != nil && failure.Code == InvalidDocuments && len(failure.Findings) == 0 {
			t.Fatalf("refused with no finding: %v", invalid)
		}
		pins, err := Resolve(t.Context(), source, Options{})
		var lock []byte
		if err == nil && len(pins.Modules) > 0 {
			if lock, err = Relock(source.Files[LockName], pins.Modules); invalid == nil && string(lock) != files[LockName] {
				t.Fatalf("a valid lockfile became %q", lock)
			}
		}
		if invalid == nil && err != nil {
			t.Fatalf("valid, but does not lock: %v", err)
		}
	})
}

func BenchmarkValidate(b *testing.B) {
	for _, n := range []int{0, 2000, 20000} {
		b.Run(fmt.Sprint(n, " more documents"), func(b *testing.B) {
			source := sourceOf(withCopies(b, n))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := Validate(b.Context(), source, Options{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
