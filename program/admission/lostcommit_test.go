package admission_test

import (
	"bytes"
	"fmt"
	"net"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/fluxseal/fluxseal/internal/testenv/ledgertest"
	"github.com/fluxseal/fluxseal/ledger"
)

// A cutter stands between a client and the test's server, and drops one connection when told to.
type cutter struct {
	// atRequest loses the next thing that a client sends; atReply, the server's word that it committed.
	atRequest, atReply atomic.Bool
}

func (c *cutter) inFrontOf(t *testing.T, at ledgertest.Location) ledgertest.Location {
	address, listener := must(url.Parse(string(at))), must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	serverAddress := address.Host
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", serverAddress)
			if err != nil {
				client.Close()
				continue
			}
			go relay(client, server, func([]byte) bool { return c.atRequest.Swap(false) })
			go relay(server, client, func(data []byte) bool { return bytes.Contains(data, []byte("COMMIT\x00")) && c.atReply.Swap(false) })
		}
	}()
	address.Host = listener.Addr().String()
	return ledgertest.Location(address.String())
}

func relay(from, to net.Conn, cut func([]byte) bool) {
	defer from.Close()
	defer to.Close()
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil || cut(buffer[:n]) {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

func TestConnectionLostAtCommit(t *testing.T) {
	t.Parallel()
	w, c := newWorld(t, ledgertest.Postgres(t)), new(cutter)
	s := w.activate(draft("release", start))
	var countdown int
	var cut *atomic.Bool
	l := openTapped(c.inFrontOf(t, w.at), func(commit func() error) error {
		countdown--
		cut.Store(countdown == 0)
		return commit()
	})
	defer l.Close()
	// The run that follows each loss uses the same store, which must not trust what it remembers.
	w.Store = onLedger(l)
	var spent int64
	for _, cut = range []*atomic.Bool{&c.atRequest, &c.atReply} {
		for step := 1; step <= 3; step++ {
			id, effects, logged := fmt.Sprint("run-", spent), 0, len(w.log())
			countdown = step
			w.want(ledger.CommitUnknown, attempt(w.Store, s, id, func() { effects++ }))
			wantDurable := step
			if cut == &c.atRequest {
				wantDurable--
			}
			if durable := len(w.log()) - logged; durable != wantDurable || effects != step/3 {
				t.Fatalf("%s: %d steps are durable, after %d effects", id, durable, effects)
			}
			w.checkAfterInterruption(s, id, effects, spent)
			spent++
		}
	}
	requireSound(t, w.ledger)
}
