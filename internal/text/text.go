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
	line = bytes.ReplaceAll(line, []byte("##["), []byte(`\u0023#[`))
	return escapeJSON(line, strconv.IsPrint)
}

// ASCIIJSON returns the same JSON value, spelled in ASCII alone.
func ASCIIJSON(data []byte) []byte {
	return escapeJSON(data, func(rune) bool { return false })
}

// escapeJSON spells out each character from U+007F up that keep refuses.
func escapeJSON(data []byte, keep func(rune) bool) []byte {
	var out []byte
	copied := 0
	for i := 0; i < len(data); i++ {
		if data[i] < 0x7f {
			continue
		}
		r, size := utf8.DecodeRune(data[i:])
		if !keep(r) {
			out = append(out, data[copied:i]...)
			for _, unit := range utf16.AppendRune(nil, r) {
				out = fmt.Appendf(out, `\u%04x`, unit)
			}
			copied = i + size
		}
		i += size - 1
	}
	if copied == 0 {
		return data
	}
	return append(out, data[copied:]...)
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
