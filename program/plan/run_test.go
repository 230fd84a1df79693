//go:build unix

package plan

import (
	"context"
	"crypto/ed25519"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/packer"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
	"github.com/fluxseal/fluxseal/verifier"
)

// A rig is a ledger with a clock that can be moved, and a folder for a plan.
type rig struct {
	*testing.T
	*Runner
	dir               string
	approver, bundler keys.Signer
	ahead             atomic.Int64
	// beforeTransaction, if set, runs each time the ledger reads its clock.
	beforeTransaction func()
}

func newSigner() keys.Signer {
	_, private, _ := ed25519.GenerateKey(nil)
	return must(keys.NewSigner(private))
}

func newRig(t *testing.T, at ledgertest.Location) *rig {
	r := &rig{T: t, dir: folderForFull(t), approver: newSigner(), bundler: newSigner()}
	l := at.Open(t, ledger.Options{Clock: func() time.Time {
		if r.beforeTransaction != nil {
			r.beforeTransaction()
		}
		return time.Now().Add(time.Duration(r.ahead.Load()))
	}})
	must(l.Init(t.Context(), r.policy("1", "ACTIVE"), ""))
	r.Runner = must(NewRunner(l))
	return r
}

func (r *rig) policy(serial, bundlerStatus string) *policy.Policy {
	return must(policy.Parse([]byte("version: 1\nname: acme\nserial: " + serial + "\nkeys:\n" +
		"  - {id: approver, roles: [program_authorizer], public_key: " + r.approver.Public().SSH() + "}\n" +
		"  - {id: bundler, status: " + bundlerStatus + ", public_key: " + r.bundler.Public().SSH() + "}\n")))
}

func (r *rig) parse(text string) *Plan {
	return must(Parse(filepath.Join(r.dir, "plan.yaml"), []byte(text)))
}

// approve signs a plan as its program's next version, and activates it.
func (r *rig) approve(text string) (*Plan, error) {
	p, ctx := r.parse(text), r.Context()
	compiled := must(p.Compile(ctx, must(r.Target(ctx, p, ""))))
	signed := must(program.Sign(ctx, compiled, program.Issuer{ID: "approver", KeyID: "approver"}, r.approver))
	_, err := r.EnrollPlan(ctx, signed.Artifact, p, admission.EnrollOptions{Activate: true, Supersede: compiled.Version > 1})
	return p, err
}

func (r *rig) run(p *Plan, step string, archive *Archive) (*Result, error) {
	return r.Runner.Run(r.Context(), p, step, RunOptions{Process: Process{Env: os.Environ()}, Archive: archive})
}

func (r *rig) wantRefused(p *Plan, step string, archive *Archive, want reason.Code) {
	r.Helper()
	result, err := r.run(p, step, archive)
	if wantCode(r, err, want); result.Started || result.ExitCode != ExitNotStarted {
		r.Fatalf("got %+v", result)
	}
}

func (r *rig) ref(p *Plan) admission.ProgramRef {
	return must(r.store.Head(r.Context(), p.TenantID, p.ProgramID))
}

func (r *rig) archive() *Archive {
	packed := must(packer.Pack(r.Context(), filepath.Join(testenv.Root(r), "examples", "library-renewals"), r.TempDir(), packer.Options{Name: "acme"}))
	statement := must(packed.Bundle.Statement().Bytes())
	signature := must(keys.SignStatement(r.Context(), r.bundler, statement, keys.SignOptions{}))
	write(filepath.Dir(packed.ArchivePath), "acme.bundler.sigstore.json", string(signature.File))
	return &Archive{Path: packed.ArchivePath}
}

