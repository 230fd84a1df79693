package ledger_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantCode(t testing.TB, err error, kind reason.Kind, code reason.Code) {
	t.Helper()
	if got := reason.Of(err); got == nil || got.Kind != kind || got.Code != code {
		t.Fatalf("got %+v, want kind %d and code %s", got, kind, code)
	}
}

func update(t testing.TB, l *ledger.Ledger, change func(*ledger.Tx)) {
	t.Helper()
	must(t, l.Update(t.Context(), func(tx *ledger.Tx) error { change(tx); return nil }))
}

func view(t testing.TB, l *ledger.Ledger, read func(*ledger.Tx)) {
	t.Helper()
	must(t, l.View(t.Context(), func(tx *ledger.Tx) error { read(tx); return nil }))
}

func records(t testing.TB, l *ledger.Ledger, filter ledger.Filter) (found []*ledger.Record) {
	t.Helper()
	view(t, l, func(tx *ledger.Tx) {
		for record, err := range tx.Records(filter) {
			must(t, err)
			found = append(found, record)
		}
	})
	return found
}

// Two handles take turns, so each must notice that what it remembers is stale.
func TestStateFollowsAMap(t *testing.T) {
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		handles := []*ledger.Ledger{at.Open(t, ledger.Options{}), at.Open(t, ledger.Options{})}
		random := rand.New(rand.NewPCG(1, 2))
		randomKey := func(length int) (key string) {
			for range random.IntN(length + 1) {
				key += []string{"a", "é", "\x00", "\xff", "'%"}[random.IntN(5)]
			}
			return key
		}
		committed, abandon := map[string][]byte{}, errors.New("abandon")
		for round := range 150 {
			model := maps.Clone(committed)
			err := handles[random.IntN(2)].Update(t.Context(), func(tx *ledger.Tx) error {
				for range 12 {
					switch key := randomKey(3); random.IntN(5) {
					case 0, 1:
						model[key] = bytes.Repeat([]byte{byte(round)}, random.IntN(3))
						tx.Put(key, model[key])
					case 2:
						delete(model, key)
						tx.Delete(key)
					case 3:
						got, err := tx.Get(key)
						if want, found := model[key]; err != nil || found != (got != nil) || !bytes.Equal(got, want) {
							t.Fatalf("Get(%q) = %q, %v; want %q", key, got, err, want)
						}
					case 4:
						wantScan(t, tx, randomKey(1), model)
					}
				}
				if round%5 == 4 {
					return abandon
				}
				committed = model
				return nil
			})
			if !errors.Is(err, abandon) {
				must(t, err)
			}
		}
		view(t, handles[0], func(tx *ledger.Tx) { wantScan(t, tx, "", committed) })
	})
}

func wantScan(t *testing.T, tx *ledger.Tx, prefix string, model map[string][]byte) {
	t.Helper()
	var got, want []string
	for entry, err := range tx.Scan(prefix) {
		must(t, err)
		got = append(got, fmt.Sprintf("%q=%q", entry.Key, entry.Value))
	}
	for _, key := range slices.Sorted(maps.Keys(model)) {
		if strings.HasPrefix(key, prefix) {
			want = append(want, fmt.Sprintf("%q=%q", key, model[key]))
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("Scan(%q) = %v, want %v", prefix, got, want)
	}
}

func increment(tx *ledger.Tx) error {
	value, err := tx.Get("counter")
	count, _ := strconv.Atoi(string(value))
	tx.Put("counter", []byte(strconv.Itoa(count+1)))
	tx.Append(ledger.Record{Kind: ledger.KindProgram, Subject: strconv.Itoa(count)})
	return err
}

func TestUpdatesAreSerial(t *testing.T) {
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		const handles, goroutines, rounds = 3, 4, 30
		abandon := errors.New("abandon")
		var group sync.WaitGroup
		for range handles {
			l := at.Open(t, ledger.Options{})
			for range goroutines {
				group.Go(func() {
					for range rounds {
						if err := l.Update(t.Context(), increment); err != nil {
							t.Error(err)
						}
						err := l.Update(t.Context(), func(tx *ledger.Tx) error { return errors.Join(increment(tx), abandon) })
						if !errors.Is(err, abandon) {
							t.Error(err)
						}
					}
				})
			}
		}
		group.Wait()
		all := records(t, at.Open(t, ledger.Options{}), ledger.Filter{})
		if len(all) != handles*goroutines*rounds {
			t.Fatalf("%d records", len(all))
		}
		for i, record := range all {
			if record.Subject != strconv.Itoa(i) {
				t.Fatalf("record %d saw the counter at %s", i, record.Subject)
			}
		}
	})
}

