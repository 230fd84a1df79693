package admission

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
)

const (
	// SourceTimeout is how long a source has to answer.
	SourceTimeout = 5 * time.Second

	// StatusFormat is the @version of a [StatusObservation].
	StatusFormat = "EP-BOUNDED-EXECUTION-PROGRAM-STATUS-v1"
	// CurrentnessFormat is the @version of a [Currentness].
	CurrentnessFormat = "EP-GATE-ADMISSION-CURRENTNESS-v2"
)

// A Source answers one kind of question for a store. It must be safe for concurrent use, and
// should return when its context ends. Nobody else vouches for what it says.
type Source[Question, Answer any] func(context.Context, Question) (Answer, error)

// An answer is what a source said, or why it said nothing.
type answer[A any] struct {
	value   A
	missing error
	// arrived is by this process's monotonic clock.
	arrived time.Time
}

// ask must never be called inside a ledger transaction.
func (source Source[Q, A]) ask(ctx context.Context, question Q) answer[A] {
	if source == nil {
		return answer[A]{missing: errors.New("the store was opened without that source")}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, SourceTimeout, errSourceTimeout)
	defer cancel()
	answered := make(chan answer[A], 1)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				answered <- answer[A]{missing: fmt.Errorf("the source panicked: %v", cause)}
			}
		}()
		value, err := source(ctx, question)
		answered <- answer[A]{value, err, time.Now()}
	}()
	select {
	case a := <-answered:
		if ctx.Err() == nil {
			return a
		}
	case <-ctx.Done():
	}
	return answer[A]{missing: context.Cause(ctx)}
}

var errSourceTimeout = errors.New("the source did not answer in time")

// A StatusQuery names the program whose status is wanted.
type StatusQuery struct {
	TenantID      string           `json:"tenant_id"`
	ProgramID     string           `json:"program_id"`
	ProgramDigest predicate.Digest `json:"program_digest"`
	Version       int64            `json:"version"`
}

// A StatusObservation says whether a program is active, suspended or revoked. A source must raise
// the sequence whenever any of the three fields after it changes.
type StatusObservation struct {
	Format string `json:"@version"`
	StatusQuery
	Sequence   int64          `json:"sequence"`
	Status     program.Status `json:"status"`
	ObservedAt program.Time   `json:"observed_at"`
	ExpiresAt  program.Time   `json:"expires_at"`
}

// A MatchQuery asks whether an action fits the profile of a node.
type MatchQuery struct {
	// Evidence is the caller's, and the source must authenticate it.
	Evidence []byte
	Expected MatchValues
}

// MatchValues are what the evidence for a profile node has to establish.
type MatchValues struct {
	TenantID                 string           `json:"tenant_id"`
	SubjectID                string           `json:"subject_id"`
	ProfileID                string           `json:"profile_id"`
	ProfileDigest            predicate.Digest `json:"profile_digest"`
	OperationID              string           `json:"operation_id"`
	CAID                     string           `json:"caid"`
	ActionDigest             predicate.Digest `json:"action_digest"`
	TrustEpoch               int64            `json:"trust_epoch"`
	TrustConfigurationDigest predicate.Digest `json:"trust_configuration_digest"`
	// The last three are those of the snapshot's [RoleAEB] input.
	VerifierID                       string           `json:"verifier_id"`
	EvidencePayloadDigest            predicate.Digest `json:"evidence_payload_digest"`
	EvidenceTrustConfigurationDigest predicate.Digest `json:"evidence_trust_configuration_digest"`
}

// Matched is the only result of a [Match] that admits.
const Matched = "MATCH"

// A Match admits an action if it is valid, its result is [Matched] and its values are the expected.
type Match struct {
	MatchValues
	Valid  bool   `json:"valid"`
	Result string `json:"result"`
}

// ExactMatch is the only candidate match of a [Currentness] that admits.
const ExactMatch = "EXACT_MATCH"

