package admission_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/fluxseal/fluxseal/internal/strictjson"
	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
)

type vectors struct {
	Syntax struct {
		Fixtures map[string]jsontext.Value `json:"fixtures"`
	} `json:"syntax"`
	Runtime struct {
		Configurations map[string]struct {
			Clock    program.Time   `json:"clock"`
			Policy   jsontext.Value `json:"execution_program_verification_policy"`
			MaxAgeMS int            `json:"max_execution_program_status_age_ms"`
		} `json:"store_configurations"`
		Binding struct {
			Fixtures []struct {
				Input    admission.Binding  `json:"input"`
				Resource admission.Resource `json:"resource"`
			} `json:"fixtures"`
		} `json:"admission_binding"`
		Traces []struct {
			ID            string `json:"id"`
			Configuration string `json:"store_configuration_ref"`
			Steps         []struct {
				Operation traceStep      `json:"operation"`
				Expect    jsontext.Value `json:"expect"`
			} `json:"steps"`
		} `json:"traces"`
	} `json:"runtime"`
}

type traceStep struct {
	Op            string                      `json:"op"`
	Program       string                      `json:"program_ref"`
	Successor     string                      `json:"successor_program_ref"`
	Context       program.Context             `json:"context"`
	NodeID        string                      `json:"node_id"`
	OccurrenceID  string                      `json:"occurrence_id"`
	Sketch        sketch                      `json:"admission"`
	Outcome       program.State               `json:"outcome"`
	Relation      admission.Relation          `json:"value"`
	AdmissionID   string                      `json:"admission_id"`
	TenantID      string                      `json:"tenant_id"`
	Authorization predicate.Digest            `json:"authorization_digest"`
	Observation   admission.StatusObservation `json:"observation"`
	Now           program.Time                `json:"now"`
}

type sketch struct {
	Form               string               `json:"admission_form"`
	TenantID           string               `json:"tenant_id"`
	SubjectID          string               `json:"subject_id"`
	Authorization      predicate.Digest     `json:"authorization_digest"`
	CAID               string               `json:"caid"`
	ActionDigest       predicate.Digest     `json:"action_digest"`
	Policy             predicate.Digest     `json:"authorization_policy_digest"`
	TrustEpoch         int64                `json:"trust_epoch"`
	TrustConfiguration predicate.Digest     `json:"trust_configuration_digest"`
	ExpiresAt          program.Time         `json:"expires_at"`
	Resources          []admission.Resource `json:"execution_program_resources"`
	Evidence           jsontext.Value       `json:"action_match_evidence"`
	Verification       *admission.Match     `json:"action_match_verification"`
	Sealed             []struct {
		admission.Input
		SubjectID string `json:"subject_id"`
	} `json:"sealed_evidence"`
}

func readVectors(t *testing.T) *vectors {
	v := new(vectors)
	if err := json.Unmarshal(testenv.ReadShared(t, "published/ep/bounded-execution-program.v1.json"), v); err != nil {
		t.Fatal(err)
	}
	return v
}

func TestPublishedBindings(t *testing.T) {
	fixtures := readVectors(t).Runtime.Binding.Fixtures
	if len(fixtures) != 4 {
		t.Fatalf("%d bindings, want 4", len(fixtures))
	}
	for _, f := range fixtures {
		if got := must(f.Input.Resource()); got != f.Resource {
			t.Errorf("got %+v, want %+v", got, f.Resource)
		}
	}
}

func zeroDigest(string) predicate.Digest { return predicate.Digest{} }

func instant(s string) program.Time { return must(program.ParseAdmissionTime(s)) }

