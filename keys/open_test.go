package keys_test

import (
	"bytes"
	"crypto"
	"crypto/ecdh"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/youmark/pkcs8"
	"golang.org/x/crypto/ssh"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/reason"
)

func armored(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

func plainPEM(key crypto.Signer) []byte {
	return armored("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key)))
}

func withPassword(password string) keys.OpenOptions {
	return keys.OpenOptions{Password: func() ([]byte, error) { return []byte(password), nil }}
}

func TestLoadPlainKeys(t *testing.T) {
	for _, kind := range allTypes {
		key := newKey(kind)
		files := [][]byte{plainPEM(key), pem.EncodeToMemory(must(ssh.MarshalPrivateKey(key, "")))}
		if kind == keys.RSA {
			files = append(files, armored("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(rsaKey())))
		}
		if ec, ok := key.(*ecdsa.PrivateKey); ok {
			files = append(files, append(armored("EC PARAMETERS", []byte{6, 0}), armored("EC PRIVATE KEY", must(x509.MarshalECPrivateKey(ec)))...))
		}
		for i, file := range files {
			for saved, data := range asSaved(file) {
				signer, err := keys.Load(t.Context(), data, keys.OpenOptions{})
				if err != nil || signer.Public() != must(keys.NewPublicKey(key.Public())) {
					t.Fatalf("%s file %d, %s: %v", kind, i, saved, err)
				}
				if fromSSH := slices.Contains(keys.DefaultFormats(signer), keys.SSH); fromSSH != (i == 1) {
					t.Errorf("%s file %d: SSH is a default format: %v", kind, i, fromSSH)
				}
			}
		}
	}
}

func TestLoadEncryptedKeys(t *testing.T) {
	t.Parallel()
	key := newKey(keys.P256)
	public := must(keys.NewPublicKey(key.Public()))
	cosign, generated, err := keys.Generate(keys.Ed25519, []byte("right"))
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		file []byte
		want keys.PublicKey
	}{
		"older cosign": {bytes.ReplaceAll(cosign, []byte("SIGSTORE"), []byte("COSIGN")), generated},
		"PKCS #8":      {armored("ENCRYPTED PRIVATE KEY", must(pkcs8.MarshalPrivateKey(key, []byte("right"), nil))), public},
		"OpenSSH":      {pem.EncodeToMemory(must(ssh.MarshalPrivateKeyWithPassphrase(key, "", []byte("right")))), public},
	} {
		if signer, err := keys.Load(t.Context(), asSaved(c.file)["BOM"], withPassword("right")); err != nil || signer.Public() != c.want {
			t.Errorf("%s: %v", name, err)
		}
		_, err = keys.Load(t.Context(), c.file, withPassword(""))
		wantCode(t, err, keys.WrongPassword)
		_, err = keys.Load(t.Context(), c.file, keys.OpenOptions{})
		wantCode(t, err, reason.InvalidUsage)
	}
}

func TestOpen(t *testing.T) {
	key := newKey(keys.P256)
	private, public := plainPEM(key), must(keys.NewPublicKey(key.Public()))
	env := map[string]string{"KEY": string(private), "TWO": string(private) + string(private), "CUT": string(private[:100]), "PUBLIC": string(public.PEM())}
	options := keys.OpenOptions{Getenv: func(name string) string { return env[name] }}
	if signer, err := keys.Open(t.Context(), "env://KEY", options); err != nil || signer.Public() != public {
		t.Error(err)
	}
	for _, ref := range []string{"env://KEY", "env://PUBLIC", public.SSH()} {
		if got, err := keys.OpenPublic(t.Context(), ref, options); err != nil || got != public {
			t.Errorf("%s: %v", ref, err)
		}
	}
	t.Setenv("PATH", t.TempDir())
	for ref, code := range map[string]reason.Code{
		"env://UNSET": reason.InvalidUsage, "env://TWO": keys.InvalidKey, "env://CUT": keys.InvalidKey, "env://PUBLIC": keys.InvalidKey,
		"absent.key": reason.IOError, "absent://key": keys.SignerUnavailable, public.SSH(): keys.SignerUnavailable,
		string(private): reason.InvalidUsage,
	} {
		_, err := keys.Open(t.Context(), ref, options)
		if wantCode(t, err, code); strings.Contains(err.Error(), string(private[30:60])) {
			t.Errorf("the error shows the private key: %v", err)
		}
	}
}

func TestAKeyGivenForItsNameIsNotRepeated(t *testing.T) {
	key := plainPEM(newKey(keys.Ed25519))
	for _, ref := range []string{string(key), base64.StdEncoding.EncodeToString(key)} {
		_, err := keys.Open(t.Context(), ref, keys.OpenOptions{})
		if wantCode(t, err, reason.InvalidUsage); strings.Contains(err.Error(), ref[40:60]) {
			t.Errorf("got %v", err)
		}
	}
}

func TestCertificateBesideItsKey(t *testing.T) {
	key, authority := newKey(keys.Ed25519), must(ssh.NewSignerFromSigner(newKey(keys.Ed25519)))
	path := filepath.Join(t.TempDir(), "id")
	must(0, os.WriteFile(path+"-cert.pub", ssh.MarshalAuthorizedKey(certify(authority, must(ssh.NewPublicKey(key.Public())), nil)), 0o600))

	must(0, os.WriteFile(path, plainPEM(key), 0o600))
	signer := must(keys.Open(t.Context(), path+"-cert.pub", keys.OpenOptions{}))
	if verified, err := verify(sign(t, signer, keys.SSH, blob), keys.Trust{Authorities: ringOf(authority.PublicKey())}, blob); err != nil || verified.Certificate == nil {
		t.Errorf("got %+v, %v", verified, err)
	}
	must(0, os.WriteFile(path, plainPEM(newKey(keys.Ed25519)), 0o600))
	_, err := keys.Open(t.Context(), path+"-cert.pub", keys.OpenOptions{})
	wantCode(t, err, keys.InvalidKey)
}

func TestPrivateKeysThatCannotSign(t *testing.T) {
	for want, der := range map[string][]byte{
		"can sign":   must(x509.MarshalPKCS8PrivateKey(must(ecdh.X25519().GenerateKey(rand.Reader)))),
		"is damaged": []byte("damaged"),
	} {
		_, err := keys.Load(t.Context(), armored("PRIVATE KEY", der), keys.OpenOptions{})
		wantMessage(t, err, keys.InvalidKey, want)
	}
}
