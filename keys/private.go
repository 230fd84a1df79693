package keys

import (
	"bytes"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"strings"

	"github.com/secure-systems-lab/go-securesystemslib/encrypted"
	"github.com/youmark/pkcs8"
	"golang.org/x/crypto/ssh"

	"github.com/fluxseal/fluxseal/reason"
)

// PEM types of private keys.
const (
	pemCosign       = "ENCRYPTED SIGSTORE PRIVATE KEY"
	pemOlderCosign  = "ENCRYPTED COSIGN PRIVATE KEY"
	pemEncrypted    = "ENCRYPTED PRIVATE KEY"
	pemOpenSSH      = "OPENSSH PRIVATE KEY"
	generatedRSALen = 3072
)

// Generate makes a key, and returns it as a cosign key file that the password opens.
func Generate(kind Type, password []byte) (file []byte, public PublicKey, err error) {
	var key crypto.Signer
	switch kind {
	case P256, P384, P521:
		key, err = ecdsa.GenerateKey(kind.curve(), rand.Reader)
	case RSA:
		key, err = rsa.GenerateKey(rand.Reader, generatedRSALen)
	case Ed25519:
		_, key, err = ed25519.GenerateKey(rand.Reader)
	default:
		err = reason.Misuse("%q is not a key type", kind).WithHint("choose p256, ed25519, p384 or rsa")
	}
	if err != nil {
		return nil, PublicKey{}, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, PublicKey{}, err
	}
	sealed, err := encrypted.Encrypt(der, password)
	if err != nil {
		return nil, PublicKey{}, err
	}
	public, err = NewPublicKey(key.Public())
	return pem.EncodeToMemory(&pem.Block{Type: pemCosign, Bytes: sealed}), public, err
}

func loadPrivate(ctx context.Context, data []byte, opts OpenOptions) (Signer, error) {
	block, err := privateBlock(data)
	if err != nil {
		return nil, err
	}
	if identity := securityKeyIn(block); identity != nil {
		return openAgent(ctx, identity, opts)
	}
	key, err := guarded(InvalidKey, func() (any, error) { return decodePrivate(block, opts) })
	if err != nil {
		return nil, err
	}
	private, ok := key.(crypto.Signer)
	if !ok {
		return nil, reason.Refuse(InvalidKey, "only ECDSA, RSA and Ed25519 keys can sign")
	}
	signer, err := newLocalSigner(private)
	if err != nil {
		return nil, err
	}
	if block.Type == pemOpenSSH {
		signer.identity = signer.public.sshKey()
	}
	return signer, nil
}

// privateBlock finds the one private key among the parameters and certificates that openssl may add.
func privateBlock(data []byte) (*pem.Block, error) {
	var found *pem.Block
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if !strings.HasSuffix(block.Type, "PRIVATE KEY") {
			continue
		}
		if found != nil {
			return nil, reason.Refuse(InvalidKey, "there is more than one private key").WithHint("keep each key in a file of its own")
		}
		found = block
	}
	if found == nil {
		return nil, reason.Refuse(InvalidKey, "the PEM block of the private key is damaged or cut short").
			WithHint("copy the key again, with its line breaks")
	}
	return found, nil
}

// securityKeyIn returns the public key of an OpenSSH file that holds only a handle for a FIDO token.
func securityKeyIn(block *pem.Block) ssh.PublicKey {
	var header struct {
		Cipher, KDF, KDFOptions string
		Keys                    uint32
		Public                  []byte
		Rest                    []byte `ssh:"rest"`
	}
	body, ok := bytes.CutPrefix(block.Bytes, []byte("openssh-key-v1\x00"))
	if !ok || ssh.Unmarshal(body, &header) != nil {
		return nil
	}
	if key, err := ssh.ParsePublicKey(header.Public); err == nil && strings.HasPrefix(key.Type(), "sk-") {
		return key
	}
	return nil
}

func decodePrivate(block *pem.Block, opts OpenOptions) (any, error) {
	var decrypt func(password []byte) (any, error)
	switch block.Type {
	case pemCosign, pemOlderCosign:
		decrypt = func(password []byte) (any, error) {
			der, err := encrypted.Decrypt(block.Bytes, password)
			if err != nil {
				return nil, err
			}
			return x509.ParsePKCS8PrivateKey(der)
		}
	case pemEncrypted:
		decrypt = func(password []byte) (any, error) {
			key, _, err := pkcs8.ParsePrivateKey(block.Bytes, password)
			return key, err
		}
	default:
		// The ssh package reads PKCS #8, PKCS #1 and SEC 1 as well as its own format.
		armored := pem.EncodeToMemory(block)
		key, err := ssh.ParseRawPrivateKey(armored)
		if err == nil {
			return key, nil
		}
		if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); !locked {
			return nil, reason.Refuse(InvalidKey, "the %.40s is damaged, or of a type other than ECDSA, RSA and Ed25519", block.Type)
		}
		decrypt = func(password []byte) (any, error) { return ssh.ParseRawPrivateKeyWithPassphrase(armored, password) }
	}
	if opts.Password == nil {
		return nil, reason.Misuse("the key is encrypted, and no password was given")
	}
	password, err := opts.Password()
	if err != nil {
		return nil, err
	}
	key, err := decrypt(password)
	if err != nil && len(password) == 0 {
		return nil, reason.Refuse(WrongPassword, "the key has a password, and the one given is empty").WithHint("set FLUXSEAL_PASSWORD or COSIGN_PASSWORD to it")
	} else if err != nil {
		return nil, reason.Refuse(WrongPassword, "the password is wrong, or the key is damaged (%.100s)", err.Error())
	}
	return key, nil
}

// guarded runs a library's parser on outside input, and turns its panic into a refusal.
func guarded[T any](code reason.Code, parse func() (T, error)) (result T, err error) {
	defer func() {
		if failure := recover(); failure != nil {
			err = reason.Refuse(code, "a required part is missing or malformed (%v)", failure)
		}
	}()
	return parse()
}
