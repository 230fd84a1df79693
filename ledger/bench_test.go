package ledger_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/predicate"
)

func digestOf(n int) predicate.Digest { return predicate.DigestOf([]byte(strconv.Itoa(n))) }

// verification is the nth of a series of records that differ in what they are found by.
func verification(n int) ledger.Record {
	record := ledger.Record{
		Kind: ledger.KindVerify, Verdict: ledger.Pass, Subject: "release-" + strconv.Itoa(n%50),
		Digests: []predicate.Digest{digestOf(n)},
		Signers: []ledger.Signer{{Key: digestOf(-n % 7).String(), ID: "key-" + strconv.Itoa(n%7), Counted: true}},
	}
	if n%3 == 0 {
		record.Verdict, record.Reason = ledger.Refused, "threshold_not_met"
	}
	return record
}

// fill appends verifications until the log has size records.
func fill(t testing.TB, l *ledger.Ledger, size int) {
	t.Helper()
	for have := 0; have < size; {
		update(t, l, func(tx *ledger.Tx) {
			have = int(tx.Size())
			for end := min(have+1000, size); have < end; have++ {
				tx.Append(verification(have))
			}
		})
	}
}

// once opens the ledger, uses it and closes it, as one command does.
func once(b *testing.B, at ledgertest.Location, access ledger.Access, use func(*ledger.Ledger)) {
	db, err := at.Database(b.Context(), access)
	must(b, err)
	l := ledger.Open(db, ledger.Options{})
	use(l)
	must(b, l.Close())
}

// BenchmarkCommand times what one command asks of a ledger, as the ledger grows.
func BenchmarkCommand(b *testing.B) {
	ledgertest.Each(b, func(b *testing.B, at ledgertest.Location) {
		for _, size := range []int{100, 1_000_000} {
			b.Run(strconv.Itoa(size), func(b *testing.B) {
				once(b, at, ledger.Create, func(l *ledger.Ledger) { fill(b, l, size) })
				benchmarkCommands(b, at)
			})
		}
	})
}

func benchmarkCommands(b *testing.B, at ledgertest.Location) {
	run := func(name string, access ledger.Access, use func(*testing.B, *ledger.Ledger)) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				once(b, at, access, func(l *ledger.Ledger) { use(b, l) })
			}
		})
	}
	run("log-digest", ledger.ReadOnly, func(b *testing.B, l *ledger.Ledger) { records(b, l, ledger.Filter{Digest: digestOf(42)}) })
	run("log-since", ledger.ReadOnly, func(b *testing.B, l *ledger.Ledger) { records(b, l, ledger.Filter{Since: time.Now()}) })
	run("check", ledger.ReadOnly, func(b *testing.B, l *ledger.Ledger) {
		_, err := l.Check(b.Context(), ledger.CheckOptions{})
		must(b, err)
	})
	run("export-subject", ledger.ReadOnly, func(b *testing.B, l *ledger.Ledger) {
		_, err := l.Export(b.Context(), io.Discard, ledger.ExportOptions{Filter: ledger.Filter{Subject: "release-7"}})
		must(b, err)
	})
	run("append", ledger.Create, func(b *testing.B, l *ledger.Ledger) {
		update(b, l, func(tx *ledger.Tx) {
			record := verification(int(tx.Size()))
			record.Evidence = []predicate.Digest{tx.Keep(make([]byte, 1000)), tx.Keep(fmt.Appendf(nil, "%2000d", tx.Size()))}
			tx.Append(record)
		})
	})
}

// BenchmarkStream appends audit records a thousand at a time.
func BenchmarkStream(b *testing.B) {
	ledgertest.Each(b, func(b *testing.B, at ledgertest.Location) {
		l, size := at.Open(b, ledger.Options{}), 0
		for b.Loop() {
			size += 1000
			fill(b, l, size)
		}
		b.ReportMetric(float64(size)/b.Elapsed().Seconds(), "records/s")
	})
}

// transition reads and writes as a step of a program does: shared counters, and keys of its own
// occurrence, which takes three steps.
func transition(ctx context.Context, l *ledger.Ledger, occurrence, step int) error {
	return l.Update(ctx, func(tx *ledger.Tx) error {
		id := digestOf(occurrence).Hex()
		written := []string{"program", "node", "occurrence/" + id, "admission/" + id, "journal/" + id + strconv.Itoa(step), "fence/" + id}
		if err := tx.Load("status", "head", written[0], written[1], written[2]); err != nil {
			return err
		}
		if err := tx.Load(written[3:]...); err != nil {
			return err
		}
		for i, size := range []int{1000, 300, 600, 3000, 600, 300} {
			tx.Put(written[i], bytes.Repeat(fmt.Appendf(nil, "%10d", 3*occurrence+step), size/10))
		}
		tx.Append(ledger.Record{Kind: ledger.KindProgram, Verdict: ledger.Pass, Digests: []predicate.Digest{digestOf(occurrence)}})
		return nil
	})
}

func BenchmarkTransition(b *testing.B) {
	ledgertest.Each(b, func(b *testing.B, at ledgertest.Location) {
		var occurrences atomic.Int64
		for _, c := range []struct{ clients, handles int }{{1, 1}, {8, 1}, {8, 8}} {
			var handles []*ledger.Ledger
			for range c.handles {
				handles = append(handles, at.Open(b, ledger.Options{}))
			}
			b.Run(fmt.Sprintf("clients=%d/handles=%d", c.clients, c.handles), func(b *testing.B) {
				var started atomic.Int64
				var group sync.WaitGroup
				for client := range c.clients {
					group.Go(func() {
						for step, occurrence := 0, 0; started.Add(1) <= int64(b.N); step = (step + 1) % 3 {
							if step == 0 {
								occurrence = int(occurrences.Add(1))
							}
							if err := transition(b.Context(), handles[client%c.handles], occurrence, step); err != nil {
								b.Error(err)
							}
						}
					})
				}
				group.Wait()
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "tx/s")
			})
		}
	})
}
