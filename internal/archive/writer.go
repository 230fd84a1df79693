package archive

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/fluxseal/fluxseal/predicate"
)

const (
	// gzipHeader has no name and no time, and says that the system is unknown.
	gzipHeader = "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"
	// finalBlock is the empty stored block that ends a deflate stream.
	finalBlock = "\x01\x00\x00\xff\xff"
)

// A Spool holds compressed bytes until their place in the archive is known.
type Spool interface {
	io.Writer
	io.ReaderAt
}

// A Writer writes an archive with one member whose contents come last.
//
// The manifest sorts among the files but holds all their digests. So the members before it are
// compressed straight to the output, those after it to a spool, and [Writer.Close] joins the two
// around the manifest. Each file is read once.
type Writer struct {
	out        io.Writer
	digest     *measure
	spool      Spool
	head, tail deflater
	// run is where members go now: first head, then tail.
	run      *deflater
	deferred string
	// unwritten is what the current member still lacks, and padded what must follow it.
	unwritten, padded int64
	headers           []byte
}

// NewWriter starts an archive.
func NewWriter(out io.Writer, spool Spool) (*Writer, error) {
	w := &Writer{out: out, digest: &measure{Hash: sha256.New()}, spool: spool}
	w.head.out, w.tail.out, w.run = io.MultiWriter(out, w.digest), spool, &w.head
	_, err := io.WriteString(w.head.out, gzipHeader)
	return w, err
}

var errWrongSize = errors.New("archive: a member's contents are not of its declared size")

// Add starts a file. Exactly size bytes must be written next.
func (w *Writer) Add(name string, size int64) error {
	if err := w.endMember(); err != nil {
		return err
	}
	w.headers = appendHeaders(w.headers[:0], name, size)
	w.unwritten, w.padded = size, padding(size, recordSize)
	_, err := w.run.Write(w.headers)
	return err
}

func (w *Writer) Write(contents []byte) (int, error) {
	w.unwritten -= int64(len(contents))
	return w.run.Write(contents)
}

// Defer holds this place for a file whose contents are given to [Writer.Close]. Call it once.
func (w *Writer) Defer(name string) error {
	err := w.endMember()
	w.head.endBlock()
	w.run, w.deferred = &w.tail, name
	return err
}

func (w *Writer) endMember() error {
	if w.unwritten != 0 {
		return errWrongSize
	}
	_, err := w.run.Write(zeros[:w.padded])
	w.padded = 0
	return err
}

// Close finishes the archive with the deferred file's contents, and returns its digest and size.
func (w *Writer) Close(contents []byte) (predicate.Digest, int64, error) {
	if err := w.finishRuns(contents); err != nil {
		return predicate.Digest{}, 0, err
	}
	sum := w.head.then(w.tail.checksum)
	trailer := binary.LittleEndian.AppendUint32([]byte(finalBlock), sum.crc)
	if _, err := w.spool.Write(binary.LittleEndian.AppendUint32(trailer, uint32(sum.size))); err != nil {
		return predicate.Digest{}, 0, err
	}

	var group errgroup.Group
	for _, to := range []io.Writer{w.out, w.digest} {
		group.Go(func() error {
			_, err := io.CopyBuffer(to, io.NewSectionReader(w.spool, 0, 1<<62), make([]byte, copySize))
			return err
		})
	}
	err := group.Wait()
	return predicate.Digest(w.digest.Sum(nil)), w.digest.size, err
}

// copySize is large enough to make system calls cheap, and small enough to stay in a core's cache.
const copySize = 256 << 10

// finishRuns ends the tail with the end-of-archive records, and the head with the deferred file.
func (w *Writer) finishRuns(contents []byte) error {
	if err := w.endMember(); err != nil {
		return err
	}
	members := w.head.written + MemberSize(w.deferred, int64(len(contents))) + w.tail.written
	if _, err := w.tail.Write(zeros[:StreamSize(members)-members]); err != nil {
		return err
	}
	w.tail.endBlock()

	w.run = &w.head
	if err := w.Add(w.deferred, int64(len(contents))); err != nil {
		return err
	}
	if _, err := w.Write(contents); err != nil {
		return err
	}
	return errors.Join(w.endMember(), w.head.flush(), w.tail.flush())
}

// A measure is a hash that also counts.
type measure struct {
	hash.Hash
	size int64
}

func (m *measure) Write(data []byte) (int, error) {
	m.size += int64(len(data))
	return m.Hash.Write(data)
}
