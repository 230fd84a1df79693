package archive

import (
	"bytes"
	"encoding/binary"
	"strconv"
)

const (
	// recordSize is the unit of a tar stream.
	recordSize = 512
	// paddedSize is what the length of a whole tar stream is a multiple of.
	paddedSize = 20 * recordSize
	// maxOctalSize is the largest size that a header's eleven digits hold.
	maxOctalSize = 1<<33 - 1

	gnuMagic   = "ustar  \x00"
	ustarMagic = "ustar\x0000"
)

// The member types that an archive may hold.
const (
	typeFile       = '0'
	typeOldFile    = 0
	typeContiguous = '7'
	typeDir        = '5'
	typeLongName   = 'L'
	typePAX        = 'x'
	typeGlobalPAX  = 'g'
)

// A header is one tar header record.
type header [recordSize]byte

func (h *header) name() []byte     { return h[0:100] }
func (h *header) mode() []byte     { return h[100:108] }
func (h *header) uid() []byte      { return h[108:116] }
func (h *header) gid() []byte      { return h[116:124] }
func (h *header) size() []byte     { return h[124:136] }
func (h *header) modTime() []byte  { return h[136:148] }
func (h *header) checksum() []byte { return h[148:156] }
func (h *header) kind() *byte      { return &h[156] }
func (h *header) magic() []byte    { return h[257:265] }
func (h *header) major() []byte    { return h[329:337] }
func (h *header) minor() []byte    { return h[337:345] }
func (h *header) prefix() []byte   { return h[345:500] }

// sparse is where a GNU header keeps the map and the real size of a sparse file.
func (h *header) sparse() []byte { return h[369:] }

// sum adds up the header's bytes, taking those of the checksum field for spaces.
func (h *header) sum() int64 {
	// Eight bytes at a time, in four 16-bit lanes that 512 bytes cannot overflow.
	const evenBytes = 0x00ff00ff00ff00ff
	var lanes uint64
	for i := 0; i < len(h); i += 8 {
		word := binary.LittleEndian.Uint64(h[i:])
		lanes += word&evenBytes + word>>8&evenBytes
	}
	sum := int64(lanes&0xffff + lanes>>16&0xffff + lanes>>32&0xffff + lanes>>48)
	for _, b := range h.checksum() {
		sum += ' ' - int64(b)
	}
	return sum
}

// newHeader returns a header in the reference toolchain's form. archive/tar cannot write it, since
// it fills in the device numbers.
func newHeader(kind byte, name string, mode, size int64) (h header) {
	copy(h.name(), name)
	putOctal(h.mode(), mode)
	putOctal(h.uid(), 0)
	putOctal(h.gid(), 0)
	if size <= maxOctalSize {
		putOctal(h.size(), size)
	} else {
		h.size()[0] = 0x80
		binary.BigEndian.PutUint64(h.size()[4:], uint64(size))
	}
	putOctal(h.modTime(), 0)
	*h.kind() = kind
	copy(h.magic(), gnuMagic)
	putOctal(h.checksum()[:7], h.sum())
	h.checksum()[7] = ' '
	return h
}

// appendHeaders appends the records that come before a file's contents.
func appendHeaders(out []byte, name string, size int64) []byte {
	file := newHeader(typeFile, name, 0o644, size)
	if len(name) > len(file.name()) {
		length := int64(len(name)) + 1
		long := newHeader(typeLongName, "././@LongLink", 0, length)
		out = append(append(out, long[:]...), name...)
		out = append(out, zeros[:1+padding(length, recordSize)]...)
	}
	return append(out, file[:]...)
}

// MemberSize returns how much of the tar stream a file takes.
func MemberSize(name string, size int64) int64 {
	total := recordSize + size + padding(size, recordSize)
	if length := int64(len(name)); length > int64(len(new(header).name())) {
		total += recordSize + length + 1 + padding(length+1, recordSize)
	}
	return total
}

// StreamSize returns the length of a tar stream whose members take the given size together.
func StreamSize(members int64) int64 {
	ended := members + 2*recordSize
	return ended + padding(ended, paddedSize)
}

var zeros [2*recordSize + paddedSize]byte

// padding returns how many bytes take size up to a multiple of unit.
func padding(size, unit int64) int64 { return (unit - size%unit) % unit }

// putOctal fills a field with digits and a final NUL.
func putOctal(field []byte, n int64) {
	for i := len(field) - 2; i >= 0; i, n = i-1, n>>3 {
		field[i] = '0' + byte(n&7)
	}
}

// parseNumber reads a field in octal, or in GNU's binary form. It refuses what tools read differently.
func parseNumber(field []byte) (n int64, ok bool) {
	if len(field) == 12 && string(field[:4]) == "\x80\x00\x00\x00" {
		n = int64(binary.BigEndian.Uint64(field[4:]))
		return n, n >= 0
	}
	digits := bytes.TrimRight(bytes.TrimLeft(field, " "), " \x00")
	unsigned, err := strconv.ParseUint(string(digits), 8, 63)
	return int64(unsigned), err == nil
}

// cString returns the text before the first NUL.
func cString(field []byte) string {
	text, _, _ := bytes.Cut(field, []byte{0})
	return string(text)
}
