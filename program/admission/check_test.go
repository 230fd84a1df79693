package admission_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
)

func TestCheckFindsDamage(t *testing.T) {
	eachWorld(t, func(w *world) {
		p := draft("release", start)
		p.MaxConcurrentEffects = 1
		s := w.activate(p)
		g := w.begin(s, "build", "a")
		must(w.reserve(s, "build", "b"))
		must(w.reserveOrdinary("c", asItIs))
		journal := must(w.Journal(w.ctx, g.Claim.Ref))
		occurrences := "admission/occurrence acme " + s.Digest.Hex()

		// With no old text the entry is deleted; with a key that is absent, it is made up.
		for _, test := range []struct {
			prefix, old, replacement string
			want                     admission.Invariant
		}{
			{"admission/record acme a", `"event":"INVOKING"`, `"event":"RELEASED"`, admission.DigestMismatch},
			{"admission/record acme a", `"revision":1`, `"revision":2`, admission.SequenceMismatch},
			{"admission/record acme a", `"execution_right":"CONSUMED"`, `"execution_right":"RESERVED"`, admission.RecordMismatch},
			{"admission/record acme a", journal[0].RecordDigest.Hex(), digest("x").Hex(), admission.PredecessorMismatch},
			{"admission/record acme a", "", "", admission.UnaccountedEntries},
			{"admission/snapshot", "", "", admission.SnapshotMismatch},
			{"admission/operation acme a", `"a"`, `"b"`, admission.OperationMismatch},
			{"admission/holder", "", "", admission.ResourceMismatch},
			{"admission/holder acme replay stray ", "", `"a"`, admission.UnaccountedEntries},
			{"admission/ordinary", "", "", admission.FenceMismatch},
			{"admission/fence", "", "", admission.FenceMismatch},
			{"admission/head", "", "", admission.HeadMismatch},
			{"admission/unfinished", "", "", admission.OccurrenceMismatch},
			{occurrences + " a", "INVOKING", "COMMITTED", admission.OccurrenceMismatch},
			{occurrences + " b", string(program.Reserved), "INVOKING", admission.CeilingExceeded},
			{"admission/program", `"consumed":1`, `"consumed":0`, admission.CountMismatch},
			{"admission/program", `"total":2`, `"total":1`, admission.CountMismatch},
		} {
			before := ledger.Entry{Key: test.prefix}
			w.want("", w.ledger.Update(w.ctx, func(tx *ledger.Tx) error {
				for entry, err := range tx.Scan(test.prefix) {
					before = must(entry, err)
					break
				}
				switch {
				case before.Value == nil:
					tx.Put(before.Key, []byte(test.replacement))
				case test.old == "":
					tx.Delete(before.Key)
				case !bytes.Contains(before.Value, []byte(test.old)):
					return errors.New("nothing to replace in " + string(before.Value))
				default:
					tx.Put(before.Key, bytes.Replace(before.Value, []byte(test.old), []byte(test.replacement), 1))
				}
				return nil
			}))
			found := violations(w.ledger)
			if !slices.ContainsFunc(found, func(v admission.Violation) bool { return v.Invariant == test.want && v.IsDamage() }) {
				w.Errorf("%+v: found %v", test, found)
			}
			w.want("", w.ledger.Update(w.ctx, func(tx *ledger.Tx) error {
				if tx.Delete(before.Key); before.Value != nil {
					tx.Put(before.Key, before.Value)
				}
				return nil
			}))
		}
	})
}

func TestDamageIsNeverTakenForAbsence(t *testing.T) {
	eachWorld(t, func(w *world) {
		s := w.activate(draft("release", start))
		key := "admission/fence acme " + s.Program.AuthorizationDigest.Hex() + " "
		set := func(value string) {
			w.want("", w.ledger.Update(w.ctx, func(tx *ledger.Tx) error { tx.Put(key, []byte(value)); return nil }))
		}
		set("garbled")
		w.want(ledger.Damaged, failure(w.reserveOrdinary("a", under(s))))
		w.want(admission.NotFound, failure(w.Record(w.ctx, admission.Ref{TenantID: tenant, AdmissionID: "a"})))
		w.want(ledger.Damaged, admission.Check(w.ctx, w.ledger, func(admission.Violation) {}))
		set(`"` + s.Digest.String() + `"`)
	})
}

