package packer

import (
	"context"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/internal/flux"
	"github.com/fluxseal/fluxseal/predicate"
)

// An Omission is a file or folder that was left out of a bundle.
type Omission struct {
	// Path ends in "/" for a folder.
	Path string `json:"path"`
	Why  string `json:"why"`
}

// A source is the files of a folder that belong in its bundle.
type source struct {
	folder fs.FS
	// files are sorted by path. They may include links and special files, which packing refuses.
	files   []sourceFile
	omitted []Omission
	// emptyFolders end in "/".
	emptyFolders []string
}

type sourceFile struct {
	path string
	info fs.FileInfo
}

// A scanner walks a folder on all cores.
type scanner struct {
	ignore ignoreRules
	limits Limits
	// output is the output folder, if it exists.
	output  fs.FileInfo
	walkers *errgroup.Group

	mu sync.Mutex
	source
	folders int
}

func scan(ctx context.Context, folder fs.FS, output fs.FileInfo, options Options) (*source, error) {
	ignore, err := loadIgnoreRules(folder, options.Exclude)
	if err != nil {
		return nil, err
	}
	s := &scanner{source: source{folder: folder}, ignore: ignore, limits: options.Limits, output: output}
	s.walkers, ctx = errgroup.WithContext(ctx)
	s.walkers.SetLimit(2 * runtime.GOMAXPROCS(0))
	s.walkers.Go(func() error { return s.walk(ctx, ".") })
	if err := s.walkers.Wait(); err != nil {
		return nil, err
	}
	slices.SortFunc(s.files, func(a, b sourceFile) int { return strings.Compare(a.path, b.path) })
	slices.SortFunc(s.omitted, func(a, b Omission) int { return strings.Compare(a.Path, b.Path) })
	slices.Sort(s.emptyFolders)
	return &s.source, nil
}

func (s *scanner) walk(ctx context.Context, dir string) error {
	entries, err := fs.ReadDir(s.folder, dir)
	if err != nil {
		return err
	}
	if len(entries) == 0 && dir != "." {
		s.omit(dir, true, "an empty folder")
		s.mu.Lock()
		defer s.mu.Unlock()
		s.emptyFolders = append(s.emptyFolders, dir+"/")
	}
	for _, entry := range entries {
		if err := s.visit(ctx, path.Join(dir, entry.Name()), entry); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (s *scanner) visit(ctx context.Context, name string, entry fs.DirEntry) error {
	if why := s.whyOmitted(name, entry); why != "" {
		s.omit(name, entry.IsDir(), why)
		return nil
	}
	info, err := entry.Info()
	if err != nil {
		return err
	}
	if os.SameFile(info, s.output) {
		s.omit(name, true, "the output folder")
		return nil
	}
	if err := s.keep(sourceFile{name, info}); err != nil || !info.IsDir() {
		return err
	}
	if descend := func() error { return s.walk(ctx, name) }; !s.walkers.TryGo(descend) {
		return descend()
	}
	return nil
}

func (s *scanner) whyOmitted(name string, entry fs.DirEntry) string {
	switch regular := entry.Type().IsRegular(); {
	case s.ignore.ignores(name, entry.IsDir()):
		return "excluded"
	case entry.Name() == ".git":
		return "version control"
	case regular && strings.HasSuffix(name, ".sig"):
		return "a signature"
	case regular && name == predicate.ManifestName:
		return "an earlier manifest"
	case regular && strings.HasPrefix(name, "._") && flux.IsInput(name) && isAppleDouble(s.folder, name):
		return "macOS metadata, named like a document"
	case files.IsTemp(entry.Name()):
		return "an unfinished output"
	default:
		return ""
	}
}

// isAppleDouble is true of the twin that macOS writes beside each file on a foreign disk or in a zip.
func isAppleDouble(folder fs.FS, name string) bool {
	f, err := folder.Open(name)
	if err != nil {
		return false
	}
	defer f.Close()
	var magic [4]byte
	_, err = io.ReadFull(f, magic[:])
	return err == nil && string(magic[:]) == "\x00\x05\x16\x07"
}

func (s *scanner) omit(name string, folder bool, why string) {
	if folder {
		name += "/"
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.omitted = append(s.omitted, Omission{name, why})
}

// keep counts as it goes, so that a vast tree is refused before it has been walked.
func (s *scanner) keep(file sourceFile) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if file.info.IsDir() {
		s.folders++
		return s.limits.CheckCount(s.folders, "folders")
	}
	s.files = append(s.files, file)
	return s.limits.CheckCount(len(s.files), "files")
}

// diskFolder is like [os.DirFS], but it can list names that are not UTF-8, so that they are refused
// by name, and it never waits on a pipe.
type diskFolder string

func (d diskFolder) Open(name string) (fs.File, error) {
	return os.OpenFile(filepath.Join(string(d), name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
}
