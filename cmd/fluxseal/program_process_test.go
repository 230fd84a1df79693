//go:build linux

package main

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/keys"
	"github.com/fluxseal/fluxseal/ledger"
	"github.com/fluxseal/fluxseal/policy"
	"github.com/fluxseal/fluxseal/program"
	"github.com/fluxseal/fluxseal/program/admission"
	"github.com/fluxseal/fluxseal/program/plan"
)

const releaseHead = "program_id: release\ntenant_id: acme\nsubject_id: ci\nobjective: Publish.\nvalid_for: 1h\n"

// A release is a folder with a signed, registered and active plan.yaml.
type release struct {
	testing.TB
	dir, ledger, plan string
}

func newRelease(t testing.TB, at ledgertest.Location, plan string) *release {
	r := &release{TB: t, dir: t.TempDir(), ledger: string(at)}
	r.plan = r.path("plan.yaml")
	writeAuthority(t, r.dir)
	if err := os.WriteFile(r.plan, []byte(releaseHead+plan), 0o644); err != nil {
		t.Fatal(err)
	}
	r.want(0, "", "ledger", "init", "--policy", r.path("policy.yaml"))
	r.approve("register")
	return r
}

func (r *release) path(name string) string { return filepath.Join(r.dir, name) }

func (r *release) approve(verb string) {
	r.Helper()
	r.want(0, "", "program", "sign", r.plan, "--key", r.path("approver.key"), "-o", r.path("program.json"))
	r.want(0, "", "program", verb, r.path("program.json"), "--plan", r.plan, "--activate")
}

// command returns a command line for a process of its own, with no terminal.
func (r *release) command(args ...string) *exec.Cmd {
	cmd := exec.Command("fluxseal", append(args, "--ledger", r.ledger)...)
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), "TMPDIR="+r.dir), &syscall.SysProcAttr{Setsid: true}
	return cmd
}

func (r *release) want(status int, says string, args ...string) {
	r.Helper()
	cmd := r.command(args...)
	out, _ := cmd.CombinedOutput()
	if got := cmd.ProcessState.ExitCode(); got != status || !bytes.Contains(out, []byte(says)) {
		r.Fatalf("%v: want status %d and %q, got %d:\n%s", args, status, says, got, out)
	}
}

func (r *release) wantStarts(n int) {
	r.Helper()
	if starts, _ := os.ReadFile(r.path("starts")); len(starts) != n {
		r.Fatalf("the command started %d times, want %d", len(starts), n)
	}
}

// A midway is a run whose command has printed a process id, and waits for its standard input to close.
type midway struct {
	*exec.Cmd
	pid    int
	stdin  io.Closer
	stdout io.Reader
}

// waits is a command that counts its starts and, with a child, waits for the end of its input.
const waits = `[sh, -c, "printf x >>starts; echo $$; cat; :"]`

func (r *release) startMidway(args ...string) *midway {
	r.Helper()
	cmd := r.command(append([]string{"program", "run", r.plan}, args...)...)
	// Pipes of our own stay open after Wait, so that an orphan can be told from a command that died.
	stdin, toStdin, _ := os.Pipe()
	fromStdout, stdout, _ := os.Pipe()
	cmd.Stdin, cmd.Stdout = stdin, stdout
	if err := cmd.Start(); err != nil {
		r.Fatal(err)
	}
	stdin.Close()
	stdout.Close()
	r.Cleanup(func() { toStdin.Close(); _ = cmd.Wait(); fromStdout.Close() })
	_ = fromStdout.SetReadDeadline(time.Now().Add(time.Minute))
	line, err := bufio.NewReader(fromStdout).ReadString('\n')
	pid, _ := strconv.Atoi(strings.TrimSpace(line))
	if pid <= 1 {
		r.Fatalf("the command did not start: %q, %v", line, err)
	}
	return &midway{cmd, pid, toStdin, fromStdout}
}

