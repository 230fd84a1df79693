package ledger

import (
	"crypto/ed25519"
	"crypto/rand"
)

func newSigningKey() []byte {
	seed := make([]byte, ed25519.SeedSize)
	rand.Read(seed)
	return seed
}
