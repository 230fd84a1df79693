package admission_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
)

func TestRegister(t *testing.T) {
	eachWorld(t, func(w *world) {
		register := func(id string, edit func(*program.Program)) error {
			p := draft(id, start)
			edit(p)
			s := sign(p)
			return failure(w.Register(w.ctx, s.Artifact, contextOf(s)))
		}
		s := w.register(draft("release", start))
		w.want(admission.ProgramExists, register("release", func(*program.Program) {}))
		w.want(admission.ProgramExists, register("release", func(p *program.Program) { p.AuthorizationDigest[0]++ }))
		w.want(admission.BindingMismatch, register("twin", func(p *program.Program) { p.AuthorizationDigest = s.Program.AuthorizationDigest }))
		w.want(admission.SupersessionInvalid, register("second", func(p *program.Program) { p.Version, p.Supersedes = 2, &s.Digest }))
		w.want(program.AudienceMismatch, register("foreign", func(p *program.Program) { p.Audience = "ledger:elsewhere" }))
		w.want(program.NotActive, register("early", func(p *program.Program) { p.ValidFrom++ }))
		w.want(program.ContextRequired, failure(w.Register(w.ctx, s.Artifact, program.Context{})))
		w.want(program.ContextRequired, failure(w.Register(w.ctx, s.Artifact, program.Context{ProgramID: "not an id"})))
		if logged := w.lastLogged().Subject; logged != "" {
			w.Errorf("the log has the subject %q", logged)
		}
		w.want("", register("release", func(p *program.Program) { p.TenantID = "acme/eu" }))

		listed := must(w.Programs(w.ctx))
		if len(listed) != 2 || listed[0] != (admission.Listing{ProgramID: "release", ProgramRef: refOf(s)}) || listed[1].TenantID != "acme/eu" {
			w.Errorf("listed %+v", listed)
		}
		request, b := requestFor(s, "build", "a", start)
		b.TenantID = "acme/eu"
		w.want(admission.ProgramNotFound, failure(w.Reserve(w.ctx, request)))
		w.want(admission.BindingMismatch, failure(w.reserve(s, "deploy", "a")))

		fresh := onLedger(w.at.Another(w).Open(w, w.options()))
		w.want(ledger.NotInitialized, failure(fresh.Register(w.ctx, s.Artifact, contextOf(s))))
	})
}

func TestSupersede(t *testing.T) {
	eachWorld(t, func(w *world) {
		type edit = func(*program.Program)
		first, other := w.activate(draft("release", start)), w.register(draft("other", start))
		open := w.begin(first, "build", "a")
		for code, edits := range map[reason.Code][]edit{
			admission.ProgramNotFound: {func(p *program.Program) { p.Supersedes = new(digest("unknown")) }},
			admission.BindingMismatch: {func(p *program.Program) { p.AuthorizationDigest = other.Program.AuthorizationDigest }},
			admission.SupersessionInvalid: {
				func(p *program.Program) { p.Version, p.Supersedes = 1, nil }, func(p *program.Program) { p.Version++ },
				func(p *program.Program) { p.Supersedes = &other.Digest }, func(p *program.Program) { p.SubjectID = "x" },
				func(p *program.Program) { p.ObjectiveDigest[0]++ }, func(p *program.Program) { p.PresentationDigest[0]++ },
				func(p *program.Program) { p.AuthorizationDigest = first.Program.AuthorizationDigest },
			},
		} {
			for _, edit := range edits {
				p := nextVersion(first)
				edit(p)
				w.want(code, w.supersede(sign(p)))
			}
		}

		// The key may change, and the predecessor may have expired.
		w.advance(25 * time.Hour)
		p := nextVersion(first)
		p.ExpiresAt = w.now().Add(time.Hour)
		second := must(program.Sign(w.ctx, p, program.Issuer{ID: issuer.ID, KeyID: "spare"}, signerNamed("spare")))
		w.want("", w.supersede(second))
		w.want(admission.SupersessionInvalid, w.supersede(second))
		w.want(admission.ProgramSuperseded, failure(w.SetStatus(w.ctx, refOf(first), program.Active, "")))
		w.want(admission.StatusIndeterminate, failure(w.reserve(second, "build", "b")))
		w.want("", failure(w.RecordOutcome(w.ctx, open.Claim, open.InvocationToken, outcome(program.Committed))))
		if must(w.Head(w.ctx, tenant, "release")) != refOf(second) || *w.progress(first).State.SupersededBy != second.Digest {
			w.Error("the successor is not the head")
		}
		w.wantDrawn(second, 0, 0)
	})
}

