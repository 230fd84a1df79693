package packer_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"testing/iotest"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/packer"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
	"github.com/fluxseal/fluxseal/verifier"
)

const channelDocument = `fluxVersion: "0.5.0"
kind: Channel
id: notices
name: Notices
metadata: {owner: {team: desk}}
spec: {type: sms}
`

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v %v", err, reason.Of(err).Findings)
	}
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return data
}

func writeFile(t testing.TB, dir, name, contents string) {
	t.Helper()
	path := filepath.Join(dir, name)
	check(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, []byte(contents), 0o666)))
}

// folderWith returns a valid bundle folder that also holds the given files.
func folderWith(t testing.TB, files map[string]string) string {
	dir := filepath.Join(t.TempDir(), "demo")
	writeFile(t, dir, "channel.flux.yml", channelDocument)
	for name, contents := range files {
		writeFile(t, dir, name, contents)
	}
	return dir
}

func gunzipped(t testing.TB, archive []byte) []byte {
	r, err := gzip.NewReader(bytes.NewReader(archive))
	check(t, err)
	stream, err := io.ReadAll(r)
	check(t, err)
	return stream
}

func pathsOf(b *verifier.Bundle) (paths []string) {
	for _, file := range b.Manifest.Files {
		paths = append(paths, file.Path)
	}
	return paths
}

func TestPacksAsTheReferenceDoes(t *testing.T) {
	oddNames := t.TempDir()
	for r := tar.NewReader(bytes.NewReader(gunzipped(t, testenv.ReadShared(t, "published/flux/packed/odd-names.flux.tgz")))); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		contents, readErr := io.ReadAll(r)
		check(t, errors.Join(err, readErr))
		writeFile(t, oddNames, h.Name, string(contents))
	}

	for _, dir := range []string{testenv.Shared(t, "published/flux/examples/telco-payment-recovery"), filepath.Join(oddNames, "odd-names")} {
		reference := "published/flux/packed/" + filepath.Base(dir)
		referenceArchive := testenv.ReadShared(t, reference+predicate.ArchiveSuffix)
		packed, err := packer.Pack(t.Context(), dir, t.TempDir(), packer.Options{})
		check(t, err)
		if !bytes.Equal(readFile(t, packed.ManifestPath), testenv.ReadShared(t, reference+packer.ManifestSuffix)) {
			t.Errorf("%s: the manifests differ", reference)
		}
		if !bytes.Equal(gunzipped(t, readFile(t, packed.ArchivePath)), gunzipped(t, referenceArchive)) {
			t.Errorf("%s: the tar streams differ", reference)
		}
		theirs, err := verifier.Integrity(t.Context(), bytes.NewReader(referenceArchive), verifier.ReadOptions{})
		check(t, err)
		if got := packed.Bundle.Sameness(theirs); got != verifier.Recompressed {
			t.Errorf("%s: the archives are %s", reference, got)
		}
	}
}

// One rule set serves validate, pack and verify.
func TestValidatorCasesGetOneVerdict(t *testing.T) {
	var cases []struct {
		Name  string             `json:"name"`
		Files map[string]*string `json:"files"`
		Valid bool               `json:"valid"`
	}
	check(t, json.Unmarshal(testenv.ReadShared(t, "cases/validator.json"), &cases))
	example := testenv.Shared(t, "published/flux/examples/telco-payment-recovery")
	entries, err := os.ReadDir(example)
	check(t, err)
	base := fstest.MapFS{}
	for _, entry := range entries {
		base[entry.Name()] = &fstest.MapFile{Data: readFile(t, filepath.Join(example, entry.Name()))}
	}

	for _, c := range cases {
		folder := maps.Clone(base)
		for name, contents := range c.Files {
			if delete(folder, name); contents != nil {
				folder[name] = &fstest.MapFile{Data: []byte(*contents)}
			}
		}
		var archive bytes.Buffer
		_, validateErr := packer.ValidateFS(t.Context(), folder, packer.Options{})
		_, packErr := packer.PackFS(t.Context(), folder, &archive, packer.Options{Name: "case"})
		if packErr == nil {
			_, err := verifier.Integrity(t.Context(), &archive, verifier.ReadOptions{})
			check(t, err)
		}
		for _, err := range []error{validateErr, packErr} {
			if c.Valid && err != nil || !c.Valid && !reason.IsRefusal(err) {
				t.Errorf("%s: valid is %t, but got %v", c.Name, c.Valid, err)
			}
		}
	}
}

