package files_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/reason"
)

func TestCreateNeverOverwrites(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "key")
	if err := files.Create(path, []byte("first"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := files.Create(path, []byte("second"), 0o600); !errors.Is(err, fs.ErrExist) {
		t.Errorf("second Create: %v", err)
	}
	if got, err := files.Read(path, 5); err != nil || string(got) != "first" {
		t.Errorf("Read = %q, %v", got, err)
	}
	if _, err := files.Read(path, 4); !reason.Is(err, reason.LimitExceeded) {
		t.Errorf("Read past the limit: %v", err)
	}
	if left, _ := os.ReadDir(dir); len(left) != 1 {
		t.Errorf("the folder holds %v", left)
	}
}

func TestWriteReplacesALinkAndNotItsTarget(t *testing.T) {
	dir := t.TempDir()
	target, link := filepath.Join(dir, "target"), filepath.Join(dir, "link")
	if err := errors.Join(os.WriteFile(target, []byte("kept"), 0o600), os.Symlink(target, link)); err != nil {
		t.Fatal(err)
	}
	if err := files.Write(link, []byte("new"), 0o600); err != nil {
		t.Fatal(err)
	}
	if got, _ := os.ReadFile(target); string(got) != "kept" {
		t.Errorf("the link's target now holds %q", got)
	}
}
