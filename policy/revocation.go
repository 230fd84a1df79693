package policy

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"

	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/crypto/ssh"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/reason"
)

const sshFingerprintPrefix = "SHA256:"

// A Revocation names a key that vouches for nothing.
type Revocation struct {
	Key keys.PublicKey
	// Fingerprint, as ssh-keygen -l prints it, stands in when the key itself is not known.
	Fingerprint string
}

// String returns the revocation as revoked_keys lists it.
func (r Revocation) String() string {
	if r.Key.IsZero() {
		return r.Fingerprint
	}
	return r.Key.SSH()
}

// Fingerprints returns the names under which the key is revoked, the most exact first.
func (r Revocation) Fingerprints() []string {
	if r.Key.IsZero() {
		return []string{r.Fingerprint}
	}
	return KeyFingerprints(r.Key)
}

func (p *Policy) addRevocation(r Revocation) {
	if p.revoked[r.Fingerprints()[0]] {
		return
	}
	p.revocations = append(p.revocations, r)
	for _, fingerprint := range r.Fingerprints() {
		p.revoked[fingerprint] = true
	}
}

// parseRevocation reads a public key, or its OpenSSH fingerprint.
func parseRevocation(s string) (Revocation, error) {
	if encoded, ok := strings.CutPrefix(s, sshFingerprintPrefix); ok {
		sum, err := base64.RawStdEncoding.DecodeString(strings.TrimSuffix(encoded, "="))
		if err != nil || len(sum) != sha256.Size {
			return Revocation{}, fmt.Errorf("%.80q is not a fingerprint as 'ssh-keygen -l' prints it", s)
		}
		return revocationOfSum(sum), nil
	}
	key, err := keys.ParsePublicKey([]byte(s))
	if err == nil {
		return Revocation{Key: key}, nil
	}
	// Keys that are too weak to be trusted are just what such lists hold.
	if weak, _, _, rest, sshErr := ssh.ParseAuthorizedKey([]byte(s)); sshErr == nil && len(rest) == 0 && strings.HasPrefix(s, weak.Type()) && !strings.Contains(s, "\n") {
		return Revocation{Fingerprint: ssh.FingerprintSHA256(weak)}, nil
	}
	return Revocation{}, err
}

func revocationOfSum(sum []byte) Revocation {
	return Revocation{Fingerprint: sshFingerprintPrefix + base64.RawStdEncoding.EncodeToString(sum)}
}

// ParseRevocations reads what ssh-keygen takes with -r: public keys, one a line, or a binary key
// revocation list. It refuses, with [NotRepresentable], a list that names keys in any way but by
// themselves or by SHA-256, since to import part of it would leave the rest trusted.
func ParseRevocations(file string, data []byte) ([]Revocation, error) {
	if body, ok := bytes.CutPrefix(data, []byte(krlMagic)); ok {
		return parseKRL(file, body)
	}
	var list []Revocation
	err := eachLine(file, data, func(line string) error {
		r, err := parseRevocation(line)
		list = append(list, r)
		return err
	})
	if err != nil {
		return nil, err
	}
	return list, nil
}

// The layout of a key revocation list is that of OpenSSH's PROTOCOL.krl.
const (
	krlMagic   = "SSHKRL\n\x00"
	krlVersion = 1

	krlCertificates = 1
	krlKeys         = 2
	krlSHA1         = 3
	krlSHA256       = 5
)

func parseKRL(file string, in cryptobyte.String) ([]Revocation, error) {
	damaged := reason.Refuse(NotRepresentable, "%s is a key revocation list, but damaged or cut short", file)
	var version uint32
	var reserved, comment cryptobyte.String
	const serialDateAndFlags = 3 * 8
	if !in.ReadUint32(&version) || !in.Skip(serialDateAndFlags) || !readString(&in, &reserved) || !readString(&in, &comment) {
		return nil, damaged
	}
	if version != krlVersion {
		return nil, reason.CannotCheck(reason.Unsupported, "%s is a key revocation list of format %d, and only format %d is known", file, version, krlVersion)
	}
	var list []Revocation
	for !in.Empty() {
		var kind uint8
		var section, item cryptobyte.String
		if !in.ReadUint8(&kind) || !readString(&in, &section) {
			return nil, damaged
		}
		if err := checkKRLSection(file, kind); err != nil {
			return nil, err
		}
		for !section.Empty() {
			if !readString(&section, &item) || kind == krlSHA256 && len(item) != sha256.Size {
				return nil, damaged
			}
			if kind == krlSHA256 {
				list = append(list, revocationOfSum(item))
			} else {
				list = append(list, revocationOfBlob(item))
			}
		}
	}
	return list, nil
}

func checkKRLSection(file string, kind uint8) error {
	what := fmt.Sprintf("has a section of type %d", kind)
	switch kind {
	case krlKeys, krlSHA256:
		return nil
	case krlCertificates:
		what = "revokes certificates by serial number or key id"
	case krlSHA1:
		what = "revokes keys by SHA-1"
	}
	return reason.Refuse(NotRepresentable, "%s %s, which a policy cannot state; nothing was imported", file, what).
		WithHint("list the public keys themselves: revoking a key covers all its certificates")
}

// revocationOfBlob takes a key in SSH wire form. One of a type unknown here still has a fingerprint.
func revocationOfBlob(blob []byte) Revocation {
	if key, err := ssh.ParsePublicKey(blob); err == nil {
		if r, err := parseRevocation(string(bytes.TrimSpace(ssh.MarshalAuthorizedKey(key)))); err == nil {
			return r
		}
	}
	sum := sha256.Sum256(blob)
	return revocationOfSum(sum[:])
}

func readString(in, out *cryptobyte.String) bool {
	var size uint32
	return in.ReadUint32(&size) && in.ReadBytes((*[]byte)(out), int(size))
}

func marshalKRL(serial int64, sums [][]byte) []byte {
	var b cryptobyte.Builder
	b.AddBytes([]byte(krlMagic))
	b.AddUint32(krlVersion)
	b.AddUint64(uint64(serial))
	b.AddBytes(make([]byte, 8+8+4+4)) // No date, flags, reserved text or comment.
	if len(sums) > 0 {
		b.AddUint8(krlSHA256)
		b.AddUint32LengthPrefixed(func(b *cryptobyte.Builder) {
			for _, sum := range sums {
				b.AddUint32(uint32(len(sum)))
				b.AddBytes(sum)
			}
		})
	}
	return b.BytesOrPanic()
}
