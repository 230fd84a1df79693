package archive

import (
	"bytes"
	"errors"
	"hash/crc32"
	"io"
	"sync"

	"github.com/klauspost/compress/flate"
)

// level is the fastest that stays within 3% of gzip's default size. It is part of the format.
const level = 3

var compressors = sync.Pool{New: func() any {
	w, _ := flate.NewWriter(nil, level) // Only a bad level fails.
	return w
}}

// A deflater compresses a run of bytes into deflate blocks that refer to nothing before them, so
// that runs can be compressed in any order and joined.
type deflater struct {
	out     io.Writer
	filling *block
	pipeline
	// written counts the bytes taken in, and checksum covers those that have gone out.
	written int64
	checksum
}

func (d *deflater) Write(data []byte) (int, error) {
	d.written += int64(len(data))
	for rest := data; len(rest) > 0; {
		if d.filling == nil {
			d.filling = newBlock()
			d.filling.plain = withRoom(d.filling.plain, plainRoom)
		}
		n := min(len(rest), blockSize-len(d.filling.plain))
		d.filling.plain, rest = append(d.filling.plain, rest[:n]...), rest[n:]
		if len(d.filling.plain) < blockSize {
			break
		}
		d.endBlock()
		if d.full() {
			if err := d.writeNext(); err != nil {
				return 0, err
			}
		}
	}
	return len(data), nil
}

// endBlock starts compressing what has been gathered.
func (d *deflater) endBlock() {
	if d.filling != nil {
		d.start(d.filling, compress)
		d.filling = nil
	}
}

// flush ends the run and writes the rest of it.
func (d *deflater) flush() error {
	for d.endBlock(); !d.empty(); {
		if err := d.writeNext(); err != nil {
			return err
		}
	}
	return nil
}

func (d *deflater) writeNext() error {
	b := d.next()
	defer blocks.Put(b)
	if b.err != nil {
		return b.err
	}
	d.checksum = d.then(b.checksum)
	_, err := d.out.Write(b.packed)
	return err
}

func compress(b *block) {
	w := compressors.Get().(*flate.Writer)
	defer compressors.Put(w)
	out := bytes.NewBuffer(withRoom(b.packed, maxPackedSize))
	w.Reset(out)
	_, err := w.Write(b.plain)
	b.err = errors.Join(err, w.Flush(), w.Flush()) // The two flushes write blockMark.
	b.packed = out.Bytes()
	b.add(b.plain)
}

// A checksum is what a gzip trailer says of some bytes.
type checksum struct {
	crc  uint32
	size int64
}

func (c *checksum) add(data []byte) {
	c.crc = crc32.Update(c.crc, crc32.IEEETable, data)
	c.size += int64(len(data))
}

// then returns the checksum of c's bytes followed by next's. Appending n bytes multiplies a CRC by
// x^(8n), which square-and-multiply finds without reading them again.
func (c checksum) then(next checksum) checksum {
	const xToThe8 = 1 << (31 - 8)
	for n, power := next.size, uint32(xToThe8); n > 0; n, power = n>>1, multiply(power, power) {
		if n&1 == 1 {
			c.crc = multiply(c.crc, power)
		}
	}
	return checksum{c.crc ^ next.crc, c.size + next.size}
}

// multiply returns the product of two polynomials modulo that of CRC-32. The top bit is x^0.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b * (a >> 31)
		b = b>>1 ^ crc32.IEEE*(b&1)
	}
	return product
}
