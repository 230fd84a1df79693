package main

import (
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/fluxseal/fluxseal/internal/text"
)

// progressDelay keeps quick work from flickering.
const progressDelay = 300 * time.Millisecond

// A progress is a bar on stderr that appears on a terminal only, once the work has proved long.
type progress struct {
	terminal io.Writer
	label    string
	started  time.Time
	bar      *progressbar.ProgressBar
}

// progress starts timing some work. Call stop before printing anything.
func (a *app) progress(label string) *progress {
	p := &progress{label: text.Escape(label), started: time.Now()}
	if f, ok := a.stderr.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		p.terminal = f
	}
	return p
}

// update shows that done of total bytes are done. A total of -1 is unknown.
func (p *progress) update(done, total int64) {
	if p.terminal == nil || time.Since(p.started) < progressDelay {
		return
	}
	if p.bar == nil {
		p.bar = progressbar.NewOptions64(total,
			progressbar.OptionSetWriter(p.terminal),
			progressbar.OptionSetDescription(p.label),
			progressbar.OptionSetWidth(24),
			progressbar.OptionShowBytes(true),
			progressbar.OptionUseIECUnits(true),
			progressbar.OptionThrottle(100*time.Millisecond),
			progressbar.OptionClearOnFinish(),
		)
	}
	_ = p.bar.Set64(done) // A bar that cannot be drawn is no reason to stop.
}

func (p *progress) stop() {
	if p.bar != nil {
		_ = p.bar.Finish()
	}
}

// reading returns r, with the bar following how much of it has been read.
func (p *progress) reading(r io.Reader) io.Reader {
	if p.terminal == nil {
		return r
	}
	counter := &progressCounter{progress: p, total: -1}
	if f, ok := r.(*os.File); ok {
		if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
			counter.total = info.Size()
		}
	}
	return io.TeeReader(r, counter)
}

type progressCounter struct {
	*progress
	done, total int64
}

func (c *progressCounter) Write(data []byte) (int, error) {
	c.done += int64(len(data))
	c.update(c.done, c.total)
	return len(data), nil
}
