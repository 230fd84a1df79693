package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/fluxseal/fluxseal/internal/testenv"
	"github.com/fluxseal/fluxseal/packer"
	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
	"github.com/fluxseal/fluxseal/verifier"
)

// A forgery is a sound archive taken apart, to be put together wrongly.
type forgery struct {
	t       *testing.T
	packed  []byte
	members []forgedMember
}

type forgedMember struct {
	tar.Header
	contents []byte
}

const forgedManifest = "b/" + predicate.ManifestName

func newForgery(t *testing.T) *forgery {
	var packed bytes.Buffer
	folder := os.DirFS(filepath.Join(testenv.Root(t), "examples", "library-renewals"))
	f := &forgery{t: t}
	_, err := packer.PackFS(t.Context(), folder, &packed, packer.Options{Name: "b"})
	f.must(err)
	f.packed = bytes.Clone(packed.Bytes())
	stream, err := gzip.NewReader(&packed)
	f.must(err)
	for r := tar.NewReader(stream); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return f
		}
		f.must(err)
		contents, err := io.ReadAll(r)
		f.must(err)
		f.members = append(f.members, forgedMember{tar.Header{Name: h.Name, Mode: 0o644}, contents})
	}
}

func (f *forgery) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func forgedFile(name, contents string) forgedMember {
	return forgedMember{tar.Header{Name: name, Mode: 0o644}, []byte(contents)}
}

// records returns members with no end-of-archive records.
func (f *forgery) records(members ...forgedMember) []byte {
	var stream bytes.Buffer
	w := tar.NewWriter(&stream)
	for _, m := range members {
		m.Size = int64(len(m.contents))
		f.must(w.WriteHeader(&m.Header))
		_, err := w.Write(m.contents)
		f.must(err)
	}
	f.must(w.Flush())
	return stream.Bytes()
}

// raw returns a member that archive/tar would refuse to write: edit changes its header record.
func (f *forgery) raw(name, contents string, edit func(header []byte)) []byte {
	records := f.records(forgedFile(name, contents))
	edit(records[:512])
	sum := 0
	copy(records[148:], "        ")
	for _, b := range records[:512] {
		sum += int(b)
	}
	copy(records[148:], fmt.Sprintf("%06o\x00", sum))
	return records
}

func (f *forgery) ofType(kind byte, contents string) []byte {
	return f.raw("b/x", contents, func(h []byte) { h[156] = kind })
}

func paxRecord(key, value string) string {
	record := " " + key + "=" + value + "\n"
	return fmt.Sprint(len(record)+len(fmt.Sprint(len(record)+2))) + record
}

var endRecords = make([]byte, 1024)

func (f *forgery) gzip(parts ...[]byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write(slices.Concat(parts...))
	f.must(errors.Join(err, w.Close()))
	return out.Bytes()
}

// with returns the archive with further members at its end.
func (f *forgery) with(extra ...forgedMember) []byte {
	return f.gzip(f.records(f.members...), f.records(extra...), endRecords)
}

// after returns the archive with raw records at its start.
func (f *forgery) after(records ...[]byte) []byte {
	return f.gzip(slices.Concat(records...), f.records(f.members...), endRecords)
}

// editing returns the archive with the first member whose name ends in suffix changed.
func (f *forgery) editing(suffix string, edit func(*forgedMember)) []byte {
	members := slices.Clone(f.members)
	edit(&members[slices.IndexFunc(members, func(m forgedMember) bool { return strings.HasSuffix(m.Name, suffix) })])
	return f.gzip(f.records(members...), endRecords)
}

func (f *forgery) without(name string) []byte {
	return f.gzip(f.records(slices.DeleteFunc(slices.Clone(f.members), func(m forgedMember) bool { return m.Name == name })...), endRecords)
}

// claiming returns the archive with its manifest changed and its root made to fit, and further members.
func (f *forgery) claiming(edit func(*predicate.Manifest), extra ...forgedMember) []byte {
	relisted := *f
	relisted.members = slices.Concat(f.members, extra)
	return relisted.editing(forgedManifest, func(member *forgedMember) {
		m, err := predicate.ParseManifest(member.contents)
		f.must(err)
		for _, added := range extra {
			file := predicate.File{Path: strings.TrimPrefix(added.Name, "b/"), Digest: predicate.DigestOf(added.contents)}
			at, _ := m.Files.Find(file.Path)
			m.Files = slices.Insert(m.Files, at, file)
		}
		m.MerkleRoot = m.Files.MerkleRoot()
		edit(m)
		member.contents, err = m.Bytes()
		f.must(err)
	})
}

