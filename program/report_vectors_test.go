package program_test

import (
	"encoding/base64"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/reason"
)

type reportVectors struct {
	Known struct {
		Program        jsontext.Value `json:"program_artifact"`
		ProgramContext struct {
			program.Context
			TrustedKeys trustedKeys  `json:"trusted_keys"`
			Now         program.Time `json:"now"`
		} `json:"program_verification_context"`
		Input struct {
			ID           string                 `json:"report_id"`
			RelyingParty string                 `json:"relying_party_id"`
			Interval     program.Interval       `json:"report_interval"`
			GeneratedAt  program.Time           `json:"generated_at"`
			Snapshot     program.ReportSnapshot `json:"report_snapshot"`
		} `json:"report_input"`
		Report         jsontext.Value   `json:"report_artifact"`
		Context        reportContext    `json:"report_verification_context"`
		SignatureInput string           `json:"signature_input_b64u"`
		Digest         predicate.Digest `json:"report_digest"`
	} `json:"known_answer"`
	Hostile struct {
		Artifacts    []hostileCase `json:"artifact_cases"`
		Contexts     []hostileCase `json:"context_cases"`
		Construction []hostileCase `json:"construction_cases"`
	} `json:"hostile_mutations"`
}

type hostileCase struct {
	ID        string                  `json:"id"`
	Artifact  jsontext.Value          `json:"artifact"`
	Override  jsontext.Value          `json:"context_override"`
	Snapshot  *program.ReportSnapshot `json:"report_snapshot"`
	Reason    reason.Code             `json:"expected_reason"`
	ErrorCode reason.Code             `json:"expected_error_code"`
}

type reportContext struct {
	TrustedKeys  trustedKeys      `json:"trusted_keys"`
	Now          program.Time     `json:"now"`
	MaxAge       int64            `json:"max_report_age_ms"`
	ID           string           `json:"expected_report_id"`
	RelyingParty string           `json:"expected_relying_party_id"`
	Tenant       string           `json:"expected_tenant_id"`
	Program      string           `json:"expected_program_id"`
	Version      int64            `json:"expected_program_version"`
	Digest       predicate.Digest `json:"expected_program_digest"`
	Subject      string           `json:"expected_subject_id"`
	Audience     string           `json:"expected_audience"`
	Interval     program.Interval `json:"expected_report_interval"`
	State        predicate.Digest `json:"expected_runtime_state_digest"`
	Inventory    predicate.Digest `json:"expected_occurrence_inventory_digest"`
	Marker       predicate.Digest `json:"expected_report_snapshot_marker"`
}

func (c reportContext) verify(artifact []byte) (*program.VerifiedReport, error) {
	return program.VerifyReport(artifact, c.TrustedKeys.pins(), program.ReportScope{
		ID: c.ID, RelyingPartyID: c.RelyingParty, TenantID: c.Tenant, ProgramID: c.Program, ProgramVersion: c.Version,
		ProgramDigest: c.Digest, SubjectID: c.Subject, Audience: c.Audience, Interval: c.Interval,
		RuntimeStateDigest: c.State, InventoryDigest: c.Inventory, SnapshotMarker: c.Marker,
	}, program.Freshness{Now: c.Now.Std(), MaxAge: time.Duration(c.MaxAge) * time.Millisecond})
}

func TestPublishedReports(t *testing.T) {
	vectors := readVectors[reportVectors](t, "bounded-execution-report.v1.json")
	known, hostile := &vectors.Known, vectors.Hostile
	verified := must(program.Verify(known.Program, known.ProgramContext.TrustedKeys.pins(),
		program.Expected{Context: known.ProgramContext.Context, Now: known.ProgramContext.Now.Std()}))
	request := program.ReportRequest{
		ID: known.Input.ID, RelyingPartyID: known.Input.RelyingParty, Interval: known.Input.Interval,
		GeneratedAt: known.Input.GeneratedAt, Program: verified, Snapshot: &known.Input.Snapshot,
	}
	issuer := program.Issuer{ID: known.Input.RelyingParty, KeyID: "key:reference-report-signer"}
	signer := &recordingSigner{Signer: signerFromSeed(reporterSeed)}

	signed := must(program.SignReport(t.Context(), request, issuer, signer))
	if got, want := string(signed.Artifact), string(canonical(known.Report)); got != want {
		t.Errorf("artifact:\n got %s\nwant %s", got, want)
	}
	if base64.RawURLEncoding.EncodeToString(signer.message) != known.SignatureInput {
		t.Errorf("signed %q", signer.message)
	}
	onProgram := must(program.VerifyReportOn(known.Report, known.Context.TrustedKeys.pins(), verified, program.Freshness{Now: known.Context.Now.Std()}))
	for _, digest := range []predicate.Digest{signed.Digest, must(known.Context.verify(known.Report)).Digest, onProgram.Digest} {
		if digest != known.Digest {
			t.Errorf("digest %s, want %s", digest, known.Digest)
		}
	}

	if n := len(hostile.Artifacts) + len(hostile.Contexts) + len(hostile.Construction); n != 5 {
		t.Fatalf("found %d hostile cases", n)
	}
	for _, c := range hostile.Artifacts {
		_, err := known.Context.verify(c.Artifact)
		wantCode(t, err, c.Reason)
	}
	for _, c := range hostile.Contexts {
		context := known.Context
		if err := json.Unmarshal(c.Override, &context); err != nil {
			t.Fatal(err)
		}
		_, err := context.verify(known.Report)
		wantCode(t, err, c.Reason)
	}
	for _, c := range hostile.Construction {
		request.Snapshot = c.Snapshot
		_, err := program.SignReport(t.Context(), request, issuer, signer)
		wantCode(t, err, c.ErrorCode)
	}
}
