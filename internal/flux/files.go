package flux

import (
	"maps"
	"slices"
	"strings"

	"github.com/fluxseal/fluxseal/internal/text"
)

// suffixes are the endings of the files that hold documents, in the order in which they load.
var suffixes = [...]string{".flux.yml", ".flux.yaml", ".fluid.yml", ".fluid.yaml"}

// suffixRank returns the place of a name's suffix in the load order, or -1.
func suffixRank(name string) int {
	return slices.IndexFunc(suffixes[:], func(suffix string) bool { return strings.HasSuffix(name, suffix) })
}

func holdsContracts(name string) bool { return suffixRank(name) >= 2 }

// IsInput reports whether validation reads the file: a top-level document, contract or lockfile.
func IsInput(path string) bool {
	return path == LockName || suffixRank(path) >= 0 && !strings.Contains(path, "/")
}

// HoldsDocuments reports whether the file is one of FLUX documents, as opposed to contracts.
func HoldsDocuments(path string) bool {
	return IsInput(path) && path != LockName && !holdsContracts(path)
}

// loadOrder returns the names of the files that hold documents.
func loadOrder(files map[string][]byte) []string {
	var groups [len(suffixes)][]string
	for name := range files {
		if name != LockName && IsInput(name) {
			groups[suffixRank(name)] = append(groups[suffixRank(name)], name)
		}
	}
	for _, group := range groups {
		slices.Sort(group)
	}
	return slices.Concat(groups[:]...)
}

// checkPaths looks at what only seems to be a document.
func (f *findings) checkPaths(paths []string) {
	const mostListed = 10
	folders := nameSet{}
	var unread []string
	for _, path := range paths {
		if top, _, nested := strings.Cut(path, "/"); nested && suffixRank(top) >= 0 {
			folders[top] = true
		} else if !IsInput(path) && suffixRank(strings.ToLower(path[max(0, len(path)-len(".fluid.yaml")):])) >= 0 {
			unread = append(unread, path)
		}
	}
	for _, folder := range slices.Sorted(maps.Keys(folders)) {
		f.fail(folder, nil, "rename the folder", "a folder cannot be named like a document")
	}
	slices.Sort(unread)
	const fix = "to have it checked, put it in the bundle's top folder with a lower-case suffix"
	for _, path := range unread[:min(len(unread), mostListed)] {
		f.warn(path, nil, fix, "this looks like a document, but it is payload and is not validated")
	}
	if len(unread) > mostListed {
		f.warn("", nil, "", "also payload, though named like a document: %s", text.Count(len(unread)-mostListed, "more file"))
	}
}
