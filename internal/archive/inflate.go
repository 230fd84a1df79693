package archive

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/flate"
)

const (
	// windowSize is how far back a deflate stream may refer.
	windowSize = 32 << 10
	// maxShortBlocks is how many blocks below blockSize a [Writer] makes. More would only waste time.
	maxShortBlocks = 3
)

var (
	errNotGzip    = errors.New("it does not start as a gzip file")
	errAlsoTar    = errors.New("it starts both as a gzip file and as a plain tar file")
	errChecksum   = errors.New("the gzip checksum or length is wrong")
	errAfterGzip  = errors.New("there is more after the end of the gzip stream")
	errNotABlock  = errors.New("not an independent block")
	errTruncation = errors.New("it ends too early")
)

var lookaheads = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, 2*maxPackedSize) }}

// An inflater reads exactly one gzip member. It reports io.EOF only after checking the trailer and
// that nothing but padding follows.
//
// While the stream is made of independent blocks it inflates several at once. A blockMark is only
// a guess at where one ends: the guess stands if the inflater, starting at a true boundary, stops
// at a boundary exactly there. From the first that fails, the rest is read as any deflate stream.
// So the result is always what a plain inflater would give.
type inflater struct {
	// in is what has not been inflated. It starts as lookahead, which has room for a whole block.
	in, lookahead *bufio.Reader
	source        *prefetcher
	pipeline
	// splitting is set while more blocks may be found in the input.
	splitting   bool
	shortBlocks int
	// window is the end of the output so far.
	window []byte
	// stream inflates all that follows the independent blocks.
	stream *prefetcher

	current *block
	unread  []byte
	err     error
	checksum
}

func newInflater(r io.Reader) (*inflater, error) {
	in, source := lookaheads.Get().(*bufio.Reader), prefetch(r)
	in.Reset(source)
	z := &inflater{source: source, lookahead: in, in: in, splitting: true, current: newBlock()}
	if err := skipGzipHeader(in); err != nil {
		z.close()
		return nil, err
	}
	return z, nil
}

func skipGzipHeader(in *bufio.Reader) error {
	const flagsByte, reservedFlags = 3, 0xe0
	if start, _ := in.Peek(flagsByte + 1); len(start) <= flagsByte || start[flagsByte]&reservedFlags != 0 {
		return errNotGzip
	}
	// GNU tar looks for a tar header before it looks for gzip's, and would unpack what hides there.
	if start, _ := in.Peek(recordSize); len(start) == recordSize && bytes.HasPrefix((*header)(start).magic(), []byte("ustar")) {
		return errAlsoTar
	}
	// Given a bufio.Reader, this consumes the header and no more.
	if _, err := gzip.NewReader(in); errors.Is(err, gzip.ErrHeader) {
		return errNotGzip
	} else if err != nil {
		return errTruncation
	}
	return nil
}

// take consumes and returns up to limit bytes, which are good until the next call.
func (z *inflater) take(limit int64) ([]byte, error) {
	for len(z.unread) == 0 {
		if z.err != nil {
			return nil, z.err
		}
		z.advance()
	}
	n := min(limit, int64(len(z.unread)))
	taken := z.unread[:n]
	z.unread = z.unread[n:]
	return taken, nil
}

// advance makes the next block the current one.
func (z *inflater) advance() {
	blocks.Put(z.current)
	if z.current = z.nextIndependent(); z.current == nil {
		z.current = z.stream.take()
		z.current.add(z.current.plain)
	}
	z.unread, z.err = z.current.plain, z.current.err
	z.checksum = z.then(z.current.checksum)
	if errors.Is(z.err, io.EOF) {
		z.err = z.readTrailer()
	}
}

// nextIndependent returns the next block that inflates on its own, or nil from the first that does not.
func (z *inflater) nextIndependent() *block {
	if z.stream != nil {
		return nil
	}
	for z.splitting && !z.full() {
		z.split()
	}
	var unused []io.Reader
	for !z.empty() {
		b := z.next()
		if len(b.plain) < blockSize {
			z.shortBlocks++
		}
		if unused == nil && b.err == nil && z.shortBlocks <= maxShortBlocks {
			z.window = last(append(z.window, last(b.plain, windowSize)...), windowSize)
			return b
		}
		unused = append(unused, bytes.NewReader(b.packed))
	}
	if unused != nil {
		z.in = bufio.NewReaderSize(io.MultiReader(append(unused, z.in)...), copySize)
	}
	z.stream = prefetch(flate.NewReaderDict(z.in, z.window))
	return nil
}

// split starts inflating the input up to the next blockMark.
func (z *inflater) split() {
	ahead, _ := z.in.Peek(z.in.Buffered())
	end := bytes.Index(ahead, []byte(blockMark))
	if end < 0 {
		ahead, _ = z.in.Peek(maxPackedSize) // An error comes up again when the stream is read.
		end = bytes.Index(ahead, []byte(blockMark))
	}
	if z.splitting = end >= 0; z.splitting {
		b := newBlock()
		b.packed = append(b.packed, ahead[:end+len(blockMark)]...)
		_, _ = z.in.Discard(len(b.packed)) // These bytes are buffered.
		z.start(b, inflateAlone)
	}
}

// inflateAlone fails unless b.packed is whole deflate blocks, none final, that refer to nothing before them.
func inflateAlone(b *block) {
	var boundary flate.InflateCheckpoint
	r := flate.NewReaderOpts(bytes.NewReader(b.packed), flate.WithEobCallback(func(at flate.InflateCheckpoint) { boundary = at }))
	b.fill(r, plainRoom)
	if !errors.Is(b.err, io.ErrUnexpectedEOF) || boundary.Final || boundary.BitOffset != 0 ||
		boundary.CompressedOffset != int64(len(b.packed)) || boundary.UncompressedOffset != int64(len(b.plain)) {
		b.err = errNotABlock
		return
	}
	b.err = nil
	b.add(b.plain)
}

func (z *inflater) readTrailer() error {
	var trailer [8]byte
	if _, err := io.ReadFull(z.in, trailer[:]); err != nil {
		return errTruncation
	}
	if binary.LittleEndian.Uint32(trailer[:4]) != z.crc || binary.LittleEndian.Uint32(trailer[4:]) != uint32(z.size) {
		return errChecksum
	}
	// On a pipe, bsdtar fills up its last block of output with zeros.
	rest, err := io.ReadAll(io.LimitReader(z.in, paddedSize))
	if err == nil && len(rest) > 0 && (len(rest) == paddedSize || !allZero(rest) || z.source.taken%paddedSize != 0) {
		return errAfterGzip
	}
	return cmp.Or(err, io.EOF)
}

// close waits until nothing reads the input any more. Call it once.
func (z *inflater) close() {
	z.drain()
	if z.stream != nil {
		z.stream.drain()
	}
	z.source.drain()
	blocks.Put(z.current)
	lookaheads.Put(z.lookahead)
}

func last(data []byte, n int) []byte { return data[max(0, len(data)-n):] }
