package flux

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/reason"
)

func readFolder(t testing.TB, dir string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	files := map[string]string{}
	for _, entry := range entries {
		if !entry.IsDir() {
			data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			if err != nil {
				t.Fatal(err)
			}
			files[entry.Name()] = string(data)
		}
	}
	return files
}

func telco(t testing.TB) map[string]string {
	return readFolder(t, testenv.Shared(t, "published/flux/examples/telco-payment-recovery"))
}

func sourceOf(files map[string]string) Source {
	source := Source{Files: map[string][]byte{}, Paths: slices.Sorted(maps.Keys(files))}
	for path, content := range files {
		if IsInput(path) {
			source.Files[path] = []byte(content)
		}
	}
	return source
}

// describe lists findings one a line, each with its fix.
func describe(findings []reason.Finding) string {
	var lines strings.Builder
	for _, f := range findings {
		lines.WriteString(f.String() + " | " + f.Fix + "\n")
	}
	return lines.String()
}

// causes holds what a refusal must say, for each rule that the shared cases break.
var causes = map[string]string{
	"load.no-documents": "has no FLUX document", "load.discovery": "lacks the required|no Segment has|a folder cannot",
	"id.unique": "already used", "id.fluid-string": `member "id"`,
	"schema":       "cannot be|must be|unknown member|lacks the required",
	"ref.resolves": "has that id|is a FLUID contract", "ref.kind": "whose kind is",
	"world.mix": "lifecycleMix add up", "persona.levels": "levels add up",
	"taxonomy.transitions": "not in spec.states", "blueprint.edges": "not in spec.topology.nodes",
	"journey.persona": "no Persona has", "journey.next-state": "not a state",
	"simulation.time": "not before end", "skill.budget": "above the policy's", "semantic.measure": "names a measure",
	"lock.present": "needs a flux.lock", "lock.shape": "^flux.lock", "lock.entry": "has no entry", "lock.range": "does not admit",
	"lock.version": "has no version", "lock.digest": "locked digest", "lock.digestible": "no content digest|JSON cannot hold|surrogates",
	"fluid.schema": "unknown member", "fluid.format": "email cannot be", "fluid.version": "fluidVersion cannot be",
	"seam.product": "no FLUID contract has", "seam.exact": "wants FLUID", "seam.range": "no FLUID release", "seam.preview": "only FLUID releases",
	"seam.digest": "contractDigest is not", "seam.expose": "has no expose", "seam.credibility": "minCredibility is",
	"consent.denied": "which denies", "consent.gating": "which denies", "consent.readable": "must be a list",
	"yaml.bool": "must be a boolean", "yaml.int": "is the text|reads as an integer", "yaml.float": "is the text", "yaml.null": "is empty",
	"yaml.float-bounds": "finite", "yaml.alias": "the alias", "yaml.merge": "cannot merge", "yaml.encoding": "control character", "yaml.depth": "levels deep",
	"quirk.schema-dollar": "id cannot be", "quirk.schema-digit": "version cannot be", "quirk.date-format": "that exist",
	"quirk.time-as-text": "before end", "quirk.first-expose-only": "exposeId .* already used", "quirk.special-scalars": "cannot be a value",
	"quirk.duplicate-key": "duplicate key", "quirk.non-string-key": "duplicate key", "quirk.non-json-value": "JSON cannot hold",
}

func TestSharedCases(t *testing.T) {
	var cases []struct {
		Name  string             `json:"name"`
		Rule  string             `json:"rule"`
		Valid bool               `json:"valid"`
		Files map[string]*string `json:"files"`
	}
	if err := json.Unmarshal(testenv.ReadShared(t, "cases/validator.json"), &cases); err != nil {
		t.Fatal(err)
	}
	base := telco(t)
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			files := maps.Clone(base)
			for path, content := range c.Files {
				if delete(files, path); content != nil {
					files[path] = *content
				}
			}
			_, err := Validate(t.Context(), sourceOf(files), Options{})
			if c.Valid {
				if err != nil {
					t.Fatalf("%v\n%s", err, describe(reason.Of(err).Findings))
				}
				return
			}
			if !reason.Is(err, InvalidDocuments) {
				t.Fatalf("got %v, want a refusal", err)
			}
			if cause, listed := causes[c.Rule]; !listed || !regexp.MustCompile(cause).MatchString(describe(reason.Of(err).Findings)) {
				t.Errorf("not refused for the rule %s:\n%s", c.Rule, describe(reason.Of(err).Findings))
			}
		})
	}
}
