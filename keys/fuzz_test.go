package keys_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/pem"
	"testing"

	"github.com/secure-systems-lab/go-securesystemslib/dsse"
	"github.com/youmark/pkcs8"
	"golang.org/x/crypto/ssh"

	"github.com/fluxseal/fluxseal/internal/testenv/sigstoretest"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/reason"
)

// Whatever parses as a key is the same key when written out again.
func FuzzParsePublicKey(f *testing.F) {
	for _, kind := range allTypes {
		key := newSigner(kind).Public()
		f.Add(key.PEM())
		f.Add([]byte(key.SSH()))
	}
	f.Add(ssh.MarshalAuthorizedKey(certify(newToken(), newToken().PublicKey(), nil)))
	f.Fuzz(func(t *testing.T, data []byte) {
		key, err := keys.ParsePublicKey(data)
		if err != nil {
			if !reason.IsRefusal(err) {
				t.Fatal(err)
			}
			return
		}
		if must(keys.ParsePublicKey([]byte(key.SSH()))) != key || must(keys.ParsePublicKey(key.PEM())).ID() != key.ID() {
			t.Fatalf("%s does not survive being written", key)
		}
	})
}

// Whatever loads as a signer makes a signature that verifies, or an error.
func FuzzLoad(f *testing.F) {
	key := newKey(keys.P256)
	openSSH := must(ssh.MarshalPrivateKey(newKey(keys.Ed25519), ""))
	plain, _ := pem.Decode(plainPEM(key))
	f.Add(plain.Type, plain.Bytes)
	f.Add(openSSH.Type, openSSH.Bytes)
	f.Add("ENCRYPTED PRIVATE KEY", must(pkcs8.MarshalPrivateKey(key, []byte("x"), nil)))
	f.Fuzz(func(t *testing.T, kind string, body []byte) {
		// With no password, no input gets to choose how long a key derivation takes.
		signer, err := keys.Load(t.Context(), armored(kind, body), keys.OpenOptions{})
		if err != nil {
			return
		}
		if signed, err := keys.Sign(t.Context(), signer, keys.Raw, keys.MessageOf(blob), keys.SignOptions{}); err == nil {
			must(0, signer.Public().Verify(blob, signed.File))
		}
	})
}

// No file makes a signature count for bytes that were never signed.
func FuzzParseSignatures(f *testing.F) {
	signer := must(keys.NewSigner(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))))
	instance := sigstoretest.Start(f)
	for _, format := range allFormats {
		f.Add(sign(f, signer, format, blob))
		f.Add(bytes.Repeat(sign(f, newSigner(keys.P256), format, blob), 2))
	}
	keyless := sign(f, must(keys.OpenKeyless(keylessOptions(instance, 1))), keys.Sigstore, blob)
	f.Add(keyless)
	f.Add(asLegacy(keyless))
	f.Add(must(keys.Sign(f.Context(), signer, keys.Sigstore, keys.MessageOf(blob), keys.SignOptions{TimestampURL: instance.TimestampURL})).File)
	trust := trustWorkflow(instance)
	trust.Keys = trusting(signer, newSigner(keys.P256), newSigner(keys.P256), newSigner(keys.P256)).Keys

	f.Fuzz(func(t *testing.T, data []byte) {
		signatures, err := keys.ParseSignatures("file", data)
		if reason.IsRefusal(err) == (len(signatures) > 0) {
			t.Fatalf("got %d signatures and %v", len(signatures), err)
		}
		for _, signature := range signatures {
			signature.Unverified()
			never, signed := keys.MessageOf([]byte("never signed")), keys.MessageOf(blob)
			if verified, err := signature.Verify(trust, never, signed); !reason.IsRefusal(err) && (err != nil || verified.Message != signed) {
				t.Fatalf("got %+v, %v", verified, err)
			}
		}
	})
}

func FuzzParseTrustedRoot(f *testing.F) {
	instance := sigstoretest.Start(f)
	file := sign(f, must(keys.OpenKeyless(keylessOptions(instance, 2))), keys.Sigstore, blob)
	trust := trustWorkflow(instance)
	f.Add(instance.TrustedRoot)
	f.Fuzz(func(t *testing.T, data []byte) {
		root, err := keys.ParseTrustedRoot(data)
		if err == nil {
			_, err = verify(file, keys.Trust{Root: root, AcceptIdentity: trust.AcceptIdentity}, blob)
		}
		if err != nil && !reason.IsRefusal(err) {
			t.Fatal(err)
		}
	})
}

// A Statement is returned only for the one encoding that it has.
func FuzzCheckPurpose(f *testing.F) {
	f.Add(dsse.PAE(inToto, statementAbout(blob)))
	f.Add([]byte("\x00\x00\x00\x20ssh-ed25519-cert-v01@openssh.com\x00\x00\x00\x20"))
	f.Fuzz(func(t *testing.T, message []byte) {
		statement, err := keys.CheckPurpose(message)
		if err == nil && bytes.HasPrefix(message, []byte("DSSEv1 ")) != bytes.Equal(message, dsse.PAE(inToto, statement)) {
			t.Fatalf("got %q", statement)
		}
	})
}
