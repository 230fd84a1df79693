package flux

import (
	"path/filepath"
	"testing"

	"github.com/fluxseal/fluxseal/internal/testenv"
)

func library(t testing.TB) map[string]string {
	return readFolder(t, filepath.Join(testenv.Root(t), "examples", "library-renewals"))
}

func TestExampleIsClean(t *testing.T) {
	report, err := Validate(t.Context(), sourceOf(library(t)), Options{})
	if err != nil || len(report.Warnings) > 0 {
		t.Fatalf("error %v, warnings:\n%s", err, describe(report.Warnings))
	}
}
