package plan

import (
	"context"
	"errors"
	"sync"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
)

const (
	// notProvided is the document whose digest fills each role that a plan has no evidence for.
	notProvided = `{"@version":"fluxseal.plan.1:NOT-PROVIDED"}`
	// runnerName is what a snapshot calls this package, as its adapter and its verifier.
	runnerName = "fluxseal.plan.1"
)

// A reading is all that is measured before a step may start: once to reserve, and again to begin.
type reading struct {
	measurement
	// action is that of this run, and profile the digest of the same without the archive.
	action                 program.Action
	profile, authorization predicate.Digest
}

func (j *job) read(ctx context.Context, version int64) (r reading, err error) {
	if r.measurement, err = j.plan.newMeter().step(ctx, j.step); err != nil {
		return r, err
	}
	// The plan in memory cannot change, so its digest, which is slow for a long one, is made once.
	if r.authorization = j.planDigests[version]; r.authorization.IsZero() {
		if r.authorization, err = j.plan.authorization(ctx, version); err != nil {
			return r, err
		}
		if j.plan.Authorization == "" {
			j.planDigests = map[int64]predicate.Digest{version: r.authorization}
		}
	}
	if r.action, err = r.call(); err != nil || j.archive == nil {
		return r, err
	}
	r.profile, r.Archive = r.action.Digest, j.archive.digest
	r.action, err = r.call()
	return r, err
}

// snapshot describes a run to the store. All of it comes from the plan and the files, and none from the program.
func (j *job) snapshot(run *Run, r reading, now program.Time) *admission.Body {
	none, trust := predicate.DigestOf([]byte(notProvided)), predicate.DigestOf([]byte(stepTrust))
	// For a program that has expired the snapshot must still be well-formed, so that the store says why.
	now = min(now, run.BeginBy-1)
	body := &admission.Body{
		TenantID: j.plan.TenantID, AdmissionID: run.ID, OperationID: run.ID, IdempotencyKey: run.ID,
		CAID: r.action.CAID, ActionDigest: r.action.Digest, EffectRequestDigest: r.action.Digest, RuntimeMeasurementDigest: r.action.Digest,
		AuthorizationPolicyDigest: trust, TrustConfigurationDigest: trust, ConfigurationDigest: r.authorization,
		ExecutorAdapterDigest: predicate.DigestOf([]byte(runnerName)), CandidateManifestDigest: none, AssignmentDigest: none,
		QualificationPolicyDigest: none, QualificationStatementDigest: none,
		TestResultDigests: []predicate.Digest{none}, AgentEvaluationDigests: []predicate.Digest{none},
		Provider: admission.Provider{ID: "local", AccountID: j.plan.SubjectID, Environment: "local"},
		Custody: admission.Custody{
			RequestConstruction: admission.ExecutorAdapter, CredentialCustody: admission.ExecutorAdapter,
			EnforcementPlacement: admission.Middleware, EvidenceDigest: none,
		},
		QualificationStatus: admission.QualificationStatus{AuthorityID: runnerName, HeadDigest: none, ObservedAt: now, ExpiresAt: run.BeginBy},
		Resources: []admission.Resource{
			{Kind: admission.KindProviderOperation, ID: run.ID, ReservationID: run.ID, Digest: r.action.Digest, ExpiresAt: run.BeginBy},
		},
		AdmittedAt: now, ExpiresAt: run.BeginBy,
	}
	for _, role := range admission.Roles() {
		input := admission.Input{
			Role: role, ArtifactType: "not-provided", Subject: j.plan.SubjectID, PayloadDigest: none, ProfileDigest: none,
			VerifierID: runnerName, TrustConfigurationDigest: trust, ValidUntil: run.BeginBy,
		}
		switch {
		case role == admission.RoleAuthorization:
			input.ArtifactType, input.PayloadDigest = "authorization", r.authorization
		case role == admission.RoleRuntimeMeasurement:
			input.ArtifactType, input.PayloadDigest = stepTool, r.action.Digest
		case role == admission.RoleAEB && j.archive != nil:
			input.ArtifactType, input.PayloadDigest, input.ProfileDigest = "flux-archive", r.Archive, r.profile
			input.TrustConfigurationDigest = j.archive.verified.Policy.Digest
		}
		body.Inputs = append(body.Inputs, input)
	}
	return body
}

// answers holds what the store's two sources say. They must be quick, so the work is done before.
type answers struct {
	mu      sync.Mutex
	reading reading
	// policy is the digest of the policy under which the reading's archive passed, if one did.
	policy predicate.Digest
	fault  error
}

func (a *answers) set(r reading, archive *privateCopy, fault error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.reading, a.fault = r, fault; archive != nil {
		a.policy = archive.verified.Policy.Digest
	}
}

// match is the profile verifier. It vouches for the action that is this step on the archive that passed.
func (a *answers) match(_ context.Context, query admission.MatchQuery) (admission.Match, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.policy.IsZero() || string(query.Evidence) != a.reading.Archive.String() {
		return admission.Match{}, errors.New("that archive has not been verified")
	}
	values := query.Expected
	values.ProfileID, values.ProfileDigest = bundleProfile, a.reading.profile
	values.CAID, values.ActionDigest = a.reading.action.CAID, a.reading.action.Digest
	values.VerifierID, values.EvidencePayloadDigest, values.EvidenceTrustConfigurationDigest = runnerName, a.reading.Archive, a.policy
	return admission.Match{MatchValues: values, Valid: true, Result: admission.Matched}, nil
}

// currentness gives the second reading, for the store to compare with the first.
func (a *answers) currentness(_ context.Context, snapshot *admission.Snapshot) (admission.Currentness, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	current := admission.Unchanged(snapshot)
	current.RuntimeMeasurementDigest, current.ConfigurationDigest = a.reading.action.Digest, a.reading.authorization
	return current, a.fault
}
