// Package schema checks the shape of one FLUX document or FLUID contract.
//
// It states the constraints of FLUX 0.5.0 to 0.5.5 and FLUID 0.7.3 to 0.7.6 as Go values, which
// need no compiling and can explain themselves. They give the verdicts of the published JSON
// Schemas, read the same way on every host: $ is the end of the text, digits are ASCII, and a
// date must exist. Other versions are checked against published schema files, if supplied.
package schema

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/fluxseal/fluxseal/internal/flux/yaml11"
	"github.com/fluxseal/fluxseal/reason"
)

const (
	// NewestFlux is the version of the newest FLUX schema that we carry.
	NewestFlux = "0.5.5"
	// FluidPreview is the FLUID version that FLUX admits by exact pin only. We do not carry it.
	FluidPreview = "0.7.7"
)

// FluxVersions lists what fluxVersion may be under [NewestFlux].
func FluxVersions() []string { return newestFlux.documentVersions() }

// FluidReleases lists the FLUID versions that a range may select, oldest first.
func FluidReleases() (versions []string) {
	for patch := oldestFluid; patch <= newestFluid; patch++ {
		versions = append(versions, fmt.Sprintf("0.7.%d", patch))
	}
	return versions
}

// A Schema is the constraints of one version. It is safe for concurrent use.
type Schema struct{ root rule }

// Check returns what is wrong with a document of the named file.
func (s *Schema) Check(file string, document *yaml11.Node) (errs, warnings []reason.Finding) {
	c := checker{file: file, path: make([]step, 0, 8)}
	s.root(&c, document)
	return c.errors, c.warnings
}

// A Family is FLUX or FLUID, spelled as in the names of their published schema files.
type Family string

// The two families.
const (
	Flux  Family = "flux"
	Fluid Family = "fluid"
)

// FileName returns the name under which the schema of a version is published.
func (f Family) FileName(version string) string { return string(f) + "-schema-" + version + ".json" }

// IsVersion reports whether s has the form of a schema's version: three numbers, such as 0.5.5.
func IsVersion(s string) bool {
	parts := strings.SplitN(s, ".", 4)
	return len(parts) == 3 && !slices.ContainsFunc(parts, func(part string) bool {
		return part == "" || len(part) > 9 || strings.Trim(part, "0123456789") != "" || len(part) > 1 && part[0] == '0'
	})
}

// built holds each schema that we carry, by file name, from its first use on.
var built sync.Map

// Find returns the schema of a version, or nil if there is none. It looks among the supplied
// files, which may be nil, only for a version that we do not carry.
func Find(family Family, version string, supplied fs.FS) (*Schema, error) {
	name := family.FileName(version)
	if found, ok := built.Load(name); ok {
		return found.(*Schema), nil
	}
	var root rule
	switch patch := strings.LastIndexByte(version, '.') + 1; {
	case !IsVersion(version):
		return nil, nil
	case family == Flux && version[:patch] == "0.5." && slices.Contains(FluxVersions(), version):
		root = fluxRelease(version[patch] - '0').document()
	case family == Fluid && slices.Contains(FluidReleases(), version):
		root = newFluid(int(version[patch] - '0')).contract()
	case supplied == nil:
		return nil, nil
	default:
		return compileSupplied(supplied, name)
	}
	found, _ := built.LoadOrStore(name, &Schema{root})
	return found.(*Schema), nil
}
