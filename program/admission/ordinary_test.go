package admission_test

import (
	"testing"
	"time"

	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
)

func (w *world) reserveOrdinary(id string, edit func(*admission.Body)) (*admission.Grant, error) {
	b := ordinaryBody(id, w.now())
	edit(b)
	return w.ReserveOrdinary(w.ctx, b, "")
}

func asItIs(*admission.Body) {}

func under(s *program.Signed) func(*admission.Body) {
	return func(b *admission.Body) {
		b.Input(admission.RoleAuthorization).PayloadDigest = s.Program.AuthorizationDigest
	}
}

// successorOf is the same operation under another admission id.
func successorOf(g *admission.Grant, id string, edit func(*admission.Body)) *admission.Body {
	b := g.Snapshot.Body()
	b.AdmissionID = id
	edit(b)
	return b
}

func TestASuccessorProgramCannotFenceAReservedAuthorization(t *testing.T) {
	eachWorld(t, func(w *world) {
		first := w.activate(draft("release", start))
		second := sign(nextVersion(first))
		early := must(w.reserveOrdinary("early", under(second)))
		w.want(admission.BindingMismatch, w.supersede(second))
		w.advance(time.Hour)
		w.want(admission.BindingMismatch, w.supersede(second))
		must(w.Reap(w.ctx, early.Claim.Ref, 0))
		w.want("", w.supersede(second))
		for _, s := range []*program.Signed{first, second} {
			w.want(admission.ProgramRequired, failure(w.reserveOrdinary("late", under(s))))
		}
		must(w.SetStatus(w.ctx, refOf(second), program.Revoked, ""))
		w.advance(48 * time.Hour)
		w.want(admission.ProgramRequired, failure(w.reserveOrdinary("late", under(second))))
	})
}

func TestAnOrdinarySuccessorCannotCrossTheFence(t *testing.T) {
	eachWorld(t, func(w *world) {
		s, later := w.activate(draft("release", start)), sign(draft("later", start))
		g := must(w.reserveOrdinary("a", asItIs))
		w.want(admission.ProgramRequired, failure(w.SupersedeOrdinary(w.ctx, g.Claim, successorOf(g, "b", under(s)))))
		w.wantRecord("a", program.Reserved, "")

		// What a successor switches to is held against registration, until it begins.
		g = must(w.SupersedeOrdinary(w.ctx, g.Claim, successorOf(g, "b", under(later))))
		w.want(admission.BindingMismatch, failure(w.Register(w.ctx, later.Artifact, contextOf(later))))
		must(w.BeginOrdinary(w.ctx, g.Claim))
		w.want("", failure(w.Register(w.ctx, later.Artifact, contextOf(later))))
	})
}

func TestSupersedeOrdinary(t *testing.T) {
	eachWorld(t, func(w *world) {
		type body = admission.Body
		holding := func(id string) func(*body) {
			return func(b *body) { b.Resources = append(b.Resources[:1], resource(admission.KindReplay, id, b)) }
		}
		old := must(w.reserveOrdinary("old", holding("mine")))
		must(w.reserveOrdinary("other", holding("theirs")))
		for code, edits := range map[reason.Code][]func(*body){
			admission.OperationConflict: {
				func(b *body) { b.AdmissionID = "old" }, func(b *body) { b.TenantID = "x" }, func(b *body) { b.OperationID = "x" },
				func(b *body) { b.CAID = action("x").CAID }, func(b *body) { b.ActionDigest[0]++ }, func(b *body) { b.EffectRequestDigest[0]++ },
				func(b *body) { b.Provider.Environment = "x" }, func(b *body) { b.ExecutorAdapterDigest[0]++ }, func(b *body) { b.IdempotencyKey = "x" },
			},
			admission.Exists:           {func(b *body) { b.AdmissionID = "other" }},
			admission.Expired:          {func(b *body) { b.AdmittedAt, b.ExpiresAt = start-1, start }},
			admission.ResourceConflict: {holding("theirs")},
		} {
			for _, edit := range edits {
				w.want(code, failure(w.SupersedeOrdinary(w.ctx, old.Claim, successorOf(old, "new", edit))))
			}
		}
		w.want(admission.RelationConflict, failure(w.reserveOrdinary("new", func(b *body) { b.Supersedes = new("old") })))

		g := must(w.SupersedeOrdinary(w.ctx, old.Claim, successorOf(old, "new", holding("fresh"))))
		if r := w.record("old"); r.State != admission.StateSuperseded || *r.SupersededBy != "new" || *g.Snapshot.Body().Supersedes != "old" {
			w.Errorf("the old record is %+v", r)
		}
		if r := must(w.RecordOfOperation(w.ctx, tenant, "old")); r.AdmissionID != "new" {
			w.Errorf("the operation belongs to %s", r.AdmissionID)
		}
		w.want(admission.OwnerConflict, failure(w.BeginOrdinary(w.ctx, g.Record.Claim(old.Claim.OwnerToken))))
		w.want(admission.StateConflict, failure(w.BeginOrdinary(w.ctx, w.record("old").Claim(old.Claim.OwnerToken))))
		w.want("", failure(w.reserveOrdinary("third", holding("mine"))))
		w.want(admission.ResourceConflict, failure(w.reserveOrdinary("fourth", func(b *body) { b.Resources[0].ID = "old" })))
		g = must(w.BeginOrdinary(w.ctx, g.Claim))
		w.want(admission.StateConflict, failure(w.SupersedeOrdinary(w.ctx, g.Claim, successorOf(g, "newer", asItIs))))
	})
}

