package program

import (
	"crypto/sha256"
	"encoding/base64"
	"hash"
	"strings"

	"github.com/fluxseal/fluxseal/internal/strictjson"
	"github.com/fluxseal/fluxseal/predicate"
)

// The bounds that the formats set.
const (
	// MaxInteger is the largest integer that every JSON implementation holds exactly.
	MaxInteger = 1<<53 - 1
	// MaxIDLength bounds an id.
	MaxIDLength = 512
	// MaxNodes bounds the nodes of a program.
	MaxNodes = 256
	// MaxBudgets bounds the budgets of a program, and the charges of a node.
	MaxBudgets = 64
	// MaxDependencies bounds what one node depends on.
	MaxDependencies = 64
	// MaxOccurrences bounds each ceiling of a program.
	MaxOccurrences = 1_000_000
)

// The bounds on a file that is read.
const (
	// MaxProgramSize is the most bytes that a program may hold, signed or not.
	MaxProgramSize = 32 << 20
	// MaxReportSize is the most bytes that a report may hold.
	MaxReportSize = 1 << 30
	// MaxDepth is the deepest nesting of arrays and objects.
	MaxDepth = 64
)

// IDRule says in words what [IsID] accepts.
const IDRule = "1 to 512 ASCII characters: a letter or digit, then letters, digits or : _ . @ / + -"

// IsID reports whether s may name something in these formats. See [IDRule].
func IsID(s string) bool {
	if s == "" || len(s) > MaxIDLength || !isAlphanumeric(s[0]) {
		return false
	}
	for i := 1; i < len(s); i++ {
		if c := s[i]; !isAlphanumeric(c) && c != ':' && c != '-' && c != '_' && c != '.' && c != '@' && c != '/' && c != '+' {
			return false
		}
	}
	return true
}

func isDigit(c byte) bool        { return c-'0' < 10 }
func isAlphanumeric(c byte) bool { return isDigit(c) || (c|0x20)-'a' < 26 }

// InBase64URL reports whether s is not empty and keeps to the base64url alphabet, without padding.
func InBase64URL(s string) bool {
	for i := range len(s) {
		if c := s[i]; !isAlphanumeric(c) && c != '-' && c != '_' {
			return false
		}
	}
	return s != ""
}

// decodeBase64URL accepts only text that the bytes would encode to again.
func decodeBase64URL(s string) ([]byte, bool) {
	data, err := base64.RawURLEncoding.Strict().DecodeString(s)
	return data, err == nil && !strings.ContainsAny(s, "\r\n")
}

// DigestOf returns the SHA-256 of the RFC 8785 form of a value.
func DigestOf(value any) (predicate.Digest, error) {
	canonical, err := strictjson.Canonical(value)
	if err != nil {
		return predicate.Digest{}, err
	}
	return predicate.DigestOf(canonical), nil
}

// DomainDigest returns the SHA-256 of a domain, a zero byte and the RFC 8785 form of a value.
func DomainDigest(domain string, value any) (predicate.Digest, error) {
	canonical, err := strictjson.Canonical(value)
	if err != nil {
		return predicate.Digest{}, err
	}
	return DomainDigestOfCanonical(domain, canonical), nil
}

// DomainDigestOfCanonical is [DomainDigest] for a value that is in RFC 8785 form already.
func DomainDigestOfCanonical(domain string, canonical []byte) predicate.Digest {
	h := domainHash(domain)
	h.Write(canonical)
	return predicate.Digest(h.Sum(nil))
}

func domainHash(domain string) hash.Hash {
	h := sha256.New()
	h.Write(append([]byte(domain), 0))
	return h
}
