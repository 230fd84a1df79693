package predicate

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
)

const digestPrefix = "sha256:"

// A Digest is a SHA-256 value. Its text form is "sha256:" and 64 lower-case hex digits.
type Digest [sha256.Size]byte

// DigestOf returns the digest of data.
func DigestOf(data []byte) Digest { return sha256.Sum256(data) }

// ParseDigest reads the text form of a digest, and no other spelling.
func ParseDigest(s string) (Digest, error) {
	var d Digest
	err := d.UnmarshalText([]byte(s))
	return d, err
}

// Hex returns the 64 hex digits alone.
func (d Digest) Hex() string { return hex.EncodeToString(d[:]) }

// IsZero reports whether d is unset.
func (d Digest) IsZero() bool { return d == Digest{} }

func (d Digest) String() string { return digestPrefix + d.Hex() }

// AppendText implements [encoding.TextAppender].
func (d Digest) AppendText(b []byte) ([]byte, error) {
	return hex.AppendEncode(append(b, digestPrefix...), d[:]), nil
}

// MarshalText implements [encoding.TextMarshaler].
func (d Digest) MarshalText() ([]byte, error) { return d.AppendText(nil) }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Digest) UnmarshalText(text []byte) error {
	digits, ok := strings.CutPrefix(string(text), digestPrefix)
	if ok && len(digits) == 2*len(d) && !strings.ContainsAny(digits, "ABCDEF") {
		if _, err := hex.Decode(d[:], text[len(digestPrefix):]); err == nil {
			return nil
		}
	}
	return fmt.Errorf("%.80q is not a digest: want %q and 64 lower-case hex digits", text, digestPrefix)
}