// holdReservation leaves the first step as a runner would that stopped between reserving and beginning.
func (r *rig) holdReservation(p *Plan, holder Holder) {
	ctx, step := r.Context(), p.Steps[0].ID
	j, progress := &job{plan: p, step: must(p.Step(step))}, must(r.head(ctx, p))
	run := &Run{ID: "run:" + progress.Now.String(), ProgramDigest: progress.Signed.Digest, Holder: holder, BeginBy: progress.Now.Add(ReservationTime)}
	body := j.snapshot(run, must(j.read(ctx, progress.State.Version)), progress.Now)
	store := must(admission.OpenOnLedger(r.ledger, admission.Config{})).WithRule(j.rules(run)).WithRule(track)
	must(store.Reserve(ctx, admission.Request{ProgramDigest: run.ProgramDigest, NodeID: step, OccurrenceID: run.ID, Admission: body}))
}

func TestEveryMemberOfAStepIsBound(t *testing.T) {
	r := newRig(t, ledgertest.File(t))
	// With an approval file, nothing but the step's own measurement can notice an edit.
	signed := "authorization: publish.sh\n" + strings.Replace(full, "[make, test]", "[true]", 1)
	p, archive := must(r.approve(signed)), r.archive()
	must(r.run(p, "test", nil))
	edits := map[string][2]string{
		"id": {"id: publish", "id: other"}, "run": {"[sh,", "[sh, -e,"}, "needs": {"[test]", "[]"}, "max_runs": {"max_runs: 2", "max_runs: 3"},
		"repeat": {"false", "true"}, "charges": {"uploads: 2", "uploads: 1"}, "not_committed_on": {"[1, 2]", "[1, 2, 3]"},
		"inputs": {", assets]", "]"}, "env": {"prod", "test"}, "secrets": {"[TOKEN]", "[TOKEN, FLUXSEAL_PASSWORD]"},
		"timeout": {"10m", "11m"}, "bundle": {"{name: acme}", "{any: true}"},
	}
	for field := range reflect.TypeFor[Step]().Fields() {
		if !field.IsExported() {
			continue
		}
		member, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		edit, ok := edits[member]
		if !ok {
			t.Fatalf("no edit of %s is tried", field.Name)
		}
		edited := r.parse(strings.Replace(signed, edit[0], edit[1], 1))
		r.wantRefused(edited, edited.Steps[1].ID, archive, admission.BindingMismatch)
	}
	for _, name := range []string{"assets/a/logo", "assets/new"} {
		write(r.dir, name, "changed")
		r.wantRefused(p, "publish", archive, admission.BindingMismatch)
		write(r.dir, "assets/a/logo", "logo")
	}
	must(0, os.Remove(filepath.Join(r.dir, "assets/new")))
	must(0, syscall.Mkfifo(filepath.Join(r.dir, "assets/pipe"), 0o600))
	r.wantRefused(p, "publish", archive, InputNotAFile)
	must(0, os.Remove(filepath.Join(r.dir, "assets/pipe")))
	must(r.run(p, "publish", archive))
}

// The file changes at each transaction of a run in turn, up to the one that reserves.
func TestFilesAreMeasuredAgainToBegin(t *testing.T) {
	const asInput, asApproval = "steps: [{id: a, run: [true], inputs: [publish.sh]}]", "authorization: publish.sh\nsteps: [{id: a, run: [true]}]"
	edit := func(dir string) { write(dir, "publish.sh", "changed") }
	for _, c := range []struct {
		plan   string
		change func(dir string)
		early  reason.Code
		says   string
	}{
		{asInput, edit, admission.BindingMismatch, "runtime measurement has changed"},
		{asApproval, edit, admission.BindingMismatch, "configuration has changed"},
		{asInput, func(dir string) { os.Remove(filepath.Join(dir, "publish.sh")) }, InputMissing, "is missing"},
	} {
		r := newRig(t, ledgertest.File(t))
		p := must(r.approve(head + c.plan))
		for n := 1; ; n++ {
			left := n
			r.beforeTransaction = func() {
				if left--; left == 0 {
					c.change(r.dir)
				}
			}
			result, err := r.run(p, "a", nil)
			r.beforeTransaction = nil
			write(r.dir, "publish.sh", "true\n")
			if result.Started {
				t.Fatal("a change made while reserving went unseen")
			}
			if reason.Is(err, admission.CurrentnessRefused) && strings.Contains(err.Error(), c.says) {
				break
			}
			wantCode(t, err, c.early)
		}
		must(r.run(p, "a", nil))
	}
}

