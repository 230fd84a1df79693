//go:build !linux

package plan

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"syscall"
)

// A lifeline does nothing here: only Linux can end a command with its runner, and find its children.
type lifeline struct{}

func (lifeline) open() error      { return nil }
func (lifeline) handTo(*exec.Cmd) {}
func (lifeline) arm(int)          {}
func (lifeline) close()           {}
func (lifeline) name() string     { return "" }

func tetheredProcesses(string) []int { return nil }

// lockFolder takes no lock here, so no private copy is ever found to be abandoned.
func lockFolder(string, bool) *os.File { return nil }

func processSpace() string {
	host, _ := os.Hostname() // Without a name, nothing counts as being here.
	return host
}

// processBirth cannot tell a process from a later one with its number, and so errs towards alive.
func processBirth(pid int) (string, liveness) {
	process, err := os.FindProcess(pid)
	if err == nil && runtime.GOOS != "windows" {
		err = process.Signal(syscall.Signal(0))
	}
	if process != nil {
		_ = process.Release() // Nothing more is asked of it.
	}
	if err == nil || errors.Is(err, os.ErrPermission) {
		return "", alive
	}
	return "", dead
}