// listing returns the archive with further files that its manifest duly lists.
func (f *forgery) listing(extra ...forgedMember) []byte {
	return f.claiming(func(*predicate.Manifest) {}, extra...)
}

func (f *forgery) manifestText(from, to string) []byte {
	return f.editing(forgedManifest, func(m *forgedMember) { m.contents = bytes.Replace(m.contents, []byte(from), []byte(to), 1) })
}

// verify runs the command line on an archive, and checks that only a pass leaves anything behind.
func (f *forgery) verify(archive []byte, flags ...string) (status int, code reason.Code) {
	f.t.Helper()
	scratch := f.t.TempDir()
	var stdout bytes.Buffer
	a := &app{stdin: bytes.NewReader(archive), stdout: &stdout, stderr: io.Discard}
	args := []string{"fluxseal", "verify", "-", "--integrity-only", "--no-ledger", "--json", "--extract", filepath.Join(scratch, "tree")}
	status = a.run(f.t.Context(), append(args, flags...))
	var result outcome
	f.must(json.Unmarshal(stdout.Bytes(), &result))
	if left, _ := os.ReadDir(scratch); len(left) != 0 && status != 0 || len(left) != 1 && status == 0 {
		f.t.Errorf("exit status %d left %v", status, left)
	}
	return status, result.Reason
}

