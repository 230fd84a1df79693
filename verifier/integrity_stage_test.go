package verifier_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/fluxseal/fluxseal/reason"
	"github.com/fluxseal/fluxseal/verifier"
)

func TestAStageServesOneArchive(t *testing.T) {
	archive := packRelease(t, "b").archive
	options := verifier.ReadOptions{Stage: must(verifier.NewStage(filepath.Join(t.TempDir(), "tree")))}
	defer options.Stage.Discard()
	_, err := verifier.Integrity(t.Context(), bytes.NewReader(archive[:20]), options)
	wantCode(t, "a cut archive", err, verifier.ArchiveMalformed)
	_, err = verifier.Integrity(t.Context(), bytes.NewReader(archive), options)
	wantCode(t, "the next archive", err, reason.InvalidUsage)
}

func TestAPrivateDestinationStaysPrivate(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "tree")
	must(0, os.Mkdir(dir, 0o700))
	before, stage := must(os.Stat(dir)), must(verifier.NewStage(dir))
	defer stage.Discard()
	_, err := verifier.Integrity(t.Context(), bytes.NewReader(packRelease(t, "b").archive), verifier.ReadOptions{Stage: stage})
	must(0, errors.Join(err, stage.Commit()))
	if after := must(os.Stat(dir)); after.Mode() != before.Mode() || len(must(os.ReadDir(dir))) == 0 {
		t.Errorf("the mode was %s, and is %s", before.Mode(), after.Mode())
	}
}
