package admission

import (
	"slices"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// admitted is all that changes about an admission, and the little of its snapshot that it takes
// to change it.
type admitted struct {
	Record        Record           `json:"record"`
	Link          *Link            `json:"link,omitzero"`
	Authorization predicate.Digest `json:"authorization"`
	ExpiresAt     program.Time     `json:"expires_at"`
	Journal       []revision       `json:"journal"`
}

// A revision is what a journal entry does not share with its record or its neighbours.
type revision struct {
	Event  Event            `json:"event"`
	At     program.Time     `json:"at"`
	Record predicate.Digest `json:"record"`
	Entry  predicate.Digest `json:"entry"`
}

func (a *admitted) entry(i int) JournalEntry {
	r, rev := &a.Record, a.Journal[i]
	entry := JournalEntry{
		Format: JournalFormat, TenantID: r.TenantID, AdmissionID: r.AdmissionID, OperationID: r.OperationID, SnapshotDigest: r.SnapshotDigest,
		Sequence: int64(i), Event: rev.Event, RecordedAt: rev.At, RecordDigest: rev.Record, Digest: rev.Entry,
	}
	if i > 0 {
		entry.PredecessorDigest = new(a.Journal[i-1].Entry)
	}
	return entry
}

// A Link names the occurrence that an admission belongs to.
type Link struct {
	ProgramDigest predicate.Digest `json:"program_digest"`
	NodeID        string           `json:"node_id"`
	OccurrenceID  string           `json:"occurrence_id"`
}

func (l *Link) program(tenant string) ProgramRef { return ProgramRef{tenant, l.ProgramDigest} }

func (l *Link) parts(tenant string) []string {
	return []string{tenant, l.ProgramDigest.Hex(), l.OccurrenceID}
}

// keys are those that any transition of the occurrence touches.
func (l *Link) keys(tenant string) []string {
	if l == nil {
		return nil
	}
	parts := l.parts(tenant)
	return []string{string(programKey(l.program(tenant))), string(occurrences.key(parts...)), string(unfinished.key(parts...))}
}

// occurrence is a [program.Occurrence] without what its key and its node say.
type occurrence struct {
	NodeID      string           `json:"node"`
	AdmissionID string           `json:"admission"`
	Snapshot    predicate.Digest `json:"snapshot"`
	State       program.State    `json:"state"`
	CreatedAt   program.Time     `json:"created_at"`
	UpdatedAt   program.Time     `json:"updated_at"`
}

// registration is all that is stored of a program but the artifact, which is kept as evidence.
type registration struct {
	ArtifactDigest predicate.Digest `json:"artifact"`
	RegisteredAt   program.Time     `json:"registered_at"`
	// KeyPEM verified the artifact, under the ledger's policy of that id if there is one.
	KeyPEM   string `json:"key"`
	PolicyID string `json:"policy_id,omitzero"`
	// Declared is the program's entry in the status register.
	Declared     program.Status    `json:"declared,omitzero"`
	Observed     observed          `json:"observed"`
	SupersededBy *predicate.Digest `json:"superseded_by,omitzero"`
	Tally        tally             `json:"tally"`
}

// registered is a program as one transaction sees it.
type registered struct {
	*registration
	// Verified is shared between transactions.
	*program.Verified
}

func (p *registered) ref() ProgramRef { return ProgramRef{p.Program.TenantID, p.Digest} }

// save has the program written once, as it stands when the rules are done.
func (p *registered) save(t *txn) {
	if !slices.Contains(t.changed, p) {
		t.changed = append(t.changed, p)
	}
}

func (t *txn) program(ref ProgramRef) (*registered, error) {
	stored := programKey(ref).get(t)
	if stored == nil {
		return nil, reason.Refuse(ProgramNotFound, "the tenant %s has no registered program with the digest %s", ref.TenantID, ref.Digest).
			WithHint("register it with 'fluxseal program register', or check that this is the right ledger")
	}
	cached, ok := t.programs.get(ref.Digest)
	if !ok || cached.artifact != stored.ArtifactDigest {
		artifact, err := t.tx.Evidence(stored.ArtifactDigest)
		if err != nil {
			return nil, err
		}
		signed, err := program.ParseUnverified(artifact)
		key, keyErr := keys.ParsePublicKey([]byte(stored.KeyPEM))
		if err != nil || keyErr != nil || signed.Digest != ref.Digest {
			return nil, damaged("the signed program %s is missing or changed", ref.Digest)
		}
		cached = cachedProgram{&program.Verified{Signed: *signed, Key: key}, stored.ArtifactDigest}
		t.programs.add(cached)
	}
	signed := cached.verified
	if len(stored.Tally.Nodes) != len(signed.Program.Nodes) || len(stored.Tally.Budgets) != len(signed.Program.Budgets) {
		return nil, damaged("the counters of the program %s do not fit it", ref.Digest)
	}
	return &registered{stored, signed}, nil
}

func (t *txn) admission(ref Ref) (*admitted, error) {
	a := admissionKey(ref).get(t)
	if a == nil {
		return nil, reason.Refuse(NotFound, "the tenant %s has no admission %s", ref.TenantID, ref.AdmissionID)
	}
	return a, nil
}

func (t *txn) snapshot(digest predicate.Digest) (*Snapshot, error) {
	canonical := snapshots.key(digest.Hex()).bytes(t)
	if canonical == nil {
		return nil, reason.Refuse(NotFound, "no admission has the snapshot %s", digest)
	}
	body := new(Body)
	if snapshotDigest(canonical) != digest || json.Unmarshal(canonical, body) != nil {
		return nil, damaged("the snapshot %s has been changed", digest)
	}
	return &Snapshot{body, canonical, digest}, nil
}

// maxCachedBytes bounds the artifacts of the programs that a store keeps parsed.
const maxCachedBytes = 64 << 20

// A programCache holds parsed programs by digest. It does not say that they are registered.
type programCache struct {
	mu     sync.Mutex
	parsed map[predicate.Digest]cachedProgram
	size   int
}

type cachedProgram struct {
	verified *program.Verified
	artifact predicate.Digest
}

func (c *programCache) get(digest predicate.Digest) (cachedProgram, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	cached, ok := c.parsed[digest]
	return cached, ok
}

func (c *programCache) add(cached cachedProgram) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.parsed == nil || c.size > maxCachedBytes {
		c.parsed, c.size = map[predicate.Digest]cachedProgram{}, 0
	}
	c.parsed[cached.verified.Digest] = cached
	c.size += len(cached.verified.Artifact)
}
