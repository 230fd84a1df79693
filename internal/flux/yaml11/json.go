package yaml11

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/predicate"
)

// JSON returns the value as JSON. An integer has no fraction or exponent, and a float always has
// one. A key that is not a string is written as a NUL and then its value, so it equals no name.
func (n *Node) JSON() []byte { return n.appendJSON(nil) }

func (n *Node) appendJSON(out []byte) []byte {
	switch n.Kind() {
	case Bool:
		return strconv.AppendBool(out, n.Number != 0)
	case Int:
		if math.Abs(n.Number) > maxSafeInteger {
			return n.exact().Append(out, 10)
		}
		return strconv.AppendInt(out, int64(n.Number), 10)
	case Float:
		spelled := strconv.FormatFloat(n.Number, 'g', -1, 64)
		if !strings.ContainsAny(spelled, ".e") {
			spelled += ".0"
		}
		return append(out, spelled...)
	case String:
		return appendString(out, n.Text)
	case List:
		out = append(out, '[')
		for item := range n.Items() {
			out = append(item.appendJSON(out), ',')
		}
		return append(out[:len(out)-min(1, n.Len())], ']')
	case Mapping:
		out = append(out, '{')
		for key, value := range n.Members() {
			name := key.Text
			if key.kind != String {
				name = "\x00" + string(key.JSON())
			}
			out = append(value.appendJSON(append(appendString(out, name), ':')), ',')
		}
		return append(out[:len(out)-min(1, n.Len())], '}')
	default:
		return append(out, "null"...)
	}
}

func appendString(out []byte, s string) []byte {
	out, _ = jsontext.AppendQuote(out, s) // It fails only on invalid UTF-8, which is never loaded.
	return out
}

// Digest returns the content digest: the SHA-256 of the value's RFC 8785 form. A value that holds
// an integer beyond ±(2^53−1) or a key that is not a string has none, and the error says which.
func (n *Node) Digest() (predicate.Digest, error) {
	if err := n.checkDigestible(); err != nil {
		return predicate.Digest{}, err
	}
	canonical := jsontext.Value(n.JSON())
	if err := canonical.Canonicalize(); err != nil {
		return predicate.Digest{}, err
	}
	return predicate.DigestOf(canonical), nil
}

func (n *Node) checkDigestible() error {
	if n == nil {
		return nil
	}
	if n.kind == Int && math.Abs(n.Number) > maxSafeInteger {
		return fmt.Errorf("the integer %s on line %d is beyond 2^53-1", n, n.line)
	}
	for i := range n.children {
		child := &n.children[i]
		if n.kind == Mapping && i%2 == 0 && child.kind != String {
			return fmt.Errorf("the key %s on line %d is not text", child, child.line)
		}
		if err := child.checkDigestible(); err != nil {
			return err
		}
	}
	return nil
}
