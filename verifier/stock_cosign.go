package verifier

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"io"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// cosignAction is the ledger's name for the flow through a Sigstore KMS plugin.
const cosignAction = "cosign"

// A PluginMessage is what a Sigstore client hands its KMS plugin: a blob, or the DSSE encoding of a Statement.
type PluginMessage struct {
	Body io.Reader
	// Digest, if it is set, must be the body's SHA-256. Beside an empty body it stands for the message.
	Digest predicate.Digest
}

// PublicKey returns a key of the policy for a client to sign or verify with. A key that can vouch for
// nothing is refused, on the record, because a client that had it might verify without asking again.
func (v *Verifier) PublicKey(ctx context.Context, keyID string) (keys.PublicKey, error) {
	c := v.claimFor(keyID)
	verdict := c.err
	err := v.at(ctx, func(tx *ledger.Tx, m moment, stale error) error {
		if verdict = cmp.Or(stale, verdict); verdict == nil {
			verdict = m.standing(c, keys.DefaultNamespace)
		}
		if reason.Is(verdict, policy.KeyExpired) {
			verdict = nil // That depends on what it signed.
		}
		if verdict == nil || tx == nil {
			return nil
		}
		h := &hearing{record: ledger.Record{Kind: ledger.KindVerify, Action: cosignAction, Subject: keyID}, claims: []*claim{c}}
		_, err := v.append(tx, h, h.tally(verdict), verdict)
		return err
	})
	if err = cmp.Or(err, verdict); err != nil {
		return keys.PublicKey{}, err
	}
	return c.signer.PublicKey, nil
}

// CheckMessage verifies a plain signature by the key with the given id. It refuses if the policy
// needs any other signer, or a profile that the message does not state.
func (v *Verifier) CheckMessage(ctx context.Context, keyID string, m PluginMessage, signature []byte) (Tally, error) {
	c := v.claimFor(keyID)
	h := &hearing{accept: v.acceptAlone}
	parsed, malformed := keys.ParseSignatures(keyID, base64.StdEncoding.AppendEncode(nil, signature))
	seen, err := m.read(ctx, keys.NewMessage(parsed...))
	if c.err = cmp.Or(c.err, malformed, err); c.err == nil {
		c.err = v.examineMessage(c, seen, parsed[0], signature)
	}
	if c.err == nil {
		c.file = signature
		if seen.statement != nil {
			h.evidence = seen.data
		}
	} else {
		c = &claim{report: Signature{File: keyID, Format: keys.Raw}, err: c.err} // Nothing shows that the key had a part in it.
	}
	h.record, h.claims = seen.record(keyID), []*claim{c}
	return v.decide(ctx, h)
}

func (v *Verifier) examineMessage(c *claim, seen seenMessage, parsed *keys.Signature, signature []byte) error {
	key := c.signer.PublicKey
	if seen.statement != nil {
		return cmp.Or(key.Verify(seen.data, signature), c.setAnyStatement(seen.statement))
	}
	c.signature, c.contents, c.report.Covers = parsed, seen.message.Digest(), CoversBlob
	trust := keys.Trust{Keys: keys.NewKeyring(key)}
	if _, c.err = parsed.Verify(trust, seen.message); reason.Is(c.err, keys.UnknownSigner) {
		c.err = reason.Refuse(keys.BadSignature, "%s did not sign these bytes", c.signer)
		v.explainText([]*claim{c}, trust, signedText{"file", seen.data})
	}
	c.profile = statedProfile(seen.data)
	return c.err
}

// SignMessage signs a blob, or the DSSE encoding of an in-toto Statement, with the private key that
// open returns for the policy's public one. It signs no other protocol's input, and so no bare digest.
func (v *Verifier) SignMessage(ctx context.Context, keyID string, m PluginMessage, open func(keys.PublicKey) (keys.Signer, error)) ([]byte, error) {
	c := v.claimFor(keyID)
	var signer keys.Signer
	if c.err == nil && c.signer.Check(policy.BundleSigner, v.now()) == nil {
		if signer, c.err = open(c.signer.PublicKey); c.err == nil && signer.Public() != c.signer.PublicKey {
			c.err = reason.Refuse(WrongKey, "the private key is %s, but %s is %s", signer.Public(), c.signer, c.signer.PublicKey)
		}
	}
	message := keys.NewMessage()
	if c.err == nil && signer != nil {
		message = keys.NewMessageToSign(signer, keys.Raw)
	}
	seen, err := m.read(ctx, message)
	return v.permit(ctx, signing{record: seen.record(keyID), claim: c, namespace: keys.DefaultNamespace, failure: cmp.Or(c.err, err),
		sign: func() ([]byte, error) {
			switch {
			case signer == nil:
				return nil, reason.Refuse(policy.KeyNotYetValid, "%s was not yet valid when the request came", c.signer)
			case seen.statement != nil:
				return signer.Sign(ctx, seen.data)
			}
			signed, err := keys.Sign(ctx, signer, keys.Raw, seen.message, keys.SignOptions{})
			if err != nil {
				return nil, err
			}
			return signed.File, nil
		}})
}

// A seenMessage is a [PluginMessage] that has been read.
type seenMessage struct {
	message *keys.Message
	// data is nil for a long message, and statement unless the message is DSSE.
	data, statement []byte
}

func (m PluginMessage) read(ctx context.Context, into *keys.Message) (seen seenMessage, err error) {
	start, err := readMessage(ctx, cmp.Or[io.Reader](m.Body, &bytes.Reader{}), into)
	if err != nil {
		return seen, err
	}
	seen = seenMessage{message: into, data: start.data}
	switch {
	case m.Digest.IsZero() || m.Digest == into.Digest():
		// A long message has no data here; package keys refuses it if it starts like DSSE.
		seen.statement, err = keys.CheckPurpose(seen.data)
	case len(start.data) == 0 && !start.cut:
		seen.message = keys.MessageWithDigest(m.Digest)
	default:
		err = reason.Refuse(keys.WrongSubject, "the message has the digest %s, but the request says %s", into.Digest(), m.Digest)
	}
	return seen, err
}

// record lets a FLUX Statement be found by its archive and root, as a verification of the archive is.
func (s seenMessage) record(keyID string) ledger.Record {
	record := ledger.Record{Action: cosignAction, Subject: keyID}
	if s.message != nil {
		record.Digests = known(s.message.Digest())
	}
	if statement, err := predicate.ParseStatement(s.statement); err == nil {
		record.Subject, record.Digests = statement.Name, append(record.Digests, known(statement.Archive, statement.Predicate.MerkleRoot)...)
	}
	return record
}
