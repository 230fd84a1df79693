// Package bundle holds the rules on a bundle's file names and size, which packing and verifying
// share, so that whatever packs also verifies.
package bundle

import (
	"cmp"
	"math"

	"github.com/dustin/go-humanize"

	"github.com/fluxseal/fluxseal/reason"
)

// The limits that apply unless they are raised.
const (
	DefaultFiles         = 200_000
	DefaultBytes         = 16 << 30
	DefaultManifestBytes = 64 << 20
	DefaultDocumentBytes = 8 << 20
)

// allDocumentsFactor times the limit on one document is the limit on all, which are held in memory.
const allDocumentsFactor = 8

// Limits cap the size of a bundle. A zero means the default.
type Limits struct {
	// Files caps the number of files, and also that of folders.
	Files int
	// Bytes caps the uncompressed tar stream, headers and padding included.
	Bytes int64
	// ManifestBytes caps the manifest.
	ManifestBytes int64
	// DocumentBytes caps each file of FLUX or FLUID documents. All together may be eight times that.
	DocumentBytes int64
}

// OrDefault returns the limits with each zero filled in.
func (l Limits) OrDefault() Limits {
	return Limits{
		Files:         cmp.Or(l.Files, DefaultFiles),
		Bytes:         cmp.Or(l.Bytes, DefaultBytes),
		ManifestBytes: cmp.Or(l.ManifestBytes, DefaultManifestBytes),
		DocumentBytes: cmp.Or(l.DocumentBytes, DefaultDocumentBytes),
	}
}

// CheckManifest refuses a manifest of at least size bytes that is past the limit.
func (l Limits) CheckManifest(size int64) error {
	return checkSize("the manifest", size, l.OrDefault().ManifestBytes, "--max-manifest-bytes")
}

// CheckCount refuses more files or folders than the limit.
func (l Limits) CheckCount(count int, what string) error {
	if limit := l.OrDefault().Files; count > limit {
		return reason.Refuse(reason.LimitExceeded, "the bundle has more than %s %s", humanize.Comma(int64(limit)), what).
			WithHint("raise --max-files if that many are expected")
	}
	return nil
}

// DocumentScale returns how many times its default the limit on documents is, rounded up. The
// validator's own limits grow in step with it.
func DocumentScale(l Limits) int32 {
	return int32(min((l.OrDefault().DocumentBytes-1)/DefaultDocumentBytes+1, math.MaxInt32))
}

// A DocumentBudget caps the files that validation holds in memory.
type DocumentBudget struct {
	Limits Limits
	spent  int64
}

// Add refuses a file of documents that is too large, alone or with those before it.
func (b *DocumentBudget) Add(file string, size int64) error {
	limit := b.Limits.OrDefault().DocumentBytes
	if err := checkSize(file, size, limit, "--max-document-bytes"); err != nil {
		return err
	}
	b.spent += size
	return checkSize("all documents together", b.spent, allDocumentsFactor*min(limit, math.MaxInt64/allDocumentsFactor), "--max-document-bytes")
}

func checkSize(what string, size, limit int64, flag string) error {
	if size > limit {
		return reason.Refuse(reason.LimitExceeded, "%s: %s bytes is past the limit of %s", what, humanize.Comma(size), humanize.IBytes(uint64(limit))).
			WithHint("raise %s if that size is expected", flag)
	}
	return nil
}
