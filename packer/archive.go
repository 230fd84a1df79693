package packer

import (
	"context"
	"crypto/sha256"
	"hash"
	"io"
	"io/fs"
	"os"

	"github.com/fluxseal/fluxseal/internal/archive"
	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
	"github.com/fluxseal/fluxseal/verifier"
)

// Past these, the FLUX reference toolchain refuses to verify an archive.
const (
	referenceMaxMembers = 10_000
	referenceMaxBytes   = 256 << 20
)

// A packing is one folder on its way to an archive.
type packing struct {
	Result
	options    Options
	source     *source
	documents  map[string][]byte
	validation *Validation
	// fileBytes is the size of all the files, and memberBytes what they take in the tar stream.
	fileBytes, memberBytes int64

	// What reading the files needs.
	bytesRead int64
	buffer    []byte
	hash      hash.Hash
}

// prepare does all that can refuse a folder before anything is written.
func (p *packing) prepare(ctx context.Context, folder fs.FS, output fs.FileInfo) (err error) {
	if err := checkBundleName(p.options.Name); err != nil {
		return err
	}
	if p.source, err = scan(ctx, folder, output, p.options); err != nil {
		return err
	}
	p.Omitted = p.source.omitted
	if p.Warnings, err = p.source.check(p.options); err != nil {
		return err
	}
	for _, file := range p.source.files {
		p.fileBytes += file.info.Size()
		p.memberBytes += archive.MemberSize(p.memberName(file.path), file.info.Size())
	}
	if err := p.checkSize(0); err != nil {
		return err
	}
	documents, err := p.source.readDocuments(ctx)
	if err != nil {
		return err
	}
	p.validation, err = validate(ctx, documents, p.Warnings, p.options)
	p.documents, p.Warnings = documents.Files, p.validation.Warnings
	return err
}

func (p *packing) memberName(path string) string { return p.options.Name + "/" + path }

// checkSize applies the verifier's limits, given at least how large the manifest is.
func (p *packing) checkSize(manifestBytes int64) error {
	size := archive.StreamSize(p.memberBytes + archive.MemberSize(p.memberName(predicate.ManifestName), manifestBytes))
	if limit := p.options.Limits.OrDefault().Bytes; size > limit {
		return archive.TooLarge(uint64(size), limit)
	}
	return p.options.Limits.CheckManifest(manifestBytes)
}

// writeArchive reads each file once into the archive. Its spool lies beside the path near.
func (p *packing) writeArchive(ctx context.Context, out io.Writer, near string) (*verifier.Bundle, error) {
	spool, err := files.Begin(near, 0o600)
	if err != nil {
		return nil, err
	}
	defer spool.Discard()
	os.Remove(spool.Name()) // Where an open file can lose its name, not even a kill leaves it behind.
	w, err := archive.NewWriter(out, spool)
	if err != nil {
		return nil, err
	}

	b := &verifier.Bundle{Name: p.options.Name, Documents: p.documents, Canonical: true}
	listed := make(predicate.Files, len(p.source.files))
	for i, file := range p.source.files {
		listed[i].Path, b.Sizes = file.path, append(b.Sizes, file.info.Size())
	}
	manifestAt, _ := listed.Find(predicate.ManifestName)
	p.buffer, p.hash = make([]byte, pieceSize), sha256.New()
	if err := p.addFiles(ctx, w, p.source.files[:manifestAt], listed[:manifestAt]); err != nil {
		return nil, err
	}
	if err := w.Defer(p.memberName(predicate.ManifestName)); err != nil {
		return nil, err
	}
	if err := p.addFiles(ctx, w, p.source.files[manifestAt:], listed[manifestAt:]); err != nil {
		return nil, err
	}

	b.Manifest = predicate.NewManifest(listed, p.validation.SchemaID, p.validation.FluxVersions, p.validation.Attestation)
	if b.ManifestBytes, err = b.Manifest.Bytes(); err != nil {
		return nil, err
	}
	if err := p.checkSize(int64(len(b.ManifestBytes))); err != nil {
		return nil, err
	}
	if len(listed)+1 > referenceMaxMembers || p.fileBytes+int64(len(b.ManifestBytes)) > referenceMaxBytes {
		p.Warnings = append(p.Warnings, reason.Finding{
			Message: "the FLUX reference toolchain cannot verify this bundle: it stops at 9,999 files or 256 MiB",
			Fix:     "have partners verify it with fluxseal, cosign or ssh-keygen",
		})
	}
	b.ArchiveDigest, b.ArchiveSize, err = w.Close(b.ManifestBytes)
	return b, err
}

// addFiles archives files, and fills in their digests.
func (p *packing) addFiles(ctx context.Context, w *archive.Writer, files []sourceFile, listed predicate.Files) error {
	for i, file := range files {
		if err := w.Add(p.memberName(file.path), file.info.Size()); err != nil {
			return err
		}
		p.hash.Reset()
		start := p.bytesRead
		add := func(piece []byte) error {
			if p.bytesRead == start && holdsPrivateKey(piece) && !p.options.allowsSecret(file.path) {
				return secretFound(file.path, "or holds a private key")
			}
			p.hash.Write(piece)
			if _, err := w.Write(piece); err != nil {
				return err
			}
			if p.bytesRead += int64(len(piece)); p.options.Progress != nil {
				p.options.Progress(p.bytesRead, p.fileBytes)
			}
			return ctx.Err()
		}

		var err error
		if validated, ok := p.documents[file.path]; ok {
			err = add(validated)
		} else {
			err = p.source.read(file, p.buffer, add)
		}
		if err != nil {
			return err
		}
		p.hash.Sum(listed[i].Digest[:0])
	}
	return nil
}
