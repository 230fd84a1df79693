package policy

import (
	"fmt"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/fluxseal/fluxseal/internal/closedyaml"
	"github.com/fluxseal/fluxseal/reason"
)

// A document is a policy file as a tree, with the methods that read and rewrite it.
type document struct{ *closedyaml.Document }

type member = closedyaml.Member

func readDocument(file string, data []byte) (*document, error) {
	if len(data) > MaxSize {
		return nil, reason.Refuse(reason.LimitExceeded, "%s has %d bytes, and the limit is %d", file, len(data), MaxSize)
	}
	d, err := closedyaml.Read(file, data)
	if err != nil {
		return nil, reason.Refuse(Invalid, "%s is not a policy: %w", file, err).
			WithHint("a policy is %s; 'fluxseal policy init' writes one", closedyaml.Form)
	}
	if d.Root().Kind == yaml.ScalarNode {
		return nil, reason.Refuse(Invalid, "%s is not a policy: it has no members", file).
			WithHint("if it holds keys, start a policy with 'fluxseal policy init' and put them in with 'fluxseal policy add'")
	}
	return &document{d}, nil
}

// memberOf returns a member of a mapping, which may be left out.
func memberOf(mapping *yaml.Node, name string) member {
	return closedyaml.Object{Node: mapping}.Get(name)
}

func (d *document) time(m member) time.Time {
	s := d.Text(m)
	if s == "" {
		return time.Time{}
	}
	t, err := ParseTime(s)
	if err != nil {
		d.Faultf(m.Node, "%s: %v", m.Name, err)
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
