// Package files reads files within a limit, and writes them whole or not at all.
package files

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"
)

// TempPath returns a new, hidden name in dir.
func TempPath(dir string) string { return filepath.Join(dir, ".fluxseal-"+rand.Text()+".tmp") }

// IsTemp reports whether a file name came from [TempPath]. Only a killed process leaves one behind.
func IsTemp(name string) bool {
	return strings.HasPrefix(name, ".fluxseal-") && strings.HasSuffix(name, ".tmp")
}

// A Pending file is written under a temporary name, and appears at its path only when committed.
type Pending struct {
	*os.File
	path string
}

// Begin starts a file that will be placed at path. The caller must defer [Pending.Discard].
func Begin(path string, perm fs.FileMode) (*Pending, error) {
	// Found out only when committing, either fault would leave a set of files half replaced.
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		return nil, &fs.PathError{Op: "write", Path: path, Err: syscall.EISDIR}
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, renamed(err, path)
	}
	f, err := os.OpenFile(TempPath(filepath.Dir(path)), os.O_RDWR|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return nil, renamed(err, path)
	}
	return &Pending{File: f, path: path}, nil
}

// Write appends to the file. An error names the file's final path.
func (p *Pending) Write(data []byte) (int, error) {
	n, err := p.File.Write(data)
	return n, renamed(err, p.path)
}

// WriteString is what [io.WriteString] calls in place of Write.
func (p *Pending) WriteString(s string) (int, error) { return p.Write([]byte(s)) }

// ReadFrom is what [io.Copy] calls in place of Write.
func (p *Pending) ReadFrom(r io.Reader) (int64, error) {
	n, err := p.File.ReadFrom(r)
	return n, renamed(err, p.path)
}

// Commit makes the file durable and moves it into place. A link at the path is replaced, not followed.
func (p *Pending) Commit() error { return place(os.Rename, p) }

// CommitAll commits files that share a folder and belong together. None is moved until all are
// durable, and two processes that commit the same set do not mix theirs.
func CommitAll(set ...*Pending) error { return place(os.Rename, set...) }

// Discard removes what an uncommitted file left behind.
func (p *Pending) Discard() {
	p.Close()
	os.Remove(p.Name())
}

func place(move func(from, to string) error, set ...*Pending) error {
	if len(set) == 0 {
		return nil
	}
	var syncs errgroup.Group
	for _, p := range set {
		syncs.Go(func() error { return renamed(errors.Join(p.Sync(), p.Close()), p.path) })
	}
	if err := syncs.Wait(); err != nil {
		return err
	}
	dir := filepath.Dir(set[0].path)
	if len(set) > 1 {
		// Windows and some network file systems cannot lock a folder. Each file is whole all the same.
		lock := flock.New(dir, flock.SetFlag(os.O_RDONLY))
		_ = lock.Lock()
		defer lock.Close()
	}
	for _, p := range set {
		if err := move(p.Name(), p.path); err != nil {
			return renamed(err, p.path)
		}
	}
	return SyncDir(dir)
}

// Write replaces the file at path with data.
func Write(path string, data []byte, perm fs.FileMode) error {
	return write(path, data, perm, os.Rename)
}

// Create is like [Write], but fails with [fs.ErrExist] if anything is at path already.
func Create(path string, data []byte, perm fs.FileMode) error {
	return write(path, data, perm, os.Link)
}

func write(path string, data []byte, perm fs.FileMode, move func(from, to string) error) error {
	p, err := Begin(path, perm)
	if err != nil {
		return err
	}
	defer p.Discard()
	if _, err := p.Write(data); err != nil {
		return err
	}
	return place(move, p)
}

// SyncDir makes the entries of a folder durable.
func SyncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // Windows cannot sync a folder.
	}
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer d.Close()
	if err := d.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil // Nor can some network and shared file systems.
}

// renamed makes an error name the file that the user asked for, not its temporary twin.
func renamed(err error, path string) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return &fs.PathError{Op: "write", Path: path, Err: failed.Err}
	}
	if failed, ok := errors.AsType[*os.LinkError](err); ok {
		return &fs.PathError{Op: "write", Path: path, Err: failed.Err}
	}
	return err
}
