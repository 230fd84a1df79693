package admission_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
)

func TestOwnerChecks(t *testing.T) {
	eachWorld(t, func(w *world) {
		s := w.activate(draft("release", start))
		good := must(w.reserve(s, "build", "a")).Claim
		token := admission.NewInvocationToken()
		for _, call := range []func(admission.Claim) error{
			func(c admission.Claim) error { return failure(w.Begin(w.ctx, c)) },
			func(c admission.Claim) error { return failure(w.Release(w.ctx, c, "")) },
			func(c admission.Claim) error { return failure(w.Expire(w.ctx, c)) },
			func(c admission.Claim) error {
				return failure(w.RecordOutcome(w.ctx, c, token, outcome(program.Committed)))
			},
			func(c admission.Claim) error { return failure(w.SupersedeOrdinary(w.ctx, c, ordinaryBody("b", start))) },
		} {
			// Each fault is added to the last, and decides ahead of it.
			c := good
			c.OwnerToken = admission.NewOwnerToken()
			w.want(admission.OwnerConflict, call(c))
			c.Revision++
			w.want(admission.RevisionConflict, call(c))
			c.TenantID = "another"
			w.want(admission.NotFound, call(c))
			c.OwnerToken = c.OwnerToken[:50]
			w.want(admission.InvalidOwnerToken, call(c))
			c.AdmissionID = "a b"
			w.want(admission.InvalidIdentifier, call(c))
		}
		w.want(admission.InvalidInvocationToken, failure(w.BeginPrepared(w.ctx, good, admission.InvocationToken(good.OwnerToken))))
		for _, malformed := range []admission.InvocationToken{admission.InvocationToken(digest("no prefix").Hex()), token + "=", token + admission.InvocationToken(strings.Repeat("A", 86))} {
			w.want(admission.InvalidInvocationToken, failure(w.BeginPrepared(w.ctx, good, malformed)))
		}
		w.want(admission.InvocationTokenConflict, failure(w.RecordOutcome(w.ctx, good, token, outcome(program.Committed))))

		var saved admission.Claim
		w.want("", json.Unmarshal(must(json.Marshal(good)), &saved))
		begun := must(onLedger(w.at.Open(w, w.options())).BeginPrepared(w.ctx, saved, token))
		w.want(admission.RevisionConflict, failure(w.Begin(w.ctx, good)))
		w.want(admission.StateConflict, failure(w.Begin(w.ctx, begun.Claim)))
		for _, wrong := range []admission.InvocationToken{"", "malformed", admission.NewInvocationToken()} {
			w.want(admission.InvocationTokenConflict, failure(w.RecordOutcome(w.ctx, begun.Claim, wrong, outcome(program.Committed))))
		}
		w.want("", failure(w.RecordOutcome(w.ctx, begun.Claim, token, outcome(program.Committed))))
	})
}

func TestWhatIsUnknownOrMisnamedIsRefused(t *testing.T) {
	eachWorld(t, func(w *world) {
		s, misnamed := w.activate(draft("release", start)), admission.Ref{TenantID: tenant, AdmissionID: "a b"}
		w.want(admission.NotFound, failure(w.RecordOfOperation(w.ctx, tenant, "a")))
		w.want(admission.NotFound, failure(w.Occurrence(w.ctx, refOf(s), "a")))
		w.want(admission.NotFound, failure(w.Snapshot(w.ctx, digest("a"))))
		w.want(admission.InvalidIdentifier, failure(w.Reap(w.ctx, misnamed, 0)))
		w.want(admission.InvalidIdentifier, failure(w.Abandon(w.ctx, misnamed, "gone")))
	})
}

