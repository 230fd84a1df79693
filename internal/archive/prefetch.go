package archive

import "io"

// A prefetcher reads one block ahead of its user, so that whatever reading costs is spent on another core.
type prefetcher struct {
	r io.Reader
	pipeline
	current *block
	unread  []byte
	// taken counts the bytes of the blocks handed out.
	taken int64
}

func prefetch(r io.Reader) *prefetcher {
	p := &prefetcher{r: r, current: newBlock()}
	p.start(newBlock(), p.fetch)
	return p
}

func (p *prefetcher) fetch(b *block) { b.fill(p.r, blockSize) }

// take returns the next block. One with an error is the last.
func (p *prefetcher) take() *block {
	b := p.next()
	if p.taken += int64(len(b.plain)); b.err == nil {
		p.start(newBlock(), p.fetch)
	}
	return b
}

func (p *prefetcher) Read(to []byte) (int, error) {
	for len(p.unread) == 0 {
		if p.current.err != nil {
			return 0, p.current.err
		}
		blocks.Put(p.current)
		p.current = p.take()
		p.unread = p.current.plain
	}
	n := copy(to, p.unread)
	p.unread = p.unread[n:]
	return n, nil
}

// fill reads up to size bytes. Unlike io.ReadFull, it keeps a clean end apart from a cut one.
func (b *block) fill(r io.Reader, size int) {
	b.plain = withRoom(b.plain, plainRoom)
	for len(b.plain) < size && b.err == nil {
		n, err := r.Read(b.plain[len(b.plain):size])
		b.plain, b.err = b.plain[:len(b.plain)+n], err
	}
}
