// Package flux validates a bundle's documents. Until its rules exist, every bundle is unsupported.
package flux

import (
	"context"
	"io/fs"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

type Source struct {
	Files map[string][]byte
	Paths []string
}

type Options struct {
	SchemaVersion string
	Schemas       fs.FS
}

type Report struct {
	SchemaID     string
	FluxVersions []string
	Attestation  predicate.Attestation
	Warnings     []reason.Finding
}

func IsInput(string) bool { return false }

func SchemaVersionOf(string) (string, bool) { return "", false }

func Validate(context.Context, Source, Options) (*Report, error) {
	return nil, reason.CannotCheck(reason.Unsupported, "documents cannot be validated yet")
}