func TestEachPathServesItsOwn(t *testing.T) {
	eachWorld(t, func(w *world) {
		linked := must(w.reserve(w.activate(draft("release", start)), "build", "a")).Claim
		ordinary := must(w.ReserveOrdinary(w.ctx, ordinaryBody("b", start), "")).Claim
		for _, err := range []error{
			failure(w.BeginOrdinary(w.ctx, linked)), failure(w.ReleaseOrdinary(w.ctx, linked, "")), failure(w.ExpireOrdinary(w.ctx, linked)),
			failure(w.SupersedeOrdinary(w.ctx, linked, ordinaryBody("c", start))),
			failure(w.Begin(w.ctx, ordinary)), failure(w.Release(w.ctx, ordinary, "")), failure(w.Expire(w.ctx, ordinary)),
		} {
			w.want(admission.ProgramRequired, err)
		}
		w.want(admission.InvalidIdentifier, failure(w.Release(w.ctx, linked, "not an id")))
		must(w.Release(w.ctx, linked, ""))
		must(w.ReleaseOrdinary(w.ctx, ordinary, ""))
		w.wantRecord("a", program.Released, "program_released_before_invocation")
		w.wantRecord("b", program.Released, "released_before_invocation")
	})
}

func TestExpireAndReap(t *testing.T) {
	eachWorld(t, func(w *world) {
		s := w.activate(draft("release", start))
		a, b := must(w.reserve(s, "build", "a")).Claim, must(w.reserve(s, "build", "b")).Claim
		must(w.reserve(s, "build", "c"))
		begun := w.begin(s, "build", "d").Claim
		ordinary := must(w.ReserveOrdinary(w.ctx, ordinaryBody("e", start), "")).Claim

		w.advance(10*time.Minute - time.Millisecond)
		w.want(admission.StateConflict, failure(w.Expire(w.ctx, a)))
		w.want(admission.StateConflict, failure(w.Reap(w.ctx, b.Ref, 0)))
		must(w.reserve(s, "build", "young"))
		w.advance(time.Millisecond)
		w.want(admission.Expired, failure(w.Begin(w.ctx, a)))
		late, _ := requestFor(s, "build", "late", start)
		w.want(admission.Expired, failure(w.Reserve(w.ctx, late)))
		w.wantDrawn(s, 4, 1)
		if found := violations(w.ledger); len(found) != 4 || found[0].String() != `["acme","a"]:reserved_past_expiry` {
			w.Errorf("found %v", found)
		}

		must(w.Expire(w.ctx, a))
		must(w.ExpireOrdinary(w.ctx, ordinary))
		w.want(admission.RevisionConflict, failure(w.Reap(w.ctx, b.Ref, 1)))
		must(w.Reap(w.ctx, b.Ref, 0))
		w.want(admission.StateConflict, failure(w.Reap(w.ctx, b.Ref, 1)))
		w.want(admission.StateConflict, failure(w.Reap(w.ctx, begun.Ref, 1)))
		if n := must(w.ReapExpired(w.ctx, refOf(s))); n != 1 {
			w.Errorf("reaped %d, want 1", n)
		}
		w.wantRecord("a", admission.StateExpired, "admission_expired")
		w.wantRecord("b", admission.StateExpired, "abandoned_before_invocation")
		w.wantDrawn(s, 1, 1)
		if o := must(w.Occurrence(w.ctx, refOf(s), "c")); o.State != program.Released || o.UpdatedAt != w.now() {
			w.Errorf("the reaped occurrence is %+v", o)
		}
		if open := must(w.Unfinished(w.ctx, refOf(s))); len(open) != 2 || open[0].ID != "d" || open[1].ID != "young" {
			w.Errorf("unfinished: %+v", open)
		}

		// None of the three ids is freed.
		request, body := requestFor(s, "build", "a", w.now())
		w.want(admission.OccurrenceConflict, failure(w.Reserve(w.ctx, request)))
		request.OccurrenceID = "again"
		w.want(admission.Exists, failure(w.Reserve(w.ctx, request)))
		body.AdmissionID = "again"
		w.want(admission.OperationExists, failure(w.Reserve(w.ctx, request)))
		body.OperationID = "again"
		w.want("", failure(w.Reserve(w.ctx, request)))
	})
}

