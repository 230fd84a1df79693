package yaml11

import (
	"fmt"
	"strings"
	"testing"
)

// spell writes a value in flow style, with every type made explicit.
func spell(n *Node) string {
	var parts []string
	for i := range n.children {
		if part := spell(&n.children[i]); n.kind == Mapping && i%2 == 0 {
			parts = append(parts, "? "+part+" : ")
		} else {
			parts = append(parts, part+", ")
		}
	}
	switch n.kind {
	case List:
		return "[" + strings.Join(parts, "") + "]"
	case Mapping:
		return "{" + strings.Join(parts, "") + "}"
	case String:
		return fmt.Sprintf("%+q", n.Text)
	case Float:
		return "!!float " + string(n.JSON())
	default:
		return string(n.JSON())
	}
}

// FuzzLoad wants every refusal to say what to do, and every value to survive being spelled another way.
func FuzzLoad(f *testing.F) {
	for _, c := range append(accepted, refused...) {
		f.Add(c.source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		file := load(source)
		for _, finding := range file.Errors {
			if finding.Fix == "" || finding.Line > 1+strings.Count(source, "\n")+strings.Count(source, "\r") {
				t.Fatalf("unhelpful error %+v", finding)
			}
		}
		if len(file.Errors) > 0 {
			return
		}
		var respelled strings.Builder
		for i := range file.Documents {
			respelled.WriteString("--- " + spell(&file.Documents[i]) + "\n")
		}
		if again := load(respelled.String()); len(again.Errors) > 0 || jsonOf(again) != jsonOf(file) {
			t.Fatalf("%s became %s %v", jsonOf(file), jsonOf(again), again.Errors)
		}
	})
}