// With pins, neither the ledger's audience nor its policy stands in for these two rules.
func TestASuccessorKeepsItsIssuerAndAudience(t *testing.T) {
	eachWorld(t, func(w *world) {
		rival := program.Issuer{ID: "rival", KeyID: "rival"}
		w.withSources(admission.Config{Pins: program.Pins{rival.KeyID: {IssuerID: rival.ID, Key: signerNamed(rival.KeyID).Public()}}})
		first := w.register(draft("release", start))
		w.want(admission.SupersessionInvalid, w.supersede(must(program.Sign(w.ctx, nextVersion(first), rival, signerNamed(rival.KeyID)))))
		moved := nextVersion(first)
		moved.Audience = "ledger:elsewhere"
		w.want(admission.SupersessionInvalid, w.supersede(sign(moved)))
		w.want("", w.supersede(sign(nextVersion(first))))
	})
}

// A store with pins can register a program for any audience in the same ledger.
func TestOnlyThisLedgersProgramsAreActivated(t *testing.T) {
	eachWorld(t, func(w *world) {
		p := draft("release", start)
		p.Audience = "ledger:elsewhere"
		w.withSources(admission.Config{})
		s := w.register(p)
		w.Store = onLedger(w.ledger)
		w.want(program.AudienceMismatch, failure(w.SetStatus(w.ctx, refOf(s), program.Active, "")))
		w.want(admission.StatusIndeterminate, failure(w.reserve(s, "build", "a")))
	})
}

func TestAKeyThatChangesOwnerStopsItsPrograms(t *testing.T) {
	eachWorld(t, func(w *world) {
		s := w.activate(draft("release", start))
		handedOver := bytes.Replace(policyWith("acme", 2, authorizes).Bytes(), []byte(issuer.ID), []byte("another"), 1)
		w.want("", w.ledger.Trust(w.ctx, must(policy.Parse(handedOver))))
		w.want(admission.StatusIndeterminate, failure(w.reserve(s, "build", "a")))
	})
}

func TestEnrollingAgainChangesNothing(t *testing.T) {
	eachWorld(t, func(w *world) {
		enroll := func(s *program.Signed, options admission.EnrollOptions, wantCreated bool, wantActions ...string) {
			w.Helper()
			before := len(w.log())
			state, created, err := w.Enroll(w.ctx, s.Artifact, contextOf(s), options)
			var actions []string
			for _, record := range w.log()[before:] {
				actions = append(actions, record.Action)
			}
			if err != nil || created != wantCreated || state.ProgramDigest != s.Digest || !slices.Equal(actions, wantActions) {
				w.Fatalf("created %v, logged %v: %v", created, actions, err)
			}
		}
		first := sign(draft("release", start))
		activate, supersede := admission.EnrollOptions{Activate: true}, admission.EnrollOptions{Activate: true, Supersede: true}
		enroll(first, admission.EnrollOptions{}, true, "register")
		enroll(first, activate, false, "activate")
		must(w.reserve(first, "build", "left-by-a-dead-process"))
		must(w.SetStatus(w.ctx, refOf(first), program.Suspended, ""))
		enroll(first, activate, false)
		w.want(admission.ProgramSuspended, w.progress(first).Halted)
		w.wantDrawn(first, 1, 0)
		must(w.SetStatus(w.ctx, refOf(first), program.Active, ""))

		second := sign(nextVersion(first))
		_, _, err := w.Enroll(w.ctx, second.Artifact, contextOf(second), supersede)
		w.want(admission.ReservedWorkExists, err)
		w.advance(time.Hour)
		enroll(second, supersede, true, "supersede", "reap", "supersede")
		w.want("", w.progress(second).Halted)
		w.advance(48 * time.Hour)
		enroll(second, supersede, false)
		enroll(first, activate, false)

		wrong := contextOf(second)
		wrong.AuthorizationDigest[0]++
		_, _, err = w.Enroll(w.ctx, second.Artifact, wrong, supersede)
		w.want(program.AuthorizationMismatch, err)
	})
}

