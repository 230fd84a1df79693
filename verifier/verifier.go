// Package verifier turns an archive, blob or proof, its signatures and a policy into a recorded verdict.
//
// Make a [Verifier] with [New], and call [Verifier.File], [Verifier.Archive], [Verifier.Blob] or
// [Verifier.Proof]. A nil error is a pass, and means that the pass is durable in the ledger. Any other
// outcome is a [reason.Error], beside a result that says what became of each signature.
//
// # How signatures count
//
// Each signature is judged by itself, so that neither its place in the list nor a foreign, stale or
// broken neighbour can change a verdict, short of a flood past [MaxSignatures] or [MaxKeyTrials].
// It counts if all of these hold:
//
//  1. It is by a key, identity or certified SSH key of the policy, over the thing being verified.
//     For an archive that is its manifest, its Statement or its own bytes, and a Statement must say
//     exactly what the archive holds.
//  2. The signer has the role, and is neither suspended nor revoked, in this policy or in any
//     version of it that the ledger has seen.
//  3. The signer is within its validity window. Past it, the signature must carry a trusted
//     timestamp from the window, or the ledger must have counted the same key over the same
//     contents during it.
//  4. No other signature by the same key or the same owner has counted.
//
// The owners who counted must then meet the policy's rule.
//
// # Stock tools
//
// [Verifier.CheckMessage], [Verifier.CheckSSH] and their signing counterparts apply the same policy
// and ledger on behalf of cosign and git, which show one signature at a time.
//
// Verifying opens no socket, other than the ledger's.
package verifier

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/reason"
)

// Options say where verdicts are recorded. Exactly one of Ledger, OpenLedger and NoLedger must be set.
type Options struct {
	Ledger *ledger.Ledger
	// OpenLedger is called once, when the first verdict is ready, so that the ledger can be opened
	// while an archive is being read.
	OpenLedger func() (*ledger.Ledger, error)
	// NoLedger records nothing, and goes without the ledger's memory of policies and revoked keys.
	NoLedger bool
	// Clock stands in for the system's time: for SSH certificates, and for all else with NoLedger.
	Clock func() time.Time
}

// A recorder is the part of a verifier that needs no policy.
type recorder struct {
	// ledger is nil when nothing is recorded.
	ledger func() (*ledger.Ledger, error)
	now    func() time.Time
}

func (o Options) recorder() (recorder, error) {
	r := recorder{now: time.Now}
	if o.Clock != nil {
		r.now = o.Clock
	}
	switch {
	case o.NoLedger && o.Ledger == nil && o.OpenLedger == nil:
	case !o.NoLedger && o.Ledger != nil && o.OpenLedger == nil:
		r.ledger = func() (*ledger.Ledger, error) { return o.Ledger, nil }
	case !o.NoLedger && o.Ledger == nil && o.OpenLedger != nil:
		r.ledger = sync.OnceValues(o.OpenLedger)
	default:
		return r, reason.Misuse("a verifier needs exactly one of Ledger, OpenLedger and NoLedger")
	}
	return r, nil
}

// update runs change in a transaction, or with a nil one if nothing is recorded.
func (r recorder) update(ctx context.Context, change func(tx *ledger.Tx, now time.Time) error) error {
	if r.ledger == nil {
		return cmp.Or(ctx.Err(), change(nil, r.now()))
	}
	l, err := r.ledger()
	if err != nil {
		return err
	}
	if l == nil {
		return reason.Misuse("OpenLedger returned no ledger")
	}
	return l.Update(ctx, func(tx *ledger.Tx) error { return change(tx, tx.Now()) })
}

// A Verifier applies one policy. It is safe for concurrent use.
type Verifier struct {
	recorder
	policy *policy.Policy
	rule   policy.Rule
	trust  keys.Trust
	index  keyIndex
	// ownersByName finds who goes by a name, such as a certificate's principal.
	ownersByName func() map[string][]string
	// recall returns the policy as narrowed by the ledger.
	recall func(*ledger.Tx) (*ledger.Trust, error)
	// pinned is set if the policy only stands for a [Pin].
	pinned bool
}

