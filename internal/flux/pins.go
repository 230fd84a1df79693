package flux

import (
	"cmp"
	"context"
	"slices"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// A Pin is a Module or a contract, as a lockfile or an emit would name it.
type Pin struct {
	ID   string
	File string
	// Version is a Module's version, or a contract's fluidVersion.
	Version string
	Digest  predicate.Digest
}

// Pins are the content digests of a bundle, sorted by id.
type Pins struct {
	// Modules holds those that are asked for by version.
	Modules, Contracts []Pin
	// Warnings includes the faults that locking does not mend, such as an old contractDigest.
	Warnings []reason.Finding
}

// Resolve works out what the lockfile should say, whatever it says now. It refuses a bundle whose
// documents or references have errors. The result is never nil.
func Resolve(ctx context.Context, source Source, options Options) (*Pins, error) {
	pins := &Pins{}
	b, err := load(ctx, source, options)
	if err != nil {
		return pins, err
	}
	b.checkReferences()
	modules := b.lockable(b.versionedRefs())
	// A digest needs no FLUID schema, but without the FLUX one no Module is known.
	if b.errors.count > 0 || len(b.documents) == 0 {
		return pins, b.verdict()
	}
	for _, d := range modules {
		digest, _ := d.contentDigest()
		pins.Modules = append(pins.Modules, Pin{d.id, d.file, d.root.Get("version").Str(), digest})
	}
	byID := func(a, b Pin) int { return cmp.Compare(a.ID, b.ID) }
	slices.SortFunc(pins.Modules, byID)

	b.checkJourneys()
	b.checkMeasures()
	b.checkSeams()
	for _, c := range b.contracts {
		if digest, err := c.contentDigest(); err != nil {
			b.fail(c.file, c.root, "put it in quotes", "the contract has no content digest: %v", err)
		} else {
			pins.Contracts = append(pins.Contracts, Pin{c.id, c.file, c.version.Str(), digest})
		}
	}
	slices.SortFunc(pins.Contracts, byID)
	pins.Warnings = b.errors.sorted("warning")
	return pins, nil
}