// wantGone waits until no process holds the command's output open.
func (m *midway) wantGone(t testing.TB) {
	t.Helper()
	if _, err := io.Copy(io.Discard, m.stdout); err != nil {
		t.Fatalf("part of the command lives on: %v", err)
	}
}

func (m *midway) wantStatus(t testing.TB, want int) {
	t.Helper()
	if _ = m.Wait(); m.ProcessState.ExitCode() != want {
		t.Fatalf("the runner ended with %v, want status %d", m.ProcessState, want)
	}
}

func TestKilledRunBlocksUntilReconciled(t *testing.T) {
	for _, victim := range []string{"command", "runner"} {
		t.Run(victim, func(t *testing.T) {
			t.Parallel()
			ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
				r := newRelease(t, at, "max_concurrent_effects: 1\nsteps:\n  - {id: publish, max_runs: 2, run: "+waits+"}\n  - {id: other, run: [true]}\n")
				run := r.startMidway("publish")
				r.want(125, "[step_running]", "program", "run", r.plan, "publish")
				if victim == "command" {
					_ = syscall.Kill(run.pid, syscall.SIGKILL)
					run.wantStatus(t, 137)
				} else {
					_ = run.Process.Kill()
					run.wantStatus(t, -1)
				}
				run.wantGone(t)

				r.want(0, `"limit":3,"reserved":0,"consumed":1`, "program", "show", r.plan, "--json")
				r.want(125, "[program_concurrency_exhausted]", "program", "run", r.plan, "other")
				r.want(125, "[step_unresolved]", "program", "run", r.plan, "publish", "--wait", "1m")
				r.approve("supersede")
				r.want(125, "[step_unresolved]", "program", "run", r.plan, "publish", "--skip-if-committed")
				r.wantStarts(1)

				r.want(0, "under version 1", "program", "reconcile", r.plan, "publish", "--not-committed", "--note", "nothing arrived")
				r.want(0, "publish committed", "program", "run", r.plan, "publish")
				r.wantStarts(2)
				r.want(0, `"without_tokens":true`, "ledger", "log", "--json")
				r.want(0, "", "ledger", "check")
			})
		})
	}
}

func TestSimultaneousRunsStartOnce(t *testing.T) {
	t.Parallel()
	ledgertest.Each(t, func(t *testing.T, at ledgertest.Location) {
		const count = `run: [sh, -c, "printf x >>starts"]`
		r := newRelease(t, at, "steps:\n  - {id: once, "+count+"}\n  - {id: retried, max_runs: 16, "+count+"}\n  - {id: awaited, "+count+"}\n")
		for i, c := range []struct {
			args   []string
			passes int
		}{{[]string{"once"}, 1}, {[]string{"retried"}, 1}, {[]string{"awaited", "--wait", "2m", "--skip-if-committed"}, 16}} {
			statuses := r.race(16, func(int) []string { return c.args })
			if statuses[0] != c.passes || statuses[125] != 16-c.passes {
				t.Fatalf("%v: exit statuses %v", c.args, statuses)
			}
			r.wantStarts(i + 1)
		}
		r.want(0, `"total_occurrences":3,`, "program", "show", r.plan, "--json")
	})
}

// race starts runs together, and counts their exit statuses.
func (r *release) race(n int, args func(i int) []string) map[int]int {
	var runs []*exec.Cmd
	for i := range n {
		run := r.command(append([]string{"program", "run", r.plan}, args(i)...)...)
		run.Stderr = new(bytes.Buffer)
		if err := run.Start(); err != nil {
			r.Fatal(err)
		}
		runs = append(runs, run)
	}
	statuses := map[int]int{}
	for _, run := range runs {
		if err := run.Wait(); err != nil {
			r.Logf("%v: %s", err, run.Stderr)
		}
		statuses[run.ProcessState.ExitCode()]++
	}
	return statuses
}

