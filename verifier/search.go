package verifier

import (
	"path/filepath"
	"strings"
	"sync"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/reason"
)

// MaxKeyTrials is the most signatures, times Ed25519 keys in the policy, for which each signature is
// tried against each key. Past it, an Ed25519 signature must name its key, or its file's name must.
const MaxKeyTrials = 1 << 17

// A keyIndex spares the search for an Ed25519 signer, which is key by key: unlike the others, such a
// signature does not give its key away.
type keyIndex struct {
	// searched is the number of Ed25519 keys, and others holds the rest.
	searched int
	others   func() *keys.Keyring
	// byName finds keys by tag, id or owner.
	byName func() map[string][]keys.PublicKey
}

func indexKeys(signers []policy.Signer) keyIndex {
	var others []keys.PublicKey
	for _, s := range signers {
		if s.PublicKey.Type() != keys.Ed25519 {
			others = append(others, s.PublicKey)
		}
	}
	return keyIndex{
		searched: len(signers) - len(others),
		others:   sync.OnceValue(func() *keys.Keyring { return keys.NewKeyring(others...) }),
		byName: sync.OnceValue(func() map[string][]keys.PublicKey {
			index := map[string][]keys.PublicKey{}
			for _, s := range signers {
				for _, name := range []string{s.PublicKey.Tag(), s.ID, s.Owner} {
					index[name] = append(index[name], s.PublicKey)
				}
			}
			return index
		}),
	}
}

// suggested returns a few keys that the signature names, or else that a part of its file's name does.
func (x keyIndex) suggested(c *claim, all *keys.Keyring) (suggested []keys.PublicKey) {
	const few = 16
	if key, ok := all.Named(c.signature); ok {
		return []keys.PublicKey{key}
	}
	for part := range strings.SplitSeq(filepath.Base(c.report.File), ".") {
		if named := x.byName()[part]; len(suggested)+len(named) <= few {
			suggested = append(suggested, named...)
		}
	}
	return suggested
}

// findSigner calls verify with the likely keys, and then with all. A name only ever saves time: the
// signer is whoever's key verifies. The search is one of the given number, which share [MaxKeyTrials].
func (v *Verifier) findSigner(c *claim, trust keys.Trust, searches int, verify func(keys.Trust) (*keys.Verified, error)) (*keys.Verified, error) {
	const quick = 8
	affordable := searches*v.index.searched <= MaxKeyTrials
	if c.report.Format == keys.SSH || v.index.searched <= quick && affordable {
		return verify(trust)
	}
	narrowed := trust
	if suggested := v.index.suggested(c, trust.Keys); len(suggested) > 0 {
		narrowed.Keys = keys.NewKeyring(suggested...)
		if verified, err := verify(narrowed); err == nil {
			return verified, nil
		}
	}
	if affordable {
		return verify(trust)
	}
	narrowed.Keys = v.index.others()
	verified, err := verify(narrowed)
	if reason.Is(err, keys.UnknownSigner) {
		err = reason.CannotCheck(reason.LimitExceeded, "trying %d signatures against each of %d Ed25519 keys is past the limit of %d trials",
			searches, v.index.searched, MaxKeyTrials).WithHint("give fewer with --signature, or put the key's id between dots in the file's name")
	}
	return verified, err
}

// verify is [keys.Signature.Verify] within the limit.
func (v *Verifier) verify(c *claim, trust keys.Trust, searches int, messages ...*keys.Message) (*keys.Verified, error) {
	return v.findSigner(c, trust, searches, func(trust keys.Trust) (*keys.Verified, error) { return c.signature.Verify(trust, messages...) })
}
