package keys

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"

	"golang.org/x/crypto/ssh"
)

// A Signer holds a private key, or can reach one. [Open], [OpenKeyless] and [NewSigner] return one.
type Signer interface {
	Public() PublicKey
	// Sign signs the message itself: pure Ed25519, or ECDSA (in DER) or RSA PKCS #1 v1.5 over its
	// SHA-2 digest. It keeps no purposes apart, so the message must start with a protocol's own
	// prefix, or have passed [CheckPurpose].
	Sign(ctx context.Context, message []byte) ([]byte, error)
}

// A digestSigner can sign a message that it never sees, unless its key is Ed25519.
type digestSigner interface {
	signDigest(ctx context.Context, sha256 []byte) ([]byte, error)
}

// An sshSigner makes SSH's own signatures, whose hash depends on the key.
type sshSigner interface {
	signSSH(ctx context.Context, message []byte) (*ssh.Signature, error)
	// sshIdentity is the key or certificate, if the signer came from SSH, and nil otherwise.
	sshIdentity() ssh.PublicKey
}

// A localSigner signs with a key that needs only a digest, such as one in memory.
type localSigner struct {
	key      crypto.Signer
	public   PublicKey
	identity ssh.PublicKey
}

// NewSigner returns a Signer for an ECDSA, RSA or Ed25519 key.
func NewSigner(key crypto.Signer) (Signer, error) {
	signer, err := newLocalSigner(key)
	if err != nil {
		return nil, err
	}
	return signer, nil
}

func newLocalSigner(key crypto.Signer) (*localSigner, error) {
	public, err := NewPublicKey(key.Public())
	if err != nil {
		return nil, err
	}
	return &localSigner{key: key, public: public}, nil
}

func (s *localSigner) Public() PublicKey { return s.public }

// Sign uses SHA-256 on every curve, since cosign assumes it.
func (s *localSigner) Sign(ctx context.Context, message []byte) ([]byte, error) {
	if s.public.kind == Ed25519 {
		return s.key.Sign(rand.Reader, message, crypto.Hash(0))
	}
	digest := sha256.Sum256(message)
	return s.signDigest(ctx, digest[:])
}

func (s *localSigner) signDigest(_ context.Context, digest []byte) ([]byte, error) {
	if key, ok := s.key.(*ecdsa.PrivateKey); ok {
		return key.Sign(nil, digest, crypto.SHA256) // RFC 6979: signing again gives the same file.
	}
	return s.key.Sign(rand.Reader, digest, crypto.SHA256)
}

func (s *localSigner) sshIdentity() ssh.PublicKey { return s.identity }

func (s *localSigner) signSSH(_ context.Context, message []byte) (*ssh.Signature, error) {
	signer, err := ssh.NewSignerFromSigner(s.key)
	if err != nil {
		return nil, err
	}
	if withAlgorithm, ok := signer.(ssh.AlgorithmSigner); ok && s.public.kind == RSA {
		return withAlgorithm.SignWithAlgorithm(rand.Reader, message, ssh.KeyAlgoRSASHA512)
	}
	return signer.Sign(rand.Reader, message)
}

// DefaultFormats returns the formats that suit a signer: Sigstore for every key that can write it,
// and SSH for one that came from SSH.
func DefaultFormats(signer Signer) []Format {
	if signer.Public().IsSecurityKey() {
		return []Format{SSH}
	}
	if s, ok := signer.(sshSigner); ok && s.sshIdentity() != nil {
		return []Format{Sigstore, SSH}
	}
	return []Format{Sigstore}
}
