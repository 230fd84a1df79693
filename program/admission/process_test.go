package admission_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/reason"
)

// ledgerVariable makes the test binary a worker on that ledger.
const ledgerVariable = "ADMISSION_TEST_LEDGER"

func TestMain(m *testing.M) {
	if at := os.Getenv(ledgerVariable); at != "" {
		work(ledgertest.Location(at), os.Args[1], os.Args[2], os.Args[3])
		return
	}
	rapidDefaults()
	m.Run()
}

// contested has a budget of 10, and 3 slots.
func contested() *program.Program {
	p := draft("contested", start)
	p.Budgets[0].Limit, p.MaxConcurrentEffects = 10, 3
	return p
}

// A tappedDatabase calls around in place of each commit.
type tappedDatabase struct {
	ledger.Database
	around func(commit func() error) error
}

type tappedSession struct {
	ledger.Session
	around func(commit func() error) error
}

func (d tappedDatabase) Begin(ctx context.Context, write bool) (ledger.Session, ledger.Head, error) {
	session, head, err := d.Database.Begin(ctx, write)
	return tappedSession{session, d.around}, head, err
}

func (s tappedSession) Commit(rows []ledger.Row, writes []ledger.Entry) error {
	return s.around(func() error { return s.Session.Commit(rows, writes) })
}

func openTapped(at ledgertest.Location, around func(commit func() error) error) *ledger.Ledger {
	db := must(at.Database(context.Background(), ledger.ReadWrite))
	return ledger.Open(tappedDatabase{db, around}, ledger.Options{Clock: start.Std})
}

// work says that it is ready, waits for its input to end, and does its job.
func work(at ledgertest.Location, job, id, argument string) {
	points := 0
	passPoint := func() {
		if points++; job == "attempt" && argument == strconv.Itoa(points) {
			_ = must(os.FindProcess(os.Getpid())).Kill()
			time.Sleep(time.Minute)
		}
	}
	l := openTapped(at, func(commit func() error) error {
		passPoint()
		defer passPoint()
		return commit()
	})
	defer l.Close()
	fmt.Println("ready")
	must(io.ReadAll(os.Stdin))
	if job == "race" {
		fmt.Println(race(onLedger(l), id, argument))
	} else if err := attempt(onLedger(l), sign(draft("release", start)), id, func() { fmt.Println("effect") }); err != nil {
		panic(err)
	}
}

// race returns how many effects were under way during its own, or why it had none.
func race(store *admission.Store, id, folder string) string {
	ctx := context.Background()
	request, _ := requestFor(sign(contested()), "build", id, start)
	reserved, err := store.Reserve(ctx, request)
	if err != nil {
		return string(codeOf(err))
	}
	begun, err := store.Begin(ctx, reserved.Claim)
	for reason.Is(err, admission.ConcurrencyExhausted) {
		time.Sleep(20 * time.Millisecond)
		begun, err = store.Begin(ctx, reserved.Claim)
	}
	must(begun, err)
	marker := filepath.Join(folder, id)
	must(os.Create(marker)).Close()
	time.Sleep(50 * time.Millisecond)
	underWay := len(must(os.ReadDir(folder)))
	must(0, os.Remove(marker))
	must(store.RecordOutcome(ctx, begun.Claim, begun.InvocationToken, outcome(program.Committed)))
	return strconv.Itoa(underWay)
}

// attempt is a job that has saved its tokens and is run again blindly. It tries each step whatever
// was done before, even to get its charge back, so only the store keeps the effect from repeating.
func attempt(store *admission.Store, s *program.Signed, id string, effect func()) error {
	ctx := context.Background()
	request, _ := requestFor(s, "build", id, start)
	request.OwnerToken = ownerToken(id)
	if _, err := store.Reserve(ctx, request); err != nil && !reason.Is(err, admission.OccurrenceConflict) {
		return err
	}
	claim := func() admission.Claim {
		return must(store.Record(ctx, admission.Ref{TenantID: tenant, AdmissionID: id})).Claim(request.OwnerToken)
	}
	_, err := store.BeginPrepared(ctx, claim(), invocationToken(id))
	if err == nil {
		effect()
	} else if !reason.Is(err, admission.StateConflict) {
		return err
	} else if _, err := store.Release(ctx, claim(), ""); !reason.Is(err, admission.RightConsumed) {
		return fmt.Errorf("releasing what had begun gave %q", codeOf(err))
	}
	return failure(store.RecordOutcome(ctx, claim(), invocationToken(id), outcome(program.Committed)))
}

type worker struct {
	*exec.Cmd
	input  io.Closer
	output *bufio.Reader
}

// spawn returns a worker that is ready.
func (w *world) spawn(job, id, argument string) *worker {
	k := &worker{Cmd: exec.CommandContext(w.ctx, must(os.Executable()), job, id, argument)}
	k.Env, k.Stderr = append(os.Environ(), ledgerVariable+"="+string(w.at)), os.Stderr
	k.input, k.output = must(k.StdinPipe()), bufio.NewReader(must(k.StdoutPipe()))
	must(0, k.Start())
	must(k.output.ReadString('\n'))
	return k
}

