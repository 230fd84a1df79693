package verifier

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/reason"
)

// A Stage holds an archive's files in a private folder while it is read, so that they appear at
// their destination all at once, and only after a pass. It serves one archive.
//
// Nothing that a manifest leaves uncovered is applied: not modes, owners or times, nor the name of
// the top folder.
type Stage struct {
	destination string
	private     string
	// lastFolder spares a system call for each further file in one folder.
	lastFolder string
	// taken is set once an archive has been read, whose files must never go out with another's.
	taken atomic.Bool
}

// NewStage prepares to unpack into dir, which must be absent or empty. Defer [Stage.Discard].
func NewStage(dir string) (*Stage, error) {
	destination, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if resolved, err := filepath.EvalSymlinks(destination); err == nil {
		destination = resolved
		if err := checkReplaceable(dir); err != nil {
			return nil, err
		}
	}
	// The nearest folder that exists is on the destination's file system, so a rename can move the tree.
	for parent := filepath.Dir(destination); ; parent = filepath.Dir(parent) {
		private := files.TempPath(parent)
		err := os.Mkdir(private, 0o700)
		if err == nil {
			return &Stage{destination: destination, private: private}, nil
		}
		if !errors.Is(err, fs.ErrNotExist) || parent == filepath.Dir(parent) {
			return nil, fmt.Errorf("cannot unpack into %s: %w", dir, errors.Unwrap(err))
		}
	}
}

func checkReplaceable(dir string) error {
	target, _ := os.Stat(dir)
	current, _ := os.Stat(".")
	if entries, err := os.ReadDir(dir); err != nil || len(entries) > 0 || os.SameFile(target, current) {
		return reason.Misuse("cannot unpack into %s: it must be a new or empty folder, and not the current one", dir).
			WithHint("name a new folder; it will hold the verified files and nothing else")
	}
	return nil
}

// take claims the stage, if there is one, for an archive.
func (s *Stage) take() error {
	if s != nil && s.taken.Swap(true) {
		return reason.Misuse("only one archive can be unpacked into a folder")
	}
	return nil
}

func (s *Stage) tree() string { return filepath.Join(s.private, "tree") }

// create makes a file whose path has passed the bundle's name rules. No link is ever made here,
// so the path cannot lead out.
func (s *Stage) create(path string) (*os.File, error) {
	local, err := filepath.Localize(path)
	if err != nil {
		return nil, reason.CannotCheck(reason.Unsupported, "this system cannot hold a file named %q", path)
	}
	local = filepath.Join(s.tree(), local)
	if folder := filepath.Dir(local); folder != s.lastFolder {
		if err := os.MkdirAll(folder, 0o777); err != nil {
			return nil, err
		}
		s.lastFolder = folder
	}
	return os.OpenFile(local, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
}

// Commit moves the files to their destination. Call it only after a pass.
func (s *Stage) Commit() error {
	if err := os.MkdirAll(filepath.Dir(s.destination), 0o777); err != nil {
		return err
	}
	if info, err := os.Lstat(s.destination); err == nil && info.IsDir() {
		// A folder that was made private must stay so.
		if err := os.Chmod(s.tree(), info.Mode()); err != nil {
			return err
		}
		// This fails if anything has appeared in the folder meanwhile, or if it is a mount point.
		if err := os.Remove(s.destination); err != nil {
			return reason.CannotCheck(reason.IOError, "cannot replace the folder %s: %w", s.destination, errors.Unwrap(err)).
				WithHint("name a new folder inside it")
		}
	}
	return os.Rename(s.tree(), s.destination)
}

// Discard removes whatever has not been committed.
func (s *Stage) Discard() { os.RemoveAll(s.private) }