// goldenFiles span several blocks on both sides of the manifest, and take each path of the compressor.
func goldenFiles() map[string]string {
	random := rand.New(rand.NewPCG(1, 2))
	var lines, skewed, noise strings.Builder
	for i := range 60_000 {
		fmt.Fprintf(&lines, `{"loan":%d,"branch":"b-%d","fine":%d}`+"\n", i, random.Uint64()%40, random.Uint64()%977)
	}
	for range 1_200_000 {
		noise.WriteByte(byte(random.Uint64()))
		skewed.WriteByte(byte(random.Uint64() & random.Uint64() & random.Uint64()))
	}
	return map[string]string{
		"a/loans.jsonl": lines.String(),
		"a-b":           "",
		"run/noise":     noise.String(),
		"run/skewed":    skewed.String(),
		"run/zeros":     string(make([]byte, 2_500_000)),
		"run/" + strings.Repeat("größer/", 20) + "é.txt": "long name\r\n",
	}
}

// A change to these digests changes every user's archives. Suspect an upgrade of the compressor.
const (
	goldenRoot    = "sha256:abe0fb68ad31fa224f741f9e88762971a46101b4c521f4f591ea78442d362729"
	goldenArchive = "sha256:422d420258f5f936b51141ff33beba9a9bce8ca9437582f109e830ba32196614"
)

func TestGoldenDigests(t *testing.T) {
	files := goldenFiles()
	names := slices.Sorted(maps.Keys(files))
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for _, cores := range []int{1, 2, 8} {
		runtime.GOMAXPROCS(cores)
		slices.Reverse(names)
		dir := folderWith(t, nil)
		for _, name := range names {
			writeFile(t, dir, name, files[name])
			path, when := filepath.Join(dir, name), time.Unix(int64(cores)<<27, 0)
			check(t, errors.Join(os.Chtimes(path, when, when), os.Chmod(path, fs.FileMode(0o600+cores*0o11))))
		}
		packed, err := packer.Pack(t.Context(), dir, t.TempDir(), packer.Options{})
		check(t, err)
		verified, err := verifier.Integrity(t.Context(), bytes.NewReader(readFile(t, packed.ArchivePath)), verifier.ReadOptions{})
		check(t, err)
		for _, b := range []*verifier.Bundle{packed.Bundle, verified} {
			if b.Manifest.MerkleRoot.String() != goldenRoot || b.ArchiveDigest.String() != goldenArchive || !b.Canonical {
				t.Errorf("on %d cores: root %s, archive %s, canonical %t", cores, b.Manifest.MerkleRoot, b.ArchiveDigest, b.Canonical)
			}
		}
	}
}

func TestWhatIsLeftOut(t *testing.T) {
	for _, test := range []struct {
		ignore  string
		exclude []string
		want    string
	}{
		{"", nil, "a.log docs/a.log docs/build docs/keep.log build/x"},
		{"\ufeff# logs\r\n*.log  \r\n!keep.log\r\n", nil, "docs/build docs/keep.log build/x"},
		{"/a.log\nbuild/\n", nil, "docs/a.log docs/build docs/keep.log"},
		{"docs/*.log\n!docs\n", []string{"./build"}, "a.log docs/build"},
		{"!a.log\n", []string{"[!k]*.log", "build"}, "docs/keep.log"},
	} {
		files := map[string]string{".fluxignore": test.ignore, ".git/config": "", "docs/.git": "", "docs/x.sig": "", "flux-manifest.json": "old", "out/old.txt": ""}
		for name := range strings.FieldsSeq("a.log docs/a.log docs/build docs/keep.log build/x") {
			files[name] = ""
		}
		dir := folderWith(t, files)
		packed, err := packer.Pack(t.Context(), dir, filepath.Join(dir, "out"), packer.Options{Exclude: test.exclude})
		check(t, err)
		want := slices.Sorted(strings.FieldsSeq(".fluxignore channel.flux.yml " + test.want))
		if got := pathsOf(packed.Bundle); !slices.Equal(got, want) {
			t.Errorf("%q %q: packed %q, want %q", test.ignore, test.exclude, got, want)
		}
		for _, path := range []string{".git/", "docs/.git", "docs/x.sig", "flux-manifest.json", "out/"} {
			if !slices.ContainsFunc(packed.Omitted, func(o packer.Omission) bool { return o.Path == path }) {
				t.Errorf("%s was left out without a word", path)
			}
		}
	}
}