// Currentness is how things stand at the moment that an admission is to begin.
type Currentness struct {
	Format string `json:"@version"`
	// CandidateMatch is [ExactMatch], MISMATCH, STALE or UNPINNABLE.
	CandidateMatch string       `json:"candidate_match"`
	ObservedAt     program.Time `json:"observed_at"`
	// ObservedNow takes the place of ObservedAt for a source that looked while it was being asked.
	// The store then dates the answer itself, so the source's clock need not agree with the ledger's.
	ObservedNow            bool         `json:"-"`
	QualificationExpiresAt program.Time `json:"qualification_status_expires_at"`
	Measurements
	// Leases has one entry for each [KindLease] resource of the snapshot.
	Leases []Lease `json:"external_leases"`
}

// Measurements are the values that must not have changed since a snapshot was made.
type Measurements struct {
	QualificationAuthorityID string           `json:"qualification_status_authority_id"`
	QualificationSequence    int64            `json:"qualification_status_sequence"`
	QualificationHeadDigest  predicate.Digest `json:"qualification_status_head_digest"`
	TrustEpoch               int64            `json:"trust_epoch"`
	TrustConfigurationDigest predicate.Digest `json:"trust_configuration_digest"`
	ConfigurationEpoch       int64            `json:"configuration_epoch"`
	ConfigurationDigest      predicate.Digest `json:"configuration_digest"`
	RuntimeMeasurementDigest predicate.Digest `json:"runtime_measurement_digest"`
}

// A Lease is the present state of a [KindLease] resource.
type Lease struct {
	ResourceID string           `json:"resource_id"`
	Digest     predicate.Digest `json:"digest"`
	ExpiresAt  program.Time     `json:"expires_at"`
}

// Unchanged returns the answer of a source that has just found everything as the snapshot says.
// A source starts from it and overwrites what it measures.
func Unchanged(s *Snapshot) Currentness {
	b, q := s.body, s.body.QualificationStatus
	c := Currentness{
		Format: CurrentnessFormat, CandidateMatch: ExactMatch, ObservedNow: true, QualificationExpiresAt: q.ExpiresAt,
		Measurements: Measurements{
			q.AuthorityID, q.Sequence, q.HeadDigest, b.TrustEpoch, b.TrustConfigurationDigest,
			b.ConfigurationEpoch, b.ConfigurationDigest, b.RuntimeMeasurementDigest,
		},
	}
	for _, r := range b.Resources {
		if r.Kind == KindLease {
			c.Leases = append(c.Leases, Lease{r.ID, r.Digest, r.ExpiresAt})
		}
	}
	return c
}

// confirms returns why an answer does not confirm a snapshot, or nil.
func (c Currentness) confirms(s *Snapshot, now program.Time, maxAge time.Duration) error {
	want := Unchanged(s)
	switch {
	case c.Format != CurrentnessFormat:
		return fmt.Errorf("the answer's @version is %.80q", c.Format)
	case c.CandidateMatch != ExactMatch:
		return fmt.Errorf("the candidate is %.40q", c.CandidateMatch)
	case !isFresh(c.ObservedAt, now, maxAge):
		return staleError(c.ObservedAt, now, maxAge)
	case c.QualificationExpiresAt <= now:
		return fmt.Errorf("the qualification expired at %s", c.QualificationExpiresAt)
	case c.RuntimeMeasurementDigest != want.RuntimeMeasurementDigest:
		return errors.New("the runtime measurement has changed since the reservation")
	case c.Measurements != want.Measurements:
		return errors.New("the qualification, trust or configuration has changed since the reservation")
	case len(c.Leases) != len(want.Leases):
		return fmt.Errorf("the answer lists %d leases, and the snapshot %d", len(c.Leases), len(want.Leases))
	}
	for _, held := range want.Leases {
		stands := func(l Lease) bool {
			return l.ResourceID == held.ResourceID && l.Digest == held.Digest && l.ExpiresAt > now
		}
		if !slices.ContainsFunc(c.Leases, stands) {
			return fmt.Errorf("the lease %s has changed or lapsed", held.ResourceID)
		}
	}
	return nil
}

func isFresh(observedAt, now program.Time, maxAge time.Duration) bool {
	return now.Add(-maxAge) <= observedAt && observedAt <= now
}

func staleError(observedAt, now program.Time, maxAge time.Duration) error {
	return fmt.Errorf("it was observed at %s, which is not in the %s up to %s", observedAt, maxAge, now)
}
