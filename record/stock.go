package record

import (
	"fmt"
	"slices"
	"time"
)

// A Snapshot is what a process held at one instant, by origin.
type Snapshot struct {
	Time     time.Time
	Occasion Occasion
	// Pool is the one that peaked. In a shortage it is the one that was asked for more.
	// A bystander has CUDACache, with its own index for the GPU, and all have ResidentAnon at a kill.
	Pool Pool
	// Stack is that of the allocation that peaked or failed, and otherwise where
	// the process was last seen. It may be nil.
	Stack *Stack
	// Levels has each pool that held anything. A peak has only its own.
	Levels []Level
	// Stocks leaves out the smallest. Those of CacheFragments are free cache, by
	// the oldest block in its segment.
	Stocks []Stock
	// Shortage is set AtFailure and WhenCrowded. All who shared the limit have the same.
	Shortage *Shortage
}

// Level returns the bytes in a pool.
func (s *Snapshot) Level(layer Layer, device int) int64 {
	if i := slices.IndexFunc(s.Levels, func(l Level) bool { return l.Pool == Pool{layer, device} }); i >= 0 {
		return s.Levels[i].Bytes
	}
	return 0
}

// An Occasion is why a snapshot was taken.
type Occasion string

// The occasions.
const (
	// Routinely is now and then, and has only the origins with the most blocks or bytes.
	Routinely Occasion = "routine"
	// AtPeak is within 2% of the highest that a pool has been.
	AtPeak Occasion = "peak"
	// WhenCrowded is a GPU or a cgroup that is nine tenths full.
	WhenCrowded Occasion = "crowded"
	AtFailure   Occasion = "failure"
)

// A Level is the live bytes of a pool.
type Level struct {
	Pool  Pool
	Bytes int64
}

// A Stock is the live memory of one origin.
type Stock struct {
	Change
	// Since is from when the origin has had live blocks without a break, and Born
	// counts those that it has made from then on.
	Since time.Time
	Born  int64
	// Latest is when it last made one.
	Latest time.Time
	// FreedAt is where the process was when one of those was last freed, or nil.
	FreedAt *Stack
}

// A Shortage is a limit that was reached, or nearly. It is stored as JSON.
type Shortage struct {
	Trouble Trouble `json:"trouble"`
	// Scope is HostScope if it is not known which limit on the host it was.
	Scope   Scope  `json:"scope"`
	Subject string `json:"subject"`
	// Used and Limit are zero if they are not known. A cgroup's Used has its file cache in it.
	Used  int64 `json:"used"`
	Limit int64 `json:"limit"`
	// Users splits Used, as the Lines of a reading do.
	Users Amounts `json:"users"`
	// PID and Name are of the process that failed or was killed, and Count is how often it has failed so far.
	PID    int    `json:"pid"`
	Name   string `json:"name"`
	Count  int    `json:"count"`
	Wanted int64  `json:"wanted"`
	// Sender and Program sent the signal, or made the kernel do so. Sender is zero outside memphase's PID namespace.
	Sender  int    `json:"sender"`
	Program string `json:"program"`
}

// A Trouble is how a shortage showed.
type Trouble string

// The troubles. A limit that is only near has none.
const (
	Refused Trouble = "refused"
	// OOMKilled is the kernel's doing, and Signalled another process's SIGKILL.
	OOMKilled Trouble = "oom-killed"
	Signalled Trouble = "killed"
	// BusError is a page that found no room in /dev/shm.
	BusError Trouble = "bus-error"
)

// kind tells apart the snapshots that replace one another.
func (s *Snapshot) kind() string {
	return fmt.Sprint(s.Occasion, " ", s.Pool.Layer, " ", s.Pool.Device)
}

// kept is how many of each kind a process has. The very last are often of its exit.
func (s *Snapshot) kept() int {
	if s.Occasion == Routinely || s.Occasion == AtFailure {
		return 4
	}
	return 2
}

// AddSnapshots adds later ones to a list, and drops those that a recording would.
func AddSnapshots(list []Snapshot, later ...Snapshot) []Snapshot {
	if len(later) == 0 {
		return list
	}
	var kept []Snapshot
	seen := make(map[string]int)
	for _, s := range slices.Backward(slices.Concat(list, later)) {
		if seen[s.kind()]++; seen[s.kind()] <= s.kept() {
			kept = append(kept, s)
		}
	}
	slices.Reverse(kept)
	return kept
}
