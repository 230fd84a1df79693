package program

import (
	"crypto/x509"
	"time"

	"github.com/fluxseal/fluxseal/internal/strictjson"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/reason"
)

// Pins are the keys that a verifier trusts, by key id.
type Pins map[string]Pin

// A Pin trusts one Ed25519 key to speak for one issuer.
type Pin struct {
	IssuerID string
	Key      keys.PublicKey
	// Distrust, if set, is why the key may not be used. The pin then counts as missing, and the
	// refusal quotes this.
	Distrust error

	// fault is what is wrong with the text that Key was to come from.
	fault error
}

// NewPin pins a key given as base64url of its SubjectPublicKeyInfo. Text that is no such key makes
// a pin that refuses whatever names it.
func NewPin(issuerID, publicKey string) Pin {
	pin := Pin{IssuerID: issuerID}
	der, ok := decodeBase64URL(publicKey)
	if !ok {
		pin.fault = reason.Refuse(PinnedKeyInvalid, "the pinned key of %s is not base64url", issuerID)
	} else if key, err := x509.ParsePKIXPublicKey(der); err != nil {
		pin.fault = reason.Refuse(ArtifactInvalid, "the pinned key of %s does not parse: %w", issuerID, err)
	} else if pin.Key, err = keys.NewPublicKey(key); err != nil {
		pin.fault = reason.Refuse(PinnedKeyInvalid, "the pinned key of %s cannot be used: %v", issuerID, err)
	}
	return pin
}

// PinsFromPolicy pins each key of a policy under its id, for its owner. A key that is not in good
// standing for the role at the given time is distrusted.
func PinsFromPolicy(p *policy.Policy, role policy.Role, at time.Time) Pins {
	pins := Pins{}
	for _, signer := range p.Keys() {
		pins[signer.ID] = Pin{IssuerID: signer.Owner, Key: signer.PublicKey, Distrust: signer.Check(role, at)}
	}
	return pins
}

// IssuerFor returns the issuer that the policy knows a key as, if it may sign in the role at that time.
func IssuerFor(p *policy.Policy, key keys.PublicKey, role policy.Role, at time.Time) (Issuer, error) {
	signer, ok := p.KeyFor(key)
	if !ok {
		return Issuer{}, reason.Refuse(IssuerUntrusted, "the policy %s does not list the key %s", p.Name(), key.Fingerprint()).
			WithHint("add it with 'fluxseal policy add POLICY --key KEY.pub --id ID --role %s'", role)
	}
	if err := signer.Check(role, at); err != nil {
		return Issuer{}, err
	}
	return Issuer{ID: signer.Owner, KeyID: signer.ID}, nil
}

// ParseStorePolicy reads the closed configuration of a store:
//
//	{"trusted_keys": {KEY-ID: {"issuer_id", "public_key", "role": "program_authorizer", "status"}}}
//
// A key whose status is not ACTIVE is distrusted. Any other shape or role is refused with
// [StorePolicyInvalid].
func ParseStorePolicy(data []byte) (Pins, error) {
	var file struct {
		TrustedKeys map[string]struct {
			IssuerID  string      `json:"issuer_id"`
			PublicKey string      `json:"public_key"`
			Role      policy.Role `json:"role"`
			Status    Status      `json:"status"`
		} `json:"trusted_keys"`
	}
	canonical, err := canonicalize(data)
	if err == nil {
		err = strictjson.Unmarshal(canonical, &file)
	}
	if err != nil {
		return nil, reason.Refuse(StorePolicyInvalid, "invalid store policy: %w", err)
	}
	if file.TrustedKeys == nil {
		return nil, reason.Refuse(StorePolicyInvalid, "the store policy has no trusted_keys")
	}
	pins := Pins{}
	for id, key := range file.TrustedKeys {
		knownStatus := key.Status == Active || key.Status == Suspended || key.Status == Revoked
		if !IsID(id) || !IsID(key.IssuerID) || !InBase64URL(key.PublicKey) || key.Role != policy.ProgramAuthorizer || !knownStatus {
			return nil, reason.Refuse(StorePolicyInvalid, "the store policy's entry %.80q is invalid", id).
				WithHint("it needs an issuer_id, a base64url public_key, the role %s, and the status ACTIVE, SUSPENDED or REVOKED", policy.ProgramAuthorizer)
		}
		pin := NewPin(key.IssuerID, key.PublicKey)
		if key.Status != Active {
			pin.Distrust = reason.Refuse(IssuerUntrusted, "its status is %s", key.Status)
		}
		pins[id] = pin
	}
	return pins, nil
}

// keyOf returns the trusted key of an issuer.
func (pins Pins) keyOf(issuer Issuer) (keys.PublicKey, error) {
	pin, ok := pins[issuer.KeyID]
	var err error
	switch {
	case !ok:
		err = reason.Refuse(IssuerUntrusted, "no trusted key has the id %s", issuer.KeyID).
			WithHint("if you trust %s, add their public key to the policy under that id, with them as its owner", issuer.ID)
	case pin.IssuerID != issuer.ID:
		err = reason.Refuse(IssuerUntrusted, "the key %s is trusted for %s, not for %s", issuer.KeyID, pin.IssuerID, issuer.ID)
	case pin.Distrust != nil:
		err = reason.Refuse(IssuerUntrusted, "the key %s is not trusted: %v", issuer.KeyID, pin.Distrust)
	case pin.fault != nil:
		err = pin.fault
	case !isPlainEd25519(pin.Key):
		err = reason.Refuse(PinnedKeyInvalid, "the trusted key %s is not a plain Ed25519 key", issuer.KeyID)
	}
	return pin.Key, err
}

func isPlainEd25519(key keys.PublicKey) bool {
	return key.Type() == keys.Ed25519 && !key.IsSecurityKey()
}
