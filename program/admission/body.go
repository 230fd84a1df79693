package admission

import (
	"slices"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
)

// Throughout this package, a type that is hashed lists its fields in the order of their JSON
// names, so that marshalling it gives the RFC 8785 form with no second pass.

// A Body says which action is to be admitted, on what evidence, and what it reserves. The store
// binds these digests together and never sees what is behind them.
type Body struct {
	// Format may be left empty. It is [SnapshotFormat] once sealed.
	Format       string           `json:"@version"`
	ActionDigest predicate.Digest `json:"action_digest"`
	AdmissionID  string           `json:"admission_id"`
	// AdmittedAt is the caller's own statement, and is never compared with the clock.
	AdmittedAt             program.Time       `json:"admitted_at"`
	AgentEvaluationDigests []predicate.Digest `json:"agent_evaluation_evidence_payload_digests"`
	AssignmentDigest       predicate.Digest   `json:"assignment_digest"`
	// AuthorizationPolicyDigest must be the node's trust program digest.
	AuthorizationPolicyDigest predicate.Digest `json:"authorization_policy_digest"`
	CAID                      string           `json:"caid"`
	Custody                   Custody          `json:"candidate_custody"`
	CandidateManifestDigest   predicate.Digest `json:"candidate_manifest_digest"`
	ConfigurationDigest       predicate.Digest `json:"configuration_digest"`
	ConfigurationEpoch        int64            `json:"configuration_epoch"`
	EffectRequestDigest       predicate.Digest `json:"effect_request_digest"`
	ExecutorAdapterDigest     predicate.Digest `json:"executor_adapter_digest"`
	// ExpiresAt is the deadline to begin. No input, resource or status may expire before it.
	ExpiresAt      program.Time `json:"expires_at"`
	IdempotencyKey string       `json:"idempotency_key"`
	// Inputs holds at least one input in each of the [Roles].
	Inputs                       []Input             `json:"inputs"`
	OperationID                  string              `json:"operation_id"`
	Provider                     Provider            `json:"provider"`
	QualificationPolicyDigest    predicate.Digest    `json:"qualification_policy_digest"`
	QualificationStatementDigest predicate.Digest    `json:"qualification_statement_payload_digest"`
	QualificationStatus          QualificationStatus `json:"qualification_status"`
	RemedyFor                    *Remedy             `json:"remedy_for"`
	Resources                    []Resource          `json:"resource_reservations"`
	RuntimeMeasurementDigest     predicate.Digest    `json:"runtime_measurement_digest"`
	// Supersedes is set by [Store.SupersedeOrdinary] alone.
	Supersedes               *string            `json:"supersedes_admission_id"`
	TenantID                 string             `json:"tenant_id"`
	TestResultDigests        []predicate.Digest `json:"test_result_payload_digests"`
	TrustConfigurationDigest predicate.Digest   `json:"trust_configuration_digest"`
	TrustEpoch               int64              `json:"trust_epoch"`
}

// Custody says who builds the request, who holds the credential, and where the gate stands.
type Custody struct {
	EnforcementPlacement Placement        `json:"enforcement_placement"`
	EvidenceDigest       predicate.Digest `json:"evidence_digest"`
	CredentialCustody    Custodian        `json:"mutation_credential_custody"`
	RequestConstruction  Custodian        `json:"request_construction"`
}

// A Custodian is a party that builds a request or holds a credential.
type Custodian string

// The custodians.
const (
	Gate            Custodian = "GATE"
	ExecutorAdapter Custodian = "EXECUTOR_ADAPTER"
	External        Custodian = "EXTERNAL"
)

// A Placement is where admission is enforced.
type Placement string

// The placements.
const (
	SystemOfRecord Placement = "SYSTEM_OF_RECORD"
	Actuator       Placement = "ACTUATOR"
	Middleware     Placement = "MIDDLEWARE"
)

// A Provider is the system in which the action takes effect.
type Provider struct {
	AccountID   string `json:"account_id"`
	Environment string `json:"environment"`
	ID          string `json:"provider_id"`
}

// QualificationStatus is what an authority last said of the acting candidate.
type QualificationStatus struct {
	AuthorityID string           `json:"authority_id"`
	ExpiresAt   program.Time     `json:"expires_at"`
	HeadDigest  predicate.Digest `json:"head_payload_digest"`
	ObservedAt  program.Time     `json:"observed_at"`
	Sequence    int64            `json:"sequence"`
}

// A Remedy names an admission that began, and whose effect the new one puts right.
type Remedy struct {
	ActionDigest   *predicate.Digest `json:"action_digest,omitzero"`
	AdmissionID    string            `json:"admission_id"`
	CAID           *string           `json:"caid,omitzero"`
	OperationID    string            `json:"operation_id"`
	SnapshotDigest predicate.Digest  `json:"snapshot_digest"`
	TenantID       string            `json:"tenant_id"`
}