func TestKnownAnswer(t *testing.T) {
	eachWorld(t, func(w *world) {
		w.set(instant("2026-01-01T00:00:00Z"))
		body := uniformBody("x", zeroDigest, w.now(), w.now().Add(time.Hour))
		g := must(w.ReserveOrdinary(w.ctx, body, admission.OwnerToken("admission-owner:v2:"+strings.Repeat("A", 32))))
		for want, got := range map[string]predicate.Digest{
			"4b2244f0636a19b1acf8792a7295861283863d8684d190ed8c1ce4fffcab1d87": g.Snapshot.Digest(),
			"36ceee0aab2bb08d9a34a51838549a78909ec745c8e8b8a6c0c2221a5d63621c": g.Record.OwnerDigest,
			"c833ede2c89b182cdc6184bc0cc320a023743b7a1401d184834cb6c3d45e43fb": must(w.Record(w.ctx, g.Claim.Ref)).Digest,
			"a757e152d675ef2a897cfb9172a20871b486e8444cab87cc1997875e8fc1a4cd": must(w.Journal(w.ctx, g.Claim.Ref))[0].Digest,
		} {
			if got.Hex() != want {
				w.Errorf("got %s, want %s", got, want)
			}
		}
	})
}

func TestPublishedTraces(t *testing.T) {
	t.Parallel()
	v := readVectors(t)
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		steps := 0
		for _, trace := range v.Runtime.Traces {
			r := newReplay(t, v, trace.Configuration, at.Another(t))
			for i, step := range trace.Steps {
				result := r.perform(step.Operation, fmt.Sprintf("trace:%s:%d", trace.ID, i+1))
				got := must(strictjson.Canonical(object{"result": result, "state": r.state(), "store_invariants": r.invariants()}))
				if want := must(strictjson.Canonical(step.Expect)); string(got) != string(want) {
					t.Fatalf("%s, step %d:\n got %s\nwant %s", trace.ID, i+1, got, want)
				}
				steps++
			}
			r.ledger.Close()
		}
		if len(v.Runtime.Traces) != 17 || steps != 109 {
			t.Errorf("%d traces and %d steps, want 17 and 109", len(v.Runtime.Traces), steps)
		}
	})
}

type object = map[string]any

// A replay is one trace's store, and the stand-ins for its sources.
type replay struct {
	clock
	ctx      context.Context
	vectors  *vectors
	ledger   *ledger.Ledger
	store    *admission.Store
	programs map[string]*program.Signed

	began    program.Time
	forced   map[predicate.Digest]admission.StatusObservation
	answered map[predicate.Digest]admission.StatusObservation
	match    *admission.Match
	grants   map[string]*admission.Grant
	ordinary map[string]admission.Ref
}

func newReplay(t *testing.T, v *vectors, configuration string, at ledgertest.Location) *replay {
	c := v.Runtime.Configurations[configuration]
	r := &replay{
		ctx: t.Context(), vectors: v, began: c.Clock, programs: map[string]*program.Signed{},
		forced: map[predicate.Digest]admission.StatusObservation{}, answered: map[predicate.Digest]admission.StatusObservation{},
		grants: map[string]*admission.Grant{}, ordinary: map[string]admission.Ref{},
	}
	r.set(c.Clock)
	r.ledger = at.Open(t, r.options())
	r.store = must(admission.Open(r.ledger, admission.Config{
		Pins: must(program.ParseStorePolicy(c.Policy)), Status: r.status, MaxStatusAge: time.Duration(c.MaxAgeMS) * time.Millisecond,
		Currentness: nothingChanged, MaxCurrentnessAge: admission.LongestMaxAge,
		ActionMatch: func(context.Context, admission.MatchQuery) (admission.Match, error) {
			if r.match == nil {
				return admission.Match{}, errors.New("no verification")
			}
			return *r.match, nil
		},
	}))
	return r
}

func (r *replay) status(_ context.Context, q admission.StatusQuery) (admission.StatusObservation, error) {
	if o, ok := r.forced[q.ProgramDigest]; ok {
		return o, nil
	}
	o, ok := r.answered[q.ProgramDigest]
	if !ok {
		o = admission.StatusObservation{Format: admission.StatusFormat, StatusQuery: q, Status: program.Active, ObservedAt: r.began}
		for _, s := range r.programs {
			if s.Digest == q.ProgramDigest {
				o.ExpiresAt = s.Program.ExpiresAt
			}
		}
	}
	if o.ObservedAt != r.now() {
		o.Sequence, o.ObservedAt, o.ExpiresAt = o.Sequence+1, r.now(), r.now().Add(time.Hour)
	}
	r.answered[q.ProgramDigest] = o
	return o, nil
}

