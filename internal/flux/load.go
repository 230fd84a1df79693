package flux

import (
	"bytes"
	"cmp"
	"context"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/fluxseal/fluxseal/internal/flux/schema"
	"github.com/fluxseal/fluxseal/internal/flux/yaml11"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// A document is a FLUX document or a FLUID contract.
type document struct {
	file       string
	root, spec *yaml11.Node
	id, kind   string
	// schema is nil if there is none for the document's version.
	schema *schema.Schema
	// sound is set once the document has passed its schema.
	sound bool
	// digest is the content digest, worked out on first use.
	digest func() (predicate.Digest, error)
}

func (d *document) contentDigest() (predicate.Digest, error) {
	if d.digest == nil {
		d.digest = sync.OnceValues(d.root.Digest)
	}
	return d.digest()
}

// A bundle is the documents that have been read, and what is known of them so far.
type bundle struct {
	findings
	budget        yaml11.Budget
	schemaVersion string
	// unsupported is the first reason why a document could not be checked.
	unsupported error

	// documents holds the FLUX documents that passed their schema, in load order.
	documents []*document
	byID      map[string]*document
	contracts map[string]*contract
	// broken holds the ids in documents that have errors. References to them are not reported too.
	broken nameSet
	// partial is set if some document was left out, so that what it holds may seem to be missing.
	partial bool
	seams   []predicate.Seam
}

// load reads the documents, and applies the rules that need no other document.
func load(ctx context.Context, source Source, options Options) (*bundle, error) {
	if v := options.SchemaVersion; v != "" && !isSchemaVersion(v) {
		return nil, reason.Misuse("%q is not the version of a FLUX schema", v).WithHint("use one from 0.5.0 to %s", schema.NewestFlux)
	}
	b := &bundle{budget: yaml11.Budget{Scale: options.Scale}, broken: nameSet{}, contracts: map[string]*contract{}}
	b.checkPaths(source.Paths)
	all := b.parse(ctx, source.Files)
	if b.budget.Exceeded() {
		return nil, b.overBudget()
	}
	b.chooseSchemas(all, options)
	b.inParallel(ctx, len(all), func(i int, f *findings) { f.checkAlone(all[i]) })
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	b.index(all)
	return b, nil
}

func (b *bundle) overBudget() error {
	return reason.Refuse(reason.LimitExceeded, "%s", b.budget.Excess()).
		WithHint("move data to payload files, or raise --max-document-bytes: these limits grow with it")
}

// inParallel calls work for each number below n, and keeps the findings in that order.
func (b *bundle) inParallel(ctx context.Context, n int, work func(i int, f *findings)) {
	const batchSize = 64
	batches := make([]findings, (n+batchSize-1)/batchSize)
	var next, errorCount, warningCount atomic.Int64
	worker := func() {
		for {
			// Batches start in order, so once enough is listed, later ones need only be counted.
			enoughErrors, enoughWarnings := errorCount.Load() >= maxFindings, warningCount.Load() >= maxFindings
			batch := int(next.Add(1) - 1)
			if batch >= len(batches) {
				return
			}
			f := &batches[batch]
			for i := batch * batchSize; i < min(n, (batch+1)*batchSize) && ctx.Err() == nil; i++ {
				work(i, f)
			}
			if errorCount.Add(int64(f.errors.count)); enoughErrors {
				f.errors.listed = nil
			}
			if warningCount.Add(int64(f.warnings.count)); enoughWarnings {
				f.warnings.listed = nil
			}
		}
	}
	var workers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), len(batches)) - 1 {
		workers.Go(worker)
	}
	worker()
	workers.Wait()
	for _, f := range batches {
		b.errors.merge(f.errors)
		b.warnings.merge(f.warnings)
	}
}