func TestBundleMustStillBeTrustedToBegin(t *testing.T) {
	for _, change := range []func(*rig) error{
		func(r *rig) error { return r.ledger.Observe(t.Context(), r.policy("2", "SUSPENDED")) },
		func(r *rig) error { return r.ledger.Trust(t.Context(), r.policy("2", "ACTIVE")) },
	} {
		r := newRig(t, ledgertest.File(t))
		p, archive := must(r.approve(head+"steps: [{id: a, run: [true], bundle: {name: acme}}]")), r.archive()
		private := must(copyArchive(t.Context(), archive.Path))
		defer private.remove()
		// The original is no longer read once it has been copied.
		must(0, os.WriteFile(archive.Path, []byte("swapped"), 0o644))
		wantCode(t, private.verify(t.Context(), r.ledger, archive, p.Steps[0].Bundle), "")
		rule := (&job{archive: private}).rules(nil)
		begin := func(tx *ledger.Tx) error {
			return rule(tx, &admission.Transition{Event: admission.EventInvoking, Notes: map[string]string{}})
		}
		wantCode(t, r.ledger.View(t.Context(), begin), "")
		must(0, change(r))
		wantCode(t, r.ledger.View(t.Context(), begin), admission.CurrentnessRefused)
	}
}

func TestBundleMustHaveTheSignedRoot(t *testing.T) {
	r := newRig(t, ledgertest.File(t))
	p := must(r.approve(head + "steps: [{id: a, run: [true], bundle: {root: 'sha256:" + strings.Repeat("1", 64) + "'}}]"))
	r.wantRefused(p, "a", r.archive(), verifier.RootMismatch)
}

func TestOnlyTheArchiveThatWasCopiedPasses(t *testing.T) {
	r := newRig(t, ledgertest.File(t))
	p, archive := must(r.approve(head+"steps: [{id: a, run: [true], bundle: {name: acme}}]")), r.archive()
	r.wantRefused(p, "a", &Archive{Path: r.dir}, InputNotAFile)

	private := must(copyArchive(t.Context(), filepath.Join(r.dir, "publish.sh")))
	defer private.remove()
	must(0, os.Remove(private.path))
	must(0, os.WriteFile(private.path, must(os.ReadFile(archive.Path)), 0o600))
	wantCode(t, private.verify(t.Context(), r.ledger, archive, p.Steps[0].Bundle), admission.BindingMismatch)
}

func TestOnlyTheArchiveThatPassedIsVouchedFor(t *testing.T) {
	measured, other := predicate.DigestOf([]byte("measured")), predicate.DigestOf([]byte("other"))
	var a answers
	a.reading.Archive = measured
	vouches := func(archive predicate.Digest) bool {
		match, err := a.match(t.Context(), admission.MatchQuery{Evidence: []byte(archive.String())})
		return err == nil && match.Valid
	}
	if vouches(measured) {
		t.Error("vouched before a pass")
	}
	if a.policy = predicate.DigestOf([]byte("policy")); !vouches(measured) || vouches(other) {
		t.Error("vouched for another archive, or not for the one that passed")
	}
}

func TestACommittedStepIsRefusedInEveryView(t *testing.T) {
	r := newRig(t, ledgertest.File(t))
	const text = head + "authorization: publish.sh\nsteps: [{id: a, run: [true], max_runs: 2}]"
	p := must(r.approve(text))
	must(r.run(p, "a", nil))
	_, err := r.Runner.Run(t.Context(), p, "a", RunOptions{Process: Process{Env: os.Environ()}, DryRun: true})
	wantCode(t, err, StepCommitted)
	if step := must(r.Overview(t.Context(), r.ref(p), p)).Steps[0]; step.CanRun || step.Obstacle.Reason != StepCommitted {
		t.Errorf("got %+v", step)
	}
	// An approval file does not bind the subject, as a plan's own digest does.
	_, err = r.Runner.Run(t.Context(), r.parse(strings.Replace(text, "subject_id: ci", "subject_id: other", 1)), "a", RunOptions{SkipIfCommitted: true})
	wantCode(t, err, admission.BindingMismatch)
}

