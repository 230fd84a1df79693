// Package yaml11 reads the YAML of FLUX bundles: YAML 1.1 as the FLUX reference toolchain reads it,
// with timestamps left as text.
//
// It accepts nothing that the reference refuses, and gives the same value for what it accepts, so
// content digests agree. It also refuses what two readers could see differently: repeated keys,
// tags and escapes with no JSON meaning, and line breaks that editors do not show.
//
// General YAML libraries will not do here. They accept more (tabs as separators, redefined anchors),
// drop the facts needed to tell, and build a whole tree before any bound can be checked.
package yaml11

import (
	"cmp"
	"iter"
	"math"
	"math/big"
	"strconv"
)

// A Kind is the type of a value.
type Kind uint8

// The kinds of value.
const (
	Null Kind = iota
	Bool
	Int
	Float
	String
	List
	Mapping
)

// String names the kind as a message would: "a list".
func (k Kind) String() string {
	return [...]string{"null", "a boolean", "an integer", "a number", "text", "a list", "a mapping"}[k]
}

// A Node is one value, with aliases and merges expanded. A nil Node is an absent value, on which
// every method may be called. Nodes share their contents, so they must not be changed.
type Node struct {
	// Text is a string's value, or the spelling of any other scalar.
	Text string
	// Number is the nearest double to a number. For a boolean it is 0 or 1.
	Number float64
	// large is the value of an integer that Number may not hold exactly.
	large *big.Int
	// children holds a list's items, or a mapping's keys and values in turn.
	children []Node
	line     int32
	kind     Kind
	height   uint8
	// operator is '<' for the merge key and '=' for the value key, which are never values.
	operator byte
}

// maxSafeInteger is the last integer that no other shares a double with.
const maxSafeInteger = 1<<53 - 1

// Kind returns the type of the value, or [Null] if it is absent.
func (n *Node) Kind() Kind {
	if n == nil {
		return Null
	}
	return n.kind
}

// Line returns the line on which the value starts, counting from 1, or 0 if it is absent.
func (n *Node) Line() int {
	if n == nil {
		return 0
	}
	return int(n.line)
}

// Str returns the value of a string, and "" for anything else.
func (n *Node) Str() string {
	if n.Kind() != String {
		return ""
	}
	return n.Text
}

// Num returns the value of a number, and 0 for anything else.
func (n *Node) Num() float64 {
	if !n.IsNumber() {
		return 0
	}
	return n.Number
}

// IsNumber reports whether the value is an integer or a float.
func (n *Node) IsNumber() bool { return n.Kind() == Int || n.Kind() == Float }

// IsScalar reports whether the value is text, a number or a boolean.
func (n *Node) IsScalar() bool { return n.Kind() == String || n.Kind() == Bool || n.IsNumber() }

// IsWhole reports whether the value is a number with no fraction, such as 2 or 2.0.
func (n *Node) IsWhole() bool { return n.IsNumber() && n.Number == math.Trunc(n.Number) }

// Len returns the number of items in a list or members in a mapping.
func (n *Node) Len() int {
	switch n.Kind() {
	case List:
		return len(n.children)
	case Mapping:
		return len(n.children) / 2
	default:
		return 0
	}
}

// Get follows a path of string keys through mappings, and returns nil if any is missing.
func (n *Node) Get(path ...string) *Node {
	for _, name := range path {
		_, n = n.Member(name)
	}
	return n
}

// Member returns the key and the value of a mapping's member, or nils.
func (n *Node) Member(name string) (key, value *Node) {
	for key, value := range n.Members() {
		if key.kind == String && key.Text == name {
			return key, value
		}
	}
	return nil, nil
}

// Members yields the keys and values of a mapping, and nothing for any other value.
func (n *Node) Members() iter.Seq2[*Node, *Node] {
	return func(yield func(key, value *Node) bool) {
		if n.Kind() != Mapping {
			return
		}
		for i := 0; i < len(n.children); i += 2 {
			if !yield(&n.children[i], &n.children[i+1]) {
				return
			}
		}
	}
}

// Items yields the items of a list, and nothing for any other value.
func (n *Node) Items() iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		if n.Kind() != List {
			return
		}
		for i := range n.children {
			if !yield(&n.children[i]) {
				return
			}
		}
	}
}

// String shows the value briefly, for a message.
func (n *Node) String() string {
	switch n.Kind() {
	case String:
		return strconv.Quote(Shorten(n.Text))
	case Bool, Int, Float:
		return Shorten(n.Text)
	default:
		return n.Kind().String()
	}
}

// Shorten cuts input down to a length that suits a message.
func Shorten(s string) string {
	const longest = 100
	for i := range s {
		if i >= longest {
			return s[:i] + "..."
		}
	}
	return s
}

// Compare orders two numbers exactly, also where a double cannot tell them apart.
func Compare(a, b *Node) int {
	if a.Number != b.Number || math.Abs(a.Number) <= maxSafeInteger {
		return cmp.Compare(a.Number, b.Number)
	}
	return a.exact().Cmp(b.exact())
}

// exact returns the value of a whole number.
func (n *Node) exact() *big.Int {
	if n.large != nil {
		return n.large
	}
	value, _ := big.NewFloat(n.Number).Int(nil)
	return value
}