// New returns a verifier for a policy.
func New(p *policy.Policy, options Options) (*Verifier, error) {
	if p == nil {
		return nil, reason.Misuse("a verifier needs a policy")
	}
	r, err := options.recorder()
	if err != nil {
		return nil, err
	}
	v := &Verifier{recorder: r, policy: p, rule: p.Bundles()}
	v.recall = func(tx *ledger.Tx) (*ledger.Trust, error) { return tx.Observe(p) }

	// Signers in bad standing are in the rings too, so that their refusal can say why.
	signers, byKind := p.Signers(), map[policy.Kind][]keys.PublicKey{}
	for _, s := range signers {
		byKind[s.Kind] = append(byKind[s.Kind], s.PublicKey)
	}
	v.index = indexKeys(signers[:len(byKind[policy.KindKey])])
	v.ownersByName = sync.OnceValue(func() map[string][]string { return ownersByName(signers) })
	v.trust = keys.Trust{
		Keys:        keys.NewKeyring(byKind[policy.KindKey]...),
		Authorities: keys.NewKeyring(byKind[policy.KindAuthority]...),
		AcceptIdentity: func(identity keys.Identity) bool {
			_, listed := p.IdentityFor(identity.Issuer, identity.Subject)
			return listed
		},
	}
	if root := p.TrustedRoot(); root != nil {
		if v.trust.Root, err = keys.ParseTrustedRoot(root); err != nil {
			return nil, fmt.Errorf("the trusted root of policy %q: %w", p.Name(), err)
		}
	}
	return v, nil
}

// ForLedger returns a verifier for the policy that a ledger stores for programs.
func ForLedger(ctx context.Context, l *ledger.Ledger) (*Verifier, error) {
	if l == nil {
		return nil, reason.Misuse("a verifier for a ledger's policy needs the ledger")
	}
	var stored *ledger.Trust
	if err := l.View(ctx, func(tx *ledger.Tx) (err error) {
		stored, err = tx.Policy()
		return err
	}); err != nil {
		return nil, err
	}
	v, err := New(stored.Policy, Options{Ledger: l})
	if err != nil {
		return nil, err
	}
	v.recall = func(tx *ledger.Tx) (*ledger.Trust, error) {
		current, err := tx.Policy()
		if err == nil && current.Policy.Digest() != v.policy.Digest() {
			return nil, reason.Refuse(ledger.PolicyRollback, "the ledger's policy was replaced during the verification").WithHint("try again")
		}
		return current, err
	}
	return v, nil
}

// A Pin names one trusted signer, in place of a policy: a key, or a keyless identity.
type Pin struct {
	Key      keys.PublicKey
	Identity keys.Identity
	// TrustedRoot is a Sigstore trusted root, as JSON. An identity needs one. With a key, it makes
	// necessary what it can vouch for: a trusted time, and a log entry too if it lists any log.
	TrustedRoot []byte
}

// ForPin returns a verifier that trusts one signer, unless any policy that the ledger has seen
// revokes it.
func ForPin(pin Pin, options Options) (*Verifier, error) {
	signer := policy.Signer{Kind: policy.KindKey, ID: pin.Key.Fingerprint(), PublicKey: pin.Key}
	switch keyless := pin.Identity != (keys.Identity{}); {
	case keyless != pin.Key.IsZero():
		return nil, reason.Misuse("a pin is either a key or an identity")
	case keyless && (pin.TrustedRoot == nil || pin.Identity.Issuer == "" || pin.Identity.Subject == ""):
		return nil, reason.Misuse("a keyless signer needs an identity, an issuer and a trusted root")
	case keyless:
		signer = policy.Signer{Kind: policy.KindIdentity, ID: pin.Identity.Subject, Issuer: pin.Identity.Issuer, Subject: pin.Identity.Subject}
	}
	p, err := policy.ForSigner(signer, pin.TrustedRoot)
	if err != nil {
		return nil, err
	}
	v, err := New(p, options)
	if err != nil {
		return nil, err
	}
	v.pinned, v.recall = true, func(tx *ledger.Tx) (*ledger.Trust, error) { return tx.Pin(p) }
	v.trust.RequireLog = v.trust.Root.HasLogs()
	v.trust.RequireTime = v.trust.RequireLog || v.trust.Root.HasTimestampAuthorities()
	return v, nil
}
