package keys_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"math/big"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/text/encoding/unicode"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/reason"
)

// asSaved returns a text file as editors and shells save it.
func asSaved(data []byte) map[string][]byte {
	crlf := bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))
	return map[string][]byte{
		"clean":       data,
		"CRLF":        crlf,
		"BOM":         append([]byte("\uFEFF"), crlf...),
		"UTF-16":      must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(crlf)),
		"no line end": bytes.TrimSpace(data),
		"blank lines": append(append([]byte("\n"), data...), "\n\n"...),
	}
}

func TestOneKeyInEverySpelling(t *testing.T) {
	authority := must(ssh.NewSignerFromSigner(newKey(keys.Ed25519)))
	for _, kind := range allTypes {
		private := newKey(kind)
		key := must(keys.NewPublicKey(private.Public()))
		spellings := [][]byte{
			key.PEM(),
			[]byte("# the release key\n" + key.SSH() + " rel@example.com\n"),
			[]byte(base64.RawURLEncoding.EncodeToString(key.SPKI())),
			[]byte(base64.StdEncoding.EncodeToString(key.SPKI()) + "\n"),
			ssh.MarshalAuthorizedKey(certify(authority, must(ssh.NewPublicKey(private.Public())), nil)),
		}
		if public, ok := private.Public().(*rsa.PublicKey); ok {
			spellings = append(spellings, pem.EncodeToMemory(&pem.Block{Type: "RSA PUBLIC KEY", Bytes: x509.MarshalPKCS1PublicKey(public)}))
		}
		for _, spelling := range spellings {
			for saved, data := range asSaved(spelling) {
				if got, err := keys.ParsePublicKey(data); err != nil || got != key || got.Type() != kind {
					t.Errorf("%s, %s: got %v, %v from %s", kind, saved, got, err, spelling)
				}
			}
		}
	}
}

func TestKeysAsTheyArePasted(t *testing.T) {
	key := newKey(keys.P256)
	want := must(keys.NewSigner(key)).Public()
	forms := [][]byte{want.SPKI()}
	for _, file := range [][]byte{plainPEM(key), want.PEM()} {
		forms = append(forms, bytes.ReplaceAll(file, []byte("\n"), []byte("\r")), bytes.ReplaceAll(append([]byte("\n"), file...), []byte("\n"), []byte("\n\t  ")))
	}
	for _, data := range forms {
		if got, err := keys.LoadPublic(t.Context(), data, keys.OpenOptions{}); got != want {
			t.Errorf("%.40q: %v", data, err)
		}
	}
	for _, data := range []string{"---- BEGIN SSH2 PUBLIC KEY ----\nAAAA\n", "PuTTY-User-Key-File-3: ssh-ed25519\r\n"} {
		if _, err := keys.Load(t.Context(), []byte(data), keys.OpenOptions{}); err == nil || !strings.Contains(err.Error(), "PuTTY") || !keys.IsKeyFile([]byte(data)) {
			t.Errorf("%q: %v", data, err)
		}
	}
}

func TestWeakKeys(t *testing.T) {
	weak := []any{
		&rsa.PublicKey{N: new(big.Int).SetBit(big.NewInt(1), 2046, 1), E: 65537},
		&rsa.PublicKey{N: rsaKey().N, E: 1},
		&rsa.PublicKey{N: rsaKey().N, E: 65536},
		&rsa.PublicKey{N: new(big.Int).Lsh(rsaKey().N, 1), E: 65537},
		must(ecdsa.GenerateKey(elliptic.P224(), rand.Reader)).Public(),
	}
	// Every encoding of a point whose order divides 8, less the sign bit.
	for _, point := range []string{
		"0100000000000000000000000000000000000000000000000000000000000000",
		"0000000000000000000000000000000000000000000000000000000000000000",
		"ecffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
		"edffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
		"eeffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
		"26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05",
		"c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a",
	} {
		for _, sign := range []byte{0, 0x80} {
			key := ed25519.PublicKey(must(hex.DecodeString(point)))
			key[31] |= sign
			if !isForgeable(key) {
				t.Errorf("%x is not a weak key after all", key)
			}
			weak = append(weak, key)
		}
	}
	for _, key := range weak {
		_, err := keys.ParsePublicKey(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(key))}))
		wantCode(t, err, keys.WeakKey)
	}
}

func TestKeysOfAnImpossibleShape(t *testing.T) {
	for want, key := range map[reason.Code]any{
		reason.LimitExceeded: &rsa.PublicKey{N: new(big.Int).SetBit(big.NewInt(1), keys.MaxRSABits, 1), E: 65537},
		keys.WeakKey:         newKey(keys.Ed25519).Public().(ed25519.PublicKey)[1:],
		keys.InvalidKey:      &ecdsa.PublicKey{Curve: elliptic.P256(), X: big.NewInt(1), Y: big.NewInt(1)},
	} {
		_, err := keys.NewPublicKey(key)
		wantCode(t, err, want)
	}
}

// isForgeable reports whether the standard library accepts a constant as a signature on some message.
func isForgeable(key ed25519.PublicKey) bool {
	constant := append([]byte{1}, make([]byte, ed25519.SignatureSize-1)...)
	for message := range byte(255) {
		if ed25519.Verify(key, []byte{message}, constant) {
			return true
		}
	}
	return false
}

func TestNotOnePublicKey(t *testing.T) {
	one, two := newSigner(keys.P256).Public(), newSigner(keys.Ed25519).Public()
	for _, data := range []string{
		"", "hello", "ssh-ed25519 AAAA", string(one.PEM()[:80]),
		string(one.PEM()) + string(two.PEM()),
		one.SSH() + "\n" + two.SSH(),
		one.SSH() + "\r" + two.SSH(),
		string(one.PEM()) + two.SSH(),
		two.SSH() + "\n" + string(one.PEM()),
		"cert-authority " + one.SSH(),
		string(armored("RSA PUBLIC KEY", []byte("damaged"))),
		string(plainPEM(newKey(keys.P256))),
	} {
		if _, err := keys.ParsePublicKey([]byte(data)); !reason.Is(err, keys.InvalidKey) {
			t.Errorf("%q: got %v", data, err)
		}
	}
}
