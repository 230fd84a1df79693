package archive

import (
	"bytes"
	"compress/gzip"
	"errors"
	"slices"
	"testing"

	"github.com/fluxseal/fluxseal/reason"
)

func editedHeader(kind byte, name string, size int64, edit func(*header)) []byte {
	h := newHeader(kind, name, 0o644, size)
	edit(&h)
	putOctal(h.checksum()[:7], h.sum())
	return h[:]
}

func gzipped(t *testing.T, extra []byte, records ...[]byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	w.Extra = extra
	_, err := w.Write(slices.Concat(append(records, zeros[:2*recordSize])...))
	must(t, errors.Join(err, w.Close()))
	return out.Bytes()
}

// From each refused archive, GNU tar, bsdtar or Python's tarfile can be made to unpack other files.
func TestWhatUnpackersReadDifferentlyIsRefused(t *testing.T) {
	asIs := func(*header) {}
	file := func(edit func(*header)) []byte { return editedHeader(typeFile, "b/file", 0, edit) }
	longName := func(own string) []byte {
		return slices.Concat(editedHeader(typeLongName, own, 7, asIs), []byte("b/file"), zeros[:recordSize-6])
	}
	const beforeExtra = 12
	for name, test := range map[string]struct {
		archive []byte
		want    reason.Code
	}{
		"a plain file":           {gzipped(t, nil, file(asIs)), ""},
		"a name cut in a letter": {gzipped(t, nil, longName("b/\xc3"), file(asIs)), ""},
		"a binary owner":         {gzipped(t, nil, file(func(h *header) { copy(h.uid(), "\x80\x00\x00\x00\x01\x02\x03\x04") })), ""},
		"a harmless gzip field":  {gzipped(t, zeros[:recordSize], file(asIs)), ""},

		"a tar header in gzip's":      {gzipped(t, file(asIs)[beforeExtra:], file(asIs)), Malformed},
		"gzip's header in a name":     {gzipped(t, nil, longName("\x1f\x8b\x08"), file(asIs)), UnsafeMember},
		"zstd's header in a name":     {gzipped(t, nil, longName("\x28\xb5\x2f\xfd"), file(asIs)), UnsafeMember},
		"lzma's header in a name":     {gzipped(t, nil, longName("]\x00\x00\x40"), file(asIs)), UnsafeMember},
		"bzip2's header in a name":    {gzipped(t, nil, longName("BZh91AY&SY"), file(asIs)), UnsafeMember},
		"a real size on a plain file": {gzipped(t, nil, file(func(h *header) { putOctal(h[483:495], 5) })), UnsafeMember},
		"a folder under a long name":  {gzipped(t, nil, longName("x"), editedHeader(typeOldFile, "b/", 0, asIs)), UnsafeMember},
		"a wrong checksum":            {gzipped(t, nil, []byte("c"), file(asIs)[1:]), Malformed},
		"text for a size":             {gzipped(t, nil, file(func(h *header) { copy(h.size(), "text") })), Malformed},
		"a file named as a folder":    {gzipped(t, nil, editedHeader(typeFile, "b/x/.", 0, asIs)), UnsafeMember},
		"setuid in a binary mode":     {gzipped(t, nil, file(func(h *header) { copy(h.mode(), "\x80\x00\x00\x00\x00\x00\x09\xed") })), UnsafeMember},
		"an empty long name":          {gzipped(t, nil, editedHeader(typeLongName, "x", 0, asIs), file(asIs)), Malformed},
		"a second gzip stream":        {slices.Repeat(gzipped(t, nil, file(asIs)), 2), Malformed},
		"text for an owner":           {gzipped(t, nil, file(func(h *header) { copy(h.uid(), "root") })), Malformed},
	} {
		if _, _, err := unpack(test.archive); test.want == "" && err != nil || test.want != "" && !reason.Is(err, test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}
