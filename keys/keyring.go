package keys

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"encoding/base64"
	"math/big"
	"slices"
	"sync"
)

// A Keyring is a set of keys, indexed so that finding a signer stays quick among thousands.
// It is safe for concurrent use. A nil Keyring is empty.
type Keyring struct {
	members map[PublicKey]bool
	// byType and byHint leave out security keys, which make no plain signatures.
	byType map[Type][]PublicKey
	byHint map[string]PublicKey
	// byFingerprint and parsed are costly, and most verifications need neither.
	byFingerprint func() map[string]PublicKey
	parsed        sync.Map
}

// NewKeyring returns the set of the given keys.
func NewKeyring(keys ...PublicKey) *Keyring {
	r := &Keyring{members: map[PublicKey]bool{}, byType: map[Type][]PublicKey{}, byHint: map[string]PublicKey{}}
	for _, key := range keys {
		if key.IsZero() || r.members[key] {
			continue
		}
		r.members[key] = true
		if !key.IsSecurityKey() {
			r.byType[key.kind] = append(r.byType[key.kind], key)
			r.byHint[key.hint()] = key
		}
	}
	r.byFingerprint = sync.OnceValue(func() map[string]PublicKey {
		index := map[string]PublicKey{}
		for _, key := range r.byHint {
			index[key.Fingerprint()] = key
		}
		return index
	})
	return r
}

// hint is how cosign names a key in a bundle.
func (k PublicKey) hint() string {
	id := k.ID()
	return base64.StdEncoding.EncodeToString(id[:])
}

// has is exact: a security key and a plain key with the same secret sign different things, and
// one must not stand in for the other.
func (r *Keyring) has(key PublicKey) bool { return r != nil && r.members[key] }

func (r *Keyring) ofType(kind Type) []PublicKey {
	if r == nil {
		return nil
	}
	return r.byType[kind]
}

// Named returns the member that a signature claims to be by. That proves nothing: it is for messages.
func (r *Keyring) Named(s *Signature) (key PublicKey, ok bool) {
	const fingerprintLen = len("SHA256:") + 43
	switch {
	case r == nil:
	case s.ssh != nil:
		key = s.sshClaims().Key
		ok = r.has(key)
	case len(s.hint) == fingerprintLen:
		key, ok = r.byFingerprint()[s.hint]
	default:
		key, ok = r.byHint[s.hint]
	}
	return key, ok
}

func (r *Keyring) verifies(key PublicKey, h crypto.Hash, input, value []byte) bool {
	parsed, ok := r.parsed.Load(key)
	if !ok {
		parsed = key.Crypto()
		r.parsed.Store(key, parsed)
	}
	return verifyValue(parsed, h, input, value)
}

// candidates returns every member that can have made a signature on the given digest.
func (r *Keyring) candidates(digest, value []byte) []PublicKey {
	kind := typeOf(value)
	all := r.ofType(kind)
	if kind.curve() == nil || len(all) <= 2 {
		return all
	}
	return slices.DeleteFunc(recoverKeys(kind.curve(), digest, value), func(key PublicKey) bool { return !r.has(key) })
}

// recoverKeys computes the two keys under which an ECDSA signature is valid (SEC 1, section 4.1.6),
// in place of trying thousands. It only proposes: the standard library verifies.
//
//nolint:staticcheck // No other standard API does point arithmetic, and these values are all public.
func recoverKeys(curve elliptic.Curve, digest, value []byte) []PublicKey {
	params := curve.Params()
	size := (params.BitSize + 7) / 8
	pair, ok := parseECDSA(value)
	if !ok || pair.R.Cmp(params.N) >= 0 {
		return nil
	}
	rx, ry := elliptic.UnmarshalCompressed(curve, append([]byte{2}, pair.R.FillBytes(make([]byte, size))...))
	if rx == nil {
		return nil
	}
	overR := func(n *big.Int) []byte {
		product := new(big.Int).Mul(n, new(big.Int).ModInverse(pair.R, params.N))
		return product.Mod(product, params.N).Bytes()
	}
	z := new(big.Int).SetBytes(digest[:min(len(digest), size)])
	gx, gy := curve.ScalarBaseMult(overR(z.Neg(z)))

	var keys []PublicKey
	for _, y := range []*big.Int{ry, new(big.Int).Sub(params.P, ry)} {
		x, y := curve.ScalarMult(rx, y, overR(pair.S))
		x, y = curve.Add(x, y, gx, gy)
		if key, err := NewPublicKey(&ecdsa.PublicKey{Curve: curve, X: x, Y: y}); err == nil {
			keys = append(keys, key)
		}
	}
	return keys
}
