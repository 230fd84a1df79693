package main

import (
	"context"
	"io"
	"os"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/verifier"
)

// stdinName stands for standard input wherever a file is read.
const stdinName = "-"

// open opens a file that the user named.
func (a *app) open(path string) (io.ReadCloser, error) {
	if path == stdinName {
		return io.NopCloser(a.stdin), nil
	}
	return os.Open(path)
}

// read returns the bytes of a file that the user named, or refuses it if it is past the limit.
func (a *app) read(path string, limit int64) ([]byte, error) {
	f, err := a.open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return files.ReadAll(f, path, limit)
}

// readArchive checks the integrity of an archive that the user named.
func (a *app) readArchive(ctx context.Context, path string, options verifier.ReadOptions, bar *progress) (*verifier.Bundle, error) {
	f, err := a.open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	defer bar.stop()
	return verifier.Integrity(ctx, bar.reading(f), options)
}
