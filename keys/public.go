package keys

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// Limits on keys.
const (
	// MaxKeyFileSize is the most bytes that a file with one key may hold.
	MaxKeyFileSize = 1 << 20
	// MinRSABits is the size of the smallest RSA modulus.
	MinRSABits = 2048
	// MaxRSABits is the size of the largest.
	MaxRSABits = 16384
)

// A Type is a kind of key.
type Type string

// The key types.
const (
	P256    Type = "p256"
	P384    Type = "p384"
	P521    Type = "p521"
	RSA     Type = "rsa"
	Ed25519 Type = "ed25519"
)

// A PublicKey is a key that is strong enough to trust. It is comparable, and equal whichever way it
// was written, in or out of a certificate. To count keys or to revoke them, use [PublicKey.ID].
type PublicKey struct {
	kind Type
	spki string
	// securityKey is the SSH wire form of a FIDO key, which also names an application.
	securityKey string
}

// NewPublicKey returns an ECDSA, RSA or Ed25519 key of the standard library as a PublicKey.
func NewPublicKey(key crypto.PublicKey) (PublicKey, error) {
	kind, err := strongType(key)
	if err != nil {
		return PublicKey{}, err
	}
	spki, err := x509.MarshalPKIXPublicKey(key)
	if err != nil {
		return PublicKey{}, reason.Refuse(InvalidKey, "invalid public key: %w", err)
	}
	return PublicKey{kind: kind, spki: string(spki)}, nil
}

// ParsePublicKey reads exactly one key: an OpenSSH line (a certificate gives its key), PEM, or a
// SubjectPublicKeyInfo in DER, base64url or base64.
func ParsePublicKey(data []byte) (PublicKey, error) {
	if key, err := x509.ParsePKIXPublicKey(data); err == nil {
		return NewPublicKey(key)
	}
	data = armoredText(data)
	if bytes.Contains(data, []byte("-----BEGIN ")) {
		return parsePublicPEM(data)
	}
	if der, err := decodeBase64(data); err == nil && len(der) > 0 && der[0] == derSequence {
		return parseSPKI(der)
	}
	key, err := parseSSHLine(data)
	if err != nil {
		return PublicKey{}, err
	}
	return fromSSH(key)
}

const derSequence = 0x30

// armoredText undoes what editors and pasting do to a key file: its encoding, line ends and indentation.
func armoredText(data []byte) (clean []byte) {
	decoded, _ := text.Decode(data) // What is not text is no key either.
	for line := range bytes.FieldsFuncSeq(decoded, func(r rune) bool { return r == '\r' || r == '\n' }) {
		clean = append(append(clean, bytes.TrimSpace(line)...), '\n')
	}
	return clean
}

func parsePublicPEM(data []byte) (PublicKey, error) {
	block, _ := pem.Decode(data)
	_, _, _, _, noSSHKey := ssh.ParseAuthorizedKey(data)
	switch {
	case block == nil:
		return PublicKey{}, reason.Refuse(InvalidKey, "the PEM block is damaged or cut short")
	case isPrivate(data):
		return PublicKey{}, reason.Refuse(InvalidKey, "this is a private key, not a public one").
			WithHint("give the .pub file; 'fluxseal key show' prints the public half of a private key")
	case bytes.Count(data, []byte("-----BEGIN ")) > 1 || noSSHKey == nil:
		return PublicKey{}, errSeveralKeys()
	case block.Type == "PUBLIC KEY":
		return parseSPKI(block.Bytes)
	case block.Type == "RSA PUBLIC KEY":
		key, err := x509.ParsePKCS1PublicKey(block.Bytes)
		if err != nil {
			return PublicKey{}, reason.Refuse(InvalidKey, "invalid RSA public key: %w", err)
		}
		return NewPublicKey(key)
	}
	return PublicKey{}, reason.Refuse(InvalidKey, "the PEM block holds a %.40q, not a PUBLIC KEY", block.Type)
}

