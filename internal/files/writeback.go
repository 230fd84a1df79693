package files

import "golang.org/x/sync/errgroup"

// writebackBytes is how much is written between two background syncs.
const writebackBytes = 8 << 20

// A Writeback writes a large pending file and syncs it in the background as it grows, so that
// committing it has little left to wait for.
type Writeback struct {
	file     *Pending
	unsynced int
	syncs    errgroup.Group
}

// NewWriteback returns a writer for file. The caller must call [Writeback.Wait].
func NewWriteback(file *Pending) *Writeback {
	w := &Writeback{file: file}
	w.syncs.SetLimit(1)
	return w
}

func (w *Writeback) Write(data []byte) (int, error) {
	if w.unsynced >= writebackBytes && w.syncs.TryGo(w.file.Sync) {
		w.unsynced = 0
	}
	w.unsynced += len(data)
	return w.file.Write(data)
}

// Wait returns the error of any background sync. The system reports one only once, so a later sync would hide it.
func (w *Writeback) Wait() error { return renamed(w.syncs.Wait(), w.file.path) }
