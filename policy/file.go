package policy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/fluxseal/fluxseal/internal/files"
	"github.com/fluxseal/fluxseal/reason"
)

// Create writes a [New] policy at path, as JSON if the path ends in .json. It replaces nothing.
func Create(path, name string) (*Policy, error) {
	p, err := New(name)
	if strings.EqualFold(filepath.Ext(path), ".json") {
		p, err = newPolicy(name, `{"version": 1, "name": "", "id": "", "serial": 1, "keys": [], "bundles": {"threshold": 1}}`)
	}
	if err != nil {
		return nil, err
	}
	if err := files.Create(path, p.data, 0o644); errors.Is(err, fs.ErrExist) {
		return nil, reason.Refuse(Exists, "%s exists already", path).WithHint("add to it with 'fluxseal policy add', or name another file")
	} else if err != nil {
		return nil, err
	}
	return p, nil
}

// EditFile is [Policy.Edit] on the file at path, or on the one that it links to. The file is replaced
// whole or not at all, and edits by several processes take turns, so that none is lost.
func EditFile(ctx context.Context, path string, change func(*Draft) error) (*Policy, error) {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	unlock, err := lock(ctx, target)
	if err != nil {
		return nil, fmt.Errorf("cannot edit %s: %w", path, err)
	}
	defer unlock()
	before, err := Load(path)
	if err != nil {
		return nil, err
	}
	after, err := before.Edit(change)
	if err != nil || after == before {
		return after, err
	}
	if err := replace(target, after.data); err != nil {
		return nil, err
	}
	return after, nil
}

// replace keeps the file's mode, whatever the umask: verifiers that run as other users read it.
func replace(path string, data []byte) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	next, err := files.Begin(path, 0o600)
	if err != nil {
		return err
	}
	defer next.Discard()
	if _, err := next.Write(data); err != nil {
		return err
	}
	if err := next.Chmod(info.Mode().Perm()); err != nil {
		return err
	}
	return next.Commit()
}

// lock takes a lock file beside path, and unlock removes it. A waiter may therefore get the lock on
// a file that is gone, and must then start again.
func lock(ctx context.Context, path string) (unlock func(), err error) {
	name := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".lock")
	for {
		l := flock.New(name, flock.SetPermissions(0o644))
		if _, err := l.TryLockContext(ctx, 5*time.Millisecond); err != nil {
			return nil, err
		}
		held, err := l.Stat()
		if err != nil {
			return nil, errors.Join(err, l.Close())
		}
		if current, err := os.Stat(name); err == nil && os.SameFile(held, current) {
			return func() {
				os.Remove(name) // Windows will not remove an open file, and one that stays does no harm.
				l.Close()
			}, nil
		}
		l.Close()
	}
}
