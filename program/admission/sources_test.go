package admission_test

import (
	"context"
	"errors"
	"reflect"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
)

func TestStatusMustBeCurrent(t *testing.T) {
	eachWorld(t, func(w *world) {
		type observation = admission.StatusObservation
		var edit func(*observation)
		w.withSources(admission.Config{Status: func(_ context.Context, q admission.StatusQuery) (observation, error) {
			o := w.observation(q, program.Active, 5)
			edit(&o)
			return o, nil
		}})
		s := w.register(draft("release", start))
		attempts := 0
		reserve := func(with func(*observation)) (*admission.Grant, error) {
			edit, attempts = with, attempts+1
			return w.reserve(s, "build", strconv.Itoa(attempts))
		}
		for _, doubtful := range []func(*observation){
			func(o *observation) { o.Format = "" }, func(o *observation) { o.Status = program.Superseded },
			func(o *observation) { o.TenantID = "x" }, func(o *observation) { o.ProgramID = "x" },
			func(o *observation) { o.ProgramDigest[0]++ }, func(o *observation) { o.Version++ },
			func(o *observation) { o.ObservedAt++ }, func(o *observation) { o.ObservedAt -= 5001 },
			func(o *observation) { o.ExpiresAt = start }, func(o *observation) { o.ExpiresAt = 1 << 50 },
			func(o *observation) { o.Sequence = 0 }, func(o *observation) { o.Sequence = 1 << 53 },
		} {
			w.want(admission.StatusIndeterminate, failure(reserve(doubtful)))
		}
		asRegistered := must(reserve(func(o *observation) { o.Sequence, o.ExpiresAt = 0, s.Program.ExpiresAt }))
		must(w.Release(w.ctx, asRegistered.Claim, ""))
		g := must(reserve(func(o *observation) { o.ObservedAt -= 5000 }))
		w.want(admission.StatusIndeterminate, failure(reserve(func(o *observation) { o.Sequence = 4 })))
		w.want(admission.StatusIndeterminate, failure(w.Begin(w.ctx, g.Claim)))
		w.wantRecord(g.Claim.AdmissionID, program.Released, "program_status_indeterminate")

		// The status is stored even though the request is then refused for something else.
		edit = func(o *observation) { o.Sequence = 6 }
		w.want(admission.NodeUnreachable, failure(w.reserve(s, "publish", "early")))
		if got := w.progress(s).State.StatusSequence; got != 6 {
			w.Errorf("the stored sequence is %d", got)
		}

		// A revocation that nothing has stored yet still stops a successor, and is then final.
		edit = func(o *observation) { o.Sequence = 1 }
		w.want(admission.StatusIndeterminate, w.supersede(sign(nextVersion(s))))
		edit = func(o *observation) { o.Sequence, o.Status = 7, program.Revoked }
		w.want(admission.SupersessionInvalid, w.supersede(sign(nextVersion(s))))
		w.want(admission.ProgramRevoked, failure(reserve(func(o *observation) { o.Sequence = 8 })))
	})
}

func TestCurrentness(t *testing.T) {
	eachWorld(t, func(w *world) {
		type currentness = admission.Currentness
		var edit func(*currentness)
		w.withSources(admission.Config{Currentness: func(_ context.Context, s *admission.Snapshot) (currentness, error) {
			c := admission.Unchanged(s)
			c.ObservedNow, c.ObservedAt = false, start-5000
			edit(&c)
			return c, nil
		}})
		s := w.register(draft("release", start))
		begin := func(id string) error {
			request, b := requestFor(s, "build", id, start)
			b.Resources = append(b.Resources, resource(admission.KindLease, "lock", b), resource(admission.KindLease, "quota", b))
			g, err := w.Reserve(w.ctx, request)
			if err != nil {
				return err
			}
			return failure(w.Begin(w.ctx, g.Claim))
		}
		for i, changed := range []func(*currentness){
			func(c *currentness) { c.Format = "" }, func(c *currentness) { c.CandidateMatch = "STALE" },
			func(c *currentness) { c.ObservedAt-- }, func(c *currentness) { c.ObservedAt = start + 1 },
			func(c *currentness) { c.QualificationExpiresAt = start }, func(c *currentness) { c.QualificationAuthorityID = "x" },
			func(c *currentness) { c.QualificationSequence++ }, func(c *currentness) { c.QualificationHeadDigest[0]++ },
			func(c *currentness) { c.TrustEpoch++ }, func(c *currentness) { c.TrustConfigurationDigest[0]++ },
			func(c *currentness) { c.ConfigurationEpoch++ }, func(c *currentness) { c.ConfigurationDigest[0]++ },
			func(c *currentness) { c.RuntimeMeasurementDigest[0]++ },
			func(c *currentness) { c.Leases = c.Leases[1:] }, func(c *currentness) { c.Leases = append(c.Leases, c.Leases[0]) },
			func(c *currentness) { c.Leases[1] = c.Leases[0] }, func(c *currentness) { c.Leases[0].Digest[0]++ },
			func(c *currentness) { c.Leases[1].ExpiresAt = start },
		} {
			edit = changed
			w.want(admission.CurrentnessRefused, begin(strconv.Itoa(i)))
			w.wantRecord(strconv.Itoa(i), program.Released, "currentness_refused")
		}
		w.wantDrawn(s, 0, 0)
		edit = func(*currentness) {}
		w.want("", begin("current"))
		w.want(admission.ResourceConflict, begin("the-leases-are-consumed"))
	})
}

