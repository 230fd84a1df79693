package flux

import (
	"maps"
	"os"
	"path/filepath"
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
		})
	}
}
