package packer

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/reason"
)

const (
	ignoreFileName = ".fluxignore"
	maxIgnoreBytes = 64 << 10
)

// ignoreRules are patterns as .gitignore has them. The last that matches a path decides.
type ignoreRules []ignoreRule

type ignoreRule struct {
	// parts are the patterns for each element of a path. "**" stands for any number of elements.
	parts      []string
	keep       bool
	folderOnly bool
}

// loadIgnoreRules reads a folder's .fluxignore, if it has one, and then the further patterns.
func loadIgnoreRules(folder fs.FS, exclude []string) (ignoreRules, error) {
	var data []byte
	f, err := folder.Open(ignoreFileName)
	if err == nil {
		defer f.Close()
		data, err = files.ReadAll(f, ignoreFileName, maxIgnoreBytes)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	rules, err := parseIgnoreFile(data)
	if err != nil {
		return nil, err
	}
	for _, pattern := range exclude {
		if err := rules.add(pattern); err != nil {
			return nil, reason.Misuse("cannot exclude %q: %w", pattern, err)
		}
	}
	return rules, nil
}

func parseIgnoreFile(data []byte) (rules ignoreRules, err error) {
	if data, err = text.Decode(data); err != nil {
		return nil, err
	}
	lines := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	for i, line := range strings.Split(lines, "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if err := rules.add(line); err != nil {
			return nil, reason.Refuse(IgnoreInvalid, "%s cannot be read", ignoreFileName).
				WithFindings(reason.Finding{File: ignoreFileName, Line: i + 1, Message: err.Error(), Fix: "write a pattern as in .gitignore, in UTF-8, with / between folders"})
		}
	}
	return rules, nil
}

func (rules *ignoreRules) add(pattern string) error {
	// A pattern that can match no name would silently pack what it was meant to leave out.
	if !utf8.ValidString(pattern) || strings.ContainsFunc(pattern, unicode.IsControl) || strings.Contains(pattern, `\`) {
		return errors.New("the pattern holds a backslash, a control character or bytes that are not UTF-8")
	}
	var rule ignoreRule
	pattern, rule.keep = strings.CutPrefix(pattern, "!")
	pattern, rule.folderOnly = strings.CutSuffix(pattern, "/")
	if !strings.Contains(pattern, "/") {
		pattern = "**/" + pattern
	}
	pattern = strings.TrimPrefix(strings.TrimPrefix(pattern, "./"), "/")
	rule.parts = strings.Split(strings.ReplaceAll(norm.NFC.String(pattern), "[!", "[^"), "/")
	for _, part := range rule.parts {
		if part == "" || part == "." || part == ".." {
			return errors.New("the pattern names nothing inside the folder")
		}
		if _, err := path.Match(part, ""); err != nil || strings.Contains(part, "[:") {
			return errors.New("the pattern's brackets must hold characters or ranges, such as [abc] or [0-9]")
		}
	}
	if rule.parts[len(rule.parts)-1] == "**" {
		rule.parts = append(rule.parts, "*") // What is inside a folder, and not the folder.
	}
	*rules = append(*rules, rule)
	return nil
}

// ignores reports whether a file or folder is left out. The folders above it have been kept.
func (rules ignoreRules) ignores(name string, folder bool) bool {
	if len(rules) == 0 {
		return false
	}
	elements := strings.Split(norm.NFC.String(name), "/")
	for _, rule := range slices.Backward(rules) {
		if (folder || !rule.folderOnly) && rule.matches(elements) {
			return !rule.keep
		}
	}
	return false
}

// matches goes back only to the last "**", so that no pattern takes exponential time.
func (rule ignoreRule) matches(elements []string) bool {
	parts := rule.parts
	var retryParts, retryElements []string
	for len(elements) > 0 {
		switch {
		case len(parts) > 0 && parts[0] == "**":
			parts = parts[1:]
			retryParts, retryElements = parts, elements
		case len(parts) > 0 && matchesElement(parts[0], elements[0]):
			parts, elements = parts[1:], elements[1:]
		case len(retryElements) > 0:
			retryElements = retryElements[1:]
			parts, elements = retryParts, retryElements
		default:
			return false
		}
	}
	return len(parts) == 0
}

func matchesElement(part, element string) bool {
	matched, _ := path.Match(part, element) // The pattern has been checked.
	return matched
}

// checkExcludes refuses a pattern that starts with the folder's own path, as a shell completes it.
// It would match nothing, and the file would be packed.
func checkExcludes(dir string, exclude []string) error {
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	for _, prefix := range []string{filepath.Clean(dir), absolute} {
		for _, pattern := range exclude {
			rest, prefixed := strings.CutPrefix(path.Clean(pattern), filepath.ToSlash(prefix)+"/")
			if !prefixed {
				continue
			}
			if _, err := os.Lstat(filepath.Join(dir, prefix)); err != nil {
				return reason.Misuse("cannot exclude %q: patterns start inside the folder %s", pattern, dir).WithHint("write --exclude %s", text.ShellWord("/"+rest))
			}
		}
	}
	return nil
}