func TestFoldersThatAreRefused(t *testing.T) {
	const body = "MC4CAQAwBQYDK2VwBCIEIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
	armor := func(kind, newline string) string { return "-----BEGIN " + kind + "-----" + newline + body + newline }
	utf16 := "\xff\xfe" + strings.Join(strings.Split(armor("PRIVATE KEY", "\r\n"), ""), "\x00") + "\x00"
	der := "\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20" + strings.Repeat("\x07", 32)
	for _, test := range []struct {
		name, contents string
		want           reason.Code
	}{
		{".env", "", packer.SecretFound},
		{"deploy/.env.production", "", packer.SecretFound},
		{".env.example", "", ""},
		{"release.key", armor("ENCRYPTED SIGSTORE PRIVATE KEY", "\n"), packer.SecretFound},
		{"id_ed25519", armor("OPENSSH PRIVATE KEY", "\r\n"), packer.SecretFound},
		{"account.json", `{"key": "` + armor("PRIVATE KEY", `\n`) + `"}`, packer.SecretFound},
		{"from-powershell.pem", utf16, packer.SecretFound},
		{"key.der", der, packer.SecretFound},
		{"release.pub", armor("PUBLIC KEY", "\n"), ""},
		{"guide.md", "A key starts with -----BEGIN PRIVATE KEY----- and so on.", ""},
		{"CHANNEL.flux.yml", "", verifier.NameCollision},
		{"FLUX-MANIFEST.JSON", "", verifier.NameCollision},
		{"flux-manifest.json/x", "", verifier.NameCollision},
		{"a\nb", "", verifier.UnsafeName},
		{`a\b`, "", verifier.UnsafeName},
		{"\xff/b", "", verifier.UnsafeName},
		{".fluxignore", "secrets\\prod\n", packer.IgnoreInvalid},
		{".fluxignore", "[oops\n", packer.IgnoreInvalid},
		{"x.flux.yml/inside", "", verifier.InvalidDocuments},
	} {
		dir, out := folderWith(t, map[string]string{test.name: test.contents}), filepath.Join(t.TempDir(), "out")
		_, err := packer.Pack(t.Context(), dir, out, packer.Options{})
		if test.want == "" {
			check(t, err)
			continue
		}
		if _, statErr := os.Stat(out); !reason.Is(err, test.want) || !reason.IsRefusal(err) || statErr == nil {
			t.Errorf("%q: got %v, want %s and no output folder", test.name, err, test.want)
		}
		if test.want == packer.SecretFound {
			_, err := packer.Pack(t.Context(), dir, out, packer.Options{AllowSecrets: []string{"./" + test.name}})
			check(t, err)
		}
	}
}

func TestOnlyRegularFilesAreListedOrValidated(t *testing.T) {
	for _, target := range []string{"absent", "."} {
		dir := folderWith(t, nil)
		check(t, os.Symlink(target, filepath.Join(dir, "link.flux.yml")))
		_, listErr := packer.List(t.Context(), dir, packer.Options{})
		_, validateErr := packer.Validate(t.Context(), dir, packer.Options{})
		if !reason.Is(listErr, packer.NotRegularFile) || !reason.Is(validateErr, packer.NotRegularFile) {
			t.Errorf("a link to %q: got %v and %v", target, listErr, validateErr)
		}
	}
}

func TestALinkedLockfileIsNotRewritten(t *testing.T) {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("../examples/library-renewals")))
	path, outside := filepath.Join(dir, "flux.lock"), filepath.Join(t.TempDir(), "flux.lock")
	check(t, errors.Join(os.Rename(path, outside), os.Symlink(outside, path)))
	writeFile(t, dir, "module.flux.yml", strings.Replace(string(readFile(t, filepath.Join(dir, "module.flux.yml"))), "\nname: ", "\nname: New ", 1))
	if _, err := packer.Lock(t.Context(), dir, packer.Options{}); !reason.Is(err, packer.NotRegularFile) {
		t.Errorf("got %v", err)
	}
}

func TestNamesThatOnlyWindowsCannotHoldWarn(t *testing.T) {
	packed, err := packer.Pack(t.Context(), folderWith(t, map[string]string{"12:00.log": "", "CON/x": "", "nul.txt": "", "end.": "", "console": ""}), t.TempDir(), packer.Options{})
	check(t, err)
	if len(packed.Warnings) != 4 {
		t.Errorf("warnings: %v", packed.Warnings)
	}
}