func withProfile(p *program.Program) *program.Program {
	p.Nodes[0].Action = program.Action{Mode: program.Profile, ProfileID: "reviewed", ProfileDigest: digest("aeb profile")}
	return p
}

func profileRequest(s *program.Signed, id string) (admission.Request, *admission.Body) {
	request, b := requestFor(s, "build", id, start)
	b.Input(admission.RoleAEB).Subject, request.ActionMatchEvidence = subject, []byte("review")
	return request, b
}

func TestProfileMatch(t *testing.T) {
	eachWorld(t, func(w *world) {
		var edit func(*admission.Match)
		w.withSources(admission.Config{ActionMatch: func(_ context.Context, q admission.MatchQuery) (admission.Match, error) {
			m := admission.Match{MatchValues: q.Expected, Valid: string(q.Evidence) == "review", Result: admission.Matched}
			edit(&m)
			return m, nil
		}})
		s := w.register(withProfile(draft("release", start)))
		request, _ := profileRequest(s, "a")
		refused := func() {
			w.Helper()
			w.want(admission.BindingMismatch, failure(w.Reserve(w.ctx, request)))
		}
		for i := range reflect.TypeFor[admission.MatchValues]().NumField() {
			edit = func(m *admission.Match) {
				if field := reflect.ValueOf(&m.MatchValues).Elem().Field(i); field.CanInt() {
					field.SetInt(1)
				} else {
					field.SetZero()
				}
			}
			refused()
		}
		edit = func(m *admission.Match) { m.Result = "NO_MATCH" }
		refused()
		edit = func(*admission.Match) {}
		for _, request.ActionMatchEvidence = range [][]byte{nil, []byte("forged")} {
			refused()
		}
		request, b := profileRequest(s, "a")
		b.Input(admission.RoleAEB).ProfileDigest[0]++
		refused()
		request, b = profileRequest(s, "a")
		b.Input(admission.RoleAEB).Subject = "another"
		refused()
		request, _ = profileRequest(s, "a")
		g := must(w.Begin(w.ctx, must(w.Reserve(w.ctx, request)).Claim))
		must(w.RecordOutcome(w.ctx, g.Claim, g.InvocationToken, outcome(program.Committed)))

		request, _ = requestFor(s, "publish", "b", start)
		request.ActionMatchEvidence = []byte{}
		refused()
	})
}

// troubled returns a source that answers well, but first runs into trouble and returns its error.
func troubled[Q, A any](trouble func() error, answer admission.Source[Q, A]) admission.Source[Q, A] {
	return func(ctx context.Context, question Q) (A, error) {
		err := trouble()
		return must(answer(ctx, question)), err
	}
}