// parse returns every document that is a mapping, in load order.
func (b *bundle) parse(ctx context.Context, files map[string][]byte) []*document {
	names := loadOrder(files)
	loaded := make([]struct {
		roots  []yaml11.Node
		failed bool
	}, len(names))
	b.inParallel(ctx, len(names), func(i int, f *findings) {
		if b.budget.Exceeded() {
			return
		}
		file := yaml11.Load(names[i], files[names[i]], &b.budget)
		f.errors.add(file.Errors...)
		f.warnings.add(file.Warnings...)
		loaded[i].roots, loaded[i].failed = file.Documents, len(file.Errors) > 0
	})

	all := make([]*document, 0, len(names))
	anyFlux := false
	for i, name := range names {
		anyFlux = anyFlux || HoldsDocuments(name) && (loaded[i].failed || len(loaded[i].roots) > 0)
		if loaded[i].failed && len(loaded[i].roots) == 0 {
			b.noteUnreadable(files[name])
		}
		for j := range loaded[i].roots {
			root := &loaded[i].roots[j]
			if root.Kind() != yaml11.Mapping {
				b.fail(name, root, `write "name: value" members, and separate documents with ---`, "a document must be a mapping, but this is %s", root.Kind())
				continue
			}
			all = append(all, &document{file: name, root: root, spec: root.Get("spec"), id: root.Get("id").Str(), kind: root.Get("kind").Str()})
		}
	}
	if !anyFlux {
		b.fail("", nil, "add a NAME.flux.yml to the top folder; 'fluxseal init' writes one", "the bundle has no FLUX document")
	}
	return all
}

// noteUnreadable guesses the ids in a file that is not YAML. They serve only to keep quiet about
// references in a bundle that is refused already.
func (b *bundle) noteUnreadable(data []byte) {
	b.partial = true
	for line := range bytes.Lines(data) {
		if id, ok := bytes.CutPrefix(line, []byte("id: ")); ok {
			id, _, _ = bytes.Cut(id, []byte("#"))
			b.broken[strings.Trim(string(id), " \t\r\n'\"")] = true
		}
	}
}

func (b *bundle) chooseSchemas(all []*document, options Options) {
	type key struct {
		family  schema.Family
		version string
	}
	found, unusable := map[key]*schema.Schema{}, nameSet{}
	find := func(family schema.Family, version string) *schema.Schema {
		s, known := found[key{family, version}]
		if !known {
			var err error
			if s, err = schema.Find(family, version, options.Schemas); err != nil {
				b.unsupported, unusable[version] = cmp.Or(b.unsupported, err), true
			}
			found[key{family, version}] = s
		}
		return s
	}

	b.schemaVersion = cmp.Or(options.SchemaVersion, schema.NewestFlux)
	if options.SchemaVersion == "" && options.Schemas != nil {
		for _, d := range all {
			if v := d.root.Get("fluxVersion").Str(); isNewer(v, b.schemaVersion) && (find(schema.Flux, v) != nil || unusable[v]) {
				b.schemaVersion = v
			}
		}
	}
	fluxSchema := find(schema.Flux, b.schemaVersion)
	if fluxSchema == nil {
		b.lacksSchema(schema.Flux, b.schemaVersion, "the bundle")
	}
	for _, d := range all {
		if d.schema = fluxSchema; !holdsContracts(d.file) {
			continue
		}
		version := d.root.Get("fluidVersion")
		switch d.schema = find(schema.Fluid, version.Str()); {
		case d.schema != nil || unusable[version.Str()]:
		case version.Str() == schema.FluidPreview:
			b.lacksSchema(schema.Fluid, version.Str(), d.file)
		case version == nil:
			b.fail(d.file, d.root, fixFluidVersion(), `the contract lacks the required member "fluidVersion"`)
		default:
			b.fail(d.file, version, fixFluidVersion(), "fluidVersion cannot be %s", version)
		}
	}
}

func fixFluidVersion() string {
	return "write one of " + strings.Join(schema.FluidReleases(), ", ") + "; for a later version, give its published schema with --schemas DIR"
}

func (b *bundle) lacksSchema(family schema.Family, version, user string) {
	if b.unsupported == nil {
		b.unsupported = reason.CannotCheck(reason.Unsupported, "%s needs the %s schema %s, which this release does not carry", user, strings.ToUpper(string(family)), version).
			WithHint("put the published %s in a folder, and name it with --schemas DIR", family.FileName(version))
	}
}

// index checks that ids are unique, and sets aside the documents that later rules cannot rely on.
func (b *bundle) index(all []*document) {
	b.byID = make(map[string]*document, len(all))
	owners := make(map[string]*document, len(all))
	for _, d := range all {
		if first := owners[d.id]; first != nil && d.id != "" {
			b.fail(d.file, d.root.Get("id"), "give each document and contract its own id",
				"the id %s is already used at %s:%d", d.root.Get("id"), first.file, first.root.Get("id").Line())
			b.broken[d.id], b.partial = true, true
			continue
		}
		owners[d.id] = d
		switch {
		case holdsContracts(d.file):
			b.addContract(d)
		case d.sound:
			b.documents, b.byID[d.id] = append(b.documents, d), d
		default:
			b.broken[d.id], b.partial = true, true
		}
	}
}
