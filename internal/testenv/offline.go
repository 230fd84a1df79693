package testenv

import (
	"os/exec"
	"slices"
	"sync"
)

var isolation = sync.OnceValue(func() []string {
	for _, flags := range []string{"-n", "-rn"} {
		if exec.Command("unshare", flags, "true").Run() == nil {
			return []string{"unshare", flags}
		}
	}
	return nil
})

// CanGoOffline reports whether [Offline] can take the network away.
func CanGoOffline() bool { return isolation() != nil }

// Offline returns a command line that runs the given one with no network, where the system allows
// that. cosign needs its offline flags all the same.
func Offline(argv ...string) []string { return slices.Concat(isolation(), argv) }
