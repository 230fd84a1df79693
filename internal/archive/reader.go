package archive

import (
	"bytes"
	"errors"
	"io"

	"github.com/dustin/go-humanize"

	"github.com/fluxseal/fluxseal/reason"
)

const (
	// maxExtension caps a long name or a PAX header.
	maxExtension = 16 << 10
	// maxEndPadding caps the zeros after the last member. Tools pad to their blocking factor.
	maxEndPadding = 1 << 20
)

// A Member is a regular file or a folder.
type Member struct {
	// Name is as the archive spells it, and has not been checked.
	Name string
	Size int64
	Dir  bool
}

// A Reader reads an archive's members in order.
//
// It does not use archive/tar, which hides what matters here: that the end records are missing,
// that a member has two names or sizes, or that a global header renames what follows.
type Reader struct {
	z *inflater
	// offset is how much of the tar stream has been consumed, which limit caps.
	offset, limit int64
	// unread is what is left of the current member, and padded what follows it.
	unread, padded int64
	// headers are the records that introduced the current member, and expected what a Writer would put there.
	headers, expected []byte
	canonical         bool
}

// NewReader starts reading an archive whose tar stream is at most limit bytes. Every error is a
// refusal, so the caller must watch r for errors of its own. r must keep returning one once it has.
func NewReader(r io.Reader, limit int64) (*Reader, error) {
	z, err := newInflater(r)
	if errors.Is(err, errNotGzip) {
		return nil, reason.Refuse(Malformed, "this is no bundle's archive: %w", err).WithHint("name the .flux.tgz, exactly as it was packed")
	} else if err != nil {
		return nil, malformed("%w", err)
	}
	return &Reader{z: z, limit: limit, canonical: true}, nil
}

// Close waits until nothing reads the input any more.
func (r *Reader) Close() { r.z.close() }

// Canonical reports whether every header and the end are as a [Writer] makes them.
func (r *Reader) Canonical() bool { return r.canonical }

// Next moves to the next member. It returns io.EOF only when the whole input has been found sound.
func (r *Reader) Next() (Member, error) {
	if _, err := r.WriteTo(io.Discard); err != nil {
		return Member{}, err
	}
	if err := r.skipPadding(r.padded); err != nil {
		return Member{}, err
	}
	m, err := r.readHeaders()
	if err != nil {
		return Member{}, err
	}
	if err := r.fits(m.Size); err != nil {
		return Member{}, err
	}
	r.expected = appendHeaders(r.expected[:0], m.Name, m.Size)
	r.canonical = r.canonical && bytes.Equal(r.headers, r.expected)
	r.unread, r.padded = m.Size, padding(m.Size, recordSize)
	return m, nil
}

// WriteTo writes the current member's contents.
func (r *Reader) WriteTo(w io.Writer) (int64, error) {
	size := r.unread
	r.unread = 0
	return size, r.consume(size, func(data []byte) error {
		_, err := w.Write(data)
		return err
	})
}

// readHeaders reads a member's header and the extensions before it.
func (r *Reader) readHeaders() (Member, error) {
	var ext extension
	for r.headers = r.headers[:0]; ; {
		record, err := r.readRecords(recordSize)
		if err != nil {
			return Member{}, err
		}
		h := header(record)
		if h == (header{}) && !ext.present {
			return Member{}, r.readEnd()
		}
		size, err := h.check()
		if err != nil {
			return Member{}, err
		}
		if r.offset == recordSize && h.mayBeCompressed() {
			return Member{}, unsafe(cString(h.name()), "has a name that some unpackers take for the start of compressed data")
		}
		kind := *h.kind()
		if kind != typeLongName && kind != typePAX && kind != typeGlobalPAX {
			return h.member(size, ext)
		}
		if size > maxExtension {
			return Member{}, reason.Refuse(reason.LimitExceeded, "an extended tar header has %d bytes; the limit is %d", size, maxExtension)
		}
		if ext.present || kind == typeGlobalPAX && r.offset != recordSize {
			return Member{}, unsafe(cString(h.name()), "is one extended header too many, which unpackers resolve differently")
		}
		data, err := r.readRecords(size + padding(size, recordSize))
		if err != nil {
			return Member{}, err
		}
		if !allZero(data[size:]) {
			return Member{}, errHiddenData
		}
		if ext, err = parseExtension(kind, data[:size]); err != nil {
			return Member{}, err
		}
	}
}

// readRecords adds size bytes to r.headers and returns them.
func (r *Reader) readRecords(size int64) ([]byte, error) {
	start := len(r.headers)
	err := r.consume(size, func(data []byte) error {
		r.headers = append(r.headers, data...)
		return nil
	})
	return r.headers[start:], err
}

// readEnd reads all that follows the first empty record.
func (r *Reader) readEnd() error {
	members := r.offset - recordSize
	for {
		data, err := r.z.take(maxEndPadding)
		r.offset += int64(len(data))
		switch {
		case errors.Is(err, io.EOF) && r.offset >= members+2*recordSize:
			r.canonical = r.canonical && r.offset == StreamSize(members) && len(r.headers) == recordSize
			return io.EOF
		case err != nil:
			return unreadable(err)
		case !allZero(data):
			return malformed("there is more after the end of the tar stream")
		case r.offset-members > maxEndPadding:
			return reason.Refuse(reason.LimitExceeded, "the tar stream ends in more than %s of zeros", humanize.IBytes(maxEndPadding))
		}
		if err := r.fits(0); err != nil {
			return err
		}
	}
}

var errHiddenData = malformed("the padding between members hides data")

func (r *Reader) skipPadding(size int64) error {
	return r.consume(size, func(data []byte) error {
		if !allZero(data) {
			return errHiddenData
		}
		return nil
	})
}

// consume passes the next size bytes to use, in pieces.
func (r *Reader) consume(size int64, use func([]byte) error) error {
	if err := r.fits(size); err != nil {
		return err
	}
	for r.offset += size; size > 0; {
		data, err := r.z.take(size)
		if err != nil {
			return unreadable(err)
		}
		if err := use(data); err != nil {
			return err
		}
		size -= int64(len(data))
	}
	return nil
}

// fits refuses size more bytes before any of them is inflated.
func (r *Reader) fits(size int64) error {
	if size > r.limit-r.offset {
		return TooLarge(uint64(r.offset)+uint64(size), r.limit)
	}
	return nil
}

// TooLarge is the refusal of a tar stream of at least size bytes.
func TooLarge(size uint64, limit int64) error {
	return reason.Refuse(reason.LimitExceeded, "the bundle unpacks to %s or more; the limit is %s", humanize.IBytes(size), humanize.IBytes(uint64(limit))).
		WithHint("raise --max-bytes if that size is expected")
}

func unreadable(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errTruncation
	}
	return malformed("%v", err) // Not wrapped: a caller must never take this for the end.
}

func malformed(format string, args ...any) error {
	return reason.Refuse(Malformed, "the archive is damaged: "+format, args...).
		WithHint("fetch it again; it must be the .flux.tgz exactly as it was packed")
}

func allZero(data []byte) bool { return bytes.Count(data, []byte{0}) == len(data) }
