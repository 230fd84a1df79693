package schema

import (
	"fmt"
	"strings"

	"github.com/fluxseal/fluxseal/internal/flux/yaml11"
	"github.com/fluxseal/fluxseal/reason"
)

// maxFindings is how many errors, and how many warnings, one document reports.
const maxFindings = 100

// A rule checks one value, and tells the checker what is wrong with it.
type rule func(c *checker, n *yaml11.Node)

// A checker follows the walk through a document, so that a finding can name its place.
type checker struct {
	file             string
	path             []step
	errors, warnings []reason.Finding
}

// A step leads to a member, or with no key to an item.
type step struct {
	key   *yaml11.Node
	index int
}

func (c *checker) enter(to step, n *yaml11.Node, check rule) {
	if c.full() {
		return
	}
	c.path = append(c.path, to)
	check(c, n)
	c.path = c.path[:len(c.path)-1]
}

func (c *checker) full() bool { return len(c.errors) >= maxFindings }

// fail reports an error. The message continues a sentence whose subject is the current place.
func (c *checker) fail(n *yaml11.Node, fix, format string, args ...any) {
	if !c.full() {
		c.errors = append(c.errors, c.finding(n, fix, format, args...))
	}
}

func (c *checker) warn(n *yaml11.Node, fix, format string, args ...any) {
	if len(c.warnings) < maxFindings {
		c.warnings = append(c.warnings, c.finding(n, fix, format, args...))
	}
}

func (c *checker) finding(n *yaml11.Node, fix, format string, args ...any) reason.Finding {
	line := n.Line()
	if last := len(c.path) - 1; last >= 0 && c.path[last].key != nil && n.Len() > 0 {
		line = c.path[last].key.Line() // A block starts on the line after its name.
	}
	return reason.Finding{File: c.file, Line: line, Message: c.place() + " " + fmt.Sprintf(format, args...), Fix: fix}
}

func (c *checker) place() string {
	if len(c.path) == 0 {
		return "the document"
	}
	var place strings.Builder
	for _, s := range c.path {
		if s.key == nil {
			fmt.Fprintf(&place, "[%d]", s.index)
		} else {
			place.WriteString("." + yaml11.Shorten(s.key.Text))
		}
	}
	return strings.TrimPrefix(place.String(), ".")
}

// expect reports whether the value is of the wanted kind, and fails it if not.
func (c *checker) expect(n *yaml11.Node, want yaml11.Kind) bool {
	if n.Kind() != want {
		c.wrongType(n, want, want.String())
	}
	return n.Kind() == want
}

func (c *checker) wrongType(n *yaml11.Node, want yaml11.Kind, wanted string) {
	found, fix := n.String(), "write "+wanted
	switch got := n.Kind(); {
	case got == yaml11.Null:
		found, fix = "empty", "give it a value, or remove it"
	case want == yaml11.String && n.IsScalar():
		found, fix = found+", which YAML reads as "+got.String(), fmt.Sprintf("put it in quotes: %q", n)
	case got == yaml11.String && want == yaml11.Bool:
		found, fix = "the text "+found, "write true or false, without quotes"
	case got == yaml11.String && want == yaml11.Float:
		found, fix = "the text "+found, "write it without quotes, like 12, 0.5 or 1.0e+3"
	case want == yaml11.List:
		fix = `write [a, b], or start each item with "- "`
	case want == yaml11.Mapping:
		fix = `write its members as indented "name: value" lines`
	}
	c.fail(n, fix, "must be %s, but is %s", wanted, found)
}
