// Package flux decides whether the documents of a bundle are valid, and derives what a manifest
// says of them. One rule set serves validating, packing and verifying.
//
// The verdict is that of the FLUX reference toolchain, except that input with two readings is
// refused. It does not depend on the host or on the order in which work is done, and the work
// grows in step with the input. docs/validation.md lists the rules.
package flux

import (
	"cmp"
	"context"
	"io/fs"
	"slices"
	"strings"

	"github.com/fluxseal/fluxseal/internal/flux/schema"
	"github.com/fluxseal/fluxseal/internal/flux/yaml11"
	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// LockName is the name of a bundle's lockfile.
const LockName = "flux.lock"

// A Source is a bundle, as far as validation needs it. Paths are relative and use "/".
type Source struct {
	// Files holds the bytes of each file for which [IsInput] is true.
	Files map[string][]byte
	// Paths names every file of the bundle. An empty folder ends in "/".
	Paths []string
}

// Options choose the schemas and the limits.
type Options struct {
	// SchemaVersion is the FLUX schema to check against. The default is the newest that we carry,
	// or a later one in Schemas if a document asks for it.
	SchemaVersion string
	// Schemas holds published schema files, under their published names, for versions that we do not carry.
	Schemas fs.FS
	// Scale, if above 1, multiplies the limits on what all the documents together expand to.
	Scale int32
}

// A Report is what validation established. Beside an error, only its Warnings are set.
type Report struct {
	SchemaID     string
	FluxVersions []string
	Attestation  predicate.Attestation
	Warnings     []reason.Finding
}

// Validate applies every rule. The report is never nil. A refusal lists the faults as findings,
// and comes before [reason.Unsupported], which is given when a schema is missing.
func Validate(ctx context.Context, source Source, options Options) (*Report, error) {
	b, err := load(ctx, source, options)
	if err != nil {
		return &Report{}, err
	}
	b.checkReferences()
	b.checkJourneys()
	b.checkMeasures()
	b.checkLock(source.Files)
	b.checkSeams()
	if err := b.verdict(); err != nil {
		return &Report{Warnings: b.warnings.sorted("warning")}, err
	}
	return b.report(), nil
}

func (b *bundle) verdict() error {
	if b.budget.Exceeded() {
		return b.overBudget()
	}
	if b.errors.count > 0 {
		return reason.Refuse(InvalidDocuments, "the bundle is not valid: %s", text.Count(b.errors.count, "error")).
			WithFindings(b.errors.sorted("error")...)
	}
	return b.unsupported
}

func (b *bundle) report() *Report {
	report := &Report{SchemaID: schemaIDPrefix + schema.Flux.FileName(b.schemaVersion), Warnings: b.warnings.sorted("warning")}
	attestation := &report.Attestation
	attestation.Profile = predicate.Core
	attestation.Validator = predicate.Validator{Status: predicate.Green, Documents: predicate.Count(len(b.documents))}
	for _, d := range b.documents {
		if version := d.root.Get("fluxVersion").Str(); !slices.Contains(report.FluxVersions, version) {
			report.FluxVersions = append(report.FluxVersions, strings.Clone(version))
		}
		if card := d.spec.Get("scorecard"); d.kind == "Playback" && card != nil {
			credibility := card.Get("credibility")
			attestation.Profile = predicate.Enterprise
			attestation.Scorecards = append(attestation.Scorecards, predicate.Scorecard{
				PlaybackID: d.id, Grade: card.Get("grade").Str(),
				Credibility: predicate.Credibility{Value: credibility.Num(), Integer: credibility.Kind() == yaml11.Int},
			})
		}
	}
	attestation.Seam = b.seams
	slices.Sort(report.FluxVersions)
	slices.SortFunc(attestation.Scorecards, func(a, b predicate.Scorecard) int { return cmp.Compare(a.PlaybackID, b.PlaybackID) })
	return report
}

const schemaIDPrefix = "https://agenticstiger.github.io/flux/schema/"

// SchemaVersionOf returns the version in a manifest's schemaId. It reports false for an id that
// no FLUX release has or will have; a version that is merely newer than ours is returned.
func SchemaVersionOf(schemaID string) (string, bool) {
	version := strings.TrimSuffix(strings.TrimPrefix(schemaID, schemaIDPrefix+"flux-schema-"), ".json")
	if schemaID != schemaIDPrefix+schema.Flux.FileName(version) || !isSchemaVersion(version) {
		return "", false
	}
	return version, true
}

func isSchemaVersion(version string) bool {
	return slices.Contains(schema.FluxVersions(), version) || isNewer(version, schema.NewestFlux)
}

// ParseFile reads the documents of one YAML file in the FLUX dialect, and checks no schema.
// Their JSON and Digest methods give what a policy gate needs.
func ParseFile(name string, data []byte) ([]yaml11.Node, error) {
	file := yaml11.Load(name, data, new(yaml11.Budget))
	if len(file.Errors) > 0 {
		return nil, reason.Refuse(InvalidDocuments, "%s is not valid YAML", name).WithFindings(file.Errors...)
	}
	return file.Documents, nil
}