func TestWaitingRunsShareOneSlot(t *testing.T) {
	t.Parallel()
	const n = 6
	plan := fmt.Appendf(nil, "max_concurrent_effects: 1\nmax_total_occurrences: %d\nsteps:\n", n)
	for i := range n {
		plan = fmt.Appendf(plan, `  - {id: s%d, run: [sh, -c, "mkdir slot && sleep 0.05 && rmdir slot"]}`+"\n", i)
	}
	r := newRelease(t, ledgertest.File(t), string(plan))
	if statuses := r.race(n, func(i int) []string { return []string{"s" + strconv.Itoa(i), "--wait", "2m"} }); statuses[0] != n {
		t.Fatalf("exit statuses %v", statuses)
	}
}

func TestReconcileRefusesALiveRun(t *testing.T) {
	t.Parallel()
	testenv.Peer(t, "setsid")
	r := newRelease(t, ledgertest.File(t), "steps:\n  - {id: live, run: "+waits+"}\n"+
		`  - {id: escaped, run: [setsid, --fork, --wait, sh, -c, "echo $$; cat"]}`+"\n")
	reconcile := func(step string, more ...string) []string {
		return append([]string{"program", "reconcile", r.plan, step, "--not-committed", "--note", "it looks dead"}, more...)
	}

	live := r.startMidway("live")
	r.want(1, "its runner is process "+strconv.Itoa(live.Process.Pid), reconcile("live")...)
	r.want(0, "warning: live is still running", reconcile("live", "--force")...)
	live.stdin.Close()
	live.wantStatus(t, 124)

	escaped := r.startMidway("escaped")
	_ = escaped.Process.Kill()
	escaped.wantStatus(t, -1)
	r.want(1, strconv.Itoa(escaped.pid), reconcile("escaped")...)
	escaped.stdin.Close()
	escaped.wantGone(t)
	r.want(0, "proven not committed", reconcile("escaped")...)
}

func TestAKilledRunnersCopyIsRemovedOnceUnused(t *testing.T) {
	t.Parallel()
	testenv.Peer(t, "setsid")
	r := newRelease(t, ledgertest.File(t), "steps:\n  - {id: other, bundle: {any: true}, run: [true]}\n"+
		`  - {id: escaped, bundle: {any: true}, run: [setsid, --fork, --wait, sh, -c, "echo $$; exec cat"]}`+"\n")
	r.want(0, "", "pack", filepath.Join(testenv.Root(t), "examples", "library-renewals"), "-o", r.dir, "--key", r.path("release.key"))
	archive := r.path("library-renewals.flux.tgz")
	wantCopies := func(n int) {
		t.Helper()
		if copies, _ := filepath.Glob(r.path("fluxseal-bundle-*/*.tgz")); len(copies) != n {
			t.Fatalf("the copies are %v, want %d", copies, n)
		}
	}
	run := r.startMidway("escaped", "--bundle", archive)
	_ = run.Process.Kill()
	run.wantStatus(t, -1)
	r.want(0, "", "program", "run", r.plan, "other", "--bundle", archive)
	wantCopies(1)
	run.stdin.Close()
	run.wantGone(t)
	r.want(0, "", "program", "reconcile", r.plan, "escaped", "--not-committed", "--note", "it ended")
	wantCopies(0)
}

func TestSignalsAreForwarded(t *testing.T) {
	t.Parallel()
	// The command's 0 comes from its trap, and so proves nothing.
	const traps = `run: [sh, -c, "trap 'printf x >>starts; exit 0' TERM HUP; echo $$; while :; do sleep 0.05; done"]`
	r := newRelease(t, ledgertest.File(t), "steps:\n  - {id: terminated, "+traps+"}\n  - {id: hangup, "+traps+"}\n")
	for i, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP} {
		run := r.startMidway(signal.String())
		_ = run.Process.Signal(signal)
		run.wantStatus(t, 128+int(signal))
		run.wantGone(t)
		r.wantStarts(i + 1)
		r.want(125, "was stopped by a signal", "program", "run", r.plan, signal.String())
	}
}

