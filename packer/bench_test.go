package packer_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/fluxseal/fluxseal/packer"
	"github.com/fluxseal/fluxseal/verifier"
)

// BenchmarkLibrary packs and checks each folder in $FLUXSEAL_WORKLOADS, or else a small bundle.
func BenchmarkLibrary(b *testing.B) {
	dirs := []string{folderWith(b, nil)}
	if workloads := os.Getenv("FLUXSEAL_WORKLOADS"); workloads != "" {
		dirs, _ = filepath.Glob(filepath.Join(workloads, "*"))
	}
	for _, dir := range dirs {
		b.Run(filepath.Base(dir), func(b *testing.B) {
			out := b.TempDir()
			packed, err := packer.Pack(b.Context(), dir, out, packer.Options{})
			check(b, err)
			b.Run("pack", func(b *testing.B) {
				for b.Loop() {
					_, err := packer.Pack(b.Context(), dir, out, packer.Options{})
					check(b, err)
				}
			})
			b.Run("integrity", func(b *testing.B) {
				for b.Loop() {
					f, err := os.Open(packed.ArchivePath)
					check(b, err)
					_, err = verifier.Integrity(b.Context(), f, verifier.ReadOptions{})
					check(b, err)
					f.Close()
				}
			})
		})
	}
}
