package packer

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/fluxseal/fluxseal/internal/bundle"
	"github.com/fluxseal/fluxseal/internal/flux"
	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// A Validation is what checking a folder's documents established.
type Validation struct {
	SchemaID     string
	FluxVersions []string
	Attestation  predicate.Attestation
	Warnings     []reason.Finding
}

// Validate checks the documents that packing a folder would take. A refusal lists every fault in
// its Findings, and comes with a Validation that holds only the warnings.
//
// It judges the documents alone, and follows a link to one. What would stop packing for another
// reason, such as that link, is a warning here.
func Validate(ctx context.Context, dir string, options Options) (*Validation, error) {
	folder, err := openFolder(dir, options)
	if err != nil {
		return &Validation{}, err
	}
	return ValidateFS(ctx, folder, options)
}

// ValidateFS is [Validate] for any file system.
func ValidateFS(ctx context.Context, folder fs.FS, options Options) (*Validation, error) {
	documents, warnings, err := loadDocuments(ctx, folder, options)
	if err != nil {
		return &Validation{}, err
	}
	return validate(ctx, documents, warnings, options)
}

func validate(ctx context.Context, documents flux.Source, warnings []reason.Finding, options Options) (*Validation, error) {
	report, err := flux.Validate(ctx, documents, options.forValidator())
	if report != nil {
		warnings = append(warnings, report.Warnings...)
	}
	if err != nil {
		return &Validation{Warnings: warnings}, err
	}
	return &Validation{report.SchemaID, report.FluxVersions, report.Attestation, warnings}, nil
}

func (o Options) forValidator() flux.Options {
	return flux.Options{SchemaVersion: o.SchemaVersion, Schemas: o.Schemas, Scale: bundle.DocumentScale(o.Limits)}
}

// loadDocuments reads a folder's documents for a purpose other than packing.
func loadDocuments(ctx context.Context, folder fs.FS, options Options) (flux.Source, []reason.Finding, error) {
	s, err := scan(ctx, folder, nil, options)
	if err != nil {
		return flux.Source{}, nil, err
	}
	warnings, err := s.check(options)
	if obstacle := reason.Of(err); obstacle != nil {
		warnings = append(warnings, reason.Finding{Message: "this will not pack: " + obstacle.Message, Fix: obstacle.Hint})
	}
	budget := bundle.DocumentBudget{Limits: options.Limits}
	for i, file := range s.files {
		if !flux.IsInput(file.path) {
			continue
		}
		if !file.info.Mode().IsRegular() {
			if s.files[i].info, err = fs.Stat(folder, file.path); err != nil || !s.files[i].info.Mode().IsRegular() {
				return flux.Source{}, nil, notRegular(file)
			}
		}
		if err := budget.Add(file.path, s.files[i].info.Size()); err != nil {
			return flux.Source{}, nil, err
		}
	}
	documents, err := s.readDocuments(ctx)
	return documents, warnings, err
}

func openFolder(dir string, options Options) (fs.FS, error) {
	info, err := os.Stat(dir)
	if err != nil {
		return nil, reason.CannotCheck(reason.IOError, "cannot read the folder %s: %w", dir, errors.Unwrap(err))
	}
	if !info.IsDir() {
		return nil, reason.Misuse("%s is not a folder", dir).WithHint("name the folder that holds the bundle's documents")
	}
	return diskFolder(dir), checkExcludes(dir, options.Exclude)
}

// check applies every rule that needs no file's contents, and returns warnings.
func (s *source) check(options Options) ([]reason.Finding, error) {
	listing := bundle.NewListing(options.Limits)
	var litter, unheeded []string
	for _, file := range s.files {
		if !file.info.Mode().IsRegular() {
			return nil, notRegular(file)
		}
		if err := listing.Add(file.path, file.info.Size()); err != nil {
			return nil, err
		}
		if what := secretByName(file.path); what != "" && !options.allowsSecret(file.path) {
			return nil, secretFound(file.path, what)
		}
		switch name := path.Base(file.path); {
		case isLitter(name):
			litter = append(litter, file.path)
		case file.path != ignoreFileName && strings.EqualFold(strings.TrimSuffix(name, ".txt"), ignoreFileName):
			unheeded = append(unheeded, file.path)
		}
	}
	warnings := listing.Warnings
	warn := func(files []string, message, fix string) {
		if len(files) > 0 {
			warnings = append(warnings, reason.Finding{File: files[0], Message: message + " (" + text.Count(len(files), "such file") + ")", Fix: fix})
		}
	}
	warn(litter, "macOS or Windows left this here, and it becomes part of the bundle", "list .DS_Store, ._*, Thumbs.db and desktop.ini in "+ignoreFileName)
	warn(unheeded, "these patterns are not applied", "put them in the top folder's "+ignoreFileName)
	return warnings, nil
}

func isLitter(name string) bool {
	return strings.HasPrefix(name, "._") || slices.Contains([]string{".DS_Store", "Thumbs.db", "desktop.ini"}, name)
}

func notRegular(file sourceFile) error {
	what := "a special file"
	if file.info.Mode()&fs.ModeSymlink != 0 {
		what = "a symbolic link"
	}
	return reason.Refuse(NotRegularFile, "%q is %s, and a bundle holds only regular files", file.path, what).
		WithHint("replace it with a copy, or list it in %s", ignoreFileName)
}
