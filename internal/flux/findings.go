package flux

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/fluxseal/fluxseal/internal/flux/suggest"
	"github.com/fluxseal/fluxseal/internal/flux/yaml11"
	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/reason"
)

const (
	// maxFindings is how many errors, and how many warnings, are listed. The rest are counted.
	maxFindings = 1000
	// maxSuggestions bounds the searches for a near name, each of which may read every id.
	maxSuggestions = 20
)

type findingList struct {
	listed []reason.Finding
	count  int
}

func (l *findingList) add(findings ...reason.Finding) {
	l.count += len(findings)
	l.listed = append(l.listed, findings[:min(len(findings), maxFindings-len(l.listed))]...)
}

func (l *findingList) merge(other findingList) {
	l.add(other.listed...)
	l.count += other.count - len(other.listed)
}

// sorted returns the findings by file and line.
func (l *findingList) sorted(noun string) []reason.Finding {
	sorted := slices.SortedStableFunc(slices.Values(l.listed), func(a, b reason.Finding) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	if rest := l.count - len(sorted); rest > 0 {
		sorted = append(sorted, reason.Finding{Message: "not shown: " + text.Count(rest, "more "+noun)})
	}
	return sorted
}

// findings gathers what the rules have to say.
type findings struct {
	errors, warnings findingList
	suggestions      int
}

func (f *findings) fail(file string, at *yaml11.Node, fix, format string, args ...any) {
	f.errors.addf(file, at, fix, format, args...)
}

func (f *findings) warn(file string, at *yaml11.Node, fix, format string, args ...any) {
	f.warnings.addf(file, at, fix, format, args...)
}

func (l *findingList) addf(file string, at *yaml11.Node, fix, format string, args ...any) {
	if l.count++; len(l.listed) < maxFindings {
		l.listed = append(l.listed, reason.Finding{File: file, Line: at.Line(), Message: fmt.Sprintf(format, args...), Fix: fix})
	}
}

// nearOr returns a fix that names the choice nearest to word, or otherwise the given one.
func (f *findings) nearOr(word string, choices iter.Seq[string], otherwise string) string {
	if f.suggestions++; f.suggestions <= maxSuggestions {
		if near := suggest.Nearest(word, choices); near != "" {
			return fmt.Sprintf("did you mean %q?", near)
		}
	}
	return otherwise
}

// A nameSet is the strings of a list.
type nameSet map[string]bool

func namesIn(list *yaml11.Node) nameSet {
	names := make(nameSet, list.Len())
	for item := range list.Items() {
		names[item.Str()] = true
	}
	return names
}