func (k *worker) finish() (string, error) {
	output := must(io.ReadAll(k.output))
	return strings.TrimSpace(string(output)), k.Wait()
}

func TestSixtyFourProcessesRaceForTen(t *testing.T) {
	eachWorld(t, func(w *world) {
		s, folder := w.activate(contested()), w.TempDir()
		workers := make([]*worker, 64)
		for i := range workers {
			workers[i] = w.spawn("race", strconv.Itoa(i), folder)
		}
		for _, k := range workers {
			k.input.Close()
		}
		results := map[string]int{}
		for _, k := range workers {
			results[must(k.finish())]++
		}
		if results["1"]+results["2"]+results["3"] != 10 || results[string(admission.BudgetExhausted)] != 54 {
			w.Errorf("by effects under way, or refusal: %v", results)
		}
		w.wantDrawn(s, 0, 10)
		open := 0
		for _, record := range w.log() {
			if record.Verdict == ledger.Pass {
				if open += map[string]int{"begin": +1, "outcome": -1}[record.Action]; open > 3 {
					w.Fatalf("%d at once in the log", open)
				}
			}
		}
	})
}

func TestRegistrationRacesAnOrdinaryReserve(t *testing.T) {
	eachWorld(t, func(w *world) {
		rival := onLedger(w.at.Open(w, w.options()))
		for round := range 30 {
			s := sign(draft("release-"+strconv.Itoa(round), start))
			body := bodyUnder(s, s.Program.ID, start)
			var registered, reserved error
			var group sync.WaitGroup
			calls := [2]func(){
				func() { _, registered = w.Register(w.ctx, s.Artifact, contextOf(s)) },
				func() { _, reserved = rival.ReserveOrdinary(w.ctx, body, "") },
			}
			group.Go(calls[round%2])
			group.Go(calls[1-round%2])
			group.Wait()
			if got := codeOf(registered) + "/" + codeOf(reserved); got != "/program_required" && got != "program_binding_mismatch/" {
				w.Fatalf("got %s", got)
			}
		}
	})
}

// checkAfterInterruption runs a job again, whose first run had some effects and was cut short.
func (w *world) checkAfterInterruption(s *program.Signed, id string, effects int, spentBefore int64) {
	w.Helper()
	// The server may still be committing for a client that is gone. Taking a turn waits for that.
	w.want("", w.ledger.Update(w.ctx, func(*ledger.Tx) error { return nil }))
	spent := w.progress(s).State.Budgets[0].Consumed - spentBefore
	if int64(effects) > spent {
		w.Fatalf("%s: an effect was not charged", id)
	}
	again := 0
	w.want("", attempt(w.Store, s, id, func() { again++ }))
	if spent+int64(again) != 1 {
		w.Fatalf("%s: the right was spent %d times before the interruption and %d after", id, spent, again)
	}
	w.wantDrawn(s, 0, spentBefore+1)
}

// Closing a file drops a process's POSIX locks on it. The next process to close the ledger would
// take itself for the last, and delete the write-ahead log that this one goes on committing to.
func TestReadingTheLedgersFolderLosesNoCommit(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has locks that outlast this")
	}
	t.Parallel()
	w := newWorld(t, ledgertest.File(t))
	s := w.activate(draft("release", start))
	must(0, os.CopyFS(t.TempDir(), os.DirFS(filepath.Dir(string(w.at)))))
	elsewhere := func(id string) string {
		k := w.spawn("attempt", id, "never")
		k.input.Close()
		return must(k.finish())
	}
	elsewhere("a")
	w.want("", attempt(w.Store, s, "b", func() {}))
	if elsewhere("b") == "effect" {
		t.Error("the right was spent twice")
	}
}

func TestKilledAtAnyPoint(t *testing.T) {
	eachWorld(t, func(w *world) {
		s := w.activate(draft("release", start))
		// The first six kill themselves, just before and just after each commit. The rest are killed
		// from outside, at a random moment in the time that a whole run takes.
		const points, runs = 6, 20
		random, whole := rand.New(rand.NewPCG(1, 2)), time.Duration(0)
		for run := 1; run <= runs; run++ {
			id := strconv.Itoa(run)
			k := w.spawn("attempt", id, id)
			k.input.Close()
			began := time.Now()
			if run > points+1 {
				time.Sleep(time.Duration(random.Int64N(int64(whole))))
				_ = k.Process.Kill() // It may have finished.
			}
			output, err := k.finish()
			if run <= points+1 && ((err != nil) != (run <= points) || (output == "effect") != (run > 4)) {
				w.Fatalf("run %d: %q, %v", run, output, err)
			}
			if run == points+1 {
				whole = time.Since(began)
			}
			w.checkAfterInterruption(s, id, strings.Count(output, "effect"), int64(run-1))
		}
	})
}
