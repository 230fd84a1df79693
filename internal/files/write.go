// Package files reads files within a limit, and writes them whole or not at all.
package files

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// A Pending file is written under a temporary name, and appears at its path only when committed.
type Pending struct {
	*os.File
	path string
}

// Begin starts a file that will be placed at path. The caller must defer [Pending.Discard].
func Begin(path string, perm fs.FileMode) (*Pending, error) {
	temp := filepath.Join(filepath.Dir(path), ".fluxseal-"+rand.Text()+".tmp")
	f, err := os.OpenFile(temp, os.O_RDWR|os.O_CREATE|os.O_EXCL, perm)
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

// Commit makes the file durable and moves it into place. A link at the path is replaced, not followed.
func (p *Pending) Commit() error { return p.place(os.Rename) }

// Discard removes what an uncommitted file left behind.
func (p *Pending) Discard() {
	p.Close()
	os.Remove(p.Name())
}

func (p *Pending) place(move func(from, to string) error) error {
	if err := errors.Join(p.Sync(), p.Close()); err != nil {
		return renamed(err, p.path)
	}
	if err := move(p.Name(), p.path); err != nil {
		return renamed(err, p.path)
	}
	return SyncDir(filepath.Dir(p.path))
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
	return p.place(move)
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
	return errors.Join(d.Sync(), d.Close())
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
