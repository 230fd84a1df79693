package packer

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/internal/flux"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// A Pin is the content digest of a Module or a contract. Comments, layout and key order do not change it.
type Pin struct {
	ID   string `json:"id"`
	File string `json:"file"`
	// Version is a Module's version, or a contract's fluidVersion.
	Version string           `json:"version"`
	Digest  predicate.Digest `json:"digest"`
}

// A Locking is the outcome of [Lock].
type Locking struct {
	// Path is the lockfile's. It is empty if nothing asks for a Module by version.
	Path string
	// Changed reports whether the lockfile was written.
	Changed bool
	// Modules are those in the lockfile. Contracts give the digests that an emit may declare.
	Modules, Contracts []Pin
	// Warnings are the faults that locking does not mend.
	Warnings []reason.Finding
}

// Lock brings a folder's flux.lock up to date with the Modules that its documents ask for by
// version. It keeps all else that the lockfile holds, or refuses, and changes no other file.
func Lock(ctx context.Context, dir string, options Options) (*Locking, error) {
	folder, err := openFolder(dir, options)
	if err != nil {
		return nil, err
	}
	documents, _, err := loadDocuments(ctx, folder, options)
	if err != nil {
		return nil, err
	}
	pins, err := flux.Resolve(ctx, documents, options.forValidator())
	if err != nil {
		return nil, err
	}
	locking := &Locking{Modules: exportPins(pins.Modules), Contracts: exportPins(pins.Contracts), Warnings: pins.Warnings}
	if len(pins.Modules) == 0 {
		return locking, nil
	}
	locking.Path = filepath.Join(dir, flux.LockName)
	if locking.Changed, err = writeLockfile(locking.Path, documents, pins.Modules); err != nil {
		return nil, err
	}
	return locking, nil
}

func exportPins(pins []flux.Pin) []Pin {
	exported := make([]Pin, len(pins))
	for i, pin := range pins {
		exported[i] = Pin(pin)
	}
	return exported
}

func writeLockfile(path string, documents flux.Source, modules []flux.Pin) (changed bool, err error) {
	present, wasRead := documents.Files[flux.LockName]
	updated, err := flux.Relock(present, modules)
	if err != nil || bytes.Equal(updated, present) {
		return false, err
	}
	switch info, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return true, files.Create(path, updated, 0o666)
	case err != nil:
		return false, err
	case !info.Mode().IsRegular():
		return false, reason.Refuse(NotRegularFile, "%s is not a regular file, so it is left as it is", path).WithHint("replace it with a copy, or remove it")
	case !wasRead:
		return false, reason.Refuse(flux.InvalidDocuments, "%s is excluded from the bundle, which needs it", path).
			WithHint("remove the pattern that matches it from %s or --exclude", ignoreFileName)
	default:
		return true, files.Write(path, updated, info.Mode().Perm())
	}
}
