package admission_test

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"maps"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
)

const (
	tenant   = "acme"
	subject  = "ci:release"
	audience = "ledger:test"
	// start is 2027-03-01T12:00:00Z.
	start program.Time = 1803902400000
)

var issuer = program.Issuer{ID: "acme-security", KeyID: "authorizer"}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func digest(of string) predicate.Digest { return predicate.DigestOf([]byte(of)) }

func signerNamed(name string) keys.Signer {
	seed := digest(name)
	return must(keys.NewSigner(ed25519.NewKeyFromSeed(seed[:])))
}

func pins() program.Pins {
	return program.Pins{issuer.KeyID: {IssuerID: issuer.ID, Key: signerNamed(issuer.KeyID).Public()}}
}

// policyWith returns a policy whose first key is the authorizer, with the given members.
func policyWith(id string, serial int, members string) *policy.Policy {
	return must(policy.Parse(fmt.Appendf(nil, `{version: 1, name: %s, serial: %d, keys: [
		{id: authorizer, owner: acme-security, public_key: %q, %s},
		{id: spare, owner: acme-security, public_key: %q, roles: [program_authorizer]}]}`,
		id, serial, signerNamed("authorizer").Public().SSH(), members, signerNamed("spare").Public().SSH())))
}

const authorizes = "roles: [program_authorizer]"

func action(name string) program.Action {
	return must(program.ExactAction(map[string]any{"action_type": "tool.call.1", "target": "local", "tool": name, "args": map[string]any{}}))
}

func node(id string, most, cost int64, needs ...program.Dependency) program.Node {
	return program.Node{
		ID: id, Action: action(id), TrustProgramDigest: digest("trust"), MaxOccurrences: most, DependsOn: needs,
		Charges: []program.Charge{{BudgetID: "runs", Amount: cost}},
	}
}

func after(id string, outcomes ...program.State) program.Dependency {
	return program.Dependency{NodeID: id, Outcomes: outcomes}
}

// draft is a program with room to spare: build, then publish.
func draft(id string, from program.Time) *program.Program {
	return &program.Program{
		ID: id, TenantID: tenant, SubjectID: subject, Audience: audience, Version: 1,
		ObjectiveDigest: digest("objective"), PresentationDigest: digest("presentation"), AuthorizationDigest: digest("approval of " + id),
		IssuedAt: from, ValidFrom: from, ExpiresAt: from.Add(24 * time.Hour), MaxTotalOccurrences: 100, MaxConcurrentEffects: 100,
		Budgets: []program.Budget{{ID: "runs", Unit: "run", Limit: 100}},
		Nodes:   []program.Node{node("build", 100, 1), node("publish", 1, 1, after("build", program.Committed))},
	}
}

func sign(p *program.Program) *program.Signed {
	return must(program.Sign(context.Background(), p, issuer, signerNamed(issuer.KeyID)))
}

func nextVersion(old *program.Signed) *program.Program {
	p := *old.Program
	p.Version, p.Supersedes, p.AuthorizationDigest = p.Version+1, &old.Digest, digest("approval after "+old.Digest.String())
	return &p
}

func contextOf(s *program.Signed) program.Context {
	p := s.Program
	return program.Context{ProgramID: p.ID, TenantID: p.TenantID, AuthorizationDigest: p.AuthorizationDigest, Audience: p.Audience}
}

func refOf(s *program.Signed) admission.ProgramRef {
	return admission.ProgramRef{TenantID: s.Program.TenantID, Digest: s.Digest}
}

// uniformBody fills a body with one id, and with the digests that digestOf gives.
func uniformBody(id string, digestOf func(string) predicate.Digest, from, until program.Time) *admission.Body {
	b := &admission.Body{
		TenantID: id, AdmissionID: id, OperationID: id, IdempotencyKey: id, AdmittedAt: from, ExpiresAt: until,
		CAID: "caid:1:x.1:jcs-sha256:" + strings.Repeat("A", 43), ActionDigest: digestOf("action"),
		AuthorizationPolicyDigest: digestOf("trust"), EffectRequestDigest: digestOf("request"), ExecutorAdapterDigest: digestOf("adapter"),
		CandidateManifestDigest: digestOf("manifest"), RuntimeMeasurementDigest: digestOf("runtime"), AssignmentDigest: digestOf("assignment"),
		QualificationPolicyDigest: digestOf("policy"), QualificationStatementDigest: digestOf("statement"),
		TrustConfigurationDigest: digestOf("keys"), ConfigurationDigest: digestOf("configuration"),
		TestResultDigests: []predicate.Digest{digestOf("tests")}, AgentEvaluationDigests: []predicate.Digest{digestOf("evaluation")},
		Provider: admission.Provider{ID: id, AccountID: id, Environment: id},
		Custody: admission.Custody{
			RequestConstruction: admission.ExecutorAdapter, CredentialCustody: admission.ExecutorAdapter,
			EnforcementPlacement: admission.Actuator, EvidenceDigest: digestOf("custody"),
		},
		QualificationStatus: admission.QualificationStatus{AuthorityID: id, HeadDigest: digestOf("head"), ObservedAt: from, ExpiresAt: until},
		Resources:           []admission.Resource{{Kind: admission.KindProviderOperation, ID: id, ReservationID: id, Digest: digestOf("operation"), ExpiresAt: until}},
	}
	for _, role := range admission.Roles() {
		b.Inputs = append(b.Inputs, admission.Input{
			Role: role, ArtifactType: id, Subject: id, VerifierID: id, ValidUntil: until,
			PayloadDigest: digestOf(string(role)), ProfileDigest: digestOf(string(role) + " profile"), TrustConfigurationDigest: digestOf("keys"),
		})
	}
	return b
}