// Whatever packs under some limits verifies under them, down to the last byte.
func TestPackAndVerifyShareTheirLimits(t *testing.T) {
	folder := os.DirFS(folderWith(t, map[string]string{"a": "1", "b": strings.Repeat("2", 30_000)}))
	var archive bytes.Buffer
	packed, err := packer.PackFS(t.Context(), folder, &archive, packer.Options{Name: "demo"})
	check(t, err)
	streamBytes, manifestBytes := int64(len(gunzipped(t, archive.Bytes()))), int64(len(packed.Bundle.ManifestBytes))
	for short := range int64(2) {
		for _, limits := range []packer.Limits{
			{Files: 3 - int(short)}, {Bytes: streamBytes - short}, {ManifestBytes: manifestBytes - short}, {DocumentBytes: int64(len(channelDocument)) - short},
		} {
			_, packErr := packer.PackFS(t.Context(), folder, io.Discard, packer.Options{Name: "demo", Limits: limits})
			_, verifyErr := verifier.Integrity(t.Context(), bytes.NewReader(archive.Bytes()), verifier.ReadOptions{Limits: limits})
			for _, err := range []error{packErr, verifyErr} {
				if short == 0 && err != nil || short == 1 && !reason.Is(err, reason.LimitExceeded) {
					t.Errorf("%+v: %v", limits, err)
				}
			}
		}
	}
}

func TestTheLimitOnDocumentBytesRaisesTheValidatorsOwn(t *testing.T) {
	folder := fstest.MapFS{}
	for i := range 7 {
		folder[fmt.Sprint(i, ".flux.yml")] = &fstest.MapFile{Data: fmt.Appendf(nil,
			"{fluxVersion: 0.5.0, kind: Treatment, id: t%d, name: T, metadata: {owner: {team: desk}}, spec: {actionType: a, payloadTemplate: {a: &a [%s], b: [%s]}}}",
			i, strings.Repeat("1,", 900), strings.Repeat("*a,", 900))}
	}
	var archive bytes.Buffer
	raised := packer.Limits{DocumentBytes: packer.Limits{}.OrDefault().DocumentBytes + 1}
	_, err := packer.PackFS(t.Context(), folder, &archive, packer.Options{Name: "demo", Limits: raised})
	check(t, err)
	_, err = verifier.Integrity(t.Context(), bytes.NewReader(archive.Bytes()), verifier.ReadOptions{Limits: raised})
	check(t, err)
	if _, err := verifier.Integrity(t.Context(), &archive, verifier.ReadOptions{}); !reason.Is(err, reason.LimitExceeded) {
		t.Errorf("under the default limits: %v", err)
	}
}

func TestWarnsPastTheReferenceLimits(t *testing.T) {
	folder := fstest.MapFS{"channel.flux.yml": {Data: []byte(channelDocument)}}
	for count, want := range map[int]int{9_999: 0, 10_000: 1} {
		folder := maps.Clone(folder)
		for i := range count - 1 {
			folder[fmt.Sprint(i)] = &fstest.MapFile{}
		}
		packed, err := packer.PackFS(t.Context(), folder, io.Discard, packer.Options{Name: "demo"})
		check(t, err)
		if len(packed.Warnings) != want {
			t.Errorf("%d files: %v", count, packed.Warnings)
		}
	}
}

func TestAnEditWhilePackingKeepsTheEarlierOutputs(t *testing.T) {
	for name, edit := range map[string]func(path string) error{
		"grown":   func(path string) error { return os.Truncate(path, 99) },
		"cut":     func(path string) error { return os.Truncate(path, 1) },
		"removed": os.Remove,
		"rewritten": func(path string) error {
			return errors.Join(os.WriteFile(path, []byte("LAST"), 0o666), os.Chtimes(path, time.Time{}, time.Unix(1, 0)))
		},
		"emptied": func(path string) error { return os.Truncate(path, 0) },
		"grown within one tick of the clock": func(path string) error {
			info, err := os.Stat(path)
			return errors.Join(err, os.Truncate(path, 99), os.Chtimes(path, time.Time{}, info.ModTime()))
		},
		"swapped for a link": func(path string) error {
			info, err := os.Stat(path)
			outside := filepath.Join(t.TempDir(), "outside")
			return errors.Join(err, os.WriteFile(outside, []byte("leak"), 0o666), os.Chtimes(outside, time.Time{}, info.ModTime()), os.Remove(path), os.Symlink(outside, path))
		},
	} {
		dir, out := folderWith(t, map[string]string{"z": "last"}), t.TempDir()
		first, err := packer.Pack(t.Context(), dir, out, packer.Options{})
		check(t, err)
		once := sync.OnceFunc(func() { check(t, edit(filepath.Join(dir, "z"))) })
		_, err = packer.Pack(t.Context(), dir, out, packer.Options{Progress: func(_, _ int64) { once() }})
		left, _ := os.ReadDir(out)
		if !reason.Is(err, packer.SourceChanged) || len(left) != 3 || predicate.DigestOf(readFile(t, first.ArchivePath)) != first.Bundle.ArchiveDigest {
			t.Errorf("%s: %v, leaving %v", name, err, left)
		}
	}
}

