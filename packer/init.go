package packer

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/internal/flux"
	"github.com/fluxseal/fluxseal/reason"
)

const firstDocumentName = "release.flux.yml"

// firstDocument states the oldest version that packs, so that any --schema-version takes it.
const firstDocument = `# This document makes the folder a FLUX bundle. Every other file is packed as payload.
fluxVersion: "0.5.0"
kind: Signal
id: %[1]s-release
name: %[2]q
metadata:
  owner:
    team: maintainers
spec:
  source: urn:release:%[1]s
  type: release.published
`

// Init makes a folder, which it creates if need be, into the smallest valid bundle by adding one
// FLUX document, and returns that file's path. It refuses a folder that has one already.
func Init(dir string) (string, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return "", err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	for _, entry := range entries {
		if flux.HoldsDocuments(entry.Name()) {
			return "", reason.Refuse(flux.AlreadyBundle, "%s is a bundle already: it holds %s", dir, entry.Name()).
				WithHint("check it with 'fluxseal validate'")
		}
	}
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	name, path := strings.ToValidUTF8(filepath.Base(absolute), "\uFFFD"), filepath.Join(dir, firstDocumentName)
	// Every escape that Go writes in a quoted string means the same in YAML.
	if err := files.Create(path, fmt.Appendf(nil, firstDocument, idFrom(name), name), 0o666); err != nil {
		return "", err
	}
	return path, nil
}

// idFrom joins the ASCII words of a name with hyphens.
func idFrom(name string) string {
	words := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
	return cmp.Or(strings.Join(words, "-"), "bundle")
}
