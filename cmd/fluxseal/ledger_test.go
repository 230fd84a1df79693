package main

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/ledger"
)

// A ledgerDesk is a folder with a signed bundle and a policy, in which real processes share a ledger.
type ledgerDesk struct {
	t   *testing.T
	dir string
	at  ledgertest.Location

	mu sync.Mutex
	// acknowledged holds the record number of each pass that a process printed.
	acknowledged []int64
}

func newLedgerDesk(t *testing.T, at ledgertest.Location) *ledgerDesk {
	d := &ledgerDesk{t: t, dir: t.TempDir(), at: at}
	d.run("key", "generate", "key")
	d.run("policy", "init", "policy.yaml", "--name", "acme")
	d.run("policy", "add", "policy.yaml", "--key", "key.pub", "--id", "release")
	d.run("pack", filepath.Join(testenv.Root(t), "examples", "library-renewals"), "-o", ".", "--key", "key", "--no-ledger")
	return d
}

func (d *ledgerDesk) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "fluxseal", args...)
	cmd.Dir, cmd.Env = d.dir, append(os.Environ(), "FLUXSEAL_PASSWORD=", "FLUXSEAL_LEDGER="+string(d.at))
	return cmd
}

func (d *ledgerDesk) run(args ...string) {
	d.t.Helper()
	if output, err := d.command(d.t.Context(), args...).CombinedOutput(); err != nil {
		d.t.Fatalf("%v: %v\n%s", args, err, output)
	}
}

// verify verifies the bundle a number of times in one process, which is killed when ctx ends.
// The status is -1 if it was.
func (d *ledgerDesk) verify(ctx context.Context, times int) (status int, output string) {
	cmd := d.command(ctx, append([]string{"verify", "--json", "--policy", "policy.yaml"}, slices.Repeat([]string{"library-renewals.flux.tgz"}, times)...)...)
	printed, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		if !errors.Is(err, ctx.Err()) {
			d.t.Error(err)
		}
		return 0, ""
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for line := range bytes.Lines(printed) {
		var result struct {
			OK     bool  `json:"ok"`
			Record int64 `json:"record"`
		}
		if json.Unmarshal(line, &result) == nil && result.OK {
			d.acknowledged = append(d.acknowledged, result.Record)
		}
	}
	if strings.Contains(string(printed), testenv.PostgresPassword) {
		d.t.Errorf("the password was printed: %s", printed)
	}
	return cmd.ProcessState.ExitCode(), string(printed)
}

// audit requires a sound ledger with a record of its own for each pass, and returns its size.
func (d *ledgerDesk) audit() int64 {
	d.t.Helper()
	d.run("ledger", "check")
	passes := map[int64]bool{}
	summary, err := d.at.Open(d.t, ledger.Options{}).Check(d.t.Context(), ledger.CheckOptions{Visit: func(r *ledger.Record) {
		passes[r.Seq] = r.Kind == ledger.KindVerify && r.Verdict == ledger.Pass
	}})
	if err != nil {
		d.t.Fatal(err)
	}
	for _, seq := range d.acknowledged {
		if !passes[seq] {
			d.t.Fatalf("record %d was acknowledged, and is missing or was given out twice", seq)
		}
		delete(passes, seq)
	}
	d.t.Logf("%d records, %d acknowledged", summary.Records, len(d.acknowledged))
	return summary.Records
}

func TestLedgerIsSharedFromItsCreation(t *testing.T) {
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		const processes, rounds = 32, 3
		d := newLedgerDesk(t, at)
		var group sync.WaitGroup
		var creators atomic.Int64
		for range processes {
			group.Go(func() {
				for range rounds {
					status, output := d.verify(t.Context(), 1)
					if status != 0 {
						t.Errorf("exit status %d: %s", status, output)
					}
					creators.Add(int64(strings.Count(output, "created the ledger")))
				}
			})
		}
		group.Wait()
		if size := d.audit(); size != processes*rounds || len(d.acknowledged) != processes*rounds || creators.Load() != 1 {
			t.Fatalf("%d records for %d passes, and %d creators", size, len(d.acknowledged), creators.Load())
		}
	})
}

func TestLedgerSurvivesKills(t *testing.T) {
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		const kills, workers, times = 200, 3, 8
		d := newLedgerDesk(t, at)
		var group sync.WaitGroup
		var killed atomic.Int64
		began := time.Now()
		d.verify(t.Context(), times)
		oneRun := time.Since(began)
		for worker := range uint64(workers) {
			group.Go(func() {
				// The span follows how long a run takes, so that kills fall all over it on any machine.
				random, span := rand.New(rand.NewPCG(5, worker)), workers*oneRun
				for killed.Load() < kills && !t.Failed() {
					ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.Int64N(int64(span))))
					status, output := d.verify(ctx, times)
					cancel()
					switch status {
					case -1:
						killed.Add(1)
						span += span / 25
					case 0:
						span -= span / 5
					default:
						t.Errorf("exit status %d: %s", status, output)
					}
				}
			})
		}
		group.Wait()
		if d.audit(); len(d.acknowledged) <= times {
			t.Fatal("no process lived long enough to pass")
		}
	})
}

func TestLedgerThroughAPostgresRestart(t *testing.T) {
	server := testenv.OwnPostgres(t)
	d := newLedgerDesk(t, ledgertest.Location(server.Database(t)))
	var group sync.WaitGroup
	underWay := make(chan struct{})
	started := sync.OnceFunc(func() { close(underWay) })
	for range 3 {
		group.Go(func() {
			for {
				status, output := d.verify(t.Context(), 20)
				if started(); status == 0 {
					continue
				}
				if status != 3 || !strings.Contains(output, "the ledger postgres://") {
					t.Errorf("exit status %d: %s", status, output)
				}
				return
			}
		})
	}
	<-underWay
	if err := server.Crash(); err != nil {
		t.Fatal(err)
	}
	group.Wait()
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	if status, output := d.verify(t.Context(), 1); status != 0 {
		t.Fatalf("after the restart, exit status %d: %s", status, output)
	}
	d.audit()
}

// The stray entry is written through the ledger, so the log vouches for it and only the invariants can object.
func TestLedgerCheckIncludesProgramInvariants(t *testing.T) {
	at := ledgertest.File(t)
	err := at.Open(t, ledger.Options{}).Update(t.Context(), func(tx *ledger.Tx) error {
		tx.Put("admission/operation acme stray ", []byte(`"nothing"`))
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	var output bytes.Buffer
	status := (&app{stdout: &output, stderr: &output}).run(t.Context(), []string{"fluxseal", "ledger", "check", "--ledger", string(at)})
	if status != 1 || !strings.Contains(output.String(), "breaks its invariants") {
		t.Fatalf("exit status %d: %s", status, &output)
	}
}