func TestHostileArchivesAreRefused(t *testing.T) {
	f := newForgery(t)
	sound, whole, victim := f.records(f.members...), f.with(), f.members[len(f.members)-1]
	flipped := func(data []byte, at int) []byte {
		data = bytes.Clone(data)
		data[(at+len(data))%len(data)] ^= 0x80
		return data
	}
	special := func(kind byte) []byte {
		return f.with(forgedMember{Header: tar.Header{Name: "b/x", Typeflag: kind, Linkname: "../target"}})
	}
	mode := func(mode int64) []byte { return f.editing(".yml", func(m *forgedMember) { m.Mode = mode }) }
	pax := func(key, value string) []byte { return f.ofType('x', paxRecord(key, value)) }
	folder := func(name string) forgedMember {
		return forgedMember{Header: tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: 0o755}}
	}
	declaring := func(name string, size int64) []byte {
		return f.raw(name, "", func(h []byte) { copy(h[124:], fmt.Sprintf("%011o", size)) })
	}

	for want, archives := range map[reason.Code]map[string][]byte{
		"": {
			"as packed":               f.packed,
			"by another tar and gzip": whole,
			"with its folders":        f.after(f.records(folder("./b/"))),
			"with a global comment":   f.after(f.ofType('g', paxRecord("comment", "from git archive"))),
			"with a listed signature": f.listing(forgedFile("b/x.sig", "")),
			"with dot folders":        f.listing(forgedFile("b/.flux/runs/1", "")),
			"with an executable":      mode(0o755),
		},
		verifier.ArchiveMalformed: {
			"empty":                        {},
			"plain tar":                    slices.Concat(sound, endRecords),
			"gzip of no tar":               f.gzip(bytes.Repeat([]byte("x"), 2048)),
			"reserved gzip flags":          flipped(whole, 3),
			"a wrong CRC":                  flipped(whole, -8),
			"a wrong length":               flipped(whole, -4),
			"no gzip trailer":              whole[:len(whole)-8],
			"junk after gzip":              slices.Concat(whole, []byte{0}),
			"a second gzip member":         slices.Concat(whole, f.gzip(endRecords)),
			"split over two gzip members":  slices.Concat(f.gzip(sound), f.gzip(endRecords)),
			"no end records":               f.gzip(sound),
			"one end record":               f.gzip(sound, endRecords[:512]),
			"junk after the end":           f.gzip(sound, endRecords, []byte("x")),
			"a second tar":                 f.gzip(sound, endRecords, f.records(victim), endRecords),
			"a member after an empty one":  f.gzip(sound, endRecords[:512], f.records(victim), endRecords),
			"a member after garbage":       f.gzip(sound, bytes.Repeat([]byte("x"), 512), f.records(victim), endRecords),
			"a wrong header checksum":      f.gzip(flipped(sound, 140), endRecords),
			"no tar magic":                 f.after(f.raw("b/x", "", func(h []byte) { clear(h[257:265]) })),
			"data in the padding":          f.gzip(flipped(sound, -1), endRecords),
			"data in a header's padding":   f.after(flipped(pax("mtime", "1"), -1)),
			"a long name that hides data":  f.after(f.ofType('L', "b/x\x00hidden")),
			"a PAX record inside another":  f.after(pax("comment", "\n"+paxRecord("path", "b/y"))),
			"a header for a missing entry": f.gzip(sound, pax("mtime", "1"), endRecords),
		},
		verifier.UnsafeMember: {
			"a symbolic link":        special(tar.TypeSymlink),
			"a hard link":            special(tar.TypeLink),
			"a character device":     special(tar.TypeChar),
			"a block device":         special(tar.TypeBlock),
			"a pipe":                 special(tar.TypeFifo),
			"a GNU sparse file":      f.after(f.ofType('S', "")),
			"a PAX sparse file":      f.after(pax("GNU.sparse.major", "1")),
			"an extended attribute":  f.after(pax("SCHILY.xattr.security.capability", "x")),
			"setuid":                 mode(0o4755),
			"setgid":                 mode(0o2755),
			"a global rename":        f.after(f.ofType('g', paxRecord("path", "b/y"))),
			"a late global header":   f.gzip(sound, f.ofType('g', paxRecord("comment", "x")), endRecords),
			"two names":              f.after(f.ofType('L', "b/y\x00"), pax("path", f.members[0].Name)),
			"two PAX names":          f.after(f.ofType('x', paxRecord("path", "b/y")+paxRecord("path", f.members[0].Name))),
			"two sizes":              f.after(pax("size", "1")),
			"a prefix in GNU form":   f.after(f.raw("b/x", "", func(h []byte) { copy(h[257:], "ustar  \x00"); h[345] = 'p' })),
			"a folder with contents": f.after(f.ofType('5', string(f.records(victim)))),
			"a file named as folder": f.after(f.raw("b/x", "", func(h []byte) { h[3] = '/' })),
		},
		verifier.UnsafeName: {
			"traversal":            f.listing(forgedFile("b/../x", "")),
			"an absolute path":     f.with(forgedFile("/b/x", "")),
			"a backslash":          f.listing(forgedFile(`b/..\x`, "")),
			"a newline":            f.listing(forgedFile("b/a\nb", "")),
			"not UTF-8":            f.with(forgedFile("b/\xff", "")),
			"too long a part":      f.listing(forgedFile("b/"+strings.Repeat("n", 256), "")),
			"an unsafe top folder": f.after(f.records(forgedFile("\\[2J/x", ""))),
		},
		verifier.OutsideBundle: {
			"a second top folder": f.with(forgedFile("c/x", "")),
			"an empty second one": f.with(folder("c/")),
			"a file at the top":   f.with(forgedFile("b", "")),
		},
		verifier.NameCollision: {
			"a file twice":          f.with(victim),
			"in another spelling":   f.with(forgedMember{tar.Header{Name: "./" + victim.Name}, victim.contents}),
			"a second manifest":     f.with(forgedFile(forgedManifest, "{}")),
			"a file and a folder":   f.listing(forgedFile("b/x", ""), forgedFile("b/x/y", "")),
			"case twins":            f.listing(forgedFile("b/x", ""), forgedFile("b/X", "")),
			"case twins as folders": f.listing(forgedFile("b/x/1", ""), forgedFile("b/X/2", "")),
			"the manifest's twin":   f.listing(forgedFile("b/FLUX-MANIFEST.JSON", "")),
			"Unicode twins":         f.listing(forgedFile("b/\u00e9", ""), forgedFile("b/e\u0301", "")),
		},
		verifier.FileUnlisted: {
			"after the manifest":  f.with(forgedFile("b/x", "")),
			"before the manifest": f.after(f.records(forgedFile("b/x", ""))),
			"a signature":         f.with(forgedFile("b/x.sig", "")),
			"an empty folder":     f.with(folder("b/x/")),
			"a folder for a file": f.with(folder(victim.Name + "/")),
			"a bomb":              f.gzip(sound, declaring("b/bomb", 7<<30)),
		},
		verifier.FileMissing: {"a removed file": f.without(victim.Name)},
		verifier.FileChanged: {"an edited file": f.editing(".yml", func(m *forgedMember) { m.contents = slices.Concat(m.contents, []byte("\n")) })},
		reason.LimitExceeded: {
			"a bomb":              f.after(pax("size", "99999999999"), f.records(forgedFile("b/bomb", ""))),
			"a vast PAX header":   f.after(f.ofType('x', paxRecord("comment", strings.Repeat("x", 1<<20)))),
			"a vast manifest":     f.after(declaring(forgedManifest, 65<<20)),
			"a vast document":     f.after(declaring("b/x.flux.yml", 9<<20)),
			"a bomb in the zeros": f.gzip(sound, make([]byte, 2<<20)),
		},
		predicate.ManifestInvalid: {
			"no manifest":       f.without(forgedManifest),
			"a repeated member": f.manifestText(`"profile"`, `"profile": "runtime", "profile"`),
			"a foreign schema":  f.claiming(func(m *predicate.Manifest) { m.SchemaID = "https://example.com/schema.json" }),
			"a floating schema": f.manifestText("0.5.5.json", "latest.json"),
		},
		predicate.MerkleRootMismatch: {"another root": f.claiming(func(m *predicate.Manifest) { m.MerkleRoot[0]++ })},
		verifier.ClaimMismatch: {
			"a higher profile":    f.claiming(func(m *predicate.Manifest) { m.Attestation.Profile = "runtime" }),
			"a lower profile":     f.claiming(func(m *predicate.Manifest) { m.Attestation.Profile = predicate.Core }),
			"another status":      f.claiming(func(m *predicate.Manifest) { m.Attestation.Validator.Status = "red" }),
			"more documents":      f.claiming(func(m *predicate.Manifest) { m.Attestation.Validator.Documents++ }),
			"another grade":       f.claiming(func(m *predicate.Manifest) { m.Attestation.Scorecards[0].Grade = "F" }),
			"another credibility": f.claiming(func(m *predicate.Manifest) { m.Attestation.Scorecards[0].Credibility.Value = 1 }),
			"no scorecards":       f.claiming(func(m *predicate.Manifest) { m.Attestation.Scorecards = nil }),
			"another seam":        f.claiming(func(m *predicate.Manifest) { m.Attestation.Seam[0].ExposeID += "x" }),
			"another contract":    f.claiming(func(m *predicate.Manifest) { m.Attestation.Seam[0].ContractDigest[0]++ }),
			"no seam":             f.claiming(func(m *predicate.Manifest) { m.Attestation.Seam = nil }),
			"other versions":      f.claiming(func(m *predicate.Manifest) { m.FluxVersions = append(m.FluxVersions, "0.9.0") }),
		},
		verifier.InvalidDocuments: {
			"green over a broken document": f.listing(forgedFile("b/x.flux.yml", "kind: Nonsense\n")),
			"under too old a schema":       f.manifestText("0.5.5.json", "0.5.4.json"),
		},
	} {
		for name, archive := range archives {
			if status, code := f.verify(archive); code != want || (status == 1) != (want != "") {
				t.Errorf("%s: exit status %d with reason %q, want %q", name, status, code, want)
			}
		}
	}

	for _, flag := range []string{"--max-files=3", "--max-bytes=4KiB", "--max-manifest-bytes=900", "--max-document-bytes=100"} {
		if status, code := f.verify(f.packed, flag); status != 1 || code != reason.LimitExceeded {
			t.Errorf("%s: exit status %d with reason %q", flag, status, code)
		}
	}
}

func TestTruncationAtAnyByteIsRefused(t *testing.T) {
	f := newForgery(t)
	stream := slices.Concat(f.records(f.members...), endRecords)
	refuse := func(what string, at int, archive []byte) {
		if _, err := verifier.Integrity(t.Context(), bytes.NewReader(archive), verifier.ReadOptions{}); !reason.Is(err, verifier.ArchiveMalformed) || !reason.IsRefusal(err) {
			t.Fatalf("the %s cut at byte %d: %v", what, at, err)
		}
	}
	for at := range f.packed {
		refuse("archive", at, f.packed[:at])
	}
	for at := 0; at < len(stream); at += 128 {
		refuse("tar stream", at, f.gzip(stream[:at]))
	}
}
