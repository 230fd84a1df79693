//go:build !unix

package plan

import (
	"os"
	"os/exec"
	"syscall"
)

// A tether lets a runner stop its command. Here that can only be done by killing it.
type tether struct {
	lifeline
	process *os.Process
}

func newTether() (*tether, error) {
	t := &tether{}
	return t, t.open()
}

func (t *tether) start(cmd *exec.Cmd) error {
	t.handTo(cmd)
	if err := cmd.Start(); err != nil {
		return err
	}
	t.process = cmd.Process
	t.arm(t.process.Pid)
	return nil
}

func (t *tether) signal(syscall.Signal) {
	_ = t.process.Kill() // A process that has ended is no fault.
}

// forward leaves an interrupt to the console, which sends it to the command too.
func (t *tether) forward(signal os.Signal) {
	if signal != os.Interrupt {
		t.signal(syscall.SIGKILL)
	}
}
