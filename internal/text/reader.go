package text

import (
	"bufio"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader is [Decode] for a stream. It waits for the first byte.
func NewReader(r io.Reader) io.Reader {
	buffered := bufio.NewReader(r)
	// The decoder waits for three bytes, and would hang a peer that sent two and wants an answer.
	if first, _ := buffered.Peek(1); len(first) == 1 && first[0] < 0x80 {
		return buffered
	}
	return transform.NewReader(buffered, unicode.BOMOverride(transform.Nop))
}
