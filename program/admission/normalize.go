package admission

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

// The bounds on a snapshot.
const (
	MaxInputs           = 128
	MaxTestResults      = 64
	MaxAgentEvaluations = 32
	// MaxResources includes the binding.
	MaxResources = 64
	// MaxCounter is the highest value of a monotonic counter.
	MaxCounter = 1<<32 - 1
)

// faults keeps the first fault found in some input.
type faults struct{ first error }

func (f *faults) add(code reason.Code, format string, args ...any) {
	if f.first == nil {
		f.first = reason.Refuse(code, "invalid admission: "+format, args...)
	}
}

func (f *faults) id(member, value string) {
	if !program.IsID(value) {
		f.add(InvalidIdentifier, "%s is %.80q; it must be %s", member, value, program.IDRule)
	}
}

func (f *faults) caid(member, value string) {
	if !program.IsCAID(value) {
		f.add(InvalidCAID, "%s is %.120q; it must be caid:1:TYPE.VERSION:jcs-sha256: and 43 base64url characters", member, value)
	}
}

func (f *faults) integer(member string, value, most int64) {
	if value < 0 || value > most {
		f.add(InvalidInteger, "%s is %d; it must be from 0 to %d", member, value, most)
	}
}

func (f *faults) time(member string, value program.Time) {
	if year := value.Std().Year(); year < 0 || year > 9999 {
		f.add(InvalidInstant, "%s is outside the years 0000 to 9999", member)
	}
}

func checkID(member, value string) error {
	var f faults
	f.id(member, value)
	return f.first
}

// normalize checks the body and sorts its lists, in place.
func (b *Body) normalize() error {
	var f faults
	if b.Format = cmp.Or(b.Format, SnapshotFormat); b.Format != SnapshotFormat {
		f.add(InvalidSnapshot, "@version is %.80q; it must be %s", b.Format, SnapshotFormat)
	}
	f.time("admitted_at", b.AdmittedAt)
	f.time("expires_at", b.ExpiresAt)
	if b.ExpiresAt <= b.AdmittedAt {
		f.add(InvalidExpiration, "expires_at, %s, is not after admitted_at, %s", b.ExpiresAt, b.AdmittedAt)
	}
	f.id("tenant_id", b.TenantID)
	f.id("admission_id", b.AdmissionID)
	f.id("operation_id", b.OperationID)
	f.id("idempotency_key", b.IdempotencyKey)
	f.caid("caid", b.CAID)
	f.integer("trust_epoch", b.TrustEpoch, program.MaxInteger)
	f.integer("configuration_epoch", b.ConfigurationEpoch, program.MaxInteger)
	f.id("provider.provider_id", b.Provider.ID)
	f.id("provider.account_id", b.Provider.AccountID)
	f.id("provider.environment", b.Provider.Environment)
	if b.Supersedes != nil {
		f.id("supersedes_admission_id", *b.Supersedes)
	}
	b.Custody.check(&f)
	b.QualificationStatus.check(&f)
	b.RemedyFor.check(&f)
	normalizeDigests(&f, "test_result_payload_digests", b.TestResultDigests, MaxTestResults)
	normalizeDigests(&f, "agent_evaluation_evidence_payload_digests", b.AgentEvaluationDigests, MaxAgentEvaluations)
	b.normalizeInputs(&f)
	b.normalizeResources(&f)
	b.checkOutlastsNothing(&f)
	return f.first
}

func (c Custody) check(f *faults) {
	custodians, placements := []Custodian{Gate, ExecutorAdapter, External}, []Placement{SystemOfRecord, Actuator, Middleware}
	if !slices.Contains(custodians, c.RequestConstruction) || !slices.Contains(custodians, c.CredentialCustody) {
		f.add(InvalidCustody, "request_construction and mutation_credential_custody must each be one of %v", custodians)
	}
	if !slices.Contains(placements, c.EnforcementPlacement) {
		f.add(InvalidCustody, "enforcement_placement must be one of %v", placements)
	}
}

func (s QualificationStatus) check(f *faults) {
	f.id("qualification_status.authority_id", s.AuthorityID)
	f.integer("qualification_status.sequence", s.Sequence, program.MaxInteger)
	f.time("qualification_status.observed_at", s.ObservedAt)
	f.time("qualification_status.expires_at", s.ExpiresAt)
}

func (r *Remedy) check(f *faults) {
	if r == nil {
		return
	}
	f.id("remedy_for.tenant_id", r.TenantID)
	f.id("remedy_for.admission_id", r.AdmissionID)
	f.id("remedy_for.operation_id", r.OperationID)
	if r.CAID != nil {
		f.caid("remedy_for.caid", *r.CAID)
	}
}