// ordinaryBody expires ten minutes from now.
func ordinaryBody(id string, now program.Time) *admission.Body {
	b := uniformBody(id, digest, now, now.Add(10*time.Minute))
	b.TenantID = tenant
	return b
}

func bodyUnder(s *program.Signed, id string, now program.Time) *admission.Body {
	b := ordinaryBody(id, now)
	b.TenantID = s.Program.TenantID
	b.Input(admission.RoleCandidateManifest).Subject = subject
	b.Input(admission.RoleAuthorization).PayloadDigest = s.Program.AuthorizationDigest
	return b
}

// requestFor uses one id for the occurrence, the admission and the operation.
func requestFor(s *program.Signed, nodeID, id string, now program.Time) (admission.Request, *admission.Body) {
	b := bodyUnder(s, id, now)
	if n := s.Program.Node(nodeID); n != nil && n.Action.Mode == program.Exact {
		b.CAID, b.ActionDigest = n.Action.CAID, n.Action.Digest
	}
	return admission.Request{ProgramDigest: s.Digest, NodeID: nodeID, OccurrenceID: id, Admission: b}, b
}

func resource(kind admission.Kind, id string, b *admission.Body) admission.Resource {
	return admission.Resource{Kind: kind, ID: id, ReservationID: b.AdmissionID, Digest: digest(id), ExpiresAt: b.ExpiresAt}
}

func ownerToken(id string) admission.OwnerToken {
	return admission.OwnerToken("admission-owner:v2:" + digest(id).Hex())
}

func invocationToken(id string) admission.InvocationToken {
	return admission.InvocationToken("admission-invocation:v2:" + digest(id).Hex())
}

func outcome(value program.State) admission.Outcome {
	return admission.Outcome{Value: value, EvidenceDigest: new(digest("receipt"))}
}

func nothingChanged(_ context.Context, s *admission.Snapshot) (admission.Currentness, error) {
	return admission.Unchanged(s), nil
}

// onLedger opens a store whose verdicts do not depend on how busy the machine is.
func onLedger(l *ledger.Ledger) *admission.Store {
	return must(admission.OpenOnLedger(l, admission.Config{Currentness: nothingChanged, MaxCurrentnessAge: admission.LongestMaxAge}))
}

type clock struct{ ms atomic.Int64 }

func (c *clock) now() program.Time       { return program.Time(c.ms.Load()) }
func (c *clock) set(t program.Time)      { c.ms.Store(int64(t)) }
func (c *clock) advance(d time.Duration) { c.ms.Add(d.Milliseconds()) }

func (c *clock) options() ledger.Options {
	return ledger.Options{Clock: func() time.Time { return c.now().Std() }}
}

// A world is an initialised ledger with a clock that only the test moves, and a store on it.
type world struct {
	*testing.T
	*admission.Store
	clock
	ctx    context.Context
	at     ledgertest.Location
	ledger *ledger.Ledger
}

func newWorld(t *testing.T, at ledgertest.Location) *world {
	w := &world{T: t, ctx: t.Context(), at: at}
	w.set(start)
	w.ledger = at.Open(t, w.options())
	must(w.ledger.Init(w.ctx, policyWith("acme", 1, authorizes), audience))
	w.Store = onLedger(w.ledger)
	return w
}

// eachWorld runs a test on both databases, and then checks all that it left behind.
func eachWorld(t *testing.T, test func(*world)) {
	t.Parallel()
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		w := newWorld(t, at)
		test(w)
		requireSound(t, w.ledger)
	})
}

func requireSound(t testing.TB, l *ledger.Ledger) {
	t.Helper()
	for _, v := range violations(l) {
		if v.IsDamage() {
			t.Errorf("violated: %s", v)
		}
	}
	if _, err := l.Check(t.Context(), ledger.CheckOptions{}); err != nil {
		t.Error(err)
	}
}

