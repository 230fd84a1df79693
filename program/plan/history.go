package plan

import (
	"context"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/fluxseal/fluxseal/internal/strictjson"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
)

// keyPrefix starts each key of ours in the ledger's state. Its number is the version of the values.
const keyPrefix = "plan/1/"

// A Run is one attempt at a step. Its ID is also that of its occurrence and of its admission.
type Run struct {
	ID            string           `json:"id"`
	Version       int64            `json:"program_version"`
	ProgramDigest predicate.Digest `json:"program_digest"`
	State         program.State    `json:"state"`
	// Since is when it came to be in that state.
	Since  program.Time `json:"since"`
	Holder Holder       `json:"holder"`
	// BeginBy is when the reservation lapses.
	BeginBy       program.Time     `json:"begin_by"`
	ArchiveDigest predicate.Digest `json:"archive_digest,omitzero"`
	// Ending says how the command ended, if its runner saw that.
	Ending string `json:"ending,omitzero"`
}

// isRunning reports whether the run may yet end by itself.
func (r *Run) isRunning() bool {
	return r.State != program.Indeterminate && r.Holder.liveness() != dead
}

// A lineage is all the versions of one program. The two rules hold across it.
type lineage struct{ tenantID, programID string }

func lineageOf(p *program.Program) lineage { return lineage{p.TenantID, p.ID} }

// key joins its parts with a space, which no id holds.
func (l lineage) key(kind string, parts ...string) string {
	return keyPrefix + kind + "/" + strings.Join(append([]string{l.tenantID, l.programID}, parts...), " ")
}

// openKey holds the openRuns.
func (l lineage) openKey() string { return l.key("open") }

// committedKey holds a step's latest committed Run: of all, or with one archive.
func (l lineage) committedKey(step string, archive predicate.Digest) string {
	if archive.IsZero() {
		return l.key("committed", step)
	}
	return l.key("archive", step, archive.Hex())
}

func (l lineage) admission(runID string) admission.Ref {
	return admission.Ref{TenantID: l.tenantID, AdmissionID: runID}
}

// openRuns are those that are reserved or unresolved, by step. A step has at most one.
type openRuns map[string]*Run

// get returns the value of a key, or the zero value if there is none.
func get[T any](tx *ledger.Tx, key string) (value T, err error) {
	data, err := tx.Get(key)
	if err != nil || data == nil {
		return value, err
	}
	return decode[T](key, data)
}

func decode[T any](key string, data []byte) (value T, _ error) {
	if err := strictjson.Unmarshal(data, &value); err != nil {
		return value, reason.CannotCheck(ledger.Damaged, "the ledger's entry %q cannot be read: %v", key, err)
	}
	return value, nil
}

func put[T any](tx *ledger.Tx, key string, value T) error {
	data, err := json.Marshal(value, json.Deterministic(true))
	if err == nil {
		tx.Put(key, data)
	}
	return err
}

// track is the rule that keeps a lineage's runs in step with their occurrences.
func track(tx *ledger.Tx, t *admission.Transition) error {
	o := t.Occurrence
	return lineageOf(t.Program).move(tx, o.NodeID, o.AdmissionID, o.State, o.UpdatedAt, func(run *Run) {
		if !run.ArchiveDigest.IsZero() {
			t.Digests, t.Notes["archive_digest"] = append(t.Digests, run.ArchiveDigest), run.ArchiveDigest.String()
		}
		if ending := t.Notes["ending"]; ending != "" {
			run.Ending = ending
		}
	})
}

// move puts a step's open run in a new state, if it is the one named. Then visit may add to it.
func (l lineage) move(tx *ledger.Tx, step, runID string, state program.State, at program.Time, visit func(*Run)) error {
	open, err := get[openRuns](tx, l.openKey())
	run := open[step]
	if err != nil || run == nil || run.ID != runID {
		return err
	}
	run.State, run.Since = state, at
	visit(run)
	if state == program.Committed {
		for _, archive := range []predicate.Digest{{}, run.ArchiveDigest} {
			if err := put(tx, l.committedKey(step, archive), run); err != nil {
				return err
			}
		}
	}
	if !isOpen(state) {
		delete(open, step)
	}
	return put(tx, l.openKey(), open)
}

func isOpen(state program.State) bool { return state == program.Reserved || state.IsUnresolved() }

// A past is what the two rules look at for one step.
type past struct {
	open      openRuns
	committed *Run
}

func (l lineage) past(tx *ledger.Tx, step string) (p past, err error) {
	committedKey := l.committedKey(step, predicate.Digest{})
	if err := tx.Load(l.openKey(), committedKey); err != nil {
		return p, err
	}
	if p.open, err = get[openRuns](tx, l.openKey()); err != nil {
		return p, err
	}
	p.committed, err = get[*Run](tx, committedKey)
	return p, err
}

// A history is the past of every step of a lineage.
type history struct {
	open      openRuns
	committed map[string]*Run
}

func (h history) past(step string) past { return past{h.open, h.committed[step]} }

func (r *Runner) history(ctx context.Context, l lineage) (history, error) {
	h, prefix := history{committed: map[string]*Run{}}, l.key("committed", "")
	err := r.ledger.View(ctx, func(tx *ledger.Tx) (err error) {
		for entry, err := range tx.Scan(prefix) {
			if err != nil {
				return err
			}
			if h.committed[entry.Key[len(prefix):]], err = decode[*Run](entry.Key, entry.Value); err != nil {
				return err
			}
		}
		h.open, err = get[openRuns](tx, l.openKey())
		return err
	})
	return h, err
}