func TestStatusRegister(t *testing.T) {
	eachWorld(t, func(w *world) {
		s := w.register(draft("release", start))
		set := func(status program.Status) error { return failure(w.SetStatus(w.ctx, refOf(s), status, "")) }
		w.want(admission.StatusIndeterminate, failure(w.reserve(s, "build", "a")))
		w.want(reason.InvalidUsage, set(program.Superseded))
		w.want("", set(program.Active))
		reserved, begun := must(w.reserve(s, "build", "a")), w.begin(s, "build", "b")
		w.want("", set(program.Suspended))
		w.want(admission.ProgramSuspended, failure(w.Begin(w.ctx, reserved.Claim)))
		w.wantRecord("a", program.Released, "program_suspended")
		w.want(admission.SupersessionInvalid, w.supersede(sign(nextVersion(s))))
		w.want("", set(program.Active))
		w.want("", w.progress(s).Halted)
		w.want("", set(program.Revoked))
		w.want("", set(program.Revoked))
		w.want(admission.ProgramRevoked, set(program.Active))
		w.want(admission.ProgramRevoked, set(program.Suspended))
		w.want(admission.ProgramRevoked, failure(w.reserve(s, "build", "c")))
		w.want(admission.SupersessionInvalid, w.supersede(sign(nextVersion(s))))
		w.want("", failure(w.RecordOutcome(w.ctx, begun.Claim, begun.InvocationToken, outcome(program.Committed))))
	})
}

func TestTheAuthorizerKeyCountsAsStatus(t *testing.T) {
	eachWorld(t, func(w *world) {
		s, unregistered := w.activate(draft("release", start)), sign(draft("later", start))
		w.advance(time.Hour)
		const retired = authorizes + ", not_after: '2027-03-01T12:30:00Z'"
		for i, test := range []struct {
			policyID, key string
			reserve       reason.Code
		}{
			{"acme", authorizes + ", status: SUSPENDED", admission.ProgramSuspended},
			{"acme", retired, ""},
			{"acme", authorizes + ", not_after: '2027-03-01T11:59:59Z'", admission.StatusIndeterminate},
			{"another", retired, admission.StatusIndeterminate},
			{"acme", "roles: [report_signer]", admission.StatusIndeterminate},
			{"acme", authorizes + ", status: REVOKED", admission.ProgramRevoked},
			{"another", authorizes, admission.ProgramRevoked},
		} {
			w.want("", w.ledger.Trust(w.ctx, policyWith(test.policyID, i+2, test.key)))
			w.want(test.reserve, w.progress(s).Halted)
			w.want(test.reserve, failure(w.reserve(s, "build", "a")))
			w.want(program.ProgramIssuerUntrusted, failure(w.Register(w.ctx, unregistered.Artifact, contextOf(unregistered))))
		}
	})
}

func TestRevokingAKeyBindsItsProgramsAtOnce(t *testing.T) {
	eachWorld(t, func(w *world) {
		running, idle, waiting := w.activate(draft("running", start)), w.activate(draft("idle", start)), w.register(draft("waiting", start))
		g := must(w.reserve(running, "build", "a"))
		w.want("", w.at.Open(w, w.options()).Observe(w.ctx, policyWith("acme", 2, authorizes+", status: REVOKED")))
		w.want(admission.ProgramRevoked, failure(w.Begin(w.ctx, g.Claim)))
		w.wantDrawn(running, 0, 0)
		w.want(admission.ProgramRevoked, failure(w.SetStatus(w.ctx, refOf(waiting), program.Active, "")))
		_, _, err := w.Enroll(w.ctx, idle.Artifact, contextOf(idle), admission.EnrollOptions{})
		w.want(program.ProgramIssuerUntrusted, err)
		must(w.RefreshStatus(w.ctx, refOf(idle)))
		if status := must(report(w.ctx, w.Store, idle, w.now())).Report.Status; status != program.Revoked {
			w.Errorf("the report says %s", status)
		}
	})
}

func TestAKeyThatLeavesThePolicyStopsItsPrograms(t *testing.T) {
	eachWorld(t, func(w *world) {
		rotated, abandoned := w.activate(draft("rotated", start)), w.activate(draft("abandoned", start))
		without := func(serial int, more string) *policy.Policy {
			return must(policy.Parse(fmt.Appendf(nil, "{version: 1, name: acme, serial: %d, keys: [{id: spare, owner: %s, public_key: %q, %s}], %s}",
				serial, issuer.ID, signerNamed("spare").Public().SSH(), authorizes, more)))
		}
		resigned := func(old *program.Signed) *program.Signed {
			return must(program.Sign(w.ctx, nextVersion(old), program.Issuer{ID: issuer.ID, KeyID: "spare"}, signerNamed("spare")))
		}
		w.want("", w.ledger.Trust(w.ctx, without(2, "")))
		w.want(admission.StatusIndeterminate, failure(w.reserve(rotated, "build", "a")))
		w.want("", w.supersede(resigned(rotated)))
		w.want("", w.ledger.Trust(w.ctx, without(3, fmt.Sprintf("revoked_keys: [%q]", signerNamed("authorizer").Public().Fingerprint()))))
		w.want(admission.SupersessionInvalid, w.supersede(resigned(abandoned)))
		w.want(admission.ProgramRevoked, failure(w.reserve(abandoned, "build", "a")))
	})
}
