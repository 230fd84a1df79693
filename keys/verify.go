package keys

import (
	"bytes"
	"cmp"
	"crypto"
	"slices"
	"time"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/reason"
)

// maxSearchBytes bounds the hashing spent on the pure Ed25519 signatures of one file, which get equal
// shares: the message is hashed again for each signature, and for each key that is tried.
const maxSearchBytes = 1 << 30

// Trust says whose signatures to accept. The zero value accepts none.
type Trust struct {
	// Keys are trusted in every format, in or out of an SSH certificate.
	Keys *Keyring
	// Authorities are trusted to issue SSH user certificates.
	Authorities *Keyring
	// Namespace is the one that an SSH signature must have. The default is [DefaultNamespace].
	Namespace string
	// Now is when an SSH certificate must be valid. The default is the system's time.
	Now time.Time

	// Root vouches for keyless certificates, log entries and timestamps.
	Root *TrustedRoot
	// AcceptIdentity says whether a keyless signer is trusted.
	AcceptIdentity func(Identity) bool
	// RequireLog and RequireTime refuse a key's signature that has no log entry, or no trusted time,
	// from Root. A keyless signature always needs both, and a certificate with an SCT.
	RequireLog, RequireTime bool
}

// Verified is what a signature proves. The signer is a member of [Trust.Keys], unless Certificate or
// Identity is set.
type Verified struct {
	Key PublicKey
	// Certificate is set if a trusted authority certified Key, and the certificate is valid now.
	// Whether its principals are welcome is for the caller to say.
	Certificate *Certificate
	// Identity is set for a keyless signature. Key is then the short-lived one.
	Identity *Identity

	// Message is the one that was signed or, with Statement, the first that is among its subjects.
	Message *Message
	// Statement is the in-toto Statement of a DSSE signature, byte for byte. Its predicate type and
	// claims are for the caller to judge.
	Statement []byte

	// Times are when authorities in the trusted root saw the signature, earliest first.
	Times []time.Time
	// Logged reports whether a log in the trusted root holds the signature.
	Logged bool
}

// Verify succeeds if a trusted signer signed one of the messages, or a Statement with one of them
// as a subject. It opens no socket. The error is [reason.Unsupported] if too little is known of a
// message to tell, and a refusal otherwise.
func (s *Signature) Verify(trust Trust, messages ...*Message) (*Verified, error) {
	if len(messages) == 0 {
		return nil, reason.Misuse("a signature needs a message to be verified against")
	}
	verified, err := s.verify(trust, messages)
	if err != nil || s.envelope == nil {
		return verified, err
	}
	subjects, _ := s.envelope.subjects() // verify has seen them parse.
	for _, message := range messages {
		if slices.Contains(subjects, message.Digest()) {
			verified.Message = message
			return verified, nil
		}
	}
	return nil, reason.Refuse(WrongSubject, "the Statement that %s signed is about another file", verified.signer()).
		WithHint("the file was changed after signing, or the signature belongs to another release")
}

// VerifyStatementUnsafe is [Signature.Verify] for a DSSE signature whose subject is not at hand.
// It leaves the caller to tie the Statement to whatever is being judged.
func (s *Signature) VerifyStatementUnsafe(trust Trust) (*Verified, error) {
	if s.err == nil && s.envelope == nil {
		return nil, reason.Refuse(WrongPurpose, "the signature holds no Statement")
	}
	return s.verify(trust, nil)
}

func (v *Verified) signer() string {
	if v.Identity != nil {
		return v.Identity.String()
	}
	return v.Key.String()
}

func (s *Signature) verify(trust Trust, messages []*Message) (*Verified, error) {
	if s.err != nil {
		return nil, s.err
	}
	verified, err := s.verifySigner(trust, messages)
	if err != nil {
		return nil, err
	}
	switch {
	case s.envelope != nil:
		_, err = s.envelope.subjects()
		verified.Message, verified.Statement = nil, slices.Clone(s.envelope.payload)
	case s.ssh == nil:
		err = checkBlob(verified.Message.head)
	}
	if err != nil {
		return nil, err
	}
	slices.SortFunc(verified.Times, time.Time.Compare)
	return verified, nil
}

