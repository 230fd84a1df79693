package verifier

import (
	"context"
	"crypto/sha256"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"strings"

	"github.com/fluxseal/fluxseal/internal/archive"
	"github.com/fluxseal/fluxseal/internal/bundle"
	"github.com/fluxseal/fluxseal/internal/flux"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// The reasons for which an archive's contents are refused. Those for its claims are in package predicate.
const (
	// ArchiveMalformed is an archive that is not one whole gzip member holding one whole tar stream.
	ArchiveMalformed = archive.Malformed
	// UnsafeMember is a link, device, sparse file, special mode bit, extended attribute or ambiguous header.
	UnsafeMember = archive.UnsafeMember
	// UnsafeName is a path that leaves the bundle, is not UTF-8, or holds a control character or backslash.
	UnsafeName = bundle.UnsafeName
	// NameCollision is a path given twice, as both file and folder, or beside a twin in another case or Unicode form.
	NameCollision = bundle.NameCollision
	// InvalidDocuments is a bundle whose documents break a rule. The error's Findings list every fault.
	InvalidDocuments = flux.InvalidDocuments
	// OutsideBundle is a member that does not lie below the archive's one top folder.
	OutsideBundle reason.Code = "outside_bundle"
	// FileUnlisted is a file or an empty folder that the manifest does not list.
	FileUnlisted reason.Code = "file_unlisted"
	// FileMissing is a file that the manifest lists and the archive lacks.
	FileMissing reason.Code = "file_missing"
	// FileChanged is a file whose digest is not the one in the manifest.
	FileChanged reason.Code = "file_changed"
	// ClaimMismatch is a manifest whose profile, scorecards, seam, versions or counts are not those of its documents.
	ClaimMismatch reason.Code = "claim_mismatch"
)

// Limits cap a bundle, the same for packing and verifying. A zero means the default:
//
//	Files          200,000 files, and as many folders
//	Bytes          16 GiB of uncompressed tar
//	ManifestBytes  64 MiB
//	DocumentBytes  8 MiB for one file of documents, and eight times that for all
//
// The limits on what the documents expand to grow in step with DocumentBytes.
type Limits = bundle.Limits

// ReadOptions say how an archive is read. The zero value is ready to use.
type ReadOptions struct {
	Limits Limits
	// Schemas holds published schema files for FLUX and FLUID versions that are not built in.
	Schemas fs.FS
	// Stage, if set, receives the files as they are read.
	Stage *Stage
}

// A Bundle is an archive whose contents are what its manifest claims. That says nothing of who made it.
type Bundle struct {
	// Name is the archive's top folder. The manifest does not cover it.
	Name          string
	ArchiveDigest predicate.Digest
	ArchiveSize   int64
	Manifest      *predicate.Manifest
	// ManifestBytes are what a signature on the manifest covers.
	ManifestBytes []byte
	// Sizes are those of Manifest.Files, in the same order.
	Sizes []int64
	// Documents holds the files of FLUX and FLUID documents, and the lockfile, by path.
	Documents map[string][]byte
	// Canonical reports whether the tar stream is exactly what packing these files gives. If not,
	// it has an order, modes, owners or times of its own, which no manifest covers.
	Canonical bool
	Warnings  []reason.Finding
}

// Statement returns the one true Statement about the archive.
func (b *Bundle) Statement() *predicate.Statement {
	return &predicate.Statement{Name: b.Name, Archive: b.ArchiveDigest, Predicate: b.Manifest.Predicate()}
}

// Integrity reads an archive once, in bounded memory, and re-derives all that its manifest claims.
// It checks no signature and records nothing: anyone can make an archive that passes.
func Integrity(ctx context.Context, r io.Reader, options ReadOptions) (*Bundle, error) {
	b, _, err := readBundle(ctx, r, options)
	return b, err
}

// readBundle is [Integrity], and also gives the digest of a refused archive unless that would be slow.
func readBundle(ctx context.Context, r io.Reader, options ReadOptions) (*Bundle, predicate.Digest, error) {
	if err := options.Stage.take(); err != nil {
		return nil, predicate.Digest{}, err
	}
	in := &watchedReader{ctx: ctx, r: r, hash: sha256.New()}
	b, err := readContents(in, options)
	if in.failed() {
		return nil, predicate.Digest{}, fmt.Errorf("reading the archive: %w", in.err)
	}
	if err != nil {
		return nil, in.digestOfRest(), err
	}
	b.ArchiveDigest, b.ArchiveSize = in.digestOfRest(), in.size
	if err := b.checkClaims(ctx, options); err != nil {
		return nil, b.ArchiveDigest, err
	}
	return b, b.ArchiveDigest, nil
}

// checkClaims validates the documents again, and compares what that establishes with the manifest.
func (b *Bundle) checkClaims(ctx context.Context, options ReadOptions) error {
	version, ok := flux.SchemaVersionOf(b.Manifest.SchemaID)
	if !ok {
		return reason.Refuse(predicate.ManifestInvalid, "the manifest's schemaId %q names no FLUX schema", b.Manifest.SchemaID)
	}
	paths := make([]string, len(b.Manifest.Files))
	for i, file := range b.Manifest.Files {
		paths[i] = file.Path
	}
	report, err := flux.Validate(ctx, flux.Source{Files: b.Documents, Paths: paths},
		flux.Options{SchemaVersion: version, Schemas: options.Schemas, Scale: bundle.DocumentScale(options.Limits)})
	if err != nil {
		return err
	}
	b.Warnings = append(b.Warnings, report.Warnings...)

	derived := *b.Manifest
	derived.SchemaID, derived.FluxVersions, derived.Attestation = report.SchemaID, report.FluxVersions, report.Attestation
	if member := b.Manifest.Predicate().Difference(derived.Predicate()); member != "" {
		return reason.Refuse(ClaimMismatch, "the manifest's %s is not what the bundle's documents give", strings.ReplaceAll(member, "/", ".")).
			WithHint("the manifest was edited after packing; do not use this archive")
	}
	return nil
}

// A watchedReader digests an archive and keeps its first error, so that a failing disk is never
// taken for a damaged archive.
type watchedReader struct {
	ctx  context.Context
	r    io.Reader
	hash hash.Hash
	size int64
	err  error
}

func (w *watchedReader) Read(p []byte) (n int, err error) {
	if w.err == nil {
		w.err = w.ctx.Err()
	}
	if w.err == nil {
		n, w.err = w.r.Read(p)
		w.hash.Write(p[:n])
		w.size += int64(n)
	}
	return n, w.err
}

func (w *watchedReader) failed() bool { return w.err != nil && w.err != io.EOF } //nolint:errorlint // Only a bare EOF is the end.

// digestOfRest reads to the end and returns the digest of it all, or zero if the end is far off.
func (w *watchedReader) digestOfRest() predicate.Digest {
	const patience = 1 << 30
	if _, err := io.CopyN(io.Discard, w, patience); err == nil || w.failed() {
		return predicate.Digest{}
	}
	return predicate.Digest(w.hash.Sum(nil))
}
