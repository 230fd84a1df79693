// Package closedyaml reads files that people write and that must have one meaning: an unknown,
// repeated or empty member, an alias and a tag are all faults, each reported with its line.
//
// A reading method returns a harmless value after a fault, so that one pass finds them all.
package closedyaml

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/reason"
)

// Form says, for a hint, what [Read] takes.
const Form = "one YAML or JSON document, indented with plain spaces and with no code fence or // comment"

// maxFaults is how many faults of one file are listed.
const maxFaults = 50

// A Document is a file as a tree that knows its lines and comments, and the faults found in it.
type Document struct {
	File string
	Tree *yaml.Node
	// Source is the file as UTF-8 with LF line ends.
	Source []byte
	// CRLF and JSON say how the file was written.
	CRLF, JSON bool
	Faults     []reason.Finding
}

// Read parses the one YAML or JSON document in a text file. The name is used in faults.
func Read(file string, data []byte) (*Document, error) {
	decoded, err := text.Decode(data)
	if err != nil {
		return nil, err
	}
	d := &Document{File: file, Tree: &yaml.Node{}, Source: bytes.ReplaceAll(decoded, []byte("\r\n"), []byte("\n"))}
	d.CRLF = len(d.Source) < len(decoded)
	if !bytes.Contains(d.Source, []byte("\n")) {
		d.Source = bytes.ReplaceAll(d.Source, []byte("\r"), []byte("\n"))
	}
	if tree := readJSON(d.Source); tree != nil {
		d.Tree, d.JSON = tree, true
	} else if err := d.decodeYAML(); err != nil {
		return nil, errors.New(strings.TrimPrefix(err.Error(), "yaml: "))
	}
	return d, nil
}

// Err returns nil, or a refusal with the given code that lists the faults in the order of their lines.
func (d *Document) Err(code reason.Code) error {
	if len(d.Faults) == 0 {
		return nil
	}
	slices.SortStableFunc(d.Faults, func(a, b reason.Finding) int { return a.Line - b.Line })
	return reason.Refuse(code, "%s has %s", d.File, text.Count(len(d.Faults), "fault")).WithFindings(d.Faults...)
}

func (d *Document) decodeYAML() error {
	if bytes.IndexByte(d.Source, 0) >= 0 {
		return errors.New("it is not text")
	}
	// YAML takes these for line ends and editors may not, so a member could hide in a comment.
	for _, r := range "\r\u0085\u2028\u2029" {
		if before, _, found := bytes.Cut(d.Source, []byte(string(r))); found {
			return fmt.Errorf("line %d: %U, a line end that editors may not show, is inside the line", bytes.Count(before, []byte("\n"))+1, r)
		}
	}
	decoder := yaml.NewDecoder(bytes.NewReader(d.Source))
	if err := decoder.Decode(d.Tree); errors.Is(err, io.EOF) {
		return errors.New("it is empty")
	} else if err != nil {
		return err
	}
	for {
		var next yaml.Node
		switch err := decoder.Decode(&next); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case !isNull(next.Content[0]):
			return fmt.Errorf("line %d: a second document starts", next.Line)
		}
	}
}

// Root returns the top value.
func (d *Document) Root() *yaml.Node { return d.Tree.Content[0] }

// Faultf records a fault at the line of a node.
func (d *Document) Faultf(at *yaml.Node, format string, args ...any) {
	if len(d.Faults) < maxFaults {
		d.Faults = append(d.Faults, reason.Finding{File: d.File, Line: at.Line, Message: fmt.Sprintf(format, args...)})
	}
}

// A Member is a named value. Its node is nil when the file leaves it out.
type Member struct {
	Name string
	*yaml.Node
}

// An Object is a mapping that holds only known members, each once.
type Object struct{ *yaml.Node }

// Get returns a member, which may be left out.
func (o Object) Get(name string) Member {
	if o.Node != nil {
		for i := 0; i < len(o.Content); i += 2 {
			if o.Content[i].Value == name {
				return Member{name, o.Content[i+1]}
			}
		}
	}
	return Member{Name: name}
}

