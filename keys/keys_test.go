package keys_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

var (
	blob     = []byte("release notes\n")
	allTypes = []keys.Type{keys.P256, keys.P384, keys.P521, keys.RSA, keys.Ed25519}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rsaKey is shared, since making one is slow.
var rsaKey = sync.OnceValue(func() *rsa.PrivateKey { return must(rsa.GenerateKey(rand.Reader, 2048)) })

func newKey(kind keys.Type) crypto.Signer {
	switch kind {
	case keys.RSA:
		return rsaKey()
	case keys.Ed25519:
		return ed25519.NewKeyFromSeed([]byte(rand.Text() + rand.Text())[:ed25519.SeedSize])
	default:
		curves := map[keys.Type]elliptic.Curve{keys.P256: elliptic.P256(), keys.P384: elliptic.P384(), keys.P521: elliptic.P521()}
		return must(ecdsa.GenerateKey(curves[kind], rand.Reader))
	}
}

func newSigner(kind keys.Type) keys.Signer { return must(keys.NewSigner(newKey(kind))) }

func trusting(signers ...keys.Signer) keys.Trust {
	var public []keys.PublicKey
	for _, signer := range signers {
		public = append(public, signer.Public())
	}
	return keys.Trust{Keys: keys.NewKeyring(public...)}
}

func statementAbout(data []byte) []byte {
	return fmt.Appendf(nil, `{"_type":"https://in-toto.io/Statement/v1","subject":[{"name":"notes","digest":{"sha256":%q}}],`+
		`"predicateType":"https://example.com/review/v1","predicate":{"count":9007199254740993}}`, predicate.DigestOf(data).Hex())
}

// sign signs data or, in a bare envelope, a Statement about them.
func sign(t testing.TB, signer keys.Signer, format keys.Format, data []byte) []byte {
	t.Helper()
	if format == keys.Envelope {
		data = statementAbout(data)
	}
	message := keys.NewMessageToSign(signer, format)
	must(message.Write(data))
	signed, err := keys.Sign(t.Context(), signer, format, message, keys.SignOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return signed.File
}

// verify streams data past the first signature of a file.
func verify(file []byte, trust keys.Trust, data []byte) (*keys.Verified, error) {
	signatures, err := keys.ParseSignatures("file", file)
	if err != nil {
		return nil, err
	}
	message := keys.NewMessage(signatures...)
	must(message.Write(data[:len(data)/3]))
	must(message.Write(data[len(data)/3:]))
	return signatures[0].Verify(trust, message)
}

func wantCode(t *testing.T, err error, code reason.Code) {
	t.Helper()
	if !reason.Is(err, code) {
		t.Errorf("got %#v, want the code %s", reason.Of(err), code)
	}
}

// wantMessage is wantCode for a code that several checks give.
func wantMessage(t *testing.T, err error, code reason.Code, part string) {
	t.Helper()
	if !reason.Is(err, code) || !strings.Contains(err.Error(), part) {
		t.Errorf("got %#v, want the code %s and %q", reason.Of(err), code, part)
	}
}

// wantRefusal verifies a signature on blob.
func wantRefusal(t *testing.T, file []byte, trust keys.Trust, code reason.Code) {
	t.Helper()
	verified, err := verify(file, trust, blob)
	if wantCode(t, err, code); verified != nil || !reason.IsRefusal(err) {
		t.Errorf("got %+v, %v; want only a refusal", verified, err)
	}
}