func TestAReservationYieldsOnlyToASoundFinding(t *testing.T) {
	r := newRig(t, ledgertest.File(t))
	p := must(r.approve(head + "steps: [{id: a, run: [true], max_runs: 2}]"))
	r.holdReservation(p, Holder{Host: "elsewhere", PID: 7, Space: "elsewhere"})
	for _, c := range []struct {
		step    string
		finding Finding
		want    reason.Code
	}{
		{"a", Finding{Outcome: program.ProvenNotCommitted, Note: " "}, admission.EvidenceRequired},
		{"a", Finding{Outcome: program.ProvenNotCommitted, Evidence: make([]byte, MaxEvidenceSize+1)}, reason.LimitExceeded},
		{"a", Finding{Outcome: program.Committed, Note: "seen"}, NothingToReconcile},
		{"b", Finding{Outcome: program.Committed, Note: "seen"}, NoSuchStep},
	} {
		_, err := r.Reconcile(t.Context(), r.ref(p), c.step, c.finding)
		wantCode(t, err, c.want)
	}
	r.wantRefused(p, "a", nil, StepRunning)
}

func TestDamagedHistoryStartsNothing(t *testing.T) {
	r := newRig(t, ledgertest.File(t))
	p := must(r.approve(head + "steps: [{id: a, run: [true]}]"))
	must(0, r.ledger.Update(t.Context(), func(tx *ledger.Tx) error {
		tx.Put(lineage{p.TenantID, p.ProgramID}.openKey(), []byte("garbled"))
		return nil
	}))
	r.wantRefused(p, "a", nil, ledger.Damaged)
}

func TestSkippingHidesNoEditAndNoDoubt(t *testing.T) {
	r := newRig(t, ledgertest.File(t))
	const text = head + "steps: [{id: a, run: [mkdir, once], repeat: true, max_runs: 3}]"
	skip := func(p *Plan) error {
		_, err := r.Runner.Run(t.Context(), p, "a", RunOptions{SkipIfCommitted: true})
		return err
	}
	p := must(r.approve(text))
	must(r.run(p, "a", nil))
	wantCode(t, skip(p), "")
	wantCode(t, skip(r.parse(strings.Replace(text, "once", "twice", 1))), admission.BindingMismatch)
	_, err := r.run(p, "a", nil)
	wantCode(t, err, StepUnresolved)
	wantCode(t, skip(p), StepUnresolved)
}

func TestAbandonedReservations(t *testing.T) {
	const text = head + "steps: [{id: a, run: [true], repeat: true}]"
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		r := newRig(t, at)
		p, elsewhere := must(r.approve(text)), Holder{Host: "elsewhere", PID: 7, Space: "elsewhere"}

		r.holdReservation(p, elsewhere)
		r.wantRefused(p, "a", nil, admission.OccurrenceExhausted)
		_, err := r.approve(text)
		wantCode(t, err, admission.ReservedWorkExists)
		r.ahead.Add(int64(ReservationTime))
		must(r.approve(text))

		r.holdReservation(p, elsewhere)
		r.ahead.Add(int64(ReservationTime))
		must(r.run(p, "a", nil))

		must(r.approve(text))
		r.holdReservation(p, elsewhere)
		if done := must(r.Reconcile(t.Context(), r.ref(p), "a", Finding{Outcome: program.ProvenNotCommitted, Note: "gone"})); done.Outcome != program.Released {
			t.Fatalf("got %+v", done)
		}
		if runtime.GOOS == "linux" {
			// One that is known to be dead need not be waited for.
			r.ahead.Add(int64(time.Second))
			r.holdReservation(p, Holder{PID: os.Getpid(), Space: processSpace(), Birth: "earlier"})
		}
		must(r.run(p, "a", nil))
	})
}

