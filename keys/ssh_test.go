package keys_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/hiddeco/sshsig"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

func certify(authority ssh.Signer, key ssh.PublicKey, change func(*ssh.Certificate)) *ssh.Certificate {
	certificate := &ssh.Certificate{Key: key, CertType: ssh.UserCert, KeyId: "rel", Serial: 7, ValidPrincipals: []string{"rel@example.com"}, ValidBefore: ssh.CertTimeInfinity}
	if change != nil {
		change(certificate)
	}
	must(0, certificate.SignCert(rand.Reader, authority))
	return certificate
}

func ringOf(key ssh.PublicKey) *keys.Keyring {
	return keys.NewKeyring(must(keys.ParsePublicKey(ssh.MarshalAuthorizedKey(key))))
}

// peerSSHSignature signs blob with another implementation.
func peerSSHSignature(signer ssh.Signer, namespace string) []byte {
	return sshsig.Armor(must(sshsig.Sign(bytes.NewReader(blob), signer, sshsig.HashSHA512, namespace)))
}

func TestSSHCertificates(t *testing.T) {
	authority, user := must(ssh.NewSignerFromSigner(newKey(keys.P256))), must(ssh.NewSignerFromSigner(newKey(keys.Ed25519)))
	under := func(certificate *ssh.Certificate) []byte {
		return peerSSHSignature(must(ssh.NewCertSigner(certificate, user)), "flux")
	}
	trust := keys.Trust{Authorities: ringOf(authority.PublicKey()), Now: time.Unix(1000, 0)}
	good := under(certify(authority, user.PublicKey(), func(c *ssh.Certificate) { c.ValidAfter, c.ValidBefore = 1000, 1001 }))
	if verified, err := verify(good, trust, blob); err != nil || verified.Certificate.Serial != 7 || verified.Certificate.Principals[0] != "rel@example.com" {
		t.Fatalf("got %+v, %v", verified, err)
	}
	wantRefusal(t, good, keys.Trust{Keys: trust.Authorities}, keys.UnknownSigner)
	wantRefusal(t, peerSSHSignature(authority, "flux"), trust, keys.UnknownSigner)

	forged := certify(authority, user.PublicKey(), nil)
	forged.ValidPrincipals = []string{"boss@example.com"}
	unnamed := certify(authority, user.PublicKey(), nil)
	unnamed.ValidPrincipals, unnamed.Signature = nil, nil
	body := unnamed.Marshal() // The ssh package will not sign this itself.
	unnamed.Signature = must(authority.Sign(rand.Reader, body[:len(body)-4]))
	for name, certificate := range map[string]*ssh.Certificate{
		"forged":         forged,
		"expired":        certify(authority, user.PublicKey(), func(c *ssh.Certificate) { c.ValidBefore = 1000 }),
		"early":          certify(authority, user.PublicKey(), func(c *ssh.Certificate) { c.ValidAfter = 1001 }),
		"host":           certify(authority, user.PublicKey(), func(c *ssh.Certificate) { c.CertType = ssh.HostCert }),
		"no principal":   unnamed,
		"unknown option": certify(authority, user.PublicKey(), func(c *ssh.Certificate) { c.CriticalOptions = map[string]string{"x@example.com": ""} }),
	} {
		t.Run(name, func(t *testing.T) {
			wantRefusal(t, under(certificate), trust, keys.InvalidCertificate)
			pinned := trust
			pinned.Keys = ringOf(user.PublicKey())
			if verified, err := verify(under(certificate), pinned, blob); err != nil || verified.Certificate != nil {
				t.Errorf("with the key pinned: got %+v, %v; want a pass for the key alone", verified, err)
			}
		})
	}
}

func TestSSHRefusesSHA1(t *testing.T) {
	modern, user := must(ssh.NewSignerFromSigner(rsaKey())), must(ssh.NewSignerFromSigner(newKey(keys.P256)))
	// The sshsig package signs with SHA-1 under an RSA certificate.
	file := peerSSHSignature(must(ssh.NewCertSigner(certify(user, modern.PublicKey(), nil), modern)), "flux")
	wantRefusal(t, file, keys.Trust{Keys: ringOf(modern.PublicKey())}, keys.BadSignature)

	old := must(ssh.NewSignerWithAlgorithms(modern.(ssh.AlgorithmSigner), []string{ssh.KeyAlgoRSA}))
	file = peerSSHSignature(must(ssh.NewCertSigner(certify(old, user.PublicKey(), nil), user)), "flux")
	wantRefusal(t, file, keys.Trust{Authorities: ringOf(modern.PublicKey())}, keys.InvalidCertificate)
}

