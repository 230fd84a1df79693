package admission

import (
	"cmp"
	"iter"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

// A table is a family of keys in the ledger's state, whose values are JSON of one type. A key is
// the table's name and some parts, each followed by a space, which no id holds and which sorts
// before all that ids do. The ledger's schema version covers these layouts.
type table[V any] string

const (
	// By tenant and admission id.
	admissions table[admitted] = "admission/record"
	// By snapshot digest. The value is the canonical body.
	snapshots table[Body] = "admission/snapshot"
	// By tenant and operation id: the admission id.
	operations table[string] = "admission/operation"
	// By tenant, kind and resource id: the admission id.
	holders table[string] = "admission/holder"
	// By tenant and resource id.
	counters table[int64] = "admission/counter"
	// By tenant and authorization digest: the program that claimed it.
	fences table[predicate.Digest] = "admission/fence"
	// By tenant, authorization digest and admission id, while an ordinary admission is reserved.
	ordinaryHolds table[string] = "admission/ordinary"
	// By tenant and program id: the latest version.
	heads table[predicate.Digest] = "admission/head"
	// By tenant and program digest.
	registrations table[registration] = "admission/program"
	// By tenant, program digest and occurrence id.
	occurrences table[occurrence] = "admission/occurrence"
	// By the same, while the occurrence is reserved or unresolved: the admission id.
	unfinished table[string] = "admission/unfinished"
)

// A key is the place of one value.
type key[V any] string

func (t table[V]) key(parts ...string) key[V] {
	if len(parts) == 0 {
		return key[V](t + " ")
	}
	return key[V](string(t) + " " + strings.Join(parts, " ") + " ")
}

func admissionKey(ref Ref) key[admitted] { return admissions.key(ref.TenantID, ref.AdmissionID) }

func programKey(ref ProgramRef) key[registration] {
	return registrations.key(ref.TenantID, ref.Digest.Hex())
}

func holderKey(tenant string, r Resource) key[string] {
	return holders.key(tenant, string(r.Kind), r.ID)
}

// get returns the value, or nil if there is none.
func (k key[V]) get(t *txn) *V {
	data := k.bytes(t)
	if data == nil {
		return nil
	}
	return decode[V](t, string(k), data)
}

func (k key[V]) bytes(t *txn) []byte {
	data, err := t.tx.Get(string(k))
	t.fail(err)
	return data
}

func (k key[V]) exists(t *txn) bool { return k.bytes(t) != nil }

func (k key[V]) put(t *txn, value V) {
	withJSON(&value, func(data []byte) { t.tx.Put(string(k), data) })
}

func (k key[V]) delete(t *txn) { t.tx.Delete(string(k)) }

// all yields each value whose key starts with k, after the remaining parts of that key.
func (k key[V]) all(t *txn) iter.Seq2[[]string, *V] {
	return func(yield func([]string, *V) bool) {
		for entry, err := range t.tx.Scan(string(k)) {
			if t.fail(err); t.failed != nil {
				return
			}
			value := decode[V](t, entry.Key, entry.Value)
			if value == nil || !yield(strings.Fields(entry.Key[len(k):]), value) {
				return
			}
		}
	}
}

func decode[V any](t *txn, key string, data []byte) *V {
	value := new(V)
	if err := json.Unmarshal(data, value); err != nil {
		t.fail(damaged("the entry %q is malformed: %v", key, err))
		return nil
	}
	return value
}

// prefetch reads keys in one round trip. It is only ever a saving.
func (t *txn) prefetch(keys ...string) { t.fail(t.tx.Load(keys...)) }

func (t *txn) fail(err error) { t.failed = cmp.Or(t.failed, err) }

func damaged(format string, args ...any) error {
	return reason.CannotCheck(ledger.Damaged, "the ledger is damaged: "+format, args...).
		WithHint("run 'fluxseal ledger check', and restore the ledger from a backup")
}
