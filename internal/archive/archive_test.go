package archive

import (
	"archive/tar"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fluxseal/fluxseal/predicate"
	"github.com/fluxseal/fluxseal/reason"
)

type file struct {
	name     string
	contents []byte
}

func sameFiles(a, b []file) bool {
	return slices.EqualFunc(a, b, func(a, b file) bool { return a.name == b.name && bytes.Equal(a.contents, b.contents) })
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pack archives the files, deferring the one at the given index.
func pack(t testing.TB, files []file, deferred int) []byte {
	spool, err := os.Create(filepath.Join(t.TempDir(), "spool"))
	must(t, err)
	defer spool.Close()
	var out bytes.Buffer
	w, err := NewWriter(&out, spool)
	must(t, err)
	for i, f := range files {
		if i == deferred {
			must(t, w.Defer(f.name))
			continue
		}
		must(t, w.Add(f.name, int64(len(f.contents))))
		_, err := w.Write(f.contents)
		must(t, err)
	}
	digest, size, err := w.Close(files[deferred].contents)
	must(t, err)
	if digest != predicate.DigestOf(out.Bytes()) || size != int64(out.Len()) {
		t.Fatalf("Close gave the digest %s and size %d of some other bytes", digest, size)
	}
	return out.Bytes()
}

func unpack(data []byte) (files []file, canonical bool, err error) {
	r, err := NewReader(bytes.NewReader(data), 64<<20)
	if err != nil {
		return nil, false, err
	}
	defer r.Close()
	for {
		m, err := r.Next()
		if errors.Is(err, io.EOF) {
			return files, r.Canonical(), nil
		}
		var contents bytes.Buffer
		if err == nil {
			_, err = r.WriteTo(&contents)
		}
		if err != nil {
			return nil, false, err
		}
		files = append(files, file{m.Name, contents.Bytes()})
	}
}

// unpackWithStdlib is an independent reading of a tar stream.
func unpackWithStdlib(stream []byte) (files []file, err error) {
	for r := tar.NewReader(bytes.NewReader(stream)); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		} else if err != nil {
			return nil, err
		}
		contents, err := io.ReadAll(r)
		if err != nil {
			return nil, err
		}
		if h.Typeflag != tar.TypeXGlobalHeader {
			files = append(files, file{h.Name, contents})
		}
	}
}

func gunzip(data []byte) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

// gzipOf frames a deflate stream whose trailer describes plain.
func gzipOf(deflated, plain []byte) []byte {
	out := append([]byte(gzipHeader), deflated...)
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(out, crc32.ChecksumIEEE(plain)), uint32(len(plain)))
}