func TestRecoverAndReconcile(t *testing.T) {
	eachWorld(t, func(w *world) {
		p := draft("release", start)
		p.MaxConcurrentEffects = 1
		s := w.activate(p)
		crashed, waiting := w.begin(s, "build", "a"), must(w.reserve(s, "build", "b")).Claim
		ref, owner := crashed.Claim.Ref, crashed.Claim.OwnerToken
		w.want(admission.StateConflict, failure(w.Recover(w.ctx, waiting.Ref, waiting.OwnerToken, "")))
		w.want(admission.OwnerConflict, failure(w.Recover(w.ctx, ref, waiting.OwnerToken, "")))
		g := must(w.Recover(w.ctx, ref, owner, invocationToken("prepared")))
		w.want(admission.StateConflict, failure(w.Recover(w.ctx, ref, owner, "")))
		w.want(admission.ConcurrencyExhausted, failure(w.Begin(w.ctx, waiting)))
		w.want(admission.InvocationTokenConflict, failure(w.RecordOutcome(w.ctx, g.Claim, crashed.InvocationToken, outcome(program.Committed))))

		say := func(code reason.Code, o admission.Outcome) {
			w.Helper()
			w.want(code, failure(w.RecordOutcome(w.ctx, w.record("a").Claim(owner), invocationToken("prepared"), o)))
		}
		relate := func(code reason.Code, value admission.Relation) {
			w.Helper()
			o := admission.Observation[admission.Relation]{Value: value, EvidenceDigest: new(digest("diff"))}
			w.want(code, failure(w.RecordEffectRelation(w.ctx, w.record("a").Claim(owner), invocationToken("prepared"), o)))
		}
		say(admission.InvalidOutcome, outcome(program.Released))
		say(admission.InvalidInstant, admission.Outcome{Value: program.Indeterminate, ObservedAt: 1 << 50})
		say(admission.EvidenceRequired, admission.Outcome{Value: program.Committed})
		say("", admission.Outcome{Value: program.Indeterminate})
		relate("", admission.RelationIndeterminate)
		say("", outcome(program.Committed))
		say("", outcome(program.Committed))
		say(admission.OutcomeConflict, outcome(program.ProvenNotCommitted))
		say(admission.OutcomeConflict, outcome(program.Indeterminate))
		say(admission.OutcomeConflict, admission.Outcome{Value: program.Committed, EvidenceDigest: new(digest("another receipt"))})
		w.advance(time.Second)
		relate(admission.InvalidEffectRelation, "COMMITTED")
		relate("", admission.Diverged)
		relate(admission.OutcomeConflict, admission.ObservedAsRequested)

		w.wantRecord("a", program.Committed, "ambiguous_provider_entry")
		if counts := w.progress(s).Counts; counts != (admission.Counts{Reserved: 1, Committed: 1}) {
			w.Errorf("counts: %+v", counts)
		}
		if o := must(w.Occurrence(w.ctx, refOf(s), "a")); o.UpdatedAt != start {
			w.Error("an effect relation touched the occurrence")
		}
		w.want("", failure(w.Begin(w.ctx, waiting)))
		checkHistory(w, ref, "RESERVED INVOKING RECOVERED_INDETERMINATE PROVIDER_OUTCOME EFFECT_RELATION PROVIDER_OUTCOME PROVIDER_OUTCOME EFFECT_RELATION")
	})
}

// checkHistory recomputes the digests of a record and its journal from their generic JSON.
func checkHistory(w *world, ref admission.Ref, wantEvents string) {
	journal, record := must(w.Journal(w.ctx, ref)), must(w.Record(w.ctx, ref))
	var events []string
	for _, entry := range journal {
		events = append(events, string(entry.Event))
	}
	if broken := admission.CheckJournal(journal); broken != nil || strings.Join(events, " ") != wantEvents {
		w.Errorf("the journal is %v, with the faults %v", events, broken)
	}
	var members object
	w.want("", json.Unmarshal(must(json.Marshal(record)), &members))
	delete(members, "record_digest")
	if want := must(program.DomainDigest("EP-GATE-ADMISSION-RECORD-v2:DIGEST", members)); len(members) != 20 || journal[len(journal)-1].RecordDigest != want {
		w.Errorf("the journal does not end at the record %v", members)
	}
	cut := slices.Delete(slices.Clone(journal[:3]), 1, 2)
	cut[0].Event = admission.EventReleased
	if broken := admission.CheckJournal(cut); !slices.Equal(broken, []admission.Invariant{"digest_mismatch", "sequence_mismatch", "predecessor_mismatch"}) {
		w.Errorf("an edited journal has the faults %v", broken)
	}
}

