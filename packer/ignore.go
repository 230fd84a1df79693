package packer

import (
	"errors"
	"io/fs"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/moby/patternmatcher"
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
	matcher    *patternmatcher.PatternMatcher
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
	if strings.Trim(pattern, "/") == "" {
		return errors.New("the pattern names nothing")
	}
	if !strings.Contains(pattern, "/") {
		pattern = "**/" + pattern
	}
	pattern = strings.TrimPrefix(strings.TrimPrefix(pattern, "./"), "/")
	pattern = strings.ReplaceAll(norm.NFC.String(pattern), "[!", "[^") // The library's negated class.
	matcher, err := patternmatcher.New([]string{pattern})
	if err == nil {
		// The first match compiles the pattern. From then on the matcher is safe to share.
		_, err = matcher.MatchesOrParentMatches("x")
	}
	rule.matcher = matcher
	*rules = append(*rules, rule)
	return err
}

// ignores reports whether a file or folder is left out. The folders above it have been kept.
func (rules ignoreRules) ignores(path string, folder bool) bool {
	for _, rule := range slices.Backward(rules) {
		matched, _ := rule.matcher.MatchesUsingParentResult(norm.NFC.String(path), false) //nolint:staticcheck // Only this form matches the path and not its parents.
		if matched && (folder || !rule.folderOnly) {
			return !rule.keep
		}
	}
	return false
}