func TestCheckRefusesAProgramUnderNoDigest(t *testing.T) {
	t.Parallel()
	w := newWorld(t, ledgertest.File(t))
	s := w.register(draft("release", start))
	w.want("", w.ledger.Update(w.ctx, func(tx *ledger.Tx) error {
		tx.Put("admission/program acme garbled ", must(tx.Get("admission/program acme "+s.Digest.Hex()+" ")))
		return nil
	}))
	w.want(ledger.Damaged, admission.Check(w.ctx, w.ledger, func(admission.Violation) {}))
}

// A writer can undo a run by appending to the log, which then still extends every checkpoint.
func TestCheckHoldsTheStateToTheLog(t *testing.T) {
	t.Parallel()
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		w := newWorld(t, at)
		s := w.activate(draft("release", start))
		save := func() (entries []ledger.Entry) {
			w.want("", w.ledger.View(w.ctx, func(tx *ledger.Tx) error {
				for entry, err := range tx.Scan("") {
					entries = append(entries, must(entry, err))
				}
				return nil
			}))
			return entries
		}
		unused := save()
		claim := must(w.reserve(s, "build", "a")).Claim
		reserved := save()
		must(w.Begin(w.ctx, claim))
		for i, earlier := range [][]ledger.Entry{reserved, unused} {
			present := save()
			w.want("", w.ledger.Update(w.ctx, func(tx *ledger.Tx) error {
				for _, entry := range present {
					tx.Delete(entry.Key)
				}
				for _, entry := range earlier {
					tx.Put(entry.Key, entry.Value)
				}
				return nil
			}))
			undone := admission.Violation{TenantID: tenant, Subject: "a", Invariant: admission.TransitionUndone}
			if found := violations(w.ledger); !slices.Equal(found, slices.Repeat([]admission.Violation{undone}, i+1)) {
				t.Errorf("with %d transitions undone, found %v", i+1, found)
			}
		}
	})
}

func TestNothingBeginsOnEditedState(t *testing.T) {
	t.Parallel()
	s, other := sign(draft("release", start)), sign(draft("other", start))
	for _, test := range []struct {
		prefix, old, replacement string
		want                     reason.Code
	}{
		{"admission/counter", "5", "4", admission.CurrentnessRefused},
		{"admission/counter", "", "", admission.CurrentnessRefused}, // With no old text the entry is deleted.
		{"admission/snapshot", `"trust_epoch":0`, `"trust_epoch":1`, ledger.Damaged},
		{"admission/program", predicate.DigestOf(s.Artifact).Hex(), predicate.DigestOf(other.Artifact).Hex(), ledger.Damaged},
	} {
		w := newWorld(t, ledgertest.File(t))
		request, b := requestFor(w.activate(s.Program), "build", "a", start)
		b.Resources = append(b.Resources, counter("serial", 0, 5, b))
		w.want("", w.ProvisionCounter(w.ctx, tenant, "serial", 0))
		g := must(w.Reserve(w.ctx, request))
		w.want("", w.ledger.Update(w.ctx, func(tx *ledger.Tx) error {
			tx.Keep(other.Artifact)
			for entry, err := range tx.Scan(test.prefix) {
				if tx.Delete(must(entry, err).Key); test.old != "" {
					tx.Put(entry.Key, bytes.Replace(entry.Value, []byte(test.old), []byte(test.replacement), 1))
				}
			}
			return nil
		}))
		w.want(test.want, failure(w.Begin(w.ctx, g.Record.Claim(g.Claim.OwnerToken))))
	}
}
