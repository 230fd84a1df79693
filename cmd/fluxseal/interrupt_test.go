package main

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/crypto/ssh"
)

// A countdown is a context that ends when it has been consulted often enough.
type countdown struct {
	context.Context
	cancel func()
	left   atomic.Int64
}

func (c *countdown) Err() error {
	if c.left.Add(-1) < 0 {
		c.cancel()
	}
	return c.Context.Err()
}

// snapshot returns everything below the current folder.
func snapshot(t *testing.T) map[string]string {
	contents := map[string]string{}
	if err := fs.WalkDir(os.DirFS("."), ".", func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path) // A folder has none.
		contents[path] = string(data)
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return contents
}

func TestAnInterruptAtAnyPointChangesNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	run := func(ctx context.Context, line string) int {
		archive, _ := os.ReadFile("out/b.flux.tgz") // At first there is none.
		return (&app{stdin: bytes.NewReader(archive), stdout: io.Discard, stderr: io.Discard}).run(ctx, strings.Fields("fluxseal "+line))
	}
	key, err := ssh.MarshalPrivateKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), "")
	if err != nil || os.WriteFile("key", pem.EncodeToMemory(key), 0o600) != nil || run(t.Context(), "init b") != 0 {
		t.Fatal("cannot set up")
	}
	for _, line := range []string{
		"pack b -o out",
		"pack b -o out --schema-version 0.5.1",
		"verify - --integrity-only --no-ledger --extract tree",
		"sign out/b.flux.tgz --key key --format sigstore --format ssh --no-ledger",
	} {
		before, interrupts := snapshot(t), int64(0)
		for ; ; interrupts++ {
			ctx := &countdown{}
			ctx.Context, ctx.cancel = context.WithCancel(t.Context())
			ctx.left.Store(interrupts)
			status := run(ctx, line)
			if ctx.cancel(); status == 0 {
				break
			}
			if status != 3 || !maps.Equal(before, snapshot(t)) {
				t.Fatalf("%s, stopped at point %d: exit status %d, leaving %v", line, interrupts, status, slices.Sorted(maps.Keys(snapshot(t))))
			}
		}
		if interrupts == 0 || maps.Equal(before, snapshot(t)) {
			t.Errorf("%s: it was never interrupted, or did nothing", line)
		}
	}
}