func TestRulesFollowAnotherStore(t *testing.T) {
	r := newRig(t, ledgertest.File(t))
	p := must(r.approve(head + "steps: [{id: a, run: [false], max_runs: 2}]"))
	result, err := r.run(p, "a", nil)
	wantCode(t, err, StepUnresolved)
	bare := must(admission.OpenOnLedger(r.ledger, admission.Config{}))
	must(bare.Reconcile(t.Context(), admission.Ref{TenantID: p.TenantID, AdmissionID: result.RunID}, program.Committed, nil, "seen"))
	r.wantRefused(p, "a", nil, StepCommitted)
}

type writerFunc func()

func (f writerFunc) Write(data []byte) (int, error) { f(); return len(data), nil }

func TestEndOfContextStopsTheCommand(t *testing.T) {
	r := newRig(t, ledgertest.File(t))
	p := must(r.approve(head + `steps: [{id: a, run: [sh, -c, "echo; sleep 60; :"]}]`))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result, err := r.Runner.Run(ctx, p, "a", RunOptions{Process: Process{Env: os.Environ(), Stdout: writerFunc(cancel)}})
	if wantCode(t, err, StepUnresolved); result.ExitCode != signalBase+int(syscall.SIGTERM) {
		t.Fatalf("got %+v", result)
	}
	if open := must(r.Overview(t.Context(), r.ref(p), p)).Steps[0].Open; open.State != program.Indeterminate {
		t.Fatalf("the ledger has %+v", open)
	}
}

func TestLostOutcomeIsNoPass(t *testing.T) {
	r := newRig(t, ledgertest.File(t))
	p := must(r.approve(head + `steps: [{id: a, run: [echo]}]`))
	result, err := r.Runner.Run(t.Context(), p, "a", RunOptions{Process: Process{Env: os.Environ(), Stdout: writerFunc(func() {
		run := must(r.history(t.Context(), lineage{p.TenantID, p.ProgramID})).open["a"]
		must(r.store.Reconcile(t.Context(), admission.Ref{TenantID: p.TenantID, AdmissionID: run.ID}, program.ProvenNotCommitted, nil, "too soon"))
	})}})
	if wantCode(t, err, OutcomeNotRecorded); result.ExitCode != ExitUnsure {
		t.Fatalf("got %+v", result)
	}
}

func TestSkippingStrandsNoStepOfANewVersion(t *testing.T) {
	r := newRig(t, ledgertest.File(t))
	const text = head + "steps: [{id: test, run: [true], repeat: true}, {id: notify, needs: [test], run: [true], repeat: true}]"
	started := func(p *Plan) (steps string) {
		for _, step := range p.Steps {
			if must(r.Runner.Run(t.Context(), p, step.ID, RunOptions{Process: Process{Env: os.Environ()}, SkipIfCommitted: true})).Started {
				steps += step.ID + " "
			}
		}
		return steps
	}
	for _, want := range []string{"test notify ", "test "} {
		p := must(r.approve(text))
		if first, again := started(p), started(p); first != want || again != "" {
			t.Fatalf("started %q and then %q, want %q and nothing", first, again, want)
		}
	}
}

func TestTheLedgerCannotBeAnInput(t *testing.T) {
	at := ledgertest.File(t)
	r := newRig(t, at)
	must(0, os.Symlink(filepath.Dir(string(at)), filepath.Join(r.dir, "state")))
	for _, input := range []string{"state", "state/..", "state/ledger.db", "state/ledger.db-shm"} {
		p := r.parse(head + "steps: [{id: a, run: [true], inputs: [" + input + "]}]")
		_, err := r.Target(t.Context(), p, "")
		wantCode(t, err, InputHoldsLedger)
		_, err = r.EnrollPlan(t.Context(), nil, p, admission.EnrollOptions{})
		wantCode(t, err, InputHoldsLedger)
		r.wantRefused(p, "a", nil, InputHoldsLedger)
	}
}