// beginDespite reserves and begins once for each source, with trouble in that source alone.
func beginDespite(w *world, trouble func() error) (codes [3]reason.Code) {
	var unlucky atomic.Int64
	inTurn := func(source int64) func() error {
		return func() error {
			if unlucky.Load() != source {
				return nil
			}
			return trouble()
		}
	}
	w.withSources(admission.Config{
		ActionMatch: troubled(inTurn(0), func(_ context.Context, q admission.MatchQuery) (admission.Match, error) {
			return admission.Match{MatchValues: q.Expected, Valid: true, Result: admission.Matched}, nil
		}),
		Status: troubled(inTurn(1), func(_ context.Context, q admission.StatusQuery) (admission.StatusObservation, error) {
			return w.observation(q, program.Active, 1), nil
		}),
		Currentness: troubled(inTurn(2), nothingChanged), MaxCurrentnessAge: admission.LongestMaxAge,
	})
	s := w.register(withProfile(draft("release-"+strconv.Itoa(len(w.log())), start)))
	for i := range codes {
		unlucky.Store(int64(i))
		request, _ := profileRequest(s, s.Program.ID+"-"+strconv.Itoa(i))
		g, err := w.Reserve(w.ctx, request)
		if err == nil {
			_, err = w.Begin(w.ctx, g.Claim)
		}
		codes[i] = codeOf(err)
	}
	return codes
}

var saidNothing = [3]reason.Code{admission.BindingMismatch, admission.StatusIndeterminate, admission.CurrentnessRefused}

func TestASourceThatFailsSaidNothing(t *testing.T) {
	eachWorld(t, func(w *world) {
		for _, trouble := range []func() error{func() error { return errors.New("down") }, func() error { panic("broken") }} {
			if got := beginDespite(w, trouble); got != saidNothing {
				w.Errorf("got %v", got)
			}
		}
		// A source could not write to the ledger if it were asked under the write lock.
		other := w.at.Open(w, ledger.Options{})
		if got := beginDespite(w, func() error { return other.Append(w.ctx, ledger.Record{Kind: ledger.KindState}) }); got != [3]reason.Code{} {
			w.Errorf("got %v", got)
		}
	})
}

func TestASlowSourceSaidNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, ledgertest.File(t))
		sleep := func(d time.Duration) func() error { return func() error { time.Sleep(d); return nil } }
		if got := beginDespite(w, sleep(admission.SourceTimeout-time.Millisecond)); got != [3]reason.Code{} {
			t.Errorf("in time: %v", got)
		}
		for _, never := range []func() error{sleep(admission.SourceTimeout + time.Millisecond), func() error { runtime.Goexit(); return nil }} {
			if got := beginDespite(w, never); got != saidNothing {
				t.Errorf("too late: %v", got)
			}
		}
	})
}

func TestAnAnswerAgesWhileTheLedgerIsBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, ledgertest.File(t))
		w.withSources(admission.Config{Currentness: nothingChanged})
		claim := must(w.reserveOrdinary("a", asItIs)).Claim
		go func() {
			must(0, w.ledger.Update(w.ctx, func(*ledger.Tx) error { time.Sleep(admission.DefaultMaxAge + time.Millisecond); return nil }))
		}()
		synctest.Wait()
		w.want(admission.CurrentnessRefused, failure(w.BeginOrdinary(w.ctx, claim)))
	})
}

func TestGivingUpWhileASourceIsAskedChangesNothing(t *testing.T) {
	eachWorld(t, func(w *world) {
		ctx, cancel := context.WithCancel(w.ctx)
		w.withSources(admission.Config{Currentness: troubled(func() error { cancel(); return ctx.Err() }, nothingChanged)})
		g := must(w.reserve(w.register(draft("release", start)), "build", "a"))
		w.want(reason.Interrupted, failure(w.Begin(ctx, g.Claim)))
		w.wantRecord("a", program.Reserved, "")
	})
}

func TestWhatIsNotConfiguredRefuses(t *testing.T) {
	eachWorld(t, func(w *world) {
		for _, age := range []time.Duration{-1, time.Microsecond, admission.LongestMaxAge + 1} {
			w.want(reason.InvalidUsage, failure(admission.Open(w.ledger, admission.Config{MaxStatusAge: age})))
		}
		w.want(reason.InvalidUsage, failure(admission.OpenOnLedger(w.ledger, admission.Config{Pins: pins()})))
		s := w.activate(withProfile(draft("release", start)))
		request, _ := profileRequest(s, "a")
		w.want(admission.BindingMismatch, failure(w.Reserve(w.ctx, request)))

		w.Store = must(admission.Open(w.ledger, admission.Config{Pins: pins()}))
		w.want(admission.StatusIndeterminate, failure(w.Register(w.ctx, s.Artifact, contextOf(s))))
		w.want(reason.InvalidUsage, failure(w.SetStatus(w.ctx, refOf(s), program.Active, "")))
		w.want(admission.CurrentnessRefused, failure(w.BeginOrdinary(w.ctx, must(w.reserveOrdinary("b", asItIs)).Claim)))
	})
}
