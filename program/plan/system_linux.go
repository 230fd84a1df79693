package plan

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// lifelineFD is the descriptor at which a command finds the lifeline, above those that scripts use.
const lifelineFD = 63

// A lifeline is a pipe whose read end the command inherits, and whose write end only the runner holds.
// Once it is armed, the kernel kills the command when the write end closes, however the runner died.
type lifeline struct{ read, write *os.File }

func (l *lifeline) open() error {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return os.NewSyscallError("pipe", err)
	}
	l.read, l.write = os.NewFile(uintptr(ends[0]), "lifeline"), os.NewFile(uintptr(ends[1]), "lifeline")
	return nil
}

// handTo puts the lifeline before any other extra files of the command.
func (l *lifeline) handTo(cmd *exec.Cmd) {
	const firstExtra = 3
	cmd.ExtraFiles = slices.Concat(make([]*os.File, lifelineFD-firstExtra), []*os.File{l.read}, cmd.ExtraFiles)
}

// arm names what to kill. Where a sandbox does not allow this, the command outlives its runner,
// and reconciling still finds it.
func (l *lifeline) arm(target int) {
	fd := l.read.Fd()
	_, _ = unix.FcntlInt(fd, unix.F_SETOWN, target)
	_, _ = unix.FcntlInt(fd, unix.F_SETSIG, int(unix.SIGKILL))
	_, _ = unix.FcntlInt(fd, unix.F_SETFL, unix.O_ASYNC)
}

// close lets go of whatever the command meant to leave running.
func (l *lifeline) close() {
	_, _ = unix.FcntlInt(l.read.Fd(), unix.F_SETFL, 0)
	l.read.Close()
	l.write.Close()
}

// name returns what /proc shows for the pipe.
func (l *lifeline) name() string {
	name, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(int(l.read.Fd()))) // Without /proc there is no name.
	return name
}

// tetheredProcesses returns those that hold the named lifeline, among those that we may look at.
func tetheredProcesses(name string) []int {
	var pids []int
	entries, _ := os.ReadDir("/proc") // Without /proc none can be shown.
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && pid != os.Getpid() {
			if held, err := os.Readlink("/proc/" + entry.Name() + "/fd/" + strconv.Itoa(lifelineFD)); err == nil && held == name {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// lockFolder returns a lock on a folder of ours, or nil. It lasts until all who inherit it have closed it.
func lockFolder(path string, wait bool) *os.File {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil
	}
	how := unix.LOCK_EX
	if !wait {
		how |= unix.LOCK_NB
	}
	var stat unix.Stat_t
	if fd := int(dir.Fd()); unix.Fstat(fd, &stat) != nil || int(stat.Uid) != os.Geteuid() || unix.Flock(fd, how) != nil {
		dir.Close()
		return nil
	}
	return dir
}

var processSpace = sync.OnceValue(func() string {
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, err := os.Readlink("/proc/self/ns/pid")
	// A /proc from another namespace would show other processes under our numbers.
	if self, _ := os.Readlink("/proc/self"); bootErr != nil || err != nil || self != strconv.Itoa(os.Getpid()) {
		return ""
	}
	// Virtual machines restored from one snapshot share the first two.
	host, _ := os.Hostname()
	return strings.TrimSpace(string(boot)) + " " + namespace + " " + host
})

// processBirth returns when a process started, in clock ticks since boot.
func processBirth(pid int) (string, liveness) {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	if err != nil {
		if errors.Is(unix.Kill(pid, 0), unix.ESRCH) {
			return "", dead
		}
		return "", unknown
	}
	// These are the third and the 22nd fields of proc_pid_stat(5), which follow the name in brackets.
	const state, startTime = 0, 19
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	switch {
	case len(fields) <= startTime:
		return "", unknown
	case fields[state] == "Z" || fields[state] == "X":
		return "", dead
	}
	return fields[startTime], alive
}
