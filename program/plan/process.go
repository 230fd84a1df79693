package plan

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/fluxseal/fluxseal/program"
)

// KillAfter is how long a command that timed out, or whose context ended, has to stop before it is killed.
const KillAfter = 5 * time.Second

// signalBase plus a signal's number is the status that shells give a command which it ended.
const signalBase = 128

// Process is the setting that a step's command runs in.
type Process struct {
	// Env is the environment to inherit, as NAME=VALUE. The command gets it less FLUXSEAL_* and
	// COSIGN_PASSWORD, unless the step's secrets name them. Its PATH finds the command.
	Env            []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Signals, if set, are passed to the command while it runs, and the context then no longer stops it.
	Signals <-chan os.Signal
}

// An ending is how a command that started came to stop.
type ending struct {
	// status is the exit status or, if a signal ended the command, that counted from signalBase.
	status int
	// signal is one that ended the command or that was passed to it.
	signal   os.Signal
	timedOut bool
	// fault is a failure to wait for the command, or to carry its output.
	fault error
}

// environment returns what the command's environment is.
func (s *Step) environment(inherited []string) []string {
	env := make([]string, 0, len(inherited)+len(s.Env))
	for _, variable := range inherited {
		name, _, _ := strings.Cut(variable, "=")
		name = foldName(name)
		withheld := strings.HasPrefix(name, "FLUXSEAL_") || name == "COSIGN_PASSWORD"
		if !withheld || slices.ContainsFunc(s.Secrets, func(secret string) bool { return foldName(secret) == name }) {
			env = append(env, variable)
		}
	}
	// Of two values for a name, the command gets the later.
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		env = append(env, name+"="+s.Env[name])
	}
	return env
}

func foldName(name string) string {
	if runtime.GOOS == "windows" {
		return strings.ToUpper(name)
	}
	return name
}

func lookupEnv(env []string, name string) (string, bool) {
	for _, variable := range slices.Backward(env) {
		if key, value, _ := strings.Cut(variable, "="); foldName(key) == foldName(name) {
			return value, true
		}
	}
	return "", false
}

// executable finds a command as a shell in the plan's folder would, with the command's own PATH.
func (p *Plan) executable(name string, env []string) (string, error) {
	if filepath.Base(name) != name {
		return exec.LookPath(p.path(name))
	}
	path, _ := lookupEnv(env, "PATH")
	for _, dir := range filepath.SplitList(path) {
		if found, err := exec.LookPath(p.path(dir + "/" + name)); dir != "" && err == nil {
			return found, nil
		}
	}
	return "", &exec.Error{Name: name, Err: exec.ErrNotFound}
}

// execute runs a step's command to its end. An error means that it never started.
func (p *Plan) execute(ctx context.Context, s *Step, archive *privateCopy, process Process, tether *tether) (ending, error) {
	argv := slices.Clone(s.Run)
	for i := 0; archive != nil && i < len(argv); i++ {
		argv[i] = strings.ReplaceAll(argv[i], BundlePlaceholder, archive.path)
	}
	env := s.environment(append(slices.Clip(process.Env), "PWD="+p.Dir))
	path, err := p.executable(argv[0], env)
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return ending{}, err
	}
	cmd := &exec.Cmd{
		Path: path, Args: argv, Dir: p.Dir, Env: env, Stdin: process.Stdin, Stdout: process.Stdout, Stderr: process.Stderr,
		// What the command left running may hold a pipe open for good.
		WaitDelay: time.Second,
	}
	if archive != nil && archive.lock != nil {
		cmd.ExtraFiles = []*os.File{archive.lock}
	}
	if err := tether.start(cmd); err != nil {
		return ending{}, err
	}
	end := supervise(ctx, cmd, s.Timeout.Duration, process.Signals, tether)
	if end.outcome(s) != program.Committed {
		// What is left could still take effect, after the ledger has said that nothing did.
		tether.signal(syscall.SIGKILL)
	}
	return end, nil
}

func supervise(ctx context.Context, cmd *exec.Cmd, timeout time.Duration, signals <-chan os.Signal, tether *tether) (end ending) {
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	var deadline, kill <-chan time.Time
	if timeout > 0 {
		deadline = time.After(timeout)
	}
	cancelled := ctx.Done()
	if signals != nil {
		cancelled = nil
	}
	for {
		select {
		case signal, open := <-signals:
			if !open {
				signals = nil
				continue
			}
			end.signal = signal
			tether.forward(signal)
		case <-cancelled:
			end.signal, cancelled, kill = syscall.SIGTERM, nil, time.After(KillAfter)
			tether.signal(syscall.SIGTERM)
		case <-deadline:
			end.timedOut, kill = true, time.After(KillAfter)
			tether.signal(syscall.SIGTERM)
		case <-kill:
			tether.signal(syscall.SIGKILL)
		case err := <-exited:
			if _, isStatus := errors.AsType[*exec.ExitError](err); !isStatus && !errors.Is(err, exec.ErrWaitDelay) {
				end.fault = err
			}
			// A terminal or a service manager signals us both, and the command may have been quicker.
			select {
			case signal := <-signals:
				end.signal = cmp.Or(end.signal, signal)
			default:
			}
			end.status = cmd.ProcessState.ExitCode()
			if cmd.ProcessState == nil {
				return end
			}
			if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				end.signal, end.status = status.Signal(), signalBase+int(status.Signal())
			}
			return end
		}
	}
}
