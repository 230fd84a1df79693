package keys

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"encoding/asn1"
	"math/big"
	"slices"

	"github.com/fluxseal/fluxseal/reason"
)

// An ecdsaPair is an ECDSA signature, to the ASN.1 and the SSH encoder alike.
type ecdsaPair struct{ R, S *big.Int }

func parseECDSA(value []byte) (ecdsaPair, bool) {
	var pair ecdsaPair
	rest, err := asn1.Unmarshal(value, &pair)
	return pair, err == nil && len(rest) == 0 && pair.R.Sign() > 0 && pair.S.Sign() > 0
}

func parseRaw(value []byte) ([]*Signature, error) {
	if typeOf(value) == "" {
		return nil, errNoFormat()
	}
	return []*Signature{{format: Raw, value: value}}, nil
}

// typeOf tells from a signature's size what kind of key made it, or returns "".
func typeOf(value []byte) Type {
	switch size := len(value); {
	case size == ed25519.SignatureSize:
		return Ed25519
	case size >= MinRSABits/8 && size <= MaxRSABits/8:
		return RSA
	}
	if pair, ok := parseECDSA(value); ok {
		for _, kind := range []Type{P256, P384, P521} {
			if max(pair.R.BitLen(), pair.S.BitLen()) <= kind.curve().Params().BitSize {
				return kind
			}
		}
	}
	return ""
}

// hashes lists each hash with which cosign, openssl or an SSH agent uses a key by default.
func (t Type) hashes() []crypto.Hash {
	switch t {
	case Ed25519:
		return []crypto.Hash{wholeMessage, crypto.SHA512}
	case P384:
		return []crypto.Hash{crypto.SHA256, crypto.SHA384}
	case P521:
		return []crypto.Hash{crypto.SHA256, crypto.SHA512}
	default:
		return []crypto.Hash{crypto.SHA256}
	}
}

// hashes heeds the one that a bundle states.
func (s *Signature) hashes() []crypto.Hash {
	kind := typeOf(s.value)
	hashes := kind.hashes()
	if kind == Ed25519 && s.digestHash == crypto.SHA256 {
		hashes = hashes[:1] // A prehashed signature would state its SHA-512.
	}
	if s.digest != nil && !slices.Contains(hashes, s.digestHash) {
		return append(hashes, s.digestHash)
	}
	return hashes
}

// verifyValue checks a signature, given the digest of the message or, for pure Ed25519, its bytes.
func verifyValue(key crypto.PublicKey, h crypto.Hash, input, value []byte) bool {
	switch key := key.(type) {
	case *ecdsa.PublicKey:
		return h != wholeMessage && ecdsa.VerifyASN1(key, input, value)
	case *rsa.PublicKey:
		return h != wholeMessage && key.Size() == len(value) && rsa.VerifyPKCS1v15(key, h, input, value) == nil
	case ed25519.PublicKey:
		return ed25519.VerifyWithOptions(key, input, value, &ed25519.Options{Hash: h}) == nil
	}
	return false
}

// Verify checks what [Signer.Sign] returns. Like that, it keeps no purposes apart: see [CheckPurpose].
func (k PublicKey) Verify(message, signature []byte) error {
	if _, ok := k.hashOf(MessageOf(message), signature); !ok {
		return reason.Refuse(BadSignature, "the signature is not that of the key %s on these bytes", k)
	}
	return nil
}

// hashOf returns the hash under which a signature by k is valid, if there is one.
func (k PublicKey) hashOf(message *Message, value []byte) (crypto.Hash, bool) {
	for _, h := range k.kind.hashes() {
		if input, known := message.input(h); known && !k.IsSecurityKey() && verifyValue(k.Crypto(), h, input, value) {
			return h, true
		}
	}
	return 0, false
}
