package ledger

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/reason"
)

// MaxCheckpoint is the largest checkpoint file, in bytes.
const MaxCheckpoint = 64 << 10

const originPrefix = "fluxseal/ledger/"

// A Checkpoint commits to the first Size records of one ledger.
//
// Each ledger makes a key for itself, keeps it in its database, and names itself after it. That
// key's signature tells ledgers apart and exposes a damaged file, but anyone who can read the
// database can make it. So keep checkpoints where the ledger's writers cannot reach, or have them
// signed by a key that is kept there: see [Checkpoint.Cosign].
type Checkpoint struct {
	// Origin is "fluxseal/ledger/" and the ledger's Ed25519 public key in hex.
	Origin string    `json:"origin"`
	Size   int64     `json:"size"`
	Root   tlog.Hash `json:"root"`
	signed []byte
}

// Bytes returns the checkpoint as a signed note.
func (c *Checkpoint) Bytes() []byte { return bytes.Clone(c.signed) }

func (c *Checkpoint) text() string { return fmt.Sprintf("%s\n%d\n%s\n", c.Origin, c.Size, c.Root) }

func newSigningKey() []byte {
	seed := make([]byte, ed25519.SeedSize)
	rand.Read(seed)
	return seed
}

// identity returns the ledger's origin and key, which come with its first record.
func (tx *Tx) identity() (string, ed25519.PrivateKey, error) {
	seed, err := tx.get(signingKeyKey)
	if len(seed) != ed25519.SeedSize {
		return "", nil, cmp.Or(err, damaged("its checkpoint key is missing"))
	}
	key := ed25519.NewKeyFromSeed(seed)
	return originPrefix + hex.EncodeToString(key.Public().(ed25519.PublicKey)), key, nil
}

// Checkpoint signs the present size and root of the log. It trusts the stored hashes: only
// [Ledger.Check] shows that the records still match them.
func (tx *Tx) Checkpoint() (*Checkpoint, error) {
	if tx.writes != nil {
		return nil, reason.Misuse("a checkpoint is made in a view, since an update may yet be undone")
	}
	if tx.Size() == 0 {
		return nil, reason.Refuse(Empty, "the ledger %s has no records yet", tx.ledger.Name())
	}
	origin, key, err := tx.identity()
	if err != nil {
		return nil, err
	}
	c := &Checkpoint{Origin: origin, Size: tx.Size()}
	if c.Root, err = tlog.TreeHash(c.Size, tx.batch); err != nil {
		return nil, err
	}
	c.signed, err = note.Sign(&note.Note{Text: c.text()}, noteKey{origin, key.Public().(ed25519.PublicKey),
		func(message []byte) ([]byte, error) { return ed25519.Sign(key, message), nil }})
	return c, err
}

// ParseCheckpoint reads a checkpoint, and checks the signature of the ledger that it names.
func ParseCheckpoint(data []byte) (*Checkpoint, error) {
	malformed := reason.Refuse(CheckpointInvalid, "this is not a ledger checkpoint, which starts with lines for the origin, size and root").WithHint("'fluxseal ledger checkpoint' writes one")
	data, err := text.Decode(data)
	if err != nil || len(data) > MaxCheckpoint {
		return nil, malformed
	}
	// No line of a checkpoint starts or ends with white space, so undoing an editor's work is safe.
	var lines []string
	for line := range strings.Lines(strings.TrimSpace(string(data))) {
		lines = append(lines, strings.TrimSpace(line))
	}
	if len(lines) < 3 {
		return nil, malformed
	}
	c := &Checkpoint{Origin: lines[0], signed: []byte(strings.Join(lines, "\n") + "\n")}
	public, keyErr := hex.DecodeString(strings.TrimPrefix(c.Origin, originPrefix))
	size, sizeErr := strconv.ParseInt(lines[1], 10, 63) // Past 2^62, tlog's arithmetic overflows.
	root, rootErr := tlog.ParseHash(lines[2])
	if cmp.Or(keyErr, sizeErr, rootErr) != nil || !strings.HasPrefix(c.Origin, originPrefix) || len(public) != ed25519.PublicKeySize || size < 1 {
		return nil, malformed
	}
	c.Size, c.Root = size, root
	if _, ok := c.open(public); !ok {
		return nil, reason.Refuse(CheckpointInvalid, "the checkpoint is not as its ledger signed it").WithHint("use an unchanged copy")
	}
	return c, nil
}

func (c *Checkpoint) open(public ed25519.PublicKey) (*note.Note, bool) {
	opened, err := note.Open(c.signed, note.VerifierList(noteKey{name: c.Origin, public: public}))
	return opened, err == nil && opened.Text == c.text()
}

