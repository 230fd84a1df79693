package agt

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// MaxDepth is how deeply arrays and objects may nest in a verdict or a policy input.
const MaxDepth = 64

var errTooDeep = fmt.Errorf("it nests deeper than the limit of %d", MaxDepth)

// Canonical returns the form of a JSON text that the toolkit's engine digests and measures.
//
// It is not RFC 8785. Members sort by their UTF-8 bytes, an integer that fits 64 bits stays as it is,
// and any other number is printed as a double that still looks like one: 1e2 becomes 100.0.
func Canonical(data []byte) ([]byte, error) {
	dec := jsontext.NewDecoder(bytes.NewBuffer(data))
	out, err := appendCanonical(make([]byte, 0, len(data)), dec)
	if err != nil {
		return nil, err
	}
	if _, err := dec.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, errors.New("more text follows the JSON value")
	}
	return out, nil
}

func appendCanonical(out []byte, dec *jsontext.Decoder) ([]byte, error) {
	token, err := dec.ReadToken()
	if err != nil {
		return nil, err
	}
	if dec.StackDepth() > MaxDepth {
		return nil, errTooDeep
	}
	switch token.Kind() {
	case '{':
		return appendObject(out, dec)
	case '[':
		return appendArray(out, dec)
	case '"':
		return jsontext.AppendQuote(out, token.String())
	case '0':
		return appendNumber(out, token.String())
	default:
		return append(out, token.String()...), nil
	}
}

func appendObject(out []byte, dec *jsontext.Decoder) ([]byte, error) {
	members := map[string][]byte{}
	for dec.PeekKind() != '}' {
		token, err := dec.ReadToken()
		if err != nil {
			return nil, err
		}
		name := token.String()
		if members[name], err = appendCanonical(nil, dec); err != nil {
			return nil, err
		}
	}
	out = append(out, '{')
	for i, name := range slices.Sorted(maps.Keys(members)) {
		if i > 0 {
			out = append(out, ',')
		}
		out, _ = jsontext.AppendQuote(out, name) // The decoder has checked the UTF-8.
		out = append(append(out, ':'), members[name]...)
	}
	_, err := dec.ReadToken()
	return append(out, '}'), err
}

func appendArray(out []byte, dec *jsontext.Decoder) (_ []byte, err error) {
	out = append(out, '[')
	for i := 0; dec.PeekKind() != ']'; i++ {
		if i > 0 {
			out = append(out, ',')
		}
		if out, err = appendCanonical(out, dec); err != nil {
			return nil, err
		}
	}
	_, err = dec.ReadToken()
	return append(out, ']'), err
}

func appendNumber(out []byte, literal string) ([]byte, error) {
	_, signedErr := strconv.ParseInt(literal, 10, 64)
	_, unsignedErr := strconv.ParseUint(literal, 10, 64)
	if (signedErr == nil || unsignedErr == nil) && literal != "-0" {
		return append(out, literal...), nil
	}
	number, err := strconv.ParseFloat(literal, 64)
	if err != nil {
		return nil, fmt.Errorf("the number %.40s is out of range", literal)
	}
	if size := math.Abs(number); size == 0 || (size >= 1e-5 && size < 1e16) {
		plain := strconv.FormatFloat(number, 'f', -1, 64)
		if !strings.Contains(plain, ".") {
			plain += ".0"
		}
		return append(out, plain...), nil
	}
	// Go pads an exponent to two digits; the engine does not.
	return append(out, strings.Replace(strconv.FormatFloat(number, 'e', -1, 64), "e-0", "e-", 1)...), nil
}

// isAbsent reports whether an optional member was left out or set to null.
func isAbsent(value jsontext.Value) bool { return len(value) == 0 || value.Kind() == 'n' }
