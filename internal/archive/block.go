package archive

import (
	"runtime"
	"sync"
)

// blockSize is how much of the tar stream is compressed as one piece. It is part of the format.
const blockSize = 1 << 20

// maxPackedSize is the most that a block can grow to when it does not compress.
const maxPackedSize = blockSize + blockSize/64

// plainRoom has one byte more than a block, by which one that is too long gives itself away.
const plainRoom = blockSize + 1

// blockMark ends every compressed block: the tail of one empty stored block, and a whole second one.
const blockMark = "\x00\x00\xff\xff" + "\x00\x00\x00\xff\xff"

// A block is one piece of the stream, in both its forms.
type block struct {
	plain, packed []byte
	// checksum is that of plain. Whoever works on the block sets it.
	checksum
	err error
}

var blocks = sync.Pool{New: func() any { return new(block) }}

func newBlock() *block {
	b := blocks.Get().(*block)
	*b = block{plain: b.plain[:0], packed: b.packed[:0]}
	return b
}

// withRoom returns an empty buffer that can hold size bytes. Unlike slices.Grow it leaves new memory
// untouched, so a small bundle does not pay for whole blocks.
func withRoom(buffer []byte, size int) []byte {
	if cap(buffer) < size {
		return make([]byte, 0, size)
	}
	return buffer[:0]
}

// A pipeline works on a bounded number of blocks at once, and hands them back in order.
type pipeline struct {
	running []chan *block
}

// maxRunning bounds memory on machines with many cores. One reader cannot feed more anyway.
const maxRunning = 16

func (p *pipeline) full() bool  { return len(p.running) >= min(2*runtime.GOMAXPROCS(0)+2, maxRunning) }
func (p *pipeline) empty() bool { return len(p.running) == 0 }

func (p *pipeline) start(b *block, work func(*block)) {
	done := make(chan *block, 1)
	p.running = append(p.running, done)
	go func() {
		work(b)
		done <- b
	}()
}

// next waits for the oldest block.
func (p *pipeline) next() *block {
	b := <-p.running[0]
	p.running = p.running[1:]
	return b
}

// drain waits until no work is left.
func (p *pipeline) drain() {
	for !p.empty() {
		blocks.Put(p.next())
	}
}
