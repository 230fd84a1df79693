package ledger_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/ledger"
)

// The clock jumps about, and the log spans two indexed segments and a tail.
func TestSearchAgreesWithReadingEverything(t *testing.T) {
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		random := rand.New(rand.NewPCG(3, 4))
		start, hours := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC), 0
		hour := func(n int) time.Time { return start.Add(time.Duration(n) * time.Hour) }
		l := at.Open(t, ledger.Options{Clock: func() time.Time { return hour(hours) }})
		const size = 2*segment + 300
		for have := 0; have < size; have += 250 {
			hours = have/250 + random.IntN(5)
			fill(t, l, min(have+250, size))
		}
		all := records(t, l, ledger.Filter{})
		sometimes := func(set func()) {
			if random.IntN(5) < 2 {
				set()
			}
		}
		nonEmpty := 0
		for range 40 {
			var f ledger.Filter
			like := all[random.IntN(size)]
			sometimes(func() { f.Since = hour(random.IntN(30)) })
			sometimes(func() { f.Until = hour(10 + random.IntN(30)) })
			sometimes(func() { f.Kind = []ledger.Kind{ledger.KindVerify, ledger.KindVerify, ledger.KindSign}[random.IntN(3)] })
			sometimes(func() { f.Verdict = string(like.Verdict) })
			sometimes(func() { f.Digest = like.Digests[0] })
			sometimes(func() { f.Signer = like.Signers[0].ID })
			sometimes(func() { f.Subject = like.Subject })
			sometimes(func() { f.Newest = true })
			var got, want []int64
			for _, r := range all {
				if !r.Time.Before(f.Since) && (f.Until.IsZero() || r.Time.Before(f.Until)) && f.Kind != ledger.KindSign &&
					(f.Verdict == "" || r.Verdict == like.Verdict) && (f.Digest.IsZero() || r == like) &&
					(f.Signer == "" || r.Signers[0].ID == f.Signer) && (f.Subject == "" || r.Subject == f.Subject) {
					want = append(want, r.Seq)
				}
			}
			if f.Newest {
				slices.Reverse(want)
			}
			for _, r := range records(t, l, f) {
				got = append(got, r.Seq)
			}
			if nonEmpty += min(len(want), 1); !slices.Equal(got, want) {
				t.Fatalf("%+v found %d records, want %d", f, len(got), len(want))
			}
		}
		if nonEmpty < 15 {
			t.Fatalf("only %d searches had anything to find", nonEmpty)
		}
		must(t, check(t, l))
	})
}

func TestAPassIsFoundOnlyBySignersThatCounted(t *testing.T) {
	l := ledgertest.File(t).Open(t, ledger.Options{})
	signers := []ledger.Signer{{ID: "good", Counted: true}, {ID: "stale", Reason: "key_expired"}}
	for _, verdict := range []ledger.Verdict{ledger.Pass, ledger.Refused} {
		must(t, l.Append(t.Context(), ledger.Record{Kind: ledger.KindVerify, Verdict: verdict, Signers: signers}))
	}
	for id, want := range map[string]int{"good": 2, "stale": 1} {
		if got := records(t, l, ledger.Filter{Signer: id}); len(got) != want || got[want-1].Verdict != ledger.Refused {
			t.Errorf("%s is in %d records, want %d", id, len(got), want)
		}
	}
}

func TestAnyTextCanBeRecorded(t *testing.T) {
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		l := at.Open(t, ledger.Options{})
		for i, name := range []string{"nul\x00", "'; DROP TABLE log; --", "日本語\u2028", "bad\xff\xfe\xe2\x82", "\xed\xa0\x80"} {
			must(t, l.Append(t.Context(), ledger.Record{
				Kind: ledger.KindVerify, Action: name, Verdict: ledger.Refused, Subject: name, Message: strconv.Itoa(i),
			}))
			if found := records(t, l, ledger.Filter{Subject: string([]rune(name))}); len(found) != 1 || found[0].Message != strconv.Itoa(i) {
				t.Errorf("%q: found %+v", name, found)
			}
		}
		must(t, check(t, l))
	})
}