func TestWhatWasValidatedIsWhatIsArchived(t *testing.T) {
	dir := folderWith(t, map[string]string{"a": "first"})
	packed, err := packer.Pack(t.Context(), dir, t.TempDir(), packer.Options{Progress: func(_, _ int64) { writeFile(t, dir, "channel.flux.yml", "broken") }})
	check(t, err)
	_, err = verifier.Integrity(t.Context(), bytes.NewReader(readFile(t, packed.ArchivePath)), verifier.ReadOptions{})
	check(t, err)
}

func TestAnInterruptedPackLeavesNothing(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	out := t.TempDir()
	_, err := packer.Pack(ctx, folderWith(t, nil), out, packer.Options{Progress: func(_, _ int64) { cancel() }})
	if left, _ := os.ReadDir(out); !reason.Is(err, reason.Interrupted) || len(left) != 0 {
		t.Errorf("%v, leaving %v", err, left)
	}
}

func TestAnOutputThatCannotBePlacedStopsThemAll(t *testing.T) {
	dir, out := folderWith(t, nil), t.TempDir()
	check(t, os.Mkdir(filepath.Join(out, "demo"+packer.StatementSuffix), 0o777))
	// The second leaves room in a file name for the archive's suffix, and not for the manifest's.
	for _, name := range []string{"demo", strings.Repeat("n", 240)} {
		_, err := packer.Pack(t.Context(), dir, out, packer.Options{Name: name})
		if left, _ := os.ReadDir(out); !reason.Is(err, reason.IOError) || len(left) != 1 {
			t.Errorf("%v, leaving %v", err, left)
		}
	}
}

func TestPacksIntoOneFolderNeverMix(t *testing.T) {
	out := t.TempDir()
	for range 10 {
		var packs sync.WaitGroup
		for i := range 4 {
			dir := folderWith(t, map[string]string{"n": fmt.Sprint(i)})
			packs.Go(func() {
				if _, err := packer.Pack(t.Context(), dir, out, packer.Options{}); err != nil {
					t.Error(err)
				}
			})
		}
		packs.Wait()
		base := filepath.Join(out, "demo")
		b, err := verifier.Integrity(t.Context(), bytes.NewReader(readFile(t, base+predicate.ArchiveSuffix)), verifier.ReadOptions{})
		check(t, err)
		statement, err := b.Statement().Bytes()
		check(t, err)
		if !bytes.Equal(statement, readFile(t, base+packer.StatementSuffix)) || !bytes.Equal(b.ManifestBytes, readFile(t, base+packer.ManifestSuffix)) {
			t.Fatal("the outputs are of different packs")
		}
	}
}

func TestAFailingReadIsNoVerdict(t *testing.T) {
	var archive bytes.Buffer
	_, err := packer.PackFS(t.Context(), os.DirFS(folderWith(t, nil)), &archive, packer.Options{Name: "demo"})
	check(t, err)
	for _, at := range []int{0, 100, archive.Len()} {
		failing := io.MultiReader(bytes.NewReader(archive.Bytes()[:at]), iotest.ErrReader(io.ErrUnexpectedEOF))
		if _, err := verifier.Integrity(t.Context(), failing, verifier.ReadOptions{}); !reason.Is(err, reason.IOError) {
			t.Errorf("failing at byte %d: %v", at, err)
		}
	}
}

// FuzzFluxignore holds that any pattern is refused with its line or can be matched.
func FuzzFluxignore(f *testing.F) {
	f.Add("*.log\n!keep.log\n/build/\ndocs/**/[!a]?\n")
	f.Fuzz(func(t *testing.T, ignore string) {
		folder := fstest.MapFS{".fluxignore": {Data: []byte(ignore)}, "channel.flux.yml": {Data: []byte(channelDocument)}, "docs/a/b.log": {}}
		if _, err := packer.ValidateFS(t.Context(), folder, packer.Options{}); err != nil && !reason.IsRefusal(err) {
			t.Fatal(err)
		}
	})
}

func ExamplePackFS() {
	folder := fstest.MapFS{
		"channel.flux.yml": {Data: []byte(channelDocument)},
		"run/report.txt":   {Data: []byte("all checks passed\n")},
	}
	var archive bytes.Buffer
	if _, err := packer.PackFS(context.Background(), folder, &archive, packer.Options{Name: "notices-1.0"}); err != nil {
		fmt.Println(err)
		return
	}

	bundle, err := verifier.Integrity(context.Background(), &archive, verifier.ReadOptions{})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(bundle.Name, len(bundle.Manifest.Files), bundle.Manifest.Attestation.Profile)
	// Output: notices-1.0 2 core
}
