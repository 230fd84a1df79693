package policy

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"

	"github.com/fluxseal/fluxseal/reason"
)

func textNode(s string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: s} }

func numberNode(n int64) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!int", Value: strconv.FormatInt(n, 10)}
}

// timeNode and listNode return nil for no value.
func timeNode(t time.Time) *yaml.Node {
	if t.IsZero() {
		return nil
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: formatTime(t)}
}

func listNode[T ~string](items []T) *yaml.Node {
	if len(items) == 0 {
		return nil
	}
	list := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
	for _, item := range items {
		list.Content = append(list.Content, textNode(string(item)))
	}
	return list
}

// set gives a member a value, with the comments of the one it had. A nil value removes the member.
func set(mapping *yaml.Node, name string, value *yaml.Node) {
	for i := 0; i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value != name {
			continue
		}
		if old := mapping.Content[i+1]; value == nil {
			mapping.Content = slices.Delete(mapping.Content, i, i+2)
		} else {
			value.HeadComment, value.LineComment, value.FootComment = old.HeadComment, old.LineComment, old.FootComment
			mapping.Content[i+1] = value
		}
		return
	}
	if value != nil {
		mapping.Content = append(mapping.Content, textNode(name), value)
	}
}

func appendItem(mapping *yaml.Node, name string, item *yaml.Node) {
	list := memberOf(mapping, name).Node
	if list == nil || len(list.Content) == 0 {
		list = &yaml.Node{Kind: yaml.SequenceNode}
		set(mapping, name, list)
		// A comment after "[]" would be written after the last item.
		if key := mapping.Content[slices.Index(mapping.Content, list)-1]; key.LineComment == "" {
			key.LineComment, list.LineComment = list.LineComment, ""
		}
	}
	list.Content = append(list.Content, item)
}

// rewrite turns the edited tree back into a file, and reads that as any verifier would.
func (d *document) rewrite() (*Policy, error) {
	marshal := d.marshalYAML
	if d.JSON {
		marshal = d.marshalJSON
	}
	data, err := marshal()
	if err != nil {
		return nil, reason.Refuse(Invalid, "the edited policy cannot be written: %w", err)
	}
	if d.CRLF {
		data = bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))
	}
	p, err := Parse(data)
	if faults := reason.Of(err); faults != nil && len(faults.Findings) > 0 {
		// Their lines are those of a file that will never be written.
		return nil, reason.Refuse(Invalid, "the policy was not changed: %s", faults.Findings[0].Message)
	}
	return p, err
}

func (d *document) marshalYAML() ([]byte, error) {
	lines := strings.Split(string(d.Source), "\n")
	keepBlankLines(d.Root(), lines)
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(d.Tree); err != nil {
		return nil, err
	}
	var data []byte
	written := map[string]bool{}
	for line := range strings.Lines(out.String()) {
		if strings.TrimSpace(line) == "" {
			if line = "\n"; bytes.HasSuffix(data, []byte("\n\n")) {
				continue
			}
		}
		data = append(data, line...)
		written[commentOf(line)] = true
	}
	// A comment whose member is gone, or for which the tree has no place, moves to the end.
	for _, line := range lines {
		if comment := commentOf(line); comment != "" && !written[comment] {
			data = append(data, comment+"\n"...)
		}
	}
	return data, nil
}

// commentOf returns the comment that ends a line, or "".
func commentOf(line string) string {
	var quote byte
	for i := range len(line) {
		startsWord := i == 0 || strings.IndexByte(" \t[{,", line[i-1]) >= 0
		switch c := line[i]; {
		case c == quote:
			quote = 0
		case quote != 0 || !startsWord:
		case c == '"' || c == '\'':
			quote = c
		case c == '#':
			return strings.TrimSpace(line[i:])
		}
	}
	return ""
}

// keepBlankLines marks the members and items that a blank line set apart, which the tree does not record.
func keepBlankLines(n *yaml.Node, lines []string) {
	if n.Style&yaml.FlowStyle != 0 {
		return
	}
	for i, child := range n.Content {
		above := child.Line - 2
		if child.HeadComment != "" {
			above -= strings.Count(child.HeadComment, "\n") + 1
		}
		starts := i > 0 && (n.Kind == yaml.SequenceNode || i%2 == 0)
		if starts && above >= 0 && above < len(lines) && strings.TrimSpace(lines[above]) == "" {
			child.HeadComment = "\n" + child.HeadComment
		}
		keepBlankLines(child, lines)
	}
}

func (d *document) marshalJSON() ([]byte, error) {
	var out bytes.Buffer
	err := writeJSON(jsontext.NewEncoder(&out, jsontext.WithIndent("  ")), d.Root())
	return out.Bytes(), err
}

func writeJSON(encoder *jsontext.Encoder, n *yaml.Node) error {
	begin, end := jsontext.BeginArray, jsontext.EndArray
	switch {
	case n.Kind == yaml.MappingNode:
		begin, end = jsontext.BeginObject, jsontext.EndObject
	case n.Kind == yaml.SequenceNode:
	case n.Tag == "!!str" || n.Tag == "":
		return encoder.WriteToken(jsontext.String(n.Value))
	default:
		return encoder.WriteValue(jsontext.Value(n.Value))
	}
	if err := encoder.WriteToken(begin); err != nil {
		return err
	}
	for _, child := range n.Content {
		if err := writeJSON(encoder, child); err != nil {
			return err
		}
	}
	return encoder.WriteToken(end)
}