func normalizeDigests(f *faults, member string, digests []predicate.Digest, most int) {
	if len(digests) < 1 || len(digests) > most {
		f.add(InvalidDigestList, "%s holds %d digests; it must hold 1 to %d", member, len(digests), most)
		return
	}
	slices.SortFunc(digests, func(a, b predicate.Digest) int { return bytes.Compare(a[:], b[:]) })
	for i := 1; i < len(digests); i++ {
		if digests[i] == digests[i-1] {
			f.add(DuplicateDigest, "%s holds %s twice", member, digests[i])
		}
	}
}

func (b *Body) normalizeInputs(f *faults) {
	if len(b.Inputs) > MaxInputs {
		f.add(InvalidInputs, "there are %d inputs; the limit is %d", len(b.Inputs), MaxInputs)
		return
	}
	rank := func(in Input) int { return slices.Index(roles[:], in.Role) }
	for i, in := range b.Inputs {
		if rank(in) < 0 {
			f.add(InvalidInputRole, "inputs[%d] has the role %.80q; it must be one of %v", i, in.Role, roles)
		}
		f.id("an input's artifact_type", in.ArtifactType)
		f.id("an input's subject", in.Subject)
		f.id("an input's verifier_id", in.VerifierID)
		f.time("an input's valid_until", in.ValidUntil)
		if in.ValidUntil <= b.AdmittedAt {
			f.add(ExpiredInput, "inputs[%d] is valid until %s, which is not after admitted_at", i, in.ValidUntil)
		}
	}
	if f.first != nil {
		return
	}
	slices.SortFunc(b.Inputs, func(x, y Input) int {
		if x.Role != y.Role {
			return rank(x) - rank(y)
		}
		return bytes.Compare(marshal(x), marshal(y))
	})
	for i := 1; i < len(b.Inputs); i++ {
		switch in, before := b.Inputs[i], b.Inputs[i-1]; {
		case in == before:
			f.add(DuplicateInput, "two %s inputs are identical", in.Role)
		case in.Role == before.Role && in.Role != RoleTestResult && in.Role != RoleAgentEvaluation:
			f.add(DuplicateInputRole, "there is more than one %s input", in.Role)
		}
	}
	for _, role := range roles {
		if b.Input(role) == nil {
			f.add(MissingInputRole, "there is no %s input", role)
		}
	}
}

func (b *Body) normalizeResources(f *faults) {
	if n := len(b.Resources); n < 1 || n > MaxResources {
		f.add(InvalidResources, "there are %d resources; there must be 1 to %d, counting a program's binding", n, MaxResources)
		return
	}
	for i, r := range b.Resources {
		if !slices.Contains(kinds[:], r.Kind) {
			f.add(InvalidResource, "resource_reservations[%d] has the kind %.80q; it must be one of %v", i, r.Kind, kinds)
		}
		f.id("a resource's resource_id", r.ID)
		f.id("a resource's reservation_id", r.ReservationID)
		f.time("a resource's expires_at", r.ExpiresAt)
		if r.ExpiresAt <= b.AdmittedAt {
			f.add(ExpiredResource, "resource_reservations[%d] expires at %s, which is not after admitted_at", i, r.ExpiresAt)
		}
		switch counter := r.Kind == KindCounter; {
		case counter != (r.ExpectedValue != nil) || counter != (r.NextValue != nil):
			f.add(InvalidResource, "resource_reservations[%d]: a %s, and no other kind, has expected_value and next_value", i, KindCounter)
		case counter && (*r.ExpectedValue < 0 || *r.NextValue <= *r.ExpectedValue || *r.NextValue > MaxCounter):
			f.add(InvalidResource, "resource_reservations[%d] must have 0 <= expected_value < next_value <= %d", i, int64(MaxCounter))
		}
	}
	order := func(x, y Resource) int { return cmp.Or(cmp.Compare(x.Kind, y.Kind), cmp.Compare(x.ID, y.ID)) }
	slices.SortFunc(b.Resources, order)
	for i := 1; i < len(b.Resources); i++ {
		if r := b.Resources[i]; order(b.Resources[i-1], r) == 0 {
			f.add(DuplicateResource, "the %s %s is reserved twice", r.Kind, r.ID)
		}
	}
}

func (b *Body) checkOutlastsNothing(f *faults) {
	earliest := b.QualificationStatus.ExpiresAt
	for _, in := range b.Inputs {
		earliest = min(earliest, in.ValidUntil)
	}
	for _, r := range b.Resources {
		earliest = min(earliest, r.ExpiresAt)
	}
	if b.ExpiresAt > earliest {
		f.add(ExpirationExceedsEvidence, "expires_at is %s, but the qualification status, an input or a resource expires at %s", b.ExpiresAt, earliest)
	}
}
