package packer_test

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/packer"
	"github.com/fluxseal/fluxseal/reason"
)

func TestPatternsMeanWhatTheyDoToGit(t *testing.T) {
	testenv.Peer(t, "git")
	files := map[string]string{}
	for name := range strings.FieldsSeq("a.log x/a.log x/y/a.log x/y/z.txt x/x/y/y/q a^b a|b a*b a(1) {a} !bang secret/k x/secret/k mysecret/k x/build build/o") {
		files[name] = ""
	}
	dir, repository := folderWith(t, files), t.TempDir()
	check(t, exec.CommandContext(t.Context(), "git", "init", "--bare", repository).Run())
	for patterns := range strings.FieldsSeq(`**.log x/**.log a^* a|* a[*]b a(* {*} /!bang a[!^]b x[!a]y/z.txt a?b **/secret secret/** **/secret/**
		x/**/a.log x/**/y/q **/x/**/y/* */a.log /*.log x/*/ x/**/ build/ x/y x/*,!x/y x/,!x/a.log *,!*/,!*.yml x/**,!x/a.log **`) {
		writeFile(t, dir, ".fluxignore", strings.ReplaceAll(patterns, ",", "\n"))
		git := exec.CommandContext(t.Context(), "git", "--git-dir", repository, "--work-tree", ".", "ls-files", "--others", "--exclude-from", ".fluxignore")
		git.Dir = dir
		want, err := git.Output()
		check(t, err)
		listed, err := packer.List(t.Context(), dir, packer.Options{})
		check(t, err)
		var got []string
		for _, file := range listed {
			got = append(got, file.Path)
		}
		if !slices.Equal(got, strings.Fields(string(want))) {
			t.Errorf("%s: we keep %s, and git %s", patterns, got, strings.Fields(string(want)))
		}
	}
}

func TestAnExclusionThatCouldMatchNothingIsRefused(t *testing.T) {
	dir := folderWith(t, map[string]string{"notes.txt": ""})
	t.Chdir(filepath.Dir(dir))
	for _, pattern := range []string{"demo/notes.txt", "./demo/*.txt", dir + "/notes.txt", "../notes.txt", "a//b", "", "[[:digit:]]", "a/./b", "caf\xe9", "a\tb"} {
		if _, err := packer.Pack(t.Context(), "demo/", "out", packer.Options{Exclude: []string{pattern}}); !reason.Is(err, reason.InvalidUsage) {
			t.Errorf("%q: got %v", pattern, err)
		}
	}
	writeFile(t, dir, "demo/notes.txt", "")
	packed, err := packer.Pack(t.Context(), "demo", "out", packer.Options{Exclude: []string{"demo/notes.txt"}})
	if check(t, err); len(packed.Omitted) != 1 {
		t.Errorf("with a subfolder of the same name: left out %v", packed.Omitted)
	}
}

func TestLitterDoesNotStopAPack(t *testing.T) {
	const appleDouble = "\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X"
	packed, err := packer.Pack(t.Context(), folderWith(t, map[string]string{
		"._channel.flux.yml": appleDouble, "._notes": appleDouble, "Thumbs.db": "", ".fluxignore.txt": "*", "docs/.fluxignore": "*",
		"._real.flux.yml": strings.Replace(channelDocument, "notices", "other", 1),
	}), t.TempDir(), packer.Options{})
	check(t, err)
	if len(packed.Omitted) != 1 || packed.Omitted[0].Path != "._channel.flux.yml" || len(packed.Warnings) != 2 {
		t.Errorf("left out %v, with the warnings %v", packed.Omitted, packed.Warnings)
	}
}
