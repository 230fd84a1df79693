package policy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/reason"
)

// maxFaults is how many faults of one file are listed.
const maxFaults = 50

// A document is a policy file as a tree that knows its lines and comments, and the faults found in it.
type document struct {
	file string
	tree *yaml.Node
	// source is the file as UTF-8 with LF line ends.
	source []byte
	crlf   bool
	faults []reason.Finding
}

func readDocument(file string, data []byte) (*document, error) {
	d := &document{file: file, tree: &yaml.Node{}}
	if len(data) > MaxSize {
		return nil, reason.Refuse(reason.LimitExceeded, "%s has %d bytes, and the limit is %d", file, len(data), MaxSize)
	}
	decoded, err := text.Decode(data)
	if err == nil {
		d.source = bytes.ReplaceAll(decoded, []byte("\r\n"), []byte("\n"))
		d.crlf = len(d.source) < len(decoded)
		err = d.decode()
	}
	if err != nil {
		return nil, reason.Refuse(Invalid, "%s is not a policy: %s", file, strings.TrimPrefix(err.Error(), "yaml: ")).
			WithHint("a policy is one YAML or JSON document; 'fluxseal policy init' writes one")
	}
	return d, nil
}

func (d *document) decode() error {
	// YAML takes these for line ends and editors do not, so a member could hide in a comment.
	for _, r := range "\u0085\u2028\u2029" {
		if before, _, found := bytes.Cut(d.source, []byte(string(r))); found {
			return fmt.Errorf("line %d: %U may not appear", bytes.Count(before, []byte("\n"))+1, r)
		}
	}
	decoder := yaml.NewDecoder(bytes.NewReader(d.source))
	if err := decoder.Decode(d.tree); errors.Is(err, io.EOF) {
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

func (d *document) root() *yaml.Node { return d.tree.Content[0] }

func (d *document) faultf(at *yaml.Node, format string, args ...any) {
	if len(d.faults) < maxFaults {
		d.faults = append(d.faults, reason.Finding{File: d.file, Line: at.Line, Message: fmt.Sprintf(format, args...)})
	}
}

// A member is a named value. Its node is nil when the file leaves it out.
type member struct {
	name string
	*yaml.Node
}

// An object is a mapping that holds only known members, each once.
type object struct{ *yaml.Node }

func (o object) get(name string) member {
	if o.Node != nil {
		for i := 0; i < len(o.Content); i += 2 {
			if o.Content[i].Value == name {
				return member{name, o.Content[i+1]}
			}
		}
	}
	return member{name: name}
}

// is reports whether m is there and of the given kind. Being of another kind is a fault.
func (d *document) is(m member, kind yaml.Kind, wanted string) bool {
	switch {
	case m.Node == nil:
		return false
	case m.Kind == yaml.AliasNode:
		d.faultf(m.Node, "%s is an alias: write the value out, so that an edit changes one entry alone", m.name)
	case m.Style&yaml.TaggedStyle != 0:
		d.faultf(m.Node, "%s has the tag %s: quote a value that starts with \"!\"", m.name, m.Tag)
	case isNull(m.Node):
		d.faultf(m.Node, "%s has no value: give it one or leave it out", m.name)
	case m.Kind != kind:
		d.faultf(m.Node, "%s must be %s", m.name, wanted)
	default:
		return true
	}
	return false
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

func (d *document) object(m member, known ...string) object {
	if !d.is(m, yaml.MappingNode, "a mapping") {
		return object{}
	}
	seen := make([]bool, len(known))
	for i := 0; i < len(m.Content); i += 2 {
		key := m.Content[i]
		switch at := slices.Index(known, key.Value); {
		case at < 0 || key.Kind != yaml.ScalarNode:
			d.faultf(key, "%s has no member %q: it takes %s", m.name, key.Value, strings.Join(known, ", "))
		case seen[at]:
			d.faultf(key, "%s is given twice", key.Value)
		default:
			seen[at] = true
		}
	}
	return object{m.Node}
}

// need is [object.get] for a member that must be there.
func (d *document) need(o object, name string) member {
	m := o.get(name)
	if m.Node == nil && o.Node != nil {
		d.faultf(o.Node, "%s is missing", name)
	}
	return m
}

// items returns a list's items. Where no items means no trust, an empty value may stand for it.
func (d *document) items(m member) []member {
	if m.Node == nil || isNull(m.Node) || !d.is(m, yaml.SequenceNode, "a list") {
		return nil
	}
	items := make([]member, len(m.Content))
	name := "an item of " + m.name
	for i, n := range m.Content {
		items[i] = member{name, n}
	}
	return items
}

// text returns a scalar as it is written, so that an id such as 0123 or 1e5 stays what it looks like.
func (d *document) text(m member) string {
	if !d.is(m, yaml.ScalarNode, "text") {
		return ""
	}
	if strings.TrimSpace(m.Value) == "" {
		d.faultf(m.Node, "%s is empty", m.name)
		return ""
	}
	return m.Value
}

// name returns text that people compare by eye, and that therefore hides nothing.
func (d *document) name(m member) string {
	s := d.text(m)
	if s != strings.TrimSpace(s) || strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) }) {
		d.faultf(m.Node, "%s, %+q, has an invisible character or a space at one end", m.name, s)
	}
	return s
}

// names returns a list of distinct names. An empty one could mean all or none, so it is a fault.
func (d *document) names(m member) []string {
	if !d.is(m, yaml.SequenceNode, "a list, such as [a, b]") {
		return nil
	}
	if len(m.Content) == 0 {
		d.faultf(m.Node, "%s is empty: fill it or leave it out", m.name)
	}
	var names []string
	seen := map[string]bool{}
	for _, item := range d.items(m) {
		if name := d.name(item); seen[name] {
			d.faultf(item.Node, "%s lists %q twice", m.name, name)
		} else if name != "" {
			names, seen[name] = append(names, name), true
		}
	}
	return names
}

// choice returns one of the allowed words, or the first if m is left out.
func choice[T ~string](d *document, m member, allowed ...T) T {
	word := T(d.text(m))
	if word != "" && !slices.Contains(allowed, word) {
		d.faultf(m.Node, "%s is %q, not one of %v", m.name, word, allowed)
	} else if word != "" {
		return word
	}
	return allowed[0]
}

// number returns a whole number from least to most, or least if m is left out.
func (d *document) number(m member, least, most int64) int64 {
	s := d.text(m)
	n, err := strconv.ParseInt(s, 10, 64)
	if err == nil && n >= least && n <= most && s == strconv.FormatInt(n, 10) {
		return n
	}
	if s != "" {
		d.faultf(m.Node, "%s is %q, not a whole number from %d to %d", m.name, s, least, most)
	}
	return least
}

func (d *document) time(m member) time.Time {
	s := d.text(m)
	if s == "" {
		return time.Time{}
	}
	t, err := ParseTime(s)
	if err != nil {
		d.faultf(m.Node, "%s: %v", m.name, err)
	}
	return t
}

// ParseTime reads one end of a validity window. It wants a time of day and a zone, since without
// them two verifiers would disagree.
func ParseTime(s string) (time.Time, error) {
	t, err := time.Parse(time.RFC3339, strings.ToUpper(strings.Replace(s, " ", "T", 1)))
	if err != nil || t.Unix() < 0 || t.UTC().Year() > 9999 {
		return time.Time{}, fmt.Errorf("%q is not a time since 1970 with its zone, such as 2028-01-01T00:00:00Z", s)
	}
	return t.UTC(), nil
}