func TestSSHNamespace(t *testing.T) {
	user := must(ssh.NewSignerFromSigner(newKey(keys.Ed25519)))
	trust := keys.Trust{Keys: ringOf(user.PublicKey())}
	wantRefusal(t, peerSSHSignature(user, "git"), trust, keys.WrongNamespace)

	relabelled := must(sshsig.Unarmor(peerSSHSignature(user, "git")))
	relabelled.Namespace = "flux"
	wantRefusal(t, sshsig.Armor(relabelled), trust, keys.BadSignature)

	trust.Namespace = "git"
	if _, err := verify(peerSSHSignature(user, "git"), trust, blob); err != nil {
		t.Error(err)
	}
	wantRefusal(t, peerSSHSignature(user, "flux"), trust, keys.WrongNamespace)
}

func TestSSHSignatureOnNoDigestCoversNothing(t *testing.T) {
	user := must(ssh.NewSignerFromSigner(newKey(keys.Ed25519)))
	signature := must(sshsig.Unarmor(peerSSHSignature(user, "flux")))
	signature.Signature = must(user.Sign(rand.Reader, append([]byte("SSHSIG"), ssh.Marshal(struct{ Namespace, Reserved, Hash, Digest string }{"flux", "", "sha512", ""})...)))
	trust := keys.Trust{Keys: ringOf(user.PublicKey())}
	wantRefusal(t, sshsig.Armor(signature), trust, keys.BadSignature)
	_, err := must(keys.ParseSignatures("file", sshsig.Armor(signature)))[0].Verify(trust, keys.MessageWithDigest(predicate.DigestOf(blob)))
	wantCode(t, err, reason.Unsupported)
}

func TestSSHSignatureNeedsANamespaceAndAKnownHash(t *testing.T) {
	user := must(ssh.NewSignerFromSigner(newKey(keys.Ed25519)))
	for _, change := range []func(*sshsig.Signature){
		func(s *sshsig.Signature) { s.Namespace = "" },
		func(s *sshsig.Signature) { s.HashAlgorithm = "sha1" },
	} {
		signature := must(sshsig.Unarmor(peerSSHSignature(user, "flux")))
		change(signature)
		wantRefusal(t, sshsig.Armor(signature), keys.Trust{Keys: ringOf(user.PublicKey())}, keys.MalformedSignature)
	}
}

// A flaglessAgent is an old agent, which signs with SHA-1 whatever it is asked for.
type flaglessAgent struct{ agent.Agent }

func TestNoSHA1SignatureIsMade(t *testing.T) {
	held := agent.NewKeyring()
	must(0, held.Add(agent.AddedKey{PrivateKey: rsaKey()}))
	signer := must(keys.Open(t.Context(), newSigner(keys.RSA).Public().SSH(), serveAgent(t, flaglessAgent{held})))
	_, err := keys.Sign(t.Context(), signer, keys.SSH, keys.MessageOf(blob), keys.SignOptions{})
	wantCode(t, err, keys.SignerUnavailable)
}

// A garblingAgent holds keys, and answers with what is no signature.
type garblingAgent struct{ agent.Agent }

func (garblingAgent) Sign(key ssh.PublicKey, _ []byte) (*ssh.Signature, error) {
	return &ssh.Signature{Format: key.Type(), Blob: []byte("x")}, nil
}

func TestAGarbledAnswerIsTheAgentsFault(t *testing.T) {
	held, key := agent.NewKeyring(), newKey(keys.P256)
	must(0, held.Add(agent.AddedKey{PrivateKey: key}))
	signer := must(keys.Open(t.Context(), must(keys.NewPublicKey(key.Public())).SSH(), serveAgent(t, garblingAgent{held})))
	_, err := signer.Sign(t.Context(), blob)
	wantMessage(t, err, keys.SignerUnavailable, "malformed signature")
}

func TestACertificateFileMustCertifyTheKeyBesideIt(t *testing.T) {
	key, authority := newKey(keys.P256), must(ssh.NewSignerFromSigner(newKey(keys.P256)))
	path := filepath.Join(t.TempDir(), "id")
	must(0, os.WriteFile(path, plainPEM(key), 0o600))
	for _, beside := range []ssh.PublicKey{must(ssh.NewPublicKey(key.Public())), certify(authority, authority.PublicKey(), nil)} {
		must(0, os.WriteFile(path+"-cert.pub", ssh.MarshalAuthorizedKey(beside), 0o600))
		_, err := keys.Open(t.Context(), path+"-cert.pub", keys.OpenOptions{Getenv: func(string) string { return "" }})
		wantMessage(t, err, keys.InvalidKey, "no certificate for")
	}
}

// A token does what a FIDO token does, by OpenSSH's PROTOCOL.u2f.
type token struct {
	key       ed25519.PrivateKey
	untouched bool
}

func newToken() token { return token{key: newKey(keys.Ed25519).(ed25519.PrivateKey)} }

func (k token) PublicKey() ssh.PublicKey {
	return must(ssh.ParsePublicKey(ssh.Marshal(struct{ Type, Key, Application string }{ssh.KeyAlgoSKED25519, string(k.key[ed25519.SeedSize:]), "ssh:"})))
}