func inflateAll(data []byte) (plain []byte, err error) {
	z, err := newInflater(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	defer z.close()
	for {
		piece, err := z.take(blockSize)
		if errors.Is(err, io.EOF) {
			return plain, nil
		} else if err != nil {
			return nil, err
		}
		plain = append(plain, piece...)
	}
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func TestRoundTrip(t *testing.T) {
	files := []file{
		{"b/empty", nil},
		{"b/" + strings.Repeat("n", 98), noise(1, blockSize-3*recordSize)},
		{"b/" + strings.Repeat("n", 99), bytes.Repeat([]byte("repeats across blocks "), 200_000)},
		// Stored as it is, this looks like the end of a block where there is none.
		{"b/decoy", slices.Concat(noise(2, 300_000), []byte(blockMark), noise(3, 2*blockSize))},
		{"b/" + strings.Repeat("é", 255), make([]byte, 9*blockSize)},
	}
	for deferred := range files {
		data := pack(t, files, deferred)
		stream, err := gunzip(data)
		must(t, err)
		if theirs, err := unpackWithStdlib(stream); err != nil || !sameFiles(theirs, files) || len(stream)%paddedSize != 0 {
			t.Errorf("deferring %d: archive/tar reads other files from %d bytes: %v", deferred, len(stream), err)
		}
		if ours, canonical, err := unpack(data); err != nil || !sameFiles(ours, files) || !canonical {
			t.Errorf("deferring %d: canonical %t, %v", deferred, canonical, err)
		}
	}
}

func TestOurBlocksInflateInParallel(t *testing.T) {
	z, err := newInflater(bytes.NewReader(pack(t, []file{{"a", noise(1, 2*blockSize)}, {"m", nil}, {"z", make([]byte, 2*blockSize)}}, 1)))
	must(t, err)
	defer z.close()
	for {
		if _, err := z.take(blockSize); err != nil {
			break
		}
		if z.stream != nil {
			t.Fatalf("fell back to one core before byte %d", z.size)
		}
	}
}

func TestSizesPastEightGiB(t *testing.T) {
	for _, size := range []int64{maxOctalSize, maxOctalSize + 1} {
		h, err := tar.NewReader(bytes.NewReader(appendHeaders(nil, "big", size))).Next()
		must(t, err)
		ours := newHeader(typeFile, "big", 0o644, size)
		if read, err := ours.check(); err != nil || read != size || h.Size != size {
			t.Errorf("size %d reads as %d and %d, %v", size, read, h.Size, err)
		}
	}
}

func TestABrokenGzipHeaderIsRefused(t *testing.T) {
	for data, want := range map[string]error{"BZh\x00 and other bytes": errNotGzip, gzipHeader[:6]: errTruncation} {
		if _, err := newInflater(strings.NewReader(data)); !errors.Is(err, want) {
			t.Errorf("%q: got %v, want %v", data, err, want)
		}
	}
}

func TestAShortMemberIsNotWritten(t *testing.T) {
	spool, err := os.Create(filepath.Join(t.TempDir(), "spool"))
	must(t, err)
	defer spool.Close()
	w, err := NewWriter(io.Discard, spool)
	must(t, err)
	must(t, w.Add("b/x", 1))
	if err := w.Add("b/y", 0); !errors.Is(err, errWrongSize) {
		t.Errorf("got %v", err)
	}
}

// A stream may be built so that cutting it at blockMark gives other bytes than inflating it whole.
func TestFalseBlockBoundariesGainNothing(t *testing.T) {
	stored := func(final byte, declared int, contents string) string {
		return string(binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint16([]byte{final}, uint16(declared)), ^uint16(declared))) + contents
	}
	inner := stored(0, 4, "evil") + "\x00" + blockMark
	for name, test := range map[string]struct{ deflated, ifCut string }{
		"a mark inside a stored block":  {stored(0, len(blockMark)+len(inner), blockMark+inner) + finalBlock, blockMark + "evil"},
		"a mark ending the final block": {stored(1, len(blockMark), blockMark) + inner + finalBlock, blockMark + "evil"},
		"a mark after the final block":  {stored(1, 2, "ok") + blockMark + inner + finalBlock, "okevil"},
	} {
		// The trailer is that of the bytes which a careless split would give.
		if got, err := inflateAll(gzipOf([]byte(test.deflated), []byte(test.ifCut))); err == nil {
			t.Errorf("%s: accepted as %q", name, got)
		}
	}
}

func TestBlocksThatReferBackStillInflate(t *testing.T) {
	var deflated bytes.Buffer
	w, err := flate.NewWriter(&deflated, flate.BestCompression)
	must(t, err)
	piece := noise(4, 5000)
	for range 20 {
		_, err := w.Write(piece)
		must(t, errors.Join(err, w.Flush(), w.Flush()))
	}
	must(t, w.Close())
	plain := bytes.Repeat(piece, 20)
	if got, err := inflateAll(gzipOf(deflated.Bytes(), plain)); err != nil || !bytes.Equal(got, plain) {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
}

// FuzzInflate holds that we give exactly what compress/flate does, and refuse what it refuses.
func FuzzInflate(f *testing.F) {
	ours := pack(f, []file{{"a", []byte("one one one")}, {"m", []byte("two")}, {"z", []byte(blockMark)}}, 1)
	f.Add(ours[len(gzipHeader) : len(ours)-8])
	f.Fuzz(func(t *testing.T, deflated []byte) {
		in := bytes.NewReader(deflated)
		want, wantErr := io.ReadAll(flate.NewReader(in))
		got, err := inflateAll(gzipOf(deflated, want))
		if sound := wantErr == nil && in.Len() == 0; sound != (err == nil) || sound && !bytes.Equal(got, want) {
			t.Fatalf("we give %d bytes, %v; compress/flate gives %d, %v, with %d left", len(got), err, len(want), wantErr, in.Len())
		}
	})
}

// FuzzTar holds that archive/tar, if it reads a stream that we accept, finds the same members.
func FuzzTar(f *testing.F) {
	for _, format := range []tar.Format{tar.FormatUSTAR, tar.FormatGNU, tar.FormatPAX} {
		var stream bytes.Buffer
		w := tar.NewWriter(&stream)
		must(f, w.WriteHeader(&tar.Header{Name: "top/", Typeflag: tar.TypeDir, Format: format}))
		must(f, w.WriteHeader(&tar.Header{Name: "top/" + strings.Repeat("deep/", 25) + "file", Size: 2, Format: format}))
		_, err := w.Write([]byte("hi"))
		must(f, errors.Join(err, w.Close()))
		f.Add(stream.Bytes())
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		// Without right checksums the fuzzer would never get past the first header.
		stream = bytes.Clone(stream)
		for record := range slices.Chunk(stream, recordSize) {
			if len(record) == recordSize && bytes.Contains(record, []byte("ustar")) {
				h := (*header)(record)
				copy(h.checksum(), "000000\x00 ")
				putOctal(h.checksum()[:7], h.sum())
			}
		}
		var deflated bytes.Buffer
		w, _ := flate.NewWriter(&deflated, flate.NoCompression)
		_, err := w.Write(stream)
		must(t, errors.Join(err, w.Close()))

		ours, _, err := unpack(gzipOf(deflated.Bytes(), stream))
		if err != nil {
			if !reason.IsRefusal(err) {
				t.Fatalf("not a refusal: %v", err)
			}
			return
		}
		if theirs, err := unpackWithStdlib(stream); err == nil && !sameFiles(ours, theirs) {
			t.Fatalf("we read %q, archive/tar reads %q", ours, theirs)
		}
	})
}
