package program

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// An Issuer is who signed, and with which of their keys.
type Issuer struct {
	ID    string `json:"id"`
	KeyID string `json:"key_id"`
}

func (i *Issuer) shape(c *codec) {
	c.begin()
	c.at("id").id(&i.ID)
	c.at("key_id").id(&i.KeyID)
	c.end()
}

type proof struct {
	keyID, signature string
	bodyDigest       predicate.Digest
}

func (p *proof) shape(c *codec) {
	c.begin()
	c.at("algorithm").constant("Ed25519")
	c.at("body_digest").digest(&p.bodyDigest)
	c.at("key_id").id(&p.keyID)
	c.at("signature_b64u").text(&p.signature, InBase64URL, "base64url without padding")
	c.end()
}

// An envelope is an artifact taken apart. Its body is all that was received but the proof.
type envelope struct {
	// artifact is the canonical form of the whole. No string that outlives parsing shares its bytes.
	artifact []byte
	// message is what is signed: the format, a zero byte and the canonical body.
	message []byte
	issuer  Issuer
	proof   proof
}

// A span is the place of one member in a canonical object: where its name and its value start, and
// where it ends.
type span struct{ name, value, end int }

// openEnvelope checks all of an artifact that needs no key.
func openEnvelope(data []byte, format string) (*envelope, error) {
	canonical, err := canonicalize(data)
	if errors.Is(err, jsontext.ErrDuplicateName) || err != nil && jsontext.Value(data).IsValid(jsontext.AllowInvalidUTF8(true)) {
		return nil, reason.Refuse(ArtifactInvalid, "%w", err)
	} else if err != nil {
		return nil, reason.Refuse(ArtifactShapeInvalid, "%w", err)
	}
	artifact := asString(canonical)
	var version, issuer, proof span
	depth := topMembers(artifact, func(name string, at span) {
		switch name {
		case "@version":
			version = at
		case "issuer":
			issuer = at
		case "proof":
			proof = at
		}
	})
	value := func(at span) string { return artifact[at.value:at.end] }
	if !strings.HasPrefix(value(issuer), "{") || !strings.HasPrefix(value(proof), "{") {
		return nil, reason.Refuse(ArtifactShapeInvalid, "it is not signed: it has no issuer or no proof")
	}
	if value(version) != `"`+format+`"` {
		return nil, reason.Refuse(EnvelopeInvalid, "its @version is %.80s, not %q", value(version), format)
	}
	e := &envelope{artifact: canonical}
	if err := decode(strings.Clone(value(issuer)), e.issuer.shape); err != nil {
		return nil, reason.Refuse(EnvelopeInvalid, "issuer: %w", err)
	}
	if err := decode(strings.Clone(value(proof)), e.proof.shape); err != nil {
		return nil, reason.Refuse(EnvelopeInvalid, "proof: %w", err)
	}
	if e.proof.keyID != e.issuer.KeyID {
		return nil, reason.Refuse(EnvelopeInvalid, "its proof names the key %s and its issuer the key %s", e.proof.keyID, e.issuer.KeyID)
	}
	if depth > MaxDepth {
		return nil, reason.Refuse(ArtifactInvalid, "it is nested %d deep; the limit is %d", depth, MaxDepth)
	}
	// The issuer sorts before the proof, so a comma does too.
	e.message = make([]byte, 0, len(format)+len(artifact))
	e.message = append(append(e.message, format...), 0)
	e.message = append(append(e.message, artifact[:proof.name-1]...), artifact[proof.end:]...)
	if predicate.DigestOf(e.message[len(format)+1:]) != e.proof.bodyDigest {
		return nil, reason.Refuse(DigestMismatch, "it was changed after it was signed").WithHint("ask %s for the file again", e.issuer.ID)
	}
	return e, nil
}

// topMembers visits the members of a canonical object, and returns its depth.
func topMembers(object string, visit func(name string, at span)) (depth int) {
	if !strings.HasPrefix(object, `{"`) {
		return 0
	}
	for start := 1; start < len(object); {
		value := start + stringEnd(object[start:]) + 1
		size, nested := valueEnd(object[value:])
		visit(object[start+1:value-2], span{start, value, value + size})
		start, depth = value+size+1, max(depth, nested+1)
	}
	return depth
}

// body returns the canonical body.
func (e *envelope) body() string {
	return asString(e.message[bytes.IndexByte(e.message, 0)+1:])
}

// authenticate returns the pinned key that signed the envelope.
func (e *envelope) authenticate(pins Pins) (keys.PublicKey, error) {
	key, err := pins.keyOf(e.issuer)
	if err != nil {
		return keys.PublicKey{}, err
	}
	signature, ok := decodeBase64URL(e.proof.signature)
	if !ok || !verifies(key, e.message, signature) {
		return keys.PublicKey{}, reason.Refuse(SignatureInvalid, "the trusted key %s did not make its signature", e.issuer.KeyID)
	}
	return key, nil
}

// verifies takes an Ed25519 key, whose SubjectPublicKeyInfo ends in the key itself (RFC 8410).
func verifies(key keys.PublicKey, message, signature []byte) bool {
	spki := key.SPKI()
	return ed25519.Verify(spki[len(spki)-ed25519.PublicKeySize:], message, signature)
}

// seal signs the body that shape writes. It returns the canonical artifact and the body's digest.
func seal(ctx context.Context, signer keys.Signer, format string, issuer Issuer, shape func(*codec)) ([]byte, predicate.Digest, error) {
	if !isPlainEd25519(signer.Public()) {
		return nil, predicate.Digest{}, reason.Refuse(keys.InvalidKey, "programs and reports are signed with plain Ed25519, and %s is another kind of key", signer.Public().Fingerprint()).
			WithHint("make one with 'fluxseal key generate PATH --type ed25519'")
	}
	c := &codec{out: append([]byte(format), 0)}
	if shape(c); c.err != nil {
		return nil, predicate.Digest{}, reason.Refuse(EnvelopeInvalid, "%w", c.err)
	}
	message, body := c.out, c.out[len(format)+1:]
	signature, err := signer.Sign(ctx, message)
	if err != nil {
		return nil, predicate.Digest{}, err
	}
	// An agent or a plugin may sign in another way, such as with a prehash.
	if !verifies(signer.Public(), message, signature) {
		return nil, predicate.Digest{}, reason.CannotCheck(keys.SignerUnavailable, "the signer's answer is not a plain Ed25519 signature by its key")
	}
	p := proof{issuer.KeyID, base64.RawURLEncoding.EncodeToString(signature), predicate.DigestOf(body)}
	member, err := encode(p.shape)
	if err != nil {
		return nil, predicate.Digest{}, reason.Refuse(EnvelopeInvalid, "%w", err)
	}
	at := 0
	topMembers(asString(body), func(name string, member span) {
		if name < "proof" {
			at = member.end
		}
	})
	return slices.Concat(body[:at], []byte(`,"proof":`), member, body[at:]), p.bodyDigest, nil
}

// A signedError is the refusal of an artifact whose signature is good.
type signedError struct {
	error
	digest predicate.Digest
}

func (e signedError) Unwrap() error { return e.error }

// RefusedDigest returns the digest of the program or report that err refuses, if a pinned key did
// sign it and the refusal is for another cause.
func RefusedDigest(err error) (predicate.Digest, bool) {
	signed, ok := errors.AsType[signedError](err)
	return signed.digest, ok
}