func (r *replay) fixture(name string) *program.Signed {
	r.programs[name] = must(program.ParseUnverified(r.vectors.Syntax.Fixtures[name]))
	return r.programs[name]
}

func (r *replay) perform(step traceStep, id string) object {
	result, name := object{}, step.Program+" "+step.OccurrenceID+step.AdmissionID
	held := r.grants[name]
	var grant *admission.Grant
	var evidence *predicate.Digest
	if step.Outcome != program.Indeterminate && step.Relation != admission.RelationIndeterminate {
		evidence = new(digest("evidence"))
	}
	// The claim is made afresh from the record, as another process would have to.
	claim := func() admission.Claim {
		return must(r.store.Record(r.ctx, held.Claim.Ref)).Claim(held.Claim.OwnerToken)
	}
	var err error
	switch step.Op {
	case "register":
		_, err = r.store.Register(r.ctx, r.fixture(step.Program).Artifact, step.Context)
	case "supersede":
		_, err = r.store.Supersede(r.ctx, r.fixture(step.Successor).Artifact, step.Context)
	case "reserve":
		if grant, err = r.store.Reserve(r.ctx, r.request(step, id)); err == nil {
			result["execution_program_binding"] = bindingOf(grant.Snapshot)
		}
	case "begin":
		grant, err = r.store.Begin(r.ctx, claim())
	case "ordinary_begin":
		grant, err = r.store.BeginOrdinary(r.ctx, claim())
	case "release":
		_, err = r.store.Release(r.ctx, claim(), "")
	case "provider_outcome":
		_, err = r.store.RecordOutcome(r.ctx, claim(), held.InvocationToken, admission.Outcome{Value: step.Outcome, EvidenceDigest: evidence})
	case "effect_relation":
		relation := admission.Observation[admission.Relation]{Value: step.Relation, EvidenceDigest: evidence}
		_, err = r.store.RecordEffectRelation(r.ctx, claim(), held.InvocationToken, relation)
	case "ordinary_reserve":
		b := traceBody(id, step.TenantID, step.Authorization, instant("2026-07-29T20:45:00Z"))
		b.AdmissionID = step.AdmissionID
		if grant, err = r.store.ReserveOrdinary(r.ctx, b, ""); err == nil {
			r.ordinary[step.AdmissionID] = grant.Claim.Ref
		}
	case "ordinary_release":
		_, err = r.store.ReleaseOrdinary(r.ctx, claim(), "")
	case "set_store_clock":
		r.set(step.Now)
	case "set_status_observation":
		r.forced[r.fixture(step.Program).Digest] = step.Observation
	default:
		panic("unknown operation " + step.Op)
	}
	r.grants[name] = cmp.Or(grant, held)
	if result["ok"] = err == nil; err != nil {
		result["reason"] = codeOf(err)
	}
	return result
}

func traceBody(id, tenantID string, authorization predicate.Digest, expiresAt program.Time) *admission.Body {
	b := uniformBody("x", zeroDigest, instant("2026-07-29T20:15:00Z"), instant("2026-07-29T21:30:00Z"))
	b.TenantID, b.AdmissionID, b.OperationID, b.ExpiresAt = tenantID, "admission:"+id, "operation:"+id, expiresAt
	b.Resources[0].ID = b.OperationID
	b.Input(admission.RoleAuthorization).PayloadDigest = authorization
	return b
}