// An Input is one piece of evidence, by digest.
type Input struct {
	ArtifactType             string           `json:"artifact_type"`
	PayloadDigest            predicate.Digest `json:"payload_digest"`
	ProfileDigest            predicate.Digest `json:"profile_digest"`
	Role                     Role             `json:"role"`
	Subject                  string           `json:"subject"`
	TrustConfigurationDigest predicate.Digest `json:"trust_configuration_digest"`
	ValidUntil               program.Time     `json:"valid_until"`
	VerifierID               string           `json:"verifier_id"`
}

// A Role is what an input is evidence of.
type Role string

// The roles. Only RoleTestResult and RoleAgentEvaluation may have several inputs.
const (
	// RoleCandidateManifest has the program's subject as its Subject.
	RoleCandidateManifest      Role = "candidate_manifest"
	RoleRuntimeMeasurement     Role = "runtime_measurement"
	RoleTestResult             Role = "test_result"
	RoleAgentEvaluation        Role = "agent_evaluation_evidence"
	RoleQualificationStatement Role = "qualification_statement"
	RoleQualificationStatus    Role = "qualification_status"
	// RoleAEB is the evidence that an action fits a profile node.
	RoleAEB         Role = "aeb"
	RoleAEC         Role = "aec"
	RoleLocalPolicy Role = "local_policy"
	// RoleAuthorization has the authorization digest as its PayloadDigest.
	RoleAuthorization Role = "authorization"
)

var roles = [...]Role{
	RoleCandidateManifest, RoleRuntimeMeasurement, RoleTestResult, RoleAgentEvaluation, RoleQualificationStatement,
	RoleQualificationStatus, RoleAEB, RoleAEC, RoleLocalPolicy, RoleAuthorization,
}

// Roles returns every role, in the order of a sealed snapshot.
func Roles() []Role { return slices.Clone(roles[:]) }

// Input returns the first input in a role, or nil.
func (b *Body) Input(role Role) *Input {
	if i := slices.IndexFunc(b.Inputs, func(in Input) bool { return in.Role == role }); i >= 0 {
		return &b.Inputs[i]
	}
	return nil
}

func (b *Body) ref() Ref { return Ref{b.TenantID, b.AdmissionID} }

func (b *Body) authorization() predicate.Digest { return b.Input(RoleAuthorization).PayloadDigest }

// A Resource is something that one admission at a time may hold. It is freed if the admission never
// begins, and held for ever if it does.
type Resource struct {
	Digest predicate.Digest `json:"digest"`
	// ExpectedValue and NextValue are set for a [KindCounter] and for no other.
	ExpectedValue *int64       `json:"expected_value,omitzero"`
	ExpiresAt     program.Time `json:"expires_at"`
	Kind          Kind         `json:"kind"`
	NextValue     *int64       `json:"next_value,omitzero"`
	ReservationID string       `json:"reservation_id"`
	ID            string       `json:"resource_id"`
}

// A Kind is a sort of resource. Each has its own space of ids.
type Kind string

// The kinds of resource.
const (
	KindReplay            Kind = "replay"
	KindCapability        Kind = "capability"
	KindBudget            Kind = "budget"
	KindQualificationUse  Kind = "qualification_use"
	KindProviderOperation Kind = "provider_operation"
	// KindLease must be confirmed by the currentness source.
	KindLease Kind = "external_lease"
	// KindCounter is never held. It moves forward on reservation, and never back.
	KindCounter Kind = "monotonic_counter"
	// KindProgram ties a snapshot to one occurrence. See [Binding].
	KindProgram Kind = "execution_program"
)

var kinds = [...]Kind{KindReplay, KindCapability, KindBudget, KindQualificationUse, KindProviderOperation, KindLease, KindCounter, KindProgram}

func (b *Body) clone() *Body {
	c := *b
	c.AgentEvaluationDigests, c.TestResultDigests = slices.Clone(b.AgentEvaluationDigests), slices.Clone(b.TestResultDigests)
	c.Inputs, c.Resources = slices.Clone(b.Inputs), slices.Clone(b.Resources)
	for i, r := range c.Resources {
		c.Resources[i] = r.clone()
	}
	c.Supersedes = copyOf(b.Supersedes)
	if c.RemedyFor = copyOf(b.RemedyFor); c.RemedyFor != nil {
		c.RemedyFor.ActionDigest, c.RemedyFor.CAID = copyOf(b.RemedyFor.ActionDigest), copyOf(b.RemedyFor.CAID)
	}
	return &c
}

func (r Resource) clone() Resource {
	r.ExpectedValue, r.NextValue = copyOf(r.ExpectedValue), copyOf(r.NextValue)
	return r
}

func copyOf[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}