func TestRemedies(t *testing.T) {
	eachWorld(t, func(w *world) {
		type body = admission.Body
		target := must(w.reserveOrdinary("target", asItIs))
		remedy := func(edit func(*body)) error {
			return failure(w.reserveOrdinary("remedy", func(b *body) {
				b.RemedyFor = &admission.Remedy{
					TenantID: tenant, AdmissionID: "target", OperationID: "target", SnapshotDigest: target.Snapshot.Digest(),
					CAID: new(b.CAID), ActionDigest: new(b.ActionDigest),
				}
				b.CAID = action("undo").CAID
				edit(b)
			}))
		}
		w.want(admission.RelationConflict, remedy(asItIs))
		must(w.BeginOrdinary(w.ctx, target.Claim))
		w.want(admission.RelationConflict, remedy(func(b *body) { b.RemedyFor.TenantID = "x" }))
		w.want(admission.RelationNotFound, remedy(func(b *body) { b.RemedyFor.AdmissionID = "x" }))
		w.want(admission.RelationNotFound, remedy(func(b *body) { b.RemedyFor.SnapshotDigest[0]++ }))
		w.want(admission.RelationConflict, remedy(func(b *body) { b.RemedyFor.OperationID = "x" }))
		w.want(admission.RelationConflict, remedy(func(b *body) { b.RemedyFor.CAID = &b.CAID }))
		w.want(admission.RelationConflict, remedy(func(b *body) { b.RemedyFor.ActionDigest[0]++ }))
		w.want(admission.RelationConflict, remedy(func(b *body) { b.CAID = *b.RemedyFor.CAID }))
		w.want(admission.OperationExists, remedy(func(b *body) { b.OperationID = "target" }))
		w.want("", remedy(asItIs))
	})
}

func TestCountersNeverGoBack(t *testing.T) {
	eachWorld(t, func(w *world) {
		step := func(id string, expected, next int64) (*admission.Grant, error) {
			return w.reserveOrdinary(id, func(b *admission.Body) { b.Resources = append(b.Resources, counter("serial", expected, next, b)) })
		}
		w.want(admission.NotFound, failure(w.Counter(w.ctx, tenant, "serial")))
		w.want(admission.ResourceConflict, failure(step("a", 0, 1)))
		w.want("", w.ProvisionCounter(w.ctx, tenant, "serial", 0))
		must(w.ReleaseOrdinary(w.ctx, must(step("a", 0, 5)).Claim, ""))
		w.want(admission.ResourceConflict, failure(step("b", 0, 1)))
		w.want(admission.ResourceConflict, w.ProvisionCounter(w.ctx, tenant, "serial", 4))
		w.want(admission.InvalidInteger, w.ProvisionCounter(w.ctx, tenant, "serial", 1<<32))
		overtaken := must(step("b", 5, 6))
		must(step("c", 6, 7))
		w.want("", failure(w.BeginOrdinary(w.ctx, overtaken.Claim)))
		if head := must(w.Counter(w.ctx, tenant, "serial")); head != 7 {
			w.Errorf("the counter is at %d", head)
		}
	})
}
