package verifier

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/fluxseal/fluxseal/internal/text"
	"github.com/fluxseal/fluxseal/policy/agentgate"
)

// These bound what a stream holds in memory while a commit is under way.
const (
	maxGroupSize   = 512
	maxGroupsAhead = 8
)

// Stream decides each line of r as a request, until r ends. It hands the decisions to answer in
// order, one for every line, in groups whose records are durable. A line that is blank, malformed or
// too long is denied like any other invalid request.
//
// It never waits to fill a group: requests that arrive during one commit share the next, and a lone
// request is answered at once. If it returns early, one read of r may still be pending.
func (g *Gate) Stream(ctx context.Context, r io.Reader, answer func([]agentgate.Decision) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	groups := make(chan decisionGroup, maxGroupsAhead)
	var readErr error
	go func() {
		defer close(groups)
		readErr = g.judgeLines(ctx, r, groups)
	}()

	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case group, open := <-groups:
			if !open {
				return readErr
			}
			for range len(groups) {
				next := <-groups
				group.decisions, group.records = append(group.decisions, next.decisions...), append(group.records, next.records...)
			}
			if err := g.commit(ctx, group.records); err != nil {
				return err
			}
			if err := answer(group.decisions); err != nil {
				return err
			}
		}
	}
}

// judgeLines sends a group whenever the next read could block.
func (g *Gate) judgeLines(ctx context.Context, r io.Reader, groups chan<- decisionGroup) error {
	lines := bufio.NewReaderSize(text.NewReader(r), agentgate.MaxRequestBytes+len("\r\n"))
	var group decisionGroup
	for {
		line, err := nextLine(lines)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		g.judge(&group, line)
		waiting, _ := lines.Peek(lines.Buffered()) // It reads nothing, so it cannot fail.
		if len(group.decisions) < maxGroupSize && bytes.IndexByte(waiting, '\n') >= 0 {
			continue
		}
		select {
		case groups <- group:
			group = decisionGroup{}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// nextLine returns a line without its ending. Of one that is too long, it keeps enough to show that.
func nextLine(lines *bufio.Reader) ([]byte, error) {
	line, err := lines.ReadSlice('\n')
	line = bytes.Clone(line)
	for errors.Is(err, bufio.ErrBufferFull) {
		_, err = lines.ReadSlice('\n')
	}
	if errors.Is(err, io.EOF) && len(line) > 0 {
		err = nil
	}
	return bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r")), err
}