func (r *replay) request(step traceStep, id string) admission.Request {
	s := step.Sketch
	b := traceBody(id, s.TenantID, s.Authorization, s.ExpiresAt)
	b.CAID, b.ActionDigest, b.AuthorizationPolicyDigest = s.CAID, s.ActionDigest, s.Policy
	b.TrustEpoch, b.TrustConfigurationDigest = s.TrustEpoch, s.TrustConfiguration
	b.Input(admission.RoleCandidateManifest).Subject = s.SubjectID
	for _, sealed := range s.Sealed {
		aeb := b.Input(admission.RoleAEB)
		sealed.Subject, sealed.ArtifactType, sealed.ValidUntil = sealed.SubjectID, aeb.ArtifactType, aeb.ValidUntil
		*aeb = sealed.Input
	}
	for _, binding := range s.Resources {
		if b.Resources = append(b.Resources, binding); binding.ExpiresAt < b.ExpiresAt {
			b.ExpiresAt = binding.ExpiresAt - 1
		}
	}
	if r.match = s.Verification; r.match != nil {
		r.match.OperationID = b.OperationID
	}
	request := admission.Request{
		ProgramDigest: r.fixture(step.Program).Digest, NodeID: step.NodeID, OccurrenceID: step.OccurrenceID, Admission: b, ActionMatchEvidence: s.Evidence,
	}
	if s.Form == "snapshot" {
		request.Admission = must(b.Seal())
	}
	return request
}

func bindingOf(s *admission.Snapshot) admission.Resource {
	resources := s.Body().Resources
	return resources[slices.IndexFunc(resources, func(r admission.Resource) bool { return r.Kind == admission.KindProgram })]
}

func (r *replay) state() object {
	var programs, occurrences, claims, ordinary []object
	names := map[predicate.Digest]string{}
	for _, name := range slices.Sorted(maps.Keys(r.programs)) {
		ref := refOf(r.programs[name])
		progress, err := r.store.Program(r.ctx, ref)
		if reason.Is(err, admission.ProgramNotFound) {
			continue
		}
		names[ref.Digest] = name
		state := must(progress, err).State
		var counts []object
		for _, n := range progress.Nodes {
			counts = append(counts, object{"node_id": n.ID, "count": n.Used()})
		}
		programs = append(programs, object{
			"program_ref": name, "status": state.Status, "status_sequence": state.StatusSequence,
			"total_occurrences": state.TotalOccurrences, "node_occurrence_counts": counts, "budgets": state.Budgets,
		})
		occurrences = append(occurrences, r.occurrences(name, ref)...)
	}
	for _, fence := range must(r.store.Fences(r.ctx)) {
		claims = append(claims, object{"tenant_id": fence.TenantID, "authorization_digest": fence.Authorization, "program_ref": names[fence.Program]})
	}
	for _, id := range slices.Sorted(maps.Keys(r.ordinary)) {
		record := must(r.store.Record(r.ctx, r.ordinary[id]))
		authorization := must(r.store.Snapshot(r.ctx, record.SnapshotDigest)).Body().Input(admission.RoleAuthorization).PayloadDigest
		ordinary = append(ordinary, object{"admission_id": id, "tenant_id": record.TenantID, "authorization_digest": authorization, "execution_right": record.Right})
	}
	return object{"programs": programs, "occurrences": occurrences, "authorization_claims": claims, "ordinary_admissions": ordinary}
}

func (r *replay) occurrences(name string, ref admission.ProgramRef) (all []object) {
	listed := must(r.store.ReportSnapshot(r.ctx, ref)).Occurrences
	slices.SortFunc(listed, func(a, b program.Occurrence) int { return cmp.Compare(a.ID, b.ID) })
	for _, o := range listed {
		var relation *admission.Relation
		if seen := must(r.store.Record(r.ctx, admission.Ref{TenantID: o.TenantID, AdmissionID: o.AdmissionID})).EffectRelation; seen != nil {
			relation = &seen.Value
		}
		all = append(all, object{
			"program_ref": name, "node_id": o.NodeID, "occurrence_id": o.ID, "state": o.State,
			"effect_relation": relation, "admission_binding": bindingOf(must(r.store.Snapshot(r.ctx, o.SnapshotDigest))),
		})
	}
	return all
}

func (r *replay) invariants() object {
	var found []string
	for _, v := range violations(r.ledger) {
		found = append(found, v.String())
	}
	return object{"ok": found == nil, "violations": found}
}