func TestOperatorNeedsNoToken(t *testing.T) {
	eachWorld(t, func(w *world) {
		s := w.activate(draft("release", start))
		lost, dead := w.begin(s, "build", "a"), must(w.reserve(s, "build", "b")).Claim
		ref := lost.Claim.Ref
		w.want(admission.RightConsumed, failure(w.Abandon(w.ctx, ref, "")))
		w.want(admission.StateConflict, failure(w.Reconcile(w.ctx, dead.Ref, program.Committed, nil, "seen")))
		w.want(admission.InvalidOutcome, failure(w.Reconcile(w.ctx, ref, program.Indeterminate, nil, "seen")))
		w.want(admission.EvidenceRequired, failure(w.Reconcile(w.ctx, ref, program.Committed, nil, " ")))

		must(w.Reconcile(w.ctx, ref, program.Committed, []byte("the registry's page"), "looked it up"))
		logged := w.lastLogged()
		if detail := string(logged.Detail); !strings.Contains(detail, `"without_tokens":true,"note":"looked it up"`) || logged.Verdict != ledger.Pass {
			w.Errorf("logged %+v, %s", logged, detail)
		}
		w.want("", w.ledger.View(w.ctx, func(tx *ledger.Tx) error {
			if kept := must(tx.Evidence(logged.Evidence[0])); string(kept) != "the registry's page" {
				w.Errorf("kept %q", kept)
			}
			return nil
		}))
		w.want(admission.OutcomeConflict, failure(w.Reconcile(w.ctx, ref, program.ProvenNotCommitted, nil, "second thoughts")))
		w.want(admission.RevisionConflict, failure(w.RecordOutcome(w.ctx, lost.Claim, lost.InvocationToken, outcome(program.ProvenNotCommitted))))

		must(w.Abandon(w.ctx, dead.Ref, "its runner is gone"))
		w.want(admission.RevisionConflict, failure(w.Begin(w.ctx, dead)))
		w.wantDrawn(s, 0, 1)
	})
}

func TestEveryDecisionIsLoggedOnce(t *testing.T) {
	eachWorld(t, func(w *world) {
		s := w.activate(draft("release", start))
		early, _ := requestFor(s, "publish", "early", start)
		w.want(admission.NodeUnreachable, w.CheckReserve(w.ctx, early))
		w.want(admission.NodeUnreachable, failure(w.Reserve(w.ctx, early)))
		w.want(admission.InvalidIdentifier, failure(w.reserve(s, "not an id", "a")))
		w.want(admission.InvalidSnapshot, failure(w.Reserve(w.ctx, admission.Request{})))
		request, _ := requestFor(s, "build", "a", start)
		w.want("", w.CheckReserve(w.ctx, request))
		g := w.begin(s, "build", "a")
		must(w.RecordOutcome(w.ctx, g.Claim, g.InvocationToken, outcome(program.Committed)))

		var got []string
		for _, record := range w.log() {
			got = append(got, record.Action+":"+string(record.Reason))
			text := string(must(json.Marshal(record)))
			if record.Audit.Verdict.Permits() != (record.Reason == "") || !slices.Contains(record.Digests, s.Digest) || strings.Contains(text, ":v2:") {
				w.Errorf("logged %s", text)
			}
		}
		if want := "register: activate: reserve:program_node_unreachable reserve: begin: outcome:"; strings.Join(got, " ") != want {
			w.Errorf("logged %v", got)
		}
		if signers := w.log()[0].Signers; len(signers) != 1 || signers[0].Fingerprint != signerNamed(issuer.KeyID).Public().Fingerprint() {
			w.Errorf("the registration names the signers %+v", signers)
		}
		if artefact, _ := w.lastLogged().Audit.ArtefactDigest(); artefact != g.Snapshot.Digest() {
			w.Errorf("the audit record is about %s", artefact)
		}
	})
}