func parseSPKI(der []byte) (PublicKey, error) {
	key, err := x509.ParsePKIXPublicKey(der)
	if err != nil {
		return PublicKey{}, reason.Refuse(InvalidKey, "the public key is damaged, or of a type other than ECDSA, RSA and Ed25519")
	}
	return NewPublicKey(key)
}

// parseSSHLine reads the one key or certificate of a .pub file.
func parseSSHLine(data []byte) (ssh.PublicKey, error) {
	var lines [][]byte
	for line := range bytes.Lines(data) {
		if line = bytes.TrimSpace(line); len(line) > 0 && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	key, _, options, _, err := ssh.ParseAuthorizedKey(data)
	switch {
	case err != nil && (bytes.HasPrefix(data, []byte("---- BEGIN SSH2 ")) || bytes.HasPrefix(data, []byte("PuTTY-User-Key-File"))):
		return nil, errPuTTY
	case err != nil:
		return nil, reason.Refuse(InvalidKey, "not a public key").
			WithHint("give an OpenSSH line (ssh-ed25519 AAAA...), a PEM PUBLIC KEY block, or a base64url SubjectPublicKeyInfo")
	case len(lines) > 1:
		return nil, errSeveralKeys()
	case len(options) > 0:
		// Dropping cert-authority or an expiry time would widen the trust.
		return nil, reason.Refuse(InvalidKey, "the key is preceded by %.60q, which would be ignored", strings.Join(options, ",")).
			WithHint("give the key alone, starting at its type")
	}
	return key, nil
}

var errPuTTY = reason.Refuse(InvalidKey, "the key is in PuTTY's or RFC 4716's form, which is not read").
	WithHint("convert it to OpenSSH's, with PuTTYgen or 'ssh-keygen -i -f FILE'")

func errSeveralKeys() error {
	return reason.Refuse(InvalidKey, "one public key is wanted, but there is more than that").WithHint("give each key by itself")
}

func fromSSH(key ssh.PublicKey) (PublicKey, error) {
	if certificate, ok := key.(*ssh.Certificate); ok {
		key = certificate.Key
	}
	inner, ok := key.(ssh.CryptoPublicKey)
	if !ok {
		return PublicKey{}, reason.Refuse(InvalidKey, "%.60q keys are not supported", key.Type())
	}
	public, err := NewPublicKey(inner.CryptoPublicKey())
	if err == nil && strings.HasPrefix(key.Type(), "sk-") {
		public.securityKey = string(key.Marshal())
	}
	return public, err
}

func strongType(key crypto.PublicKey) (Type, error) {
	weak := func(format string, args ...any) (Type, error) {
		return "", reason.Refuse(WeakKey, format, args...).WithHint("make a new key with 'fluxseal key generate'")
	}
	switch key := key.(type) {
	case *ecdsa.PublicKey:
		for _, kind := range []Type{P256, P384, P521} {
			if key.Curve == kind.curve() {
				return kind, nil
			}
		}
		return weak("the ECDSA key is not on P-256, P-384 or P-521")
	case *rsa.PublicKey:
		switch bits := key.N.BitLen(); {
		case bits < MinRSABits:
			return weak("the RSA key has %d bits, and at least %d are needed", bits, MinRSABits)
		case bits > MaxRSABits:
			return "", reason.Refuse(reason.LimitExceeded, "the RSA key has %d bits, past the limit of %d", bits, MaxRSABits)
		case key.E < 3 || key.E%2 == 0 || key.N.Bit(0) == 0:
			return weak("the RSA key has an impossible exponent or modulus")
		}
		return RSA, nil
	case ed25519.PublicKey:
		if len(key) != ed25519.PublicKeySize || isWeakPoint(key) {
			return weak("the Ed25519 key is of small order or not canonical, so it proves nothing")
		}
		return Ed25519, nil
	}
	return weak("only ECDSA, RSA and Ed25519 keys are accepted")
}

// isWeakPoint reports whether y is at least p-1, or belongs to a point of order 1, 4 or 8. The
// standard library accepts such keys, under which one signature is valid for many messages.
func isWeakPoint(key ed25519.PublicKey) bool {
	y := slices.Clone(key)
	slices.Reverse(y)
	y[0] &= 0x7f
	digits := hex.EncodeToString(y)
	return digits <= "0000000000000000000000000000000000000000000000000000000000000001" ||
		digits >= "7fffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffec" ||
		digits == "05fc536d880238b13933c6d305acdfd5f098eff289f4c345b027b2c28f95e826" ||
		digits == "7a03ac9277fdc74ec6cc392cfa53202a0f67100d760b3cba4fd84d3d706a17c7"
}

// curve returns the curve of an ECDSA type, or nil.
func (t Type) curve() elliptic.Curve {
	switch t {
	case P256:
		return elliptic.P256()
	case P384:
		return elliptic.P384()
	case P521:
		return elliptic.P521()
	default:
		return nil
	}
}

// IsZero reports whether k is unset.
func (k PublicKey) IsZero() bool { return k == PublicKey{} }

// Type returns the kind of key.
func (k PublicKey) Type() Type { return k.kind }

// IsSecurityKey reports whether k lives in a FIDO token. Such a key makes only SSH signatures.
func (k PublicKey) IsSecurityKey() bool { return k.securityKey != "" }

// ID returns the SHA-256 of the SubjectPublicKeyInfo. One secret has one ID, even if it is also
// presented as a security key.
func (k PublicKey) ID() predicate.Digest { return predicate.DigestOf([]byte(k.spki)) }

// Tag returns the short form of [PublicKey.ID] that signature files carry in their names.
func (k PublicKey) Tag() string { return k.ID().Hex()[:12] }

// Fingerprint returns the "SHA256:..." that ssh-keygen -l prints.
func (k PublicKey) Fingerprint() string {
	if k.IsZero() {
		return ""
	}
	return ssh.FingerprintSHA256(k.sshKey())
}

func (k PublicKey) String() string { return k.Fingerprint() }

// SPKI returns the DER SubjectPublicKeyInfo.
func (k PublicKey) SPKI() []byte { return []byte(k.spki) }

// PEM returns the key as cosign and openssl read it.
func (k PublicKey) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: k.SPKI()})
}

