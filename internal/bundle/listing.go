package bundle

import (
	"cmp"
	"path"
	"strings"

	"github.com/fluxseal/fluxseal/internal/flux"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// maxWarnings keeps a folder full of awkward names from burying everything else.
const maxWarnings = 20

// A Listing takes in a bundle's files one by one, and refuses the first that breaks a rule.
type Listing struct {
	// Warnings are about names that only Windows cannot hold.
	Warnings []reason.Finding

	limits Limits
	// seen holds every file and every folder above one, by folded path.
	seen           map[string]entry
	files, folders int
	pathBytes      int64
	documents      DocumentBudget
	// folderMembers holds repeats too.
	folderMembers []string
	folderBytes   int64
}

type entry struct {
	path   string
	folder bool
}

// NewListing returns a listing that holds only the manifest.
func NewListing(limits Limits) *Listing {
	return &Listing{limits: limits, documents: DocumentBudget{Limits: limits}, seen: map[string]entry{predicate.ManifestName: {path: predicate.ManifestName}}}
}

// Add takes in a file other than the manifest.
func (l *Listing) Add(file string, size int64) error {
	if err := CheckName(file); err != nil {
		return err
	}
	if err := l.count(file, size); err != nil {
		return err
	}
	// The folders' paths and keys are parts of the file's, and so take no memory of their own.
	for e, key := (entry{path: file}), fold(file); key != ""; e, key = (entry{path: parent(e.path), folder: true}), parent(key) {
		if earlier, ok := l.seen[key]; ok {
			return collision(earlier, e)
		}
		l.seen[key] = e
		l.warn(e.path)
		if e.folder {
			l.folders++
		}
		if err := l.limits.CheckCount(l.folders, "folders"); err != nil {
			return err
		}
	}
	return nil
}

func parent(name string) string { return name[:max(0, strings.LastIndexByte(name, '/'))] }

// AddFolder takes in an archive's member for a folder. The top folder is "".
func (l *Listing) AddFolder(folder string) error {
	if folder != "" {
		if err := CheckName(folder); err != nil {
			return err
		}
	}
	l.folderMembers = append(l.folderMembers, folder)
	l.folderBytes += int64(len(folder))
	return cmp.Or(l.limits.CheckCount(len(l.folderMembers)-1, "folders"), l.checkPathBytes(l.folderBytes))
}

// EmptyFolder returns the first folder that was added and has no file below it, under exactly that path.
func (l *Listing) EmptyFolder() (folder string, found bool) {
	for _, folder := range l.folderMembers {
		if folder != "" && l.seen[fold(folder)] != (entry{path: folder, folder: true}) {
			return folder, true
		}
	}
	return "", false
}

// checkPathBytes bounds the memory that paths take by the limit on the manifest, which lists them all.
func (l *Listing) checkPathBytes(size int64) error {
	return checkSize("all paths together", size, l.limits.OrDefault().ManifestBytes, "--max-manifest-bytes")
}

func (l *Listing) count(file string, size int64) error {
	l.files++
	if err := l.limits.CheckCount(l.files, "files"); err != nil {
		return err
	}
	l.pathBytes += int64(len(file))
	if err := l.checkPathBytes(l.pathBytes); err != nil || !flux.IsInput(file) {
		return err
	}
	return l.documents.Add(file, size)
}

// collision returns nil only when both are the same folder.
func collision(earlier, later entry) error {
	switch {
	case earlier.path != later.path:
		return reason.Refuse(NameCollision, "%+q and %+q differ only by case or Unicode form, so one would replace the other on macOS or Windows", earlier.path, later.path).
			WithHint("rename one of them and pack again")
	case earlier.folder != later.folder:
		return reason.Refuse(NameCollision, "%q is both a file and a folder", later.path)
	case !later.folder:
		return reason.Refuse(NameCollision, "%q is in the archive twice", later.path)
	default:
		return nil
	}
}

func (l *Listing) warn(name string) {
	if problem := windowsProblem(path.Base(name)); problem != "" && len(l.Warnings) < maxWarnings {
		l.Warnings = append(l.Warnings, reason.Finding{File: name, Message: "Windows cannot unpack this: its name " + problem, Fix: "rename it if partners use Windows"})
	}
}