func TestCommittedStepMayLeaveADaemon(t *testing.T) {
	t.Parallel()
	r := newRelease(t, ledgertest.File(t), "steps:\n"+`  - {id: serve, run: [sh, -c, "exec 3<&0; (cat <&3; printf x >>starts) & echo $$"]}`+"\n")
	run := r.startMidway("serve")
	run.wantStatus(t, 0)
	run.stdin.Close()
	run.wantGone(t)
	r.wantStarts(1)
}

// BenchmarkProgramRun reports what a run adds to its command, with process start-up.
func BenchmarkProgramRun(b *testing.B) {
	for _, steps := range []int{4, 256} {
		b.Run(fmt.Sprintf("steps=%d", steps), func(b *testing.B) {
			ledgertest.Each(b, func(b *testing.B, at ledgertest.Location) {
				plan := []byte("steps:\n  - {id: s0, run: [true], inputs: [policy.yaml], max_runs: 100000, repeat: true}\n")
				for i := 1; i < steps; i++ {
					plan = fmt.Appendf(plan, "  - {id: s%d, needs: [s%d], run: [make, target-%[1]d], inputs: [policy.yaml], timeout: 10m}\n", i, i-1)
				}
				r := newRelease(b, at, string(plan))
				timed := func(cmd *exec.Cmd) float64 {
					start := time.Now()
					if err := cmd.Run(); err != nil {
						b.Fatal(err)
					}
					return time.Since(start).Seconds() * 1000
				}
				var added, startUp float64
				for b.Loop() {
					added += timed(r.command("program", "run", r.plan, "s0")) - timed(exec.Command("true"))
					startUp += timed(exec.Command("fluxseal", "program", "--help"))
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(added/float64(b.N), "added-ms")
				b.ReportMetric(startUp/float64(b.N), "start-up-ms")
			})
		})
	}
}

func TestExpiredProgramDoesNotRun(t *testing.T) {
	t.Parallel()
	ledgertest.Each(t, testExpiredProgram)
}

// The program is signed and registered on a clock that is set back, so that nothing has to wait.
func testExpiredProgram(t *testing.T, at ledgertest.Location) {
	dir := t.TempDir()
	r := &release{TB: t, dir: dir, ledger: string(at), plan: filepath.Join(dir, "plan.yaml")}
	writeAuthority(t, dir)
	text := []byte(releaseHead + "steps: [{id: publish, run: " + waits + "}]\n")
	l := at.Open(t, ledger.Options{Clock: func() time.Time { return time.Now().Add(-2 * time.Hour) }})
	trusted, policyErr := policy.Load(r.path("policy.yaml"))
	source, planErr := plan.Parse(r.plan, text)
	signer, keyErr := keys.Open(t.Context(), r.path("approver.key"), keys.OpenOptions{})
	runner, err := plan.NewRunner(l)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	check(cmp.Or(policyErr, planErr, keyErr, err, os.WriteFile(r.plan, text, 0o644)))
	audience, err := l.Init(t.Context(), trusted, "")
	check(err)
	compiled, err := source.Compile(t.Context(), plan.Target{Now: time.Now().Add(-2 * time.Hour), Audience: audience})
	check(err)
	signed, err := program.Sign(t.Context(), compiled, program.Issuer{ID: "acme-approver", KeyID: "approver"}, signer)
	check(err)
	_, err = runner.EnrollPlan(t.Context(), signed.Artifact, source, admission.EnrollOptions{Activate: true})
	check(cmp.Or(err, os.WriteFile(r.path("old.json"), signed.Artifact, 0o644)))

	r.want(125, "[program_expired]", "program", "run", r.plan, "publish")
	r.wantStarts(0)
	r.want(0, ": expired", "program", "show", r.plan)
	r.want(0, "", "program", "report", r.plan, "--key", r.path("reports.key"), "-o", r.path("report.json"))
	r.want(0, "", "program", "verify-report", r.path("report.json"), "--program", r.path("old.json"), "--policy", r.path("policy.yaml"))
	r.approve("supersede")
	r.want(0, "publish committed", "program", "run", r.plan, "publish")
}
