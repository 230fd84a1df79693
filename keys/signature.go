package keys

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"fmt"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/hiddeco/sshsig"
	"github.com/sigstore/sigstore-go/pkg/bundle"

	"github.com/fluxseal/fluxseal/internal/strictjson"
	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// Limits on a signature file.
const (
	// MaxSignatureFileSize is the most bytes that it may hold.
	MaxSignatureFileSize = 16 << 20
	// MaxSignatures is the most signatures that it may hold.
	MaxSignatures = 256
	// maxJSONItems is the most items that one list or object in it may hold.
	maxJSONItems = 1024
)

// A Format is a way to write a signature down.
type Format string

// The signature formats.
const (
	// Sigstore is a Sigstore bundle, around a plain signature or a DSSE envelope.
	Sigstore Format = "sigstore"
	// SSH is the SSHSIG of ssh-keygen -Y.
	SSH Format = "ssh"
	// Raw is a bare signature, as openssl writes it.
	Raw Format = "raw"
	// Legacy is cosign's older bundle.
	Legacy Format = "legacy"
	// Envelope is a bare DSSE envelope around an in-toto Statement.
	Envelope Format = "dsse"
)

// A Signature has been read but not verified, so nothing in it is to be believed yet.
// It is immutable.
type Signature struct {
	name   string
	format Format
	// err is why one line of a file could not be read.
	err error

	value []byte
	// hint is an unsigned guess at the key.
	hint     string
	envelope *envelope
	// digest is the unsigned digest of the message that a bundle states.
	digest     []byte
	digestHash crypto.Hash

	bundle      *bundle.Bundle
	certificate *x509.Certificate
	ssh         *sshsig.Signature

	// inFile is how many signatures the file holds.
	inFile int
	// unreadEntry is set if the bundle had a log entry of a kind that cannot be checked.
	unreadEntry bool
}

// Name returns the name of the file, followed by "#N" if that holds several signatures.
func (s *Signature) Name() string { return s.name }

// Format returns the format, or "" for a line that could not be read.
func (s *Signature) Format() Format { return s.format }

// IsStatement reports whether the signature is over a Statement that it carries, in DSSE.
func (s *Signature) IsStatement() bool { return s.envelope != nil }

// Claims are what a signature says about itself. Anyone can write them.
type Claims struct {
	// Key, Namespace and Certificate are those of an SSH signature.
	Key         PublicKey
	Namespace   string
	Certificate *Certificate
	// Identity is that of a keyless signature.
	Identity *Identity
	// KeyID is the [PublicKey.ID] that a bundle gives as its hint.
	KeyID predicate.Digest
	// Statement is the payload of a DSSE signature.
	Statement []byte
	// Digest is the SHA-256 that a bundle states for a plain message.
	Digest predicate.Digest
	// Timestamped reports whether a bundle carries an RFC 3161 timestamp.
	Timestamped bool
}

// Unverified returns the signature's claims, for messages and for choosing whom to verify against.
func (s *Signature) Unverified() (claims Claims) {
	if s.ssh != nil {
		return s.sshClaims()
	}
	if s.certificate != nil {
		claims.Identity = identityOf(s.certificate)
	}
	if id, err := decodeBase64([]byte(s.hint)); err == nil && len(id) == len(claims.KeyID) {
		claims.KeyID = predicate.Digest(id)
	}
	if s.envelope != nil {
		claims.Statement = bytes.Clone(s.envelope.payload)
	}
	if s.digestHash == crypto.SHA256 {
		claims.Digest = predicate.Digest(s.digest)
	}
	claims.Timestamped = s.isTimestamped()
	return claims
}

func (s *Signature) isTimestamped() bool {
	return s.bundle != nil && len(s.bundle.GetVerificationMaterial().GetTimestampVerificationData().GetRfc3161Timestamps()) > 0
}

// needs lists what a Message must keep for s.
func (s *Signature) needs() []crypto.Hash {
	switch {
	case s.err != nil || s.envelope != nil:
		return nil
	case s.ssh != nil:
		return []crypto.Hash{sshHash(s.ssh.HashAlgorithm)}
	}
	return s.hashes()
}

