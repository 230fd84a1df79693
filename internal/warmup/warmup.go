// Package warmup puts off a command's first garbage collection. Import it for that effect.
//
// The libraries' initialisers alone fill Go's first 4 MB of heap, and most commands end before
// there is anything worth collecting. This is a package of its own, with no heavy import, so that
// it is initialised before them.
package warmup

import (
	"os"
	"runtime"
	"runtime/debug"
)

// firstPercent starts the first collection at 32 MB.
const firstPercent = 800

func init() {
	if os.Getenv("GOGC") != "" {
		return
	}
	usual := debug.SetGCPercent(firstPercent)
	runtime.AddCleanup(new(*int), func(percent int) { debug.SetGCPercent(percent) }, usual)
}
