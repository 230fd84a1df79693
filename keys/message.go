package keys

import (
	"bytes"
	"crypto"
	_ "crypto/sha256" // crypto.Hash.New needs the hashes linked in.
	_ "crypto/sha512"
	"hash"
	"slices"
	"sync"

	"github.com/fluxseal/fluxseal/predicate"
)

// MaxWholeMessage is the most bytes that are held for an algorithm that cannot stream: pure Ed25519.
const MaxWholeMessage = 32 << 20

// wholeMessage stands, among hashes, for the bytes themselves.
const wholeMessage crypto.Hash = 0

// A Message is bytes to sign or to verify, of which it keeps only what the job needs. Write all of
// it before it is first used; from then on it is safe for concurrent use.
type Message struct {
	head    []byte
	size    int64
	hashers map[crypto.Hash]hash.Hash
	digest  func() predicate.Digest
	// blind is set if only the digest is known.
	blind bool
	// mustKeep is set if the message is of no use without its bytes.
	mustKeep bool

	mu     sync.Mutex
	keep   bool
	chunks [][]byte
	sums   map[crypto.Hash][]byte
}

// NewMessage returns an empty Message against which the given signatures can be verified, once it
// has been written. Its memory is constant unless one of them may be pure Ed25519.
func NewMessage(signatures ...*Signature) *Message {
	m := NewHashedMessage(nil, signatures...)
	m.need(crypto.SHA256)
	return m
}

// NewHashedMessage is [NewMessage] for a caller who computes the SHA-256 of the same bytes anyway.
// The digest function is called only after the last write.
func NewHashedMessage(digest func() predicate.Digest, signatures ...*Signature) *Message {
	m := &Message{digest: digest, hashers: map[crypto.Hash]hash.Hash{}}
	for _, signature := range signatures {
		m.need(signature.needs()...)
	}
	return m
}

// NewMessageToSign returns an empty Message that [Sign] can sign, once it has been written.
func NewMessageToSign(signer Signer, format Format) *Message {
	m := NewMessage()
	_, isPlugin := signer.(*pluginSigner)
	m.mustKeep = format == Envelope || format != SSH && asDigestSigner(signer) == nil
	m.keep = m.mustKeep || isPlugin && format != SSH
	return m
}

// MessageOf returns data as a Message. It does not copy them.
func MessageOf(data []byte) *Message {
	return &Message{head: data[:min(len(data), purposeLen)], size: int64(len(data)), keep: true, chunks: [][]byte{data}}
}

// MessageWithDigest returns a Message of which only the SHA-256 is known. That is enough for a
// Statement's subject and for most ECDSA and RSA signatures; the rest are unsupported.
func MessageWithDigest(digest predicate.Digest) *Message {
	return &Message{digest: func() predicate.Digest { return digest }, blind: true}
}

func (m *Message) need(hashes ...crypto.Hash) {
	for _, h := range hashes {
		switch {
		case h == wholeMessage:
			m.keep = true
		case m.hashers[h] == nil && (h != crypto.SHA256 || m.digest == nil):
			m.hashers[h] = h.New()
		}
	}
}

// ExpectSize says, before the first write, how many bytes will come. A message that is too large to
// hold is then never held in part. A wrong size makes no signature pass.
func (m *Message) ExpectSize(size int64) {
	m.keep = m.keep && size <= MaxWholeMessage
}

// Write adds bytes to a Message from one of the New functions. It fails only for a message that has
// grown too large to be signed.
func (m *Message) Write(data []byte) (int, error) {
	if m.hashers == nil || m.sums != nil {
		panic("keys: write to a Message that is already complete")
	}
	m.head = append(m.head, data[:min(len(data), purposeLen-len(m.head))]...)
	m.size += int64(len(data))
	for _, hasher := range m.hashers {
		hasher.Write(data)
	}
	if m.size > MaxWholeMessage {
		m.keep, m.chunks = false, nil
		if m.mustKeep {
			return 0, m.errUnknown(wholeMessage)
		}
	}
	if m.keep {
		m.chunks = append(m.chunks, slices.Clone(data))
	}
	return len(data), nil
}

// Digest returns the SHA-256 of the message.
func (m *Message) Digest() predicate.Digest {
	sum, _ := m.input(crypto.SHA256)
	return predicate.Digest(sum)
}

// input returns what an algorithm with the given hash signs, if that is known.
func (m *Message) input(h crypto.Hash) ([]byte, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.sums == nil {
		m.sums = map[crypto.Hash][]byte{}
		if len(m.chunks) != 1 {
			m.chunks = [][]byte{bytes.Join(m.chunks, nil)}
		}
	}
	if h == wholeMessage {
		return m.chunks[0], m.keep && m.size <= MaxWholeMessage
	}
	switch {
	case m.sums[h] != nil:
	case m.hashers[h] != nil:
		m.sums[h] = m.hashers[h].Sum(nil)
	case h == crypto.SHA256 && m.digest != nil:
		digest := m.digest()
		m.sums[h] = digest[:]
	case m.keep:
		hasher := h.New()
		hasher.Write(m.chunks[0])
		m.sums[h] = hasher.Sum(nil)
	default:
		return nil, false
	}
	return m.sums[h], true
}
