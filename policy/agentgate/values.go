package agentgate

import (
	"bytes"
	"errors"
	"io"
	"math"
	"strconv"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/unicode/norm"

	"github.com/fluxseal/fluxseal/predicate"
)

// maxInteger is the largest integer that every JSON reader keeps exactly.
const maxInteger = 1<<53 - 1

// emptyObject stands in for a request or policy that cannot be shown.
const emptyObject = "{}"

// isWhitespace is RFC-04's set, which adds the four information separators to Unicode's.
func isWhitespace(r rune) bool { return unicode.IsSpace(r) || (r >= 0x1c && r <= 0x1f) }

func isBlank(s string) bool { return strings.TrimLeftFunc(s, isWhitespace) == "" }

func normalise(name string) string { return strings.TrimFunc(norm.NFC.String(name), isWhitespace) }

// integerOf reads a number with no fraction, however it is spelt. It is exact up to maxInteger.
func integerOf(value jsontext.Value) (float64, bool) {
	if value.Kind() != '0' {
		return 0, false
	}
	number, err := strconv.ParseFloat(string(value), 64)
	return number, number == math.Trunc(number) && (err == nil || isIntegerLiteral(value))
}

func isIntegerLiteral(number []byte) bool { return !bytes.ContainsAny(number, ".eE") }

func stringOf(value jsontext.Value) (string, bool) {
	if value.Kind() != '"' {
		return "", false
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return string(value[1 : len(value)-1]), true
	}
	unquoted, err := jsontext.AppendUnquote(nil, value)
	return string(unquoted), err == nil
}

// membersOf splits a JSON object. The problem completes a sentence about the value.
func membersOf(value []byte) (members map[string]jsontext.Value, problem string) {
	err := json.Unmarshal(value, &members)
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return nil, syntaxProblem(syntax)
	}
	if err != nil || members == nil {
		return nil, "is not an object"
	}
	return members, ""
}

func syntaxProblem(err error) string {
	return "is not valid JSON: " + strings.TrimPrefix(err.Error(), "jsontext: ")
}

// canonicalOf returns the RFC 8785 form of valid JSON. There is none if that would change a number.
func canonicalOf(value []byte) (jsontext.Value, bool) {
	for dec := jsontext.NewDecoder(bytes.NewBuffer(value)); ; {
		token, err := dec.ReadToken()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil || (token.Kind() == '0' && !survivesAsDouble(token.String())) {
			return nil, false
		}
	}
	canonical := jsontext.Value(value).Clone()
	err := canonical.Canonicalize()
	return canonical, err == nil
}

func survivesAsDouble(literal string) bool {
	number, err := strconv.ParseFloat(literal, 64)
	return err == nil && (math.Abs(number) <= maxInteger || !isIntegerLiteral([]byte(literal)))
}

// emptyDigest is the digest of every policy that has none of its own.
func emptyDigest() predicate.Digest { return predicate.DigestOf([]byte(emptyObject)) }
