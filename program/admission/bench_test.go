package admission_test

import (
	"context"
	"flag"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
)

var fill = flag.Int("occurrences", 10_000, "how many occurrences BenchmarkFilled ends with, up to 1000000")

// A track is a program with no practical limit, on a ledger with the real clock.
type track struct {
	signed *program.Signed
	ledger *ledger.Ledger
	store  *admission.Store
	cycles atomic.Int64
}

func newTrack(b *testing.B, at ledgertest.Location) *track {
	p := draft("benchmark", program.TimeOf(time.Now()).Add(-time.Minute))
	p.MaxTotalOccurrences, p.MaxConcurrentEffects, p.Budgets[0].Limit = program.MaxOccurrences, program.MaxOccurrences, program.MaxOccurrences
	p.Nodes[0].MaxOccurrences = program.MaxOccurrences
	k := &track{signed: sign(p), ledger: at.Open(b, ledger.Options{})}
	must(k.ledger.Init(b.Context(), policyWith("acme", 1, authorizes), audience))
	k.store = onLedger(k.ledger)
	if _, _, err := k.store.Enroll(b.Context(), k.signed.Artifact, contextOf(k.signed), admission.EnrollOptions{Activate: true}); err != nil {
		b.Fatal(err)
	}
	return k
}

// cycle reserves, begins and commits, each durably. Its ids are in no order, which is the worst case.
func (k *track) cycle(ctx context.Context, store *admission.Store) error {
	id := digest(strconv.FormatInt(k.cycles.Add(1), 10)).Hex()[:24]
	request, _ := requestFor(k.signed, "build", id, program.TimeOf(time.Now()))
	grant, err := store.Reserve(ctx, request)
	if err == nil {
		grant, err = store.Begin(ctx, grant.Claim)
	}
	if err == nil {
		_, err = store.RecordOutcome(ctx, grant.Claim, grant.InvocationToken, outcome(program.Committed))
	}
	return err
}

// run shares n cycles among clients, and returns how long they took.
func (k *track) run(b *testing.B, n int, clients ...*admission.Store) time.Duration {
	var claimed atomic.Int64
	began := time.Now()
	group, ctx := errgroup.WithContext(b.Context())
	for _, store := range clients {
		group.Go(func() (err error) {
			for err == nil && claimed.Add(1) <= int64(n) {
				err = k.cycle(ctx, store)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		b.Fatal(err)
	}
	return time.Since(began)
}

// BenchmarkCycles gives each client a connection of its own, so that no two share a commit.
func BenchmarkCycles(b *testing.B) {
	for _, n := range []int{1, 8} {
		b.Run("clients="+strconv.Itoa(n), func(b *testing.B) {
			ledgertest.Each(b, func(b *testing.B, at ledgertest.Location) {
				k := newTrack(b, at)
				clients := make([]*admission.Store, n)
				for i := range clients {
					clients[i] = onLedger(at.Open(b, ledger.Options{}))
				}
				k.run(b, 100, clients...)
				b.ReportAllocs()
				b.ResetTimer()
				b.ReportMetric(float64(b.N)/k.run(b, b.N, clients...).Seconds(), "cycles/s")
			})
		})
	}
}

// BenchmarkFilled compares cycles on a full program with cycles after 100 occurrences, then reports
// on the full one and checks it. Run it with -benchtime 1x. The fill is real cycles, from so many
// goroutines that up to 200 share each commit.
func BenchmarkFilled(b *testing.B) {
	const rounds, perRound, fillers = 10, 200, 200
	ledgertest.Each(b, func(b *testing.B, at ledgertest.Location) {
		full, crowd := newTrack(b, at), make([]*admission.Store, fillers)
		for i := range crowd {
			crowd[i] = full.store
		}
		b.ReportMetric(full.run(b, *fill-rounds*perRound, crowd...).Seconds(), "fill-s")

		// Taking turns spreads any other load on the machine over both.
		fresh := newTrack(b, at.Another(b))
		fresh.run(b, 100, fresh.store)
		var onFresh, onFull time.Duration
		for range rounds {
			onFresh += fresh.run(b, perRound, fresh.store)
			onFull += full.run(b, perRound, full.store)
		}
		b.ReportMetric(rounds*perRound/onFresh.Seconds(), "fresh-cycles/s")
		b.ReportMetric(rounds*perRound/onFull.Seconds(), "full-cycles/s")
		b.ReportMetric(onFresh.Seconds()/onFull.Seconds(), "full/fresh")

		began := time.Now()
		verified := must(report(b.Context(), full.store, full.signed, program.TimeOf(began)))
		if consumed := verified.Report.Budgets[0].Consumed; consumed != full.cycles.Load() {
			b.Fatalf("the report has %d consumed, after %d cycles", consumed, full.cycles.Load())
		}
		b.ReportMetric(time.Since(began).Seconds(), "report-s")

		began = time.Now()
		if found := violations(full.ledger); len(found) > 0 {
			b.Fatal(found[0])
		}
		b.ReportMetric(time.Since(began).Seconds(), "check-s")
	})
}