// ParseSignatures reads a signature file in any [Format], or several bundles or envelopes as JSON
// Lines. It returns at least one signature, or a refusal. A line that is broken does not hide the
// others: it is returned as a signature that fails to verify.
func ParseSignatures(name string, data []byte) ([]*Signature, error) {
	signatures, err := guarded(MalformedSignature, func() ([]*Signature, error) { return parseSignatures(data) })
	if err == nil && len(signatures) > MaxSignatures {
		err = errTooManySignatures()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	for i, signature := range signatures {
		signature.name, signature.inFile = name, len(signatures)
		if len(signatures) > 1 {
			signature.name = fmt.Sprintf("%s#%d", name, i+1)
		}
	}
	return signatures, nil
}

func parseSignatures(data []byte) ([]*Signature, error) {
	if len(data) > MaxSignatureFileSize {
		return nil, reason.Refuse(reason.LimitExceeded, "the file is larger than the limit of %d MiB", MaxSignatureFileSize>>20)
	}
	// Bytes that are no text may still be a bare signature.
	decoded, _ := text.Decode(data)
	decoded = bytes.TrimSpace(decoded)
	switch {
	case bytes.HasPrefix(decoded, []byte(sshArmorStart)):
		return parseEach(bytes.SplitAfterN(decoded, []byte(sshArmorEnd), MaxSignatures+1), parseSSH)
	case isJSON(decoded):
		return parseEach(splitJSON(decoded), parseJSON)
	}
	if value, err := decodeBase64(decoded); err == nil {
		return parseRaw(value)
	}
	if utf8.Valid(data) {
		return nil, errNoFormat()
	}
	return parseRaw(data)
}

// isJSON is also true of JSON Lines with damage, but not of a binary signature that starts with "{".
func isJSON(data []byte) bool {
	return bytes.HasPrefix(data, []byte("{")) && utf8.Valid(data) ||
		bytes.Contains(data, []byte(`"mediaType"`)) || bytes.Contains(data, []byte(`"payloadType"`)) || bytes.Contains(data, []byte(`"base64Signature"`))
}

// splitJSON returns the JSON values in data. From the first that is broken, none reaches past the
// next line that starts an object, so that no byte is read again and again.
func splitJSON(data []byte) [][]byte {
	var values [][]byte
	for broken := false; len(data) > 0 && len(values) <= MaxSignatures; {
		toNext, _, _ := bytes.Cut(data, []byte("\n{"))
		within := data
		if broken {
			within = toNext
		}
		decoder := jsontext.NewDecoder(bytes.NewBuffer(within), jsontext.AllowDuplicateNames(true))
		end := len(toNext)
		if _, err := decoder.ReadValue(); err == nil && data[0] == '{' {
			end = int(decoder.InputOffset())
		} else {
			broken = true
		}
		values, data = append(values, data[:end]), bytes.TrimSpace(data[end:])
	}
	return values
}

// parseEach fails only if no part can be read.
func parseEach(parts [][]byte, parse func([]byte) ([]*Signature, error)) ([]*Signature, error) {
	var all []*Signature
	readable := false
	for _, part := range parts {
		if part = bytes.TrimSpace(part); len(part) == 0 {
			continue
		}
		if len(all) >= MaxSignatures {
			return nil, errTooManySignatures()
		}
		signatures, err := guarded(MalformedSignature, func() ([]*Signature, error) { return parse(part) })
		if err != nil {
			signatures = []*Signature{{err: err}}
		}
		all, readable = append(all, signatures...), readable || err == nil
	}
	if !readable {
		return nil, all[0].err
	}
	return all, nil
}

func parseJSON(data []byte) ([]*Signature, error) {
	if err := checkLengths(data); err != nil {
		return nil, err
	}
	var members map[string]jsontext.Value
	if err := json.Unmarshal(data, &members); err != nil {
		return nil, malformed("JSON", err)
	}
	switch {
	case members["mediaType"] != nil || members["media_type"] != nil:
		return parseBundle(data)
	case members["base64Signature"] != nil:
		return parseLegacy(data)
	case members["payloadType"] != nil:
		return parseEnvelope(data)
	}
	return nil, errNoFormat()
}

func checkLengths(data []byte) error {
	if err := strictjson.CheckLengths(data, maxJSONItems); err != nil {
		return reason.Refuse(reason.LimitExceeded, "too large for a signature: %w", err)
	}
	return nil
}

func malformed(what string, cause error) error {
	return reason.Refuse(MalformedSignature, "malformed %s: %.300s", what, cause.Error()).WithHint("fetch the signature again")
}

func errNoFormat() error {
	return reason.Refuse(MalformedSignature, "not a signature").
		WithHint("give a Sigstore bundle, a cosign bundle, a DSSE envelope, an SSH signature or a bare signature")
}

func errTooManySignatures() error {
	return reason.Refuse(reason.LimitExceeded, "the file holds more than the limit of %d signatures", MaxSignatures)
}
