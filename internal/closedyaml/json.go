package closedyaml

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"
)

// A jsonReader builds the tree of a JSON text, not all of which a YAML parser takes: an escaped
// surrogate pair, for one. It leaves repeated members to be reported with the other faults.
type jsonReader struct {
	source  []byte
	decoder *jsontext.Decoder
	// line is that of the byte at offset.
	line, offset int
}

// readJSON returns nil if source is not one JSON value.
func readJSON(source []byte) *yaml.Node {
	repeats := jsontext.AllowDuplicateNames(true)
	if !jsontext.Value(source).IsValid(repeats) {
		return nil
	}
	r := jsonReader{source: source, decoder: jsontext.NewDecoder(bytes.NewBuffer(source), repeats), line: 1}
	return &yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{r.value()}}
}

// value reads the next value, or returns nil at the end of an object or array.
func (r *jsonReader) value() *yaml.Node {
	token, _ := r.decoder.ReadToken() // The text is known to be valid.
	end := int(r.decoder.InputOffset())
	r.line, r.offset = r.line+bytes.Count(r.source[r.offset:end], []byte("\n")), end

	n := &yaml.Node{Kind: yaml.ScalarNode, Value: token.String(), Line: r.line}
	switch token.Kind() {
	case '"':
		n.Tag = "!!str"
	case '{':
		n.Kind, n.Value = yaml.MappingNode, ""
	case '[':
		n.Kind, n.Value = yaml.SequenceNode, ""
	case '}', ']':
		return nil
	default:
		n.Tag = n.ShortTag()
	}
	if n.Kind != yaml.ScalarNode {
		for child := r.value(); child != nil; child = r.value() {
			n.Content = append(n.Content, child)
		}
	}
	return n
}
