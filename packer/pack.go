package packer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/fluxseal/fluxseal/internal/bundle"
	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
	"github.com/fluxseal/fluxseal/verifier"
)

// What follows a bundle's name in the names of the files beside its archive.
const (
	ManifestSuffix  = "." + predicate.ManifestName
	StatementSuffix = ".attestation.json"
)

// Limits cap a bundle. They are the verifier's, so whatever packs also verifies.
type Limits = verifier.Limits

// Options say how a folder is validated and packed. The zero value is ready to use.
type Options struct {
	// Name is the bundle's name. The default is the folder's own, after links are resolved.
	Name string
	// Exclude holds patterns, as in .gitignore, that follow those of .fluxignore.
	Exclude []string
	// AllowSecrets holds the paths, inside the folder, of secrets that are meant to be packed.
	AllowSecrets []string
	// SchemaVersion is the FLUX schema to validate against and to name in the manifest. The default is the newest.
	SchemaVersion string
	// Schemas holds published schema files for FLUX and FLUID versions that are not built in.
	Schemas fs.FS
	Limits  Limits
	// Progress, if set, is told how many of the files' bytes have been read.
	Progress func(done, total int64)
}

// A Result describes a pack. Beside an error, it holds only the omissions and warnings so far.
type Result struct {
	// Bundle is what verifying the archive would return.
	Bundle *verifier.Bundle
	// The paths of the files written. [PackFS] leaves them empty.
	ArchivePath, ManifestPath, StatementPath string

	Omitted  []Omission
	Warnings []reason.Finding
}

// Pack validates the folder dir and writes its archive, manifest and Statement into the folder out,
// which it creates if need be. It replaces earlier outputs of the same name.
func Pack(ctx context.Context, dir, out string, options Options) (*Result, error) {
	p := &packing{options: options}
	folder, err := openFolder(dir, options)
	if err != nil {
		return &p.Result, err
	}
	if p.options.Name, err = bundleName(dir, options.Name); err != nil {
		return &p.Result, err
	}
	output, err := checkOutput(dir, out)
	if err != nil {
		return &p.Result, err
	}
	if err := p.prepare(ctx, folder, output); err != nil {
		return &p.Result, err
	}
	if err := os.MkdirAll(out, 0o777); err != nil {
		return &p.Result, err
	}
	if err = p.writeOutputs(ctx, out); err != nil && output == nil {
		os.Remove(out) // We made it, and this fails if it has found another use.
	}
	return &p.Result, err
}

// PackFS validates the files of folder and writes their archive to w. options.Name must be set.
// After an error, what was written is no archive. It keeps a scratch file in [os.TempDir].
func PackFS(ctx context.Context, folder fs.FS, w io.Writer, options Options) (*Result, error) {
	p := &packing{options: options}
	err := p.prepare(ctx, folder, nil)
	if err == nil {
		p.Bundle, err = p.writeArchive(ctx, w, files.TempPath(os.TempDir()))
	}
	return &p.Result, err
}

func bundleName(dir, given string) (string, error) {
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	resolved, err := filepath.EvalSymlinks(absolute)
	return cmp.Or(given, filepath.Base(resolved)), err
}

func checkBundleName(name string) error {
	if bundle.CheckName(name) != nil || strings.Contains(name, "/") {
		return reason.Misuse("%q cannot name a bundle", name).WithHint("give a plain folder name with --name")
	}
	return nil
}

// checkOutput returns the output folder's identity, or nil if it does not exist yet.
func checkOutput(dir, out string) (fs.FileInfo, error) {
	output, err := os.Stat(out)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot write to %s: %w", out, errors.Unwrap(err))
	}
	if !output.IsDir() {
		return nil, reason.Misuse("the output %s is not a folder", out).WithHint("name a folder; it will hold the archive, manifest and Statement")
	}
	if input, err := os.Stat(dir); err == nil && os.SameFile(input, output) {
		return nil, reason.Misuse("the output folder is the folder being packed").WithHint("name another, such as %s", filepath.Join(out, "dist"))
	}
	return output, nil
}

func (p *packing) writeOutputs(ctx context.Context, out string) error {
	base := filepath.Join(out, p.options.Name)
	paths := [...]string{base + predicate.ArchiveSuffix, base + ManifestSuffix, base + StatementSuffix}
	var outputs [len(paths)]*files.Pending
	for i, path := range paths {
		output, err := files.Begin(path, 0o666)
		if err != nil {
			return err
		}
		defer output.Discard()
		outputs[i] = output
	}

	archive := files.NewWriteback(outputs[0])
	packed, err := p.writeArchive(ctx, archive, paths[0])
	if err = cmp.Or(err, archive.Wait()); err != nil {
		return err
	}
	statement, err := packed.Statement().Bytes()
	if err != nil {
		return err
	}
	for i, contents := range [][]byte{packed.ManifestBytes, statement} {
		if _, err := outputs[i+1].Write(contents); err != nil {
			return err
		}
	}
	if err := files.CommitAll(outputs[:]...); err != nil {
		return err
	}
	p.Bundle, p.ArchivePath, p.ManifestPath, p.StatementPath = packed, paths[0], paths[1], paths[2]
	return nil
}
