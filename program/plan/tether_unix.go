//go:build unix

package plan

import (
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// A tether ties a command, and all that it starts, to its runner.
//
// The command gets a process group of its own, so that a signal reaches its children too. At a
// terminal it stays in ours, since only that group may prompt.
type tether struct {
	lifeline
	pid      int
	ownGroup bool
}

func newTether() (*tether, error) {
	t := &tether{ownGroup: !inForeground()}
	return t, t.open()
}

func inForeground() bool {
	tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(tty)
	foreground, err := unix.IoctlGetInt(tty, unix.TIOCGPGRP)
	group, _ := unix.Getpgid(0) // It cannot fail for our own process.
	return err == nil && foreground == group
}

func (t *tether) start(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: t.ownGroup}
	t.handTo(cmd)
	if err := cmd.Start(); err != nil {
		return err
	}
	t.pid = cmd.Process.Pid
	t.arm(t.target())
	return nil
}

// target is the command's group or process, as kill(2) takes it.
func (t *tether) target() int {
	if t.ownGroup {
		return -t.pid
	}
	return t.pid
}

// signal reaches all of the command that it can. A process that has ended is no fault.
func (t *tether) signal(signal syscall.Signal) {
	_ = unix.Kill(t.target(), signal)
	if !t.ownGroup {
		for _, pid := range tetheredProcesses(t.name()) {
			if pid != t.pid {
				_ = unix.Kill(pid, signal)
			}
		}
	}
}

// forward passes on a signal that the runner got, unless the terminal has sent it to the command too.
func (t *tether) forward(signal os.Signal) {
	if number, ok := signal.(syscall.Signal); ok && (t.ownGroup || number != syscall.SIGINT && number != syscall.SIGQUIT) {
		t.signal(number)
	}
}
