package keys

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/sha256"
)

// A Signer holds a private key, or can reach one. [Open] and [NewSigner] return one.
type Signer interface {
	Public() PublicKey
	// Sign signs the message itself: pure Ed25519, or ECDSA (in DER) or RSA PKCS #1 v1.5 over its
	// SHA-2 digest. It keeps no purposes apart, so the message must start with a protocol's own prefix.
	Sign(ctx context.Context, message []byte) ([]byte, error)
}

// A localSigner signs with a key that needs only a digest, such as one in memory.
type localSigner struct {
	key    crypto.Signer
	public PublicKey
}

// NewSigner returns a Signer for an ECDSA, RSA or Ed25519 key.
func NewSigner(key crypto.Signer) (Signer, error) {
	public, err := NewPublicKey(key.Public())
	if err != nil {
		return nil, err
	}
	return &localSigner{key: key, public: public}, nil
}

func (s *localSigner) Public() PublicKey { return s.public }

func (s *localSigner) Sign(_ context.Context, message []byte) ([]byte, error) {
	if s.public.kind == Ed25519 {
		return s.key.Sign(rand.Reader, message, crypto.Hash(0))
	}
	digest := sha256.Sum256(message)
	return s.key.Sign(rand.Reader, digest[:], crypto.SHA256)
}
