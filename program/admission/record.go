package admission

import (
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
)

const (
	// RecordFormat is the @version of a [Record].
	RecordFormat = "EP-GATE-ADMISSION-RECORD-v2"
	// JournalFormat is the @version of a [JournalEntry].
	JournalFormat = "EP-GATE-ADMISSION-JOURNAL-v2"
)

// An admission has every state of an occurrence, and these two as well.
const (
	// StateExpired was never begun before its snapshot expired. Its occurrence is released.
	StateExpired program.State = "EXPIRED"
	// StateSuperseded was replaced by [Store.SupersedeOrdinary] before it began.
	StateSuperseded program.State = "SUPERSEDED"
)

// NotEntered is the provider attempt of an admission that has not begun.
const NotEntered program.State = "NOT_ENTERED"

// A Right says what has become of an admission's one right to act.
type Right string

// A right starts reserved, and is then released or consumed for good.
const (
	RightIsReserved Right = "RESERVED"
	RightIsReleased Right = "RELEASED"
	RightIsConsumed Right = "CONSUMED"
)

// A Record is the present state of an admission. Each revision names the one before by digest.
type Record struct {
	Format                string                 `json:"@version"`
	AdmissionID           string                 `json:"admission_id"`
	CreatedAt             program.Time           `json:"created_at"`
	EffectRelation        *Observation[Relation] `json:"effect_relation"`
	Right                 Right                  `json:"execution_right"`
	InvocationStartedAt   *program.Time          `json:"invocation_started_at"`
	InvocationTokenDigest *predicate.Digest      `json:"invocation_token_digest"`
	OperationID           string                 `json:"operation_id"`
	OwnerDigest           predicate.Digest       `json:"owner_digest"`
	PredecessorDigest     *predicate.Digest      `json:"predecessor_record_digest"`
	ProviderAttempt       program.State          `json:"provider_attempt"`
	Outcome               *Outcome               `json:"provider_outcome"`
	Digest                predicate.Digest       `json:"record_digest,omitzero"`
	RefusalReason         *string                `json:"refusal_reason"`
	Resources             []HeldResource         `json:"resources"`
	Revision              int64                  `json:"revision"`
	SnapshotDigest        predicate.Digest       `json:"snapshot_digest"`
	State                 program.State          `json:"state"`
	SupersededBy          *string                `json:"superseded_by_admission_id"`
	TenantID              string                 `json:"tenant_id"`
	UpdatedAt             program.Time           `json:"updated_at"`
}

// A HeldResource is a resource of a record. Its state is always the record's right.
type HeldResource struct {
	Resource
	State Right `json:"state"`
}

// An Observation is what someone saw of an action after it began.
type Observation[V program.State | Relation] struct {
	// EvidenceDigest may be nil only if the value is indeterminate. Nothing verifies the evidence.
	EvidenceDigest *predicate.Digest `json:"evidence_digest"`
	// ObservedAt, if left zero, is the ledger's clock.
	ObservedAt program.Time `json:"observed_at"`
	Value      V            `json:"value"`
}

// An Outcome is [program.Committed], [program.ProvenNotCommitted] or [program.Indeterminate].
type Outcome = Observation[program.State]

// A Relation says whether an action's effect is the one that was asked for.
type Relation string

// The relations. The first two are final.
const (
	ObservedAsRequested   Relation = "OBSERVED_AS_REQUESTED"
	Diverged              Relation = "DIVERGED"
	RelationIndeterminate Relation = "INDETERMINATE"
)

// Ref names the record's admission.
func (r *Record) Ref() Ref { return Ref{r.TenantID, r.AdmissionID} }

// Claim returns the claim on this revision, for an owner who saved only the token.
func (r *Record) Claim(token OwnerToken) Claim {
	return Claim{Ref: r.Ref(), Revision: r.Revision, OwnerToken: token}
}

func (r Record) computeDigest() predicate.Digest {
	r.Digest = predicate.Digest{}
	return hashOf(RecordFormat+":DIGEST", &r)
}

// occurrenceState is the state that the record's occurrence has, if it has one.
func (r *Record) occurrenceState() program.State {
	if r.Right == RightIsReleased {
		return program.Released
	}
	return r.State
}

// An Event is the cause of one revision of a record.
type Event string

// The events.
const (
	EventReserved       Event = "RESERVED"
	EventReleased       Event = "RELEASED"
	EventExpired        Event = "EXPIRED"
	EventAbandoned      Event = "ABANDONED_BEFORE_INVOCATION"
	EventSuperseded     Event = "SUPERSEDED"
	EventInvoking       Event = "INVOKING"
	EventRecovered      Event = "RECOVERED_INDETERMINATE"
	EventOutcome        Event = "PROVIDER_OUTCOME"
	EventEffectRelation Event = "EFFECT_RELATION"
)

// A JournalEntry is one link in the chain of an admission's revisions.
type JournalEntry struct {
	Format            string            `json:"@version"`
	AdmissionID       string            `json:"admission_id"`
	Digest            predicate.Digest  `json:"entry_digest,omitzero"`
	Event             Event             `json:"event"`
	OperationID       string            `json:"operation_id"`
	PredecessorDigest *predicate.Digest `json:"predecessor_digest"`
	RecordDigest      predicate.Digest  `json:"record_digest"`
	RecordedAt        program.Time      `json:"recorded_at"`
	Sequence          int64             `json:"sequence"`
	SnapshotDigest    predicate.Digest  `json:"snapshot_digest"`
	TenantID          string            `json:"tenant_id"`
}

func (e JournalEntry) computeDigest() predicate.Digest {
	e.Digest = predicate.Digest{}
	return hashOf(JournalFormat+":DIGEST", &e)
}

// CheckJournal returns what is wrong with a chain, entry by entry.
func CheckJournal(journal []JournalEntry) (broken []Invariant) {
	var previous *predicate.Digest
	for i, entry := range journal {
		if entry.Sequence != int64(i) {
			broken = append(broken, SequenceMismatch)
		}
		if !samePointee(entry.PredecessorDigest, previous) {
			broken = append(broken, PredecessorMismatch)
		}
		entry.Digest = predicate.Digest{}
		if digest, err := program.DomainDigest(JournalFormat+":DIGEST", entry); err != nil || digest != journal[i].Digest {
			broken = append(broken, DigestMismatch)
		}
		previous = &journal[i].Digest
	}
	return broken
}

func samePointee[T comparable](a, b *T) bool { return a == b || a != nil && b != nil && *a == *b }
