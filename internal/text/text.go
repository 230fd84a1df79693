// Package text turns files into text, and makes other people's text safe to display.
package text

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns a text file as UTF-8 with no byte order mark. A mark for UTF-16 is honoured.
// Never use it on bytes that are signed or digested.
func Decode(data []byte) ([]byte, error) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return decoded, err
}

// Escape spells out, as Go would, each character that could steer a terminal, reorder a line or
// start a new one. It also breaks up "##[", which GitHub's runner obeys anywhere in a line.
func Escape(s string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case strings.HasPrefix(s, "##["):
			out.WriteString(`\x23`)
		case strconv.IsPrint(r) && (r != utf8.RuneError || size > 1):
			out.WriteString(s[:size])
		default:
			quoted := strconv.Quote(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return out.String()
}

// EscapeJSON is [Escape] for one line of JSON, whose value it leaves unchanged.
func EscapeJSON(line []byte) []byte {
	out := make([]byte, 0, len(line)+1)
	for i, r := range string(line) {
		if strconv.IsPrint(r) && (r != '#' || !bytes.HasPrefix(line[i:], []byte("##["))) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}

// ShellWord quotes s, if it needs it, so that a POSIX shell reads it as one word.
func ShellWord(s string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=@%:,./"
	if s != "" && strings.Trim(s, plain) == "" {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// Count returns "1 file" or "2 files" for the noun "file".
func Count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.FormatInt(int64(n), 10) + " " + noun
}