func (s *Signature) verifySigner(trust Trust, messages []*Message) (verified *Verified, err error) {
	if s.envelope != nil {
		messages = []*Message{s.envelope.signed}
	}
	switch {
	case s.ssh != nil:
		verified, err = s.verifySSH(trust, messages)
	case s.isKeyless(trust):
		return guarded(UnprovenSignature, func() (*Verified, error) { return s.verifyKeyless(trust, messages) })
	default:
		verified, err = s.findSigner(trust.Keys, messages)
	}
	if err != nil {
		return nil, err
	}
	if err := s.addWitnesses(trust, verified); err != nil {
		return nil, err
	}
	return verified, nil
}

// An attempt is one way in which a plain signature may have been made.
type attempt struct {
	message *Message
	hash    crypto.Hash
	input   []byte
}

// findSigner tries the key that the signature names, and then all that could have made it.
func (s *Signature) findSigner(ring *Keyring, messages []*Message) (*Verified, error) {
	attempts, unchecked := s.attempts(messages)
	named, isNamed := ring.Named(s)
	affordable := func(a attempt, keys int) bool {
		if int64(s.inFile)*int64(keys)*int64(len(a.input)) <= maxSearchBytes {
			return true
		}
		unchecked = reason.CannotCheck(reason.LimitExceeded, "trying %s on %d bytes, for each of %s, is past the limit of %d MiB of hashing",
			text.Count(keys, "Ed25519 key"), len(a.input), text.Count(s.inFile, "signature"), maxSearchBytes>>20).
			WithHint("ask for a Sigstore bundle or an SSH signature, in a file of its own")
		return false
	}
	for _, a := range attempts {
		if isNamed && affordable(a, 1) && ring.verifies(named, a.hash, a.input, s.value) {
			return &Verified{Key: named, Message: a.message}, nil
		}
	}
	for _, a := range attempts {
		candidates := ring.candidates(a.input, s.value)
		if !affordable(a, len(candidates)) {
			continue
		}
		for _, key := range candidates {
			if ring.verifies(key, a.hash, a.input, s.value) {
				return &Verified{Key: key, Message: a.message}, nil
			}
		}
	}
	switch {
	case unchecked != nil && len(ring.ofType(typeOf(s.value))) > 0:
		return nil, unchecked
	case isNamed:
		return nil, errBadSignature(named.String())
	case len(attempts) == 0 && unchecked == nil:
		return nil, errBadSignature("an unknown key")
	}
	return nil, reason.Refuse(UnknownSigner, "no trusted key made this signature for these bytes").
		WithHint("the signer's key is not among the trusted ones, or the file was changed after signing")
}

// attempts also returns an error if one was left out for want of a message's bytes.
func (s *Signature) attempts(messages []*Message) (attempts []attempt, unchecked error) {
	hashes := s.hashes()
	for _, message := range messages {
		if s.digest != nil {
			sum, known := message.input(s.digestHash)
			if !known {
				unchecked = cmp.Or(unchecked, message.errUnknown(s.digestHash))
			}
			if !bytes.Equal(sum, s.digest) {
				continue
			}
		}
		for _, h := range hashes {
			if input, known := message.input(h); known {
				attempts = append(attempts, attempt{message, h, input})
			} else {
				unchecked = cmp.Or(unchecked, message.errUnknown(h))
			}
		}
	}
	// The usual hash comes first for every message, since Ed25519 keys are searched one by one.
	slices.SortStableFunc(attempts, func(a, b attempt) int { return cmp.Compare(a.hash, b.hash) })
	return attempts, unchecked
}

// errUnknown explains why the input for a hash is not known.
func (m *Message) errUnknown(h crypto.Hash) error {
	switch {
	case m.blind:
		return reason.CannotCheck(reason.Unsupported, "this kind of signature needs the file, not just its SHA-256").WithHint("give the file itself")
	case h == wholeMessage && m.size > MaxWholeMessage:
		return reason.CannotCheck(reason.Unsupported, "this kind of signature needs the whole message in memory, and that is limited to %d MiB", MaxWholeMessage>>20).
			WithHint("sign with --format ssh, or with a P-256 key file")
	}
	return reason.Misuse("the message was not prepared for this signature")
}

func errBadSignature(signer string) error {
	return reason.Refuse(BadSignature, "the signature by %s does not match these bytes", signer).
		WithHint("the file or the signature was changed after signing, or they belong to different releases")
}
