package program

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
	"unsafe"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/reason"
)

// canonicalize returns the RFC 8785 form of a JSON file. Signatures and digests cover that form and
// not the file's bytes, so the file's encoding and layout make no difference.
func canonicalize(data []byte) ([]byte, error) {
	if !bytes.HasPrefix(data, []byte(`{"`)) && !bytes.HasPrefix(data, []byte("{\n ")) {
		decoded, err := text.Decode(data)
		if err != nil {
			return nil, err
		}
		data = decoded
	}
	// Sorting members and looking for repeats are most of the work, and what we wrote needs neither.
	ints, floats := jsontext.CanonicalizeRawInts(true), jsontext.CanonicalizeRawFloats(true)
	canonical, err := jsontext.AppendFormat(make([]byte, 0, len(data)), data, ints, floats, jsontext.AllowDuplicateNames(true))
	if err != nil || !namesAscend(asString(canonical)) {
		canonical, err = jsontext.AppendFormat(canonical[:0], data, ints, floats, jsontext.ReorderRawObjects(true))
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		line := 1 + bytes.Count(data[:min(int(syntax.ByteOffset), len(data))], []byte("\n"))
		return nil, fmt.Errorf("line %d: invalid JSON: %w", line, syntax.Err)
	}
	return canonical, err
}

// namesAscend reports whether each name in valid, compact JSON is plain ASCII, and sorts after the
// one before it in its object.
func namesAscend(s string) bool {
	previous := make([]string, 0, 8)
	for i := 0; i < len(s); i++ {
		switch s[i] {
		case '{':
			previous = append(previous, "")
		case '}':
			previous = previous[:len(previous)-1]
		case '"':
			end := i + stringEnd(s[i:])
			if end < len(s) && s[end] == ':' {
				name, before := s[i+1:end-1], &previous[len(previous)-1]
				if name <= *before || strings.ContainsFunc(name, func(r rune) bool { return r == '\\' || r >= utf8.RuneSelf }) {
					return false
				}
				*before = name
			}
			i = end - 1
		}
	}
	return true
}

// unmarshal fills a shape from JSON in any layout.
func unmarshal(data []byte, shape func(*codec)) error {
	canonical, err := canonicalize(data)
	if err != nil {
		return err
	}
	return decode(asString(canonical), shape)
}

// asString returns bytes that will never change again as a string. A copy would double the memory
// that a large report needs.
func asString(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

func checkSize(what string, size, limit int) error {
	if size > limit {
		return reason.Refuse(reason.LimitExceeded, "the %s holds %d bytes; the limit is %d MiB", what, size, limit>>20)
	}
	return nil
}

// stringEnd returns the length of the valid JSON string that s starts with, quotes included.
func stringEnd(s string) int {
	end := 1
	for {
		end += strings.IndexByte(s[end:], '"') + 1
		backslashes := 0
		for s[end-2-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return end
		}
	}
}

// valueEnd returns the length and the depth of the canonical JSON value that s starts with.
func valueEnd(s string) (end, deepest int) {
	for depth := 0; end < len(s); end++ {
		switch s[end] {
		case '"':
			end += stringEnd(s[end:]) - 1
		case '{', '[':
			depth++
			deepest = max(deepest, depth)
		case '}', ']':
			if depth--; depth < 0 {
				return end, deepest
			}
		case ',':
			if depth == 0 {
				return end, deepest
			}
		}
	}
	return end, deepest
}