// Cosign adds the signature of an Ed25519 key that is kept apart from the ledger.
func (c *Checkpoint) Cosign(ctx context.Context, signer keys.Signer) error {
	public, err := notePublicKey(signer.Public())
	if err != nil {
		return err
	}
	own, _ := hex.DecodeString(strings.TrimPrefix(c.Origin, originPrefix))
	opened, ok := c.open(own)
	if !ok {
		return reason.Misuse("the checkpoint was changed after it was signed")
	}
	signed, err := note.Sign(opened, noteKey{c.Origin, public, func(message []byte) ([]byte, error) { return signer.Sign(ctx, message) }})
	if err == nil {
		c.signed = signed
	}
	return err
}

// CheckCosigner refuses a checkpoint that the given key has not signed.
func (c *Checkpoint) CheckCosigner(key keys.PublicKey) error {
	public, err := notePublicKey(key)
	if err != nil {
		return err
	}
	if _, ok := c.open(public); !ok {
		return reason.Refuse(CheckpointInvalid, "the checkpoint has no good signature by the key %s", key.Fingerprint()).
			WithHint("its holder adds one with 'fluxseal ledger checkpoint --key KEY'")
	}
	return nil
}

func notePublicKey(key keys.PublicKey) (ed25519.PublicKey, error) {
	public, ok := key.Crypto().(ed25519.PublicKey)
	if !ok {
		return nil, reason.Misuse("a checkpoint takes only Ed25519 keys").WithHint("make one with 'fluxseal key generate PATH --type ed25519'")
	}
	return public, nil
}

// A noteKey is an Ed25519 key as c2sp.org/signed-note uses it.
type noteKey struct {
	name   string
	public ed25519.PublicKey
	sign   func([]byte) ([]byte, error)
}

func (k noteKey) Name() string { return k.name }

func (k noteKey) KeyHash() uint32 {
	sum := sha256.Sum256(append([]byte(k.name+"\n\x01"), k.public...))
	return binary.BigEndian.Uint32(sum[:])
}

func (k noteKey) Sign(message []byte) ([]byte, error) { return k.sign(message) }

func (k noteKey) Verify(message, signature []byte) bool {
	return len(k.public) == ed25519.PublicKeySize && ed25519.Verify(k.public, message, signature)
}

// ProveRecord returns the inclusion proof of a record in the checkpoint of this transaction.
func (tx *Tx) ProveRecord(seq int64) (tlog.RecordProof, error) {
	if seq < 0 || seq >= tx.Size() {
		return nil, reason.Misuse("the ledger has no record %d", seq)
	}
	return tlog.ProveRecord(tx.Size(), seq, tx.batch)
}

// ProveExtends returns the consistency proof from an older checkpoint to that of this transaction.
// It refuses with [CheckpointMismatch] if there can be none.
func (tx *Tx) ProveExtends(older *Checkpoint) (tlog.TreeProof, error) {
	if err := older.checkReached(tx.Size()); err != nil {
		return nil, err
	}
	present, err := tx.Checkpoint()
	if err != nil {
		return nil, err
	}
	proof, err := tlog.ProveTree(present.Size, older.Size, tx.batch)
	if err != nil {
		return nil, err
	}
	return proof, present.CheckExtends(older, proof)
}

// CheckExtends refuses, with [CheckpointMismatch], unless proof shows that the log only grew
// between an older checkpoint and c.
func (c *Checkpoint) CheckExtends(older *Checkpoint, proof tlog.TreeProof) error {
	if err := cmp.Or(older.checkOrigin(c.Origin), older.checkReached(c.Size)); err != nil {
		return err
	}
	if tlog.CheckTree(proof, c.Size, c.Root, older.Size, older.Root) != nil {
		return older.rewritten()
	}
	return nil
}

func (c *Checkpoint) checkOrigin(origin string) error {
	if origin != c.Origin {
		return reason.Refuse(CheckpointMismatch, "the checkpoint is of %s, but this is %s", c.Origin, origin).
			WithHint("if these are the right ledger and checkpoint, the ledger has been replaced")
	}
	return nil
}

func (c *Checkpoint) checkReached(size int64) error {
	if size < c.Size {
		return reason.Refuse(CheckpointMismatch, "the log has %s, but the checkpoint saw %d", text.Count(size, "record"), c.Size).
			WithHint("its end was cut off, or this is an older copy: what it has forgotten may include revocations and spent budgets")
	}
	return nil
}

func (c *Checkpoint) rewritten() error {
	return reason.Refuse(CheckpointMismatch, "the log up to record %d is not the one that the checkpoint saw", c.Size-1).
		WithHint("it was rewritten, or an older copy was restored and used")
}
