package plan

import (
	"fmt"
	"os"
)

// A Holder is the process that reserved a run.
type Holder struct {
	Host string `json:"host"`
	PID  int    `json:"pid"`
	// Space names the set of processes that PID is one of, such as one container during one boot.
	Space string `json:"space,omitzero"`
	// Birth tells the process from a later one with the same PID.
	Birth string `json:"birth,omitzero"`
	// Tether names something that the command and its children hold open, by which they can be found.
	Tether string `json:"tether,omitzero"`
}

func (h Holder) String() string {
	if h.PID == 0 {
		return "another program"
	}
	return fmt.Sprintf("process %d on %s", h.PID, h.Host)
}

// A liveness is what can be shown about a process from here.
type liveness string

// A process on another host, or in another container, is unknown.
const (
	alive   liveness = "alive"
	dead    liveness = "dead"
	unknown liveness = "unknown"
)

func thisHolder(t *tether) Holder {
	host, _ := os.Hostname() // It is only shown.
	birth, _ := processBirth(os.Getpid())
	return Holder{Host: host, PID: os.Getpid(), Space: processSpace(), Birth: birth, Tether: t.name()}
}

func (h Holder) isHere() bool { return h.Space != "" && h.Space == processSpace() }

// liveness says whether the runner itself still runs.
func (h Holder) liveness() liveness {
	if !h.isHere() {
		return unknown
	}
	birth, state := processBirth(h.PID)
	if state == alive && birth != h.Birth {
		return dead
	}
	return state
}

// survivors returns the processes of the run's command that can be shown to be running.
func (h Holder) survivors() []int {
	if !h.isHere() || h.Tether == "" {
		return nil
	}
	return tetheredProcesses(h.Tether)
}
