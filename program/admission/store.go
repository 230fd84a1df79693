package admission

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// The bounds on how old a source's observation may be.
const (
	DefaultMaxAge = 5 * time.Second
	LongestMaxAge = 5 * time.Minute
)

// Config is what whoever opens a store decides. Anything left out refuses what would need it.
type Config struct {
	// Pins are the keys that may authorize programs. They are consulted to register and supersede.
	Pins program.Pins
	// Status is asked at each reserve, begin and supersession of a program.
	Status Source[StatusQuery, StatusObservation]
	// ActionMatch is asked at each reserve of a profile node.
	ActionMatch Source[MatchQuery, Match]
	// Currentness is asked at each begin.
	Currentness Source[*Snapshot, Currentness]
	// An observation's age includes the wait for the ledger. Zero means [DefaultMaxAge].
	MaxStatusAge, MaxCurrentnessAge time.Duration
}

// A Store is the admission state in one ledger. It is safe for concurrent use, and any number of
// stores in any number of processes may share the ledger.
type Store struct {
	ledger *ledger.Ledger
	config Config
	// onLedger means that the ledger's policy and status register stand in for Pins and Status.
	onLedger bool
	rules    []Rule
	programs *programCache
}

// Open returns a store that trusts the configured pins and status source.
func Open(l *ledger.Ledger, config Config) (*Store, error) {
	if l == nil {
		return nil, reason.Misuse("an admission store needs a ledger")
	}
	for _, age := range []*time.Duration{&config.MaxStatusAge, &config.MaxCurrentnessAge} {
		if *age = cmp.Or(*age, DefaultMaxAge); *age < time.Millisecond || *age > LongestMaxAge {
			return nil, reason.Misuse("the maximum age of an observation is %s; it must be from 1ms to %s", *age, LongestMaxAge)
		}
	}
	config.Pins = maps.Clone(config.Pins)
	return &Store{ledger: l, config: config, programs: new(programCache)}, nil
}

// OpenOnLedger returns a store that trusts what [ledger.Ledger.Init] stored, as it stands in each
// transaction. Only programs for the ledger's audience register, under its policy, and their status
// is what [Store.SetStatus] last said. The configuration must have neither Pins nor Status.
func OpenOnLedger(l *ledger.Ledger, config Config) (*Store, error) {
	if config.Pins != nil || config.Status != nil {
		return nil, reason.Misuse("a store on the ledger's own policy takes no pins and no status source")
	}
	s, err := Open(l, config)
	if err == nil {
		s.onLedger = true
	}
	return s, err
}

// A txn is one operation's ledger transaction. A refusal is committed like a pass, so an operation
// makes all its checks before any write that must not outlive one.
type txn struct {
	*Store
	tx  *ledger.Tx
	now program.Time
	// failed is the first failure of storage. It overrides whatever the rules made of it.
	failed error
	// changed holds the programs to write once the rules are done.
	changed []*registered

	log    ledger.Record
	detail detail
}

// detail is the part of a log record that is particular to this package. It never holds a token.
type detail struct {
	TenantID    string `json:"tenant_id,omitzero"`
	AdmissionID string `json:"admission_id,omitzero"`
	*Link
	// Version and Status are a program's.
	Version int64          `json:"version,omitzero"`
	Status  program.Status `json:"status,omitzero"`
	// State and Entry are those of the revision that the operation wrote, if it wrote one.
	State    program.State    `json:"state,omitzero"`
	Relation Relation         `json:"effect_relation,omitzero"`
	Entry    predicate.Digest `json:"entry_digest,omitzero"`
	Counter  *int64           `json:"counter,omitzero"`
	// WithoutTokens marks an operator's decision.
	WithoutTokens bool              `json:"without_tokens,omitzero"`
	Note          string            `json:"note,omitzero"`
	Notes         map[string]string `json:"notes,omitempty"`
}

// unchanged is what a rule returns for a success that changes nothing and needs no record.
type unchanged struct{}

func (unchanged) Error() string { return "nothing to change" }

// update runs the rules of one operation, and records their verdict in the same transaction.
func (s *Store) update(ctx context.Context, action string, rules func(*txn) error) error {
	var verdict error
	err := s.ledger.Update(ctx, func(tx *ledger.Tx) (err error) {
		t := s.newTxn(tx)
		t.log = ledger.Record{Kind: ledger.KindProgram, Action: action}
		verdict = rules(t)
		if t.failed != nil || verdict != nil && !reason.IsRefusal(verdict) {
			return cmp.Or(t.failed, verdict)
		}
		for _, p := range t.changed {
			programKey(p.ref()).put(t, *p.registration)
		}
		if verdict != nil {
			t.log.SetOutcome(verdict)
		} else {
			t.log.Verdict = ledger.Pass
		}
		t.log.Detail, err = json.Marshal(&t.detail, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
		tx.Append(t.log)
		return err
	})
	if err == error(unchanged{}) { //nolint:errorlint // It is never wrapped.
		return nil
	}
	return cmp.Or(err, verdict)
}

// view runs reads on one consistent snapshot.
func view[T any](ctx context.Context, s *Store, read func(*txn) (T, error)) (result T, err error) {
	err = s.ledger.View(ctx, func(tx *ledger.Tx) (err error) {
		t := s.newTxn(tx)
		result, err = read(t)
		return cmp.Or(t.failed, err)
	})
	return orNothing(result, err)
}

// decide is [Store.update] for an operation with a result, which it gives only once that is durable.
func decide[T any](ctx context.Context, s *Store, action string, rules func(*txn) (T, error)) (result T, err error) {
	err = s.update(ctx, action, func(t *txn) (err error) {
		result, err = rules(t)
		return err
	})
	return orNothing(result, err)
}

func orNothing[T any](result T, err error) (T, error) {
	if err != nil {
		var nothing T
		return nothing, err
	}
	return result, nil
}

func (s *Store) newTxn(tx *ledger.Tx) *txn {
	return &txn{Store: s, tx: tx, now: program.TimeOf(tx.Now())}
}

// aboutAdmission makes the log record tell of an admission.
func (t *txn) aboutAdmission(ref Ref, snapshot *predicate.Digest, link *Link) {
	t.log.Subject, t.log.Digests = ref.AdmissionID, nil
	t.detail.TenantID, t.detail.AdmissionID, t.detail.Link = ref.TenantID, ref.AdmissionID, link
	if snapshot != nil {
		t.log.Digests = append(t.log.Digests, *snapshot)
	}
	if link != nil {
		t.log.Digests = append(t.log.Digests, link.ProgramDigest)
	}
}

// aboutProgram makes the log record tell of a program as a whole.
func (t *txn) aboutProgram(signed *program.Signed) {
	t.log.Subject, t.log.Digests = signed.Program.ID, []predicate.Digest{signed.Digest}
	t.detail.TenantID, t.detail.Version = signed.Program.TenantID, signed.Program.Version
}