func TestFailedUpdatesLeaveNothing(t *testing.T) {
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		l := at.Open(t, ledger.Options{})
		func() {
			defer func() { _ = recover() }()
			_ = l.Update(t.Context(), func(tx *ledger.Tx) error { panic(increment(tx)) })
		}()

		ctx, cancel := context.WithCancel(t.Context())
		wantCode(t, l.Update(ctx, func(tx *ledger.Tx) error {
			defer cancel()
			return increment(tx)
		}), reason.Unchecked, reason.Interrupted)

		wantCode(t, l.Update(t.Context(), func(tx *ledger.Tx) error {
			tx.Put(strings.Repeat("k", ledger.MaxKey+1), nil)
			return increment(tx)
		}), reason.Refused, reason.LimitExceeded)
		wantCode(t, l.Append(t.Context(), ledger.Record{Kind: ledger.KindReported, Verdict: ledger.Pass}), reason.Misused, reason.InvalidUsage)
		wantCode(t, l.View(t.Context(), increment), reason.Misused, reason.InvalidUsage)

		must(t, l.Update(t.Context(), increment))
		if all := records(t, l, ledger.Filter{}); len(all) != 1 || all[0].Subject != "0" {
			t.Fatalf("got %+v", all)
		}
	})
}

func TestViewIsASnapshotAndWaitingEndsWithTheContext(t *testing.T) {
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		l, other := at.Open(t, ledger.Options{}), at.Open(t, ledger.Options{})
		view(t, l, func(tx *ledger.Tx) {
			must(t, l.Update(t.Context(), increment))
			if value, err := tx.Get("counter"); value != nil || err != nil {
				t.Fatalf("the view saw %q, %v", value, err)
			}
		})
		update(t, l, func(*ledger.Tx) {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer cancel()
			wantCode(t, other.Update(ctx, increment), reason.Unchecked, reason.Interrupted)
		})
		must(t, other.Update(t.Context(), increment))
	})
}

func TestWhatCouldNotBeExportedIsNotWritten(t *testing.T) {
	l := ledgertest.File(t).Open(t, ledger.Options{})
	for want, write := range map[string]func(*ledger.Tx){
		"a ledger value of": func(tx *ledger.Tx) { tx.Put("key", make([]byte, ledger.MaxValue+1)) },
		"a ledger record of": func(tx *ledger.Tx) {
			tx.Append(ledger.Record{Kind: ledger.KindState, Subject: strings.Repeat("x", ledger.MaxRecord)})
		},
		"evidence": func(tx *ledger.Tx) {
			tx.Append(ledger.Record{Kind: ledger.KindState, Evidence: []predicate.Digest{predicate.DigestOf([]byte("never kept"))}})
		},
	} {
		err := l.Update(t.Context(), func(tx *ledger.Tx) error { write(tx); return nil })
		if err == nil || !strings.Contains(err.Error(), want) || len(records(t, l, ledger.Filter{})) > 0 {
			t.Errorf("got %v, want %q and no record", err, want)
		}
	}
}

func TestOnlyThisSchemaIsRead(t *testing.T) {
	wantCode(t, ledger.CheckSchema("x", ledger.SchemaVersion-1), reason.Unchecked, ledger.NotALedger)
	wantCode(t, ledger.CheckSchema("x", ledger.SchemaVersion+1), reason.Unchecked, ledger.NewerSchema)
}