func TestRulesShareTheTransaction(t *testing.T) {
	eachWorld(t, func(w *world) {
		s := w.activate(draft("release", start))
		var seen []string
		w.Store = w.WithRule(func(tx *ledger.Tx, t *admission.Transition) error {
			seen = append(seen, string(t.From)+">"+string(t.Occurrence.State))
			key := "busy/" + t.Occurrence.NodeID
			switch {
			case t.Event == admission.EventInvoking && must(tx.Get(key)) != nil:
				return reason.Refuse("busy", "one at a time")
			case t.Event == admission.EventInvoking:
				tx.Put(key, []byte(t.Occurrence.ID))
			case t.Occurrence.State.IsTerminal():
				tx.Delete(key)
				t.Notes["freed"] = key
			}
			return nil
		})
		first, second := w.begin(s, "build", "a"), must(w.reserve(s, "build", "b")).Claim
		w.want("busy", failure(w.Begin(w.ctx, second)))
		w.wantDrawn(s, 1, 1)
		must(w.Reconcile(w.ctx, first.Claim.Ref, program.Committed, nil, "done"))
		if detail := string(w.lastLogged().Detail); !strings.Contains(detail, `"notes":{"freed":"busy/build"}`) {
			w.Errorf("logged %s", detail)
		}
		if want := ">RESERVED RESERVED>INVOKING >RESERVED RESERVED>INVOKING INVOKING>COMMITTED"; strings.Join(seen, " ") != want {
			w.Errorf("the rule saw %v", seen)
		}

		// A failure in a later rule takes back what an earlier one wrote.
		failing := w.WithRule(func(*ledger.Tx, *admission.Transition) error { return reason.CannotCheck("broken", "no verdict") })
		w.want("broken", failure(failing.Begin(w.ctx, second)))
		w.want("", failure(w.Begin(w.ctx, second)))
	})
}

func TestReportsSurviveExpiryAndAClockThatStepsBack(t *testing.T) {
	eachWorld(t, func(w *world) {
		w.advance(time.Minute)
		s := w.activate(draft("release", start))
		w.advance(-time.Second)
		g := w.begin(s, "build", "a")
		w.advance(-time.Second)
		must(w.RecordOutcome(w.ctx, g.Claim, g.InvocationToken, outcome(program.Committed)))
		late := w.begin(s, "publish", "b")
		w.advance(48 * time.Hour)
		must(w.Reconcile(w.ctx, late.Claim.Ref, program.ProvenNotCommitted, nil, "it never arrived"))
		if r, err := report(w.ctx, w.Store, s, w.now()); err != nil || r.Report.Budgets[0].Consumed != 2 {
			w.Errorf("%+v, %v", r, err)
		}
	})
}

func TestOnlyTheSignedActionIsReserved(t *testing.T) {
	eachWorld(t, func(w *world) {
		type body = admission.Body
		s := w.activate(draft("release", start))
		for _, edit := range []func(*body){
			func(b *body) { b.Input(admission.RoleCandidateManifest).Subject = "another" },
			func(b *body) { b.Input(admission.RoleAuthorization).PayloadDigest[0]++ },
			func(b *body) { b.AuthorizationPolicyDigest[0]++ },
			func(b *body) { b.CAID = action("another").CAID },
			func(b *body) { b.ActionDigest[0]++ },
		} {
			request, b := requestFor(s, "build", "a", start)
			edit(b)
			w.want(admission.BindingMismatch, failure(w.Reserve(w.ctx, request)))
		}
		w.want("", failure(w.reserve(s, "build", "a")))
	})
}

// Currentness is asked about the snapshot that a claim carries, which must be the one admitted here.
func TestAClaimServesOnlyItsOwnLedger(t *testing.T) {
	t.Parallel()
	here, there := newWorld(t, ledgertest.File(t)), newWorld(t, ledgertest.File(t))
	must(here.ReserveOrdinary(here.ctx, ordinaryBody("a", start), ownerToken("a")))
	foreign := must(there.ReserveOrdinary(there.ctx, ordinaryBody("a", start+1), ownerToken("a")))
	here.want(reason.InvalidUsage, failure(here.BeginOrdinary(here.ctx, foreign.Claim)))
}