func violations(l *ledger.Ledger) (all []admission.Violation) {
	if err := admission.Check(context.Background(), l, func(v admission.Violation) { all = append(all, v) }); err != nil {
		panic(err)
	}
	return all
}

// withSources replaces the store by one with pins and sources. Unless the test gives its own, the
// status source says active and the currentness source that nothing has changed.
func (w *world) withSources(config admission.Config) {
	more := config.Pins
	config.Pins = pins()
	maps.Copy(config.Pins, more)
	if config.Status == nil {
		var sequence atomic.Int64
		config.Status = func(_ context.Context, q admission.StatusQuery) (admission.StatusObservation, error) {
			return w.observation(q, program.Active, sequence.Add(1)), nil
		}
	}
	if config.Currentness == nil {
		config.Currentness, config.MaxCurrentnessAge = nothingChanged, admission.LongestMaxAge
	}
	w.Store = must(admission.Open(w.ledger, config))
}

func (w *world) observation(q admission.StatusQuery, status program.Status, sequence int64) admission.StatusObservation {
	return admission.StatusObservation{
		Format: admission.StatusFormat, StatusQuery: q, Status: status, Sequence: sequence, ObservedAt: w.now(), ExpiresAt: w.now().Add(time.Hour),
	}
}

func (w *world) register(p *program.Program) *program.Signed {
	s := sign(p)
	must(w.Register(w.ctx, s.Artifact, contextOf(s)))
	return s
}

func (w *world) activate(p *program.Program) *program.Signed {
	s := w.register(p)
	must(w.SetStatus(w.ctx, refOf(s), program.Active, ""))
	return s
}

func (w *world) supersede(s *program.Signed) error {
	return failure(w.Supersede(w.ctx, s.Artifact, contextOf(s)))
}

func (w *world) reserve(s *program.Signed, nodeID, id string) (*admission.Grant, error) {
	request, _ := requestFor(s, nodeID, id, w.now())
	return w.Reserve(w.ctx, request)
}

func (w *world) begin(s *program.Signed, nodeID, id string) *admission.Grant {
	return must(w.Begin(w.ctx, must(w.reserve(s, nodeID, id)).Claim))
}

func (w *world) record(id string) *admission.Record {
	return must(w.Record(w.ctx, admission.Ref{TenantID: tenant, AdmissionID: id}))
}

func (w *world) progress(s *program.Signed) *admission.Progress {
	return must(w.Program(w.ctx, refOf(s)))
}

func (w *world) log() (records []*ledger.Record) {
	w.Helper()
	w.want("", w.ledger.View(w.ctx, func(tx *ledger.Tx) error {
		for record, err := range tx.Records(ledger.Filter{Kind: ledger.KindProgram}) {
			records = append(records, must(record, err))
		}
		return nil
	}))
	return records
}

func (w *world) lastLogged() *ledger.Record {
	records := w.log()
	return records[len(records)-1]
}

func failure[T any](_ T, err error) error { return err }

func codeOf(err error) reason.Code {
	if err == nil {
		return ""
	}
	return reason.Of(err).Code
}

// want requires an error to have a code. The empty code is success.
func (w *world) want(code reason.Code, err error) {
	w.Helper()
	if codeOf(err) != code {
		w.Fatalf("got %q (%v), want %q", codeOf(err), err, code)
	}
}

func (w *world) wantDrawn(s *program.Signed, reserved, consumed int64) {
	w.Helper()
	if b := w.progress(s).State.Budgets[0]; b.Reserved != reserved || b.Consumed != consumed {
		w.Fatalf("%d reserved and %d consumed, want %d and %d", b.Reserved, b.Consumed, reserved, consumed)
	}
}

func (w *world) wantRecord(id string, state program.State, why string) {
	w.Helper()
	r, got := w.record(id), ""
	if r.RefusalReason != nil {
		got = *r.RefusalReason
	}
	if r.State != state || got != why {
		w.Fatalf("%s is %s (%q), want %s (%q)", id, r.State, got, state, why)
	}
}

// report builds a report that ends at a given time, and verifies it.
func report(ctx context.Context, store *admission.Store, s *program.Signed, end program.Time) (*program.VerifiedReport, error) {
	verified := must(program.Authenticate(s.Artifact, pins()))
	snapshot, err := store.ReportSnapshot(ctx, refOf(s))
	if err != nil {
		return nil, err
	}
	signed, err := program.SignReport(ctx, program.ReportRequest{
		ID: "report", RelyingPartyID: issuer.ID, Program: verified, Snapshot: snapshot,
		Interval: program.Interval{Start: s.Program.ValidFrom - 1, End: end}, GeneratedAt: end,
	}, issuer, signerNamed(issuer.KeyID))
	if err != nil {
		return nil, err
	}
	return program.VerifyReportOn(signed.Artifact, pins(), verified, program.Freshness{Now: end.Std()})
}