// Is reports whether m is there and of the given kind. Being of another kind is a fault.
func (d *Document) Is(m Member, kind yaml.Kind, wanted string) bool {
	switch {
	case m.Node == nil:
		return false
	case m.Kind == yaml.AliasNode:
		d.Faultf(m.Node, "%s is an alias: write the value out, so that an edit changes one entry alone", m.Name)
	case m.Style&yaml.TaggedStyle != 0:
		d.Faultf(m.Node, "%s has the tag %s: quote a value that starts with \"!\"", m.Name, m.Tag)
	case isNull(m.Node):
		d.Faultf(m.Node, "%s has no value: give it one or leave it out", m.Name)
	case m.Kind != kind:
		d.Faultf(m.Node, "%s must be %s", m.Name, wanted)
	default:
		return true
	}
	return false
}

// isNull reports whether n is a null, in any spelling.
func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

// Object returns a mapping that may hold only the known members.
func (d *Document) Object(m Member, known ...string) Object {
	if !d.Is(m, yaml.MappingNode, "a mapping") {
		return Object{}
	}
	seen := make([]bool, len(known))
	for i := 0; i < len(m.Content); i += 2 {
		key := m.Content[i]
		switch at := slices.Index(known, key.Value); {
		case at < 0 || key.Kind != yaml.ScalarNode:
			d.Faultf(key, "%s has no member %q: it takes %s", m.Name, key.Value, strings.Join(known, ", "))
		case seen[at]:
			d.Faultf(key, "%s is given twice", key.Value)
		default:
			seen[at] = true
		}
	}
	return Object{m.Node}
}

// Need is [Object.Get] for a member that must be there.
func (d *Document) Need(o Object, name string) Member {
	m := o.Get(name)
	if m.Node == nil && o.Node != nil {
		d.Faultf(o.Node, "%s is missing", name)
	}
	return m
}

// Items returns a list's items. An empty value stands for none.
func (d *Document) Items(m Member) []Member {
	if m.Node == nil || isNull(m.Node) || !d.Is(m, yaml.SequenceNode, "a list") {
		return nil
	}
	items := make([]Member, len(m.Content))
	name := "an item of " + m.Name
	for i, n := range m.Content {
		items[i] = Member{name, n}
	}
	return items
}

// Text returns a scalar as it is written, so that an id such as 0123 or 1e5 stays what it looks like.
func (d *Document) Text(m Member) string {
	if !d.Is(m, yaml.ScalarNode, "text") {
		return ""
	}
	if strings.TrimSpace(m.Value) == "" {
		d.Faultf(m.Node, "%s is empty", m.Name)
		return ""
	}
	return m.Value
}

// Name returns text that people compare by eye, and that therefore hides nothing.
func (d *Document) Name(m Member) string {
	s := d.Text(m)
	if s != strings.TrimSpace(s) || strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) }) {
		d.Faultf(m.Node, "%s, %+q, has an invisible character or a space at one end", m.Name, s)
	}
	return s
}

// Names returns a list of distinct names. An empty one could mean all or none, so it is a fault.
func (d *Document) Names(m Member) []string {
	if !d.Is(m, yaml.SequenceNode, "a list, such as [a, b]") {
		return nil
	}
	if len(m.Content) == 0 {
		d.Faultf(m.Node, "%s is empty: fill it or leave it out", m.Name)
	}
	var names []string
	seen := map[string]bool{}
	for _, item := range d.Items(m) {
		if name := d.Name(item); seen[name] {
			d.Faultf(item.Node, "%s lists %q twice", m.Name, name)
		} else if name != "" {
			names, seen[name] = append(names, name), true
		}
	}
	return names
}

// Choice returns one of the allowed words, or the first if m is left out.
func Choice[T ~string](d *Document, m Member, allowed ...T) T {
	word := T(d.Text(m))
	if word != "" && !slices.Contains(allowed, word) {
		d.Faultf(m.Node, "%s is %q, not one of %v", m.Name, word, allowed)
	} else if word != "" {
		return word
	}
	return allowed[0]
}

// Number returns a whole number from least to most, or least if m is left out.
func (d *Document) Number(m Member, least, most int64) int64 {
	s := d.Text(m)
	n, err := strconv.ParseInt(s, 10, 64)
	if err == nil && n >= least && n <= most && s == strconv.FormatInt(n, 10) {
		return n
	}
	if s != "" {
		d.Faultf(m.Node, "%s is %q, not a whole number from %d to %d", m.Name, s, least, most)
	}
	return least
}