// SSH returns the key as OpenSSH writes it, with no comment or line end. No other form keeps the
// fact that a key is a security key.
func (k PublicKey) SSH() string {
	if k.IsZero() {
		return ""
	}
	return string(bytes.TrimSpace(ssh.MarshalAuthorizedKey(k.sshKey())))
}

// Crypto returns the key as a type of the standard library.
func (k PublicKey) Crypto() crypto.PublicKey {
	key, _ := x509.ParsePKIXPublicKey(k.SPKI()) // It was written by MarshalPKIXPublicKey.
	return key
}

// MarshalText writes the form of [PublicKey.SSH].
func (k PublicKey) MarshalText() ([]byte, error) { return []byte(k.SSH()), nil }

// UnmarshalText is [ParsePublicKey].
func (k *PublicKey) UnmarshalText(data []byte) (err error) {
	*k, err = ParsePublicKey(data)
	return err
}

// sshKey cannot fail for a key that is set: SSH has a form for every type that strongType admits.
func (k PublicKey) sshKey() ssh.PublicKey {
	if k.IsSecurityKey() {
		key, _ := ssh.ParsePublicKey([]byte(k.securityKey))
		return key
	}
	key, _ := ssh.NewPublicKey(k.Crypto())
	return key
}

// decodeBase64 reads either alphabet, with or without padding and white space.
func decodeBase64(data []byte) ([]byte, error) {
	digits := strings.TrimRight(strings.ReplaceAll(string(bytes.TrimSpace(data)), " ", ""), "=\r\n")
	if strings.ContainsAny(digits, "-_") {
		return base64.RawURLEncoding.DecodeString(digits)
	}
	return base64.RawStdEncoding.DecodeString(digits)
}
