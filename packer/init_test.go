package packer_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fluxseal/fluxseal/packer"
)

func TestInitTakesAnyFolderName(t *testing.T) {
	for _, name := range []string{
		"no", "1.10", "-", "...a", "null", "a: b #c", `"q" \n`, "two\nlines", "日本語", "🚀", "\u2028\u0085\x7f", "\xff", "%s", strings.Repeat("x", 255),
	} {
		dir := filepath.Join(t.TempDir(), name)
		if err := os.Mkdir(dir, 0o700); err != nil {
			t.Logf("this file system cannot hold %q", name)
			continue
		}
		if _, err := packer.Init(dir); err != nil {
			t.Fatalf("%q: %v", name, err)
		}
		if v, err := packer.Validate(t.Context(), dir, packer.Options{}); err != nil || len(v.Warnings) > 0 {
			t.Errorf("%q: error %v, warnings %v", name, err, v.Warnings)
		}
	}
}

func ExampleInit() {
	dir, err := os.MkdirTemp("", "release")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	path, err := packer.Init(dir)
	if err != nil {
		fmt.Println(err)
		return
	}
	validation, err := packer.Validate(context.Background(), dir, packer.Options{})
	fmt.Println(filepath.Base(path), validation.Attestation.Profile, err)
	// Output: release.flux.yml core <nil>
}