func (k token) Sign(_ io.Reader, data []byte) (*ssh.Signature, error) {
	application, digest := sha256.Sum256([]byte("ssh:")), sha256.Sum256(data)
	flagsAndCounter := []byte{1, 0, 0, 0, 9}
	if k.untouched {
		flagsAndCounter[0] = 0
	}
	return &ssh.Signature{Format: ssh.KeyAlgoSKED25519, Blob: ed25519.Sign(k.key, slices.Concat(application[:], flagsAndCounter, digest[:])), Rest: flagsAndCounter}, nil
}

// A tokenAgent is an SSH agent with one token plugged in.
type tokenAgent struct {
	agent.Agent
	token token
}

func (a tokenAgent) List() ([]*agent.Key, error) {
	return []*agent.Key{{Format: ssh.KeyAlgoSKED25519, Blob: a.token.PublicKey().Marshal()}}, nil
}

func (a tokenAgent) Sign(_ ssh.PublicKey, data []byte) (*ssh.Signature, error) {
	return a.token.Sign(nil, data)
}

func serveAgent(t *testing.T, served agent.Agent) keys.OpenOptions {
	dir := must(os.MkdirTemp("", "agent")) //nolint:usetesting // A socket's path must be short.
	socket := filepath.Join(dir, "socket")
	listener := must(net.Listen("unix", socket))
	t.Cleanup(func() {
		listener.Close()
		os.RemoveAll(dir)
	})
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = agent.ServeAgent(served, conn) // It ends only with the connection.
			conn.Close()
		}
	}()
	return keys.OpenOptions{Getenv: func(name string) string { return map[string]string{"SSH_AUTH_SOCK": socket}[name] }}
}

func TestSecurityKey(t *testing.T) {
	token := newToken()
	options := serveAgent(t, tokenAgent{token: token})
	handle := armored("OPENSSH PRIVATE KEY", append([]byte("openssh-key-v1\x00"), ssh.Marshal(struct {
		Cipher, KDF, Options string
		Keys                 uint32
		Public, Private      []byte
	}{"none", "none", "", 1, token.PublicKey().Marshal(), []byte("handle")})...))

	var file []byte
	for _, keyFile := range [][]byte{ssh.MarshalAuthorizedKey(token.PublicKey()), handle} {
		signer := must(keys.Load(t.Context(), keyFile, options))
		file = sign(t, signer, keys.DefaultFormats(signer)[0], blob)
		if verified, err := verify(file, trusting(signer), blob); err != nil || !verified.Key.IsSecurityKey() {
			t.Fatalf("got %+v, %v", verified, err)
		}
		wantCode(t, keys.CheckFormat(signer, keys.Sigstore, keys.SignOptions{}), reason.InvalidUsage)
		_, err := signer.Sign(t.Context(), blob)
		wantCode(t, err, reason.InvalidUsage)
		_, err = keys.SignStatement(t.Context(), signer, statementAbout(blob), keys.SignOptions{})
		wantCode(t, err, reason.InvalidUsage)
	}

	// What a token signs is plain bytes to a key file with the same secret, and the other way round.
	twin, trust := must(keys.NewSigner(token.key)), keys.Trust{Keys: ringOf(token.PublicKey())}
	wantRefusal(t, file, trusting(twin), keys.UnknownSigner)
	wantRefusal(t, sign(t, twin, keys.Raw, blob), trust, keys.UnknownSigner)
	token.untouched = true
	wantRefusal(t, peerSSHSignature(token, "flux"), trust, keys.BadSignature)

	t.Run("ssh-keygen agrees", func(t *testing.T) {
		keygen := testenv.Peer(t, "ssh-keygen")
		t.Chdir(t.TempDir())
		must(0, os.WriteFile("allowed", append([]byte("rel "), ssh.MarshalAuthorizedKey(token.PublicKey())...), 0o600))
		must(0, os.WriteFile("sig", file, 0o600))
		cmd := exec.Command(keygen, "-Y", "verify", "-f", "allowed", "-I", "rel", "-n", "flux", "-s", "sig")
		cmd.Stdin = bytes.NewReader(blob)
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, out)
		}
	})
}

func TestAgentLimits(t *testing.T) {
	held, key := agent.NewKeyring(), newKey(keys.P256)
	must(0, held.Add(agent.AddedKey{PrivateKey: key}))
	options := serveAgent(t, held)
	_, err := keys.Open(t.Context(), newSigner(keys.P256).Public().SSH(), options)
	wantCode(t, err, keys.SignerUnavailable)

	signer, large := must(keys.Open(t.Context(), must(keys.NewPublicKey(key.Public())).SSH(), options)), make([]byte, 1<<20)
	_, err = keys.Sign(t.Context(), signer, keys.Raw, keys.MessageOf(large), keys.SignOptions{})
	wantCode(t, err, reason.Unsupported)
	if _, err := verify(sign(t, signer, keys.SSH, large), trusting(signer), large); err != nil {
		t.Error(err)
	}
	must(0, held.RemoveAll())
	_, err = signer.Sign(t.Context(), blob)
	wantCode(t, err, keys.SignerUnavailable)
}
