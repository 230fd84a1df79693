package verifier

import (
	"archive/tar"
	"cmp"
	"context"
	"io"
	"iter"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// Limits on the signature files that are read from beside one archive, smallest first.
const (
	MaxFoundFiles = 4096
	MaxFoundBytes = 64 << 20
)

// FileOptions adjust the verification of archives on disk. The zero value is ready to use.
type FileOptions struct {
	ArchiveOptions
	// Signatures, unless it is nil, replaces those beside the archive.
	Signatures []SignatureFile
}

// File is [Verifier.Archive] for the archive at path, with the signatures that [FindSignatures] finds.
func (v *Verifier) File(ctx context.Context, path string, options FileOptions) (*Result, error) {
	return v.file(ctx, path, options, &folders{})
}

// Files is [Verifier.File] for several archives at once. It yields one outcome for each, in order.
func (v *Verifier) Files(ctx context.Context, paths []string, options FileOptions) iter.Seq2[*Result, error] {
	listed := &folders{}
	return inOrder(ctx, paths, options.Read, func(ctx context.Context, path string) (*Result, error) {
		return v.file(ctx, path, options, listed)
	})
}

// Files is [IntegrityChecker.Archive] for several archives at once. It yields one outcome for each, in order.
func (c *IntegrityChecker) Files(ctx context.Context, paths []string, options ArchiveOptions) iter.Seq2[*Result, error] {
	return inOrder(ctx, paths, options.Read, func(ctx context.Context, path string) (*Result, error) {
		f, err := os.Open(path)
		if err != nil {
			return &Result{}, err
		}
		defer f.Close()
		return c.Archive(ctx, f, options)
	})
}

func (v *Verifier) file(ctx context.Context, path string, options FileOptions, listed *folders) (*Result, error) {
	f, err := os.Open(path)
	if err != nil {
		return &Result{}, err
	}
	defer f.Close()
	if options.Signatures == nil {
		if options.Signatures, err = listed.signatures(path, topFolder(f)); err != nil {
			return &Result{}, err
		}
	}
	return v.Archive(ctx, f, options.Signatures, options.ArchiveOptions)
}

// inOrder has more workers than cores, so that some can wait for the ledger and share its commits.
func inOrder(ctx context.Context, paths []string, read ReadOptions, verify func(context.Context, string) (*Result, error)) iter.Seq2[*Result, error] {
	type outcome struct {
		result *Result
		err    error
	}
	return func(yield func(*Result, error) bool) {
		if read.Stage != nil && len(paths) > 1 {
			verify = func(context.Context, string) (*Result, error) {
				return &Result{}, reason.Misuse("only one archive can be unpacked into a folder")
			}
		}
		var running sync.WaitGroup
		ctx, cancel := context.WithCancel(ctx)
		defer running.Wait()
		defer cancel()
		var queue []chan outcome
		window := min(4*runtime.GOMAXPROCS(0), 32)
		for paths := paths; len(paths) > 0 || len(queue) > 0; {
			for ; len(paths) > 0 && len(queue) < window; paths = paths[1:] {
				path, done := paths[0], make(chan outcome, 1)
				queue = append(queue, done)
				running.Go(func() {
					result, err := verify(ctx, path)
					done <- outcome{result, err}
				})
			}
			next := <-queue[0]
			if queue = queue[1:]; !yield(next.result, next.err) {
				return
			}
		}
	}
}

// FindSignatures reads what may be signatures from beside an archive: the files whose names start
// with the archive's own or the bundle's and a dot, or with "flux-manifest". One that turns out to be
// something else is ignored by [Verifier.Archive], unless its name says that it is a signature. One
// that cannot be read has no Data. If bundleName is empty, it is read from the archive.
func FindSignatures(archivePath, bundleName string) ([]SignatureFile, error) {
	if info, err := os.Stat(archivePath); bundleName == "" && err == nil && info.Mode().IsRegular() {
		f, err := os.Open(archivePath)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		bundleName = topFolder(f)
	}
	return new(folders).signatures(archivePath, bundleName)
}

// topFolder returns the bundle's name, unchecked, or "". It only says where to look for signatures.
func topFolder(archive io.ReaderAt) string {
	const patience = 1 << 20
	unzipped, err := gzip.NewReader(io.NewSectionReader(archive, 0, patience))
	if err != nil {
		return ""
	}
	for members := tar.NewReader(io.LimitReader(unzipped, patience)); ; {
		header, err := members.Next()
		if err != nil {
			return ""
		}
		if name, _, _ := strings.Cut(path.Clean(header.Name), "/"); name != "." && header.Typeflag != tar.TypeXGlobalHeader {
			return name
		}
	}
}

// folders lists each folder once, however many archives are in it.
type folders struct{ listings sync.Map }

func (f *folders) list(dir string) ([]os.DirEntry, error) {
	listing, _ := f.listings.LoadOrStore(dir, sync.OnceValues(func() ([]os.DirEntry, error) { return os.ReadDir(dir) }))
	return listing.(func() ([]os.DirEntry, error))()
}

func (f *folders) signatures(archivePath, bundleName string) ([]SignatureFile, error) {
	dir, base := filepath.Split(archivePath)
	entries, err := f.list(cmp.Or(dir, "."))
	if err != nil {
		return nil, reason.Of(err).WithHint("name the signature files with --signature")
	}
	stem := strings.TrimSuffix(base, predicate.ArchiveSuffix)
	var names []string
	for _, prefix := range []string{stem + ".", cmp.Or(bundleName, stem) + ".", "flux-manifest"} {
		from, _ := slices.BinarySearchFunc(entries, prefix, func(e os.DirEntry, prefix string) int { return cmp.Compare(e.Name(), prefix) })
		for _, entry := range entries[from:] {
			if !strings.HasPrefix(entry.Name(), prefix) {
				break
			}
			if entry.Name() != base && !hasSuffix(entry.Name(), ".tgz", ".attestation.json", "flux-manifest.json", ".key") {
				names = append(names, dir+entry.Name())
			}
		}
	}
	slices.Sort(names)
	return readFound(slices.Compact(names)), nil
}

func hasSuffix(name string, suffixes ...string) bool {
	return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
}

// readFound never fails: what cannot be read is one more signature that does not count.
func readFound(paths []string) []SignatureFile {
	found, sizes := []SignatureFile{}, map[string]int64{}
	for _, path := range paths {
		file := SignatureFile{Name: path, guessed: !hasSuffix(path, ".sig", ".sigstore", ".sigstore.json", ".bundle", ".jsonl")}
		// Opening a pipe or a device could wait for ever.
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			sizes[path] = info.Size()
		} else {
			file.unread = cmp.Or[error](err, reason.Refuse(keys.MalformedSignature, "not a regular file"))
		}
		found = append(found, file)
	}
	slices.SortStableFunc(found, func(a, b SignatureFile) int { return cmp.Compare(sizes[a.Name], sizes[b.Name]) })
	var total int64
	for i := range found {
		file := &found[i]
		switch total += sizes[file.Name]; {
		case file.unread != nil:
		case sizes[file.Name] > keys.MaxSignatureFileSize:
			file.unread = reason.Refuse(reason.LimitExceeded, "the file is larger than the limit of %d MiB", keys.MaxSignatureFileSize>>20)
		case i >= MaxFoundFiles || total > MaxFoundBytes:
			file.unread = reason.CannotCheck(reason.LimitExceeded, "not read: the limit beside one archive is %d files and %d MiB", MaxFoundFiles, MaxFoundBytes>>20).
				WithHint("name the signature files with --signature")
		default:
			file.Data, file.unread = files.Read(file.Name, keys.MaxSignatureFileSize)
		}
	}
	slices.SortFunc(found, func(a, b SignatureFile) int { return cmp.Compare(a.Name, b.Name) })
	return found
}
