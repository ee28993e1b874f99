package record

import (
	"slices"
	"time"
)

// A Snapshot is what a process held at one instant, by origin.
type Snapshot struct {
	Time    time.Time
	Trigger Trigger
	// Pool is the pool that peaked, or in a pressure event the pool that was asked for more.
	// Another process on the same GPU has CUDACache, with its own index for that GPU. At
	// a kill, every process has ResidentAnon.
	Pool Pool
	// Stack is the stack of the allocation that peaked or failed, and otherwise where
	// the process was last seen. It may be nil.
	Stack *Stack
	// Levels has each pool that held anything. The snapshot of a peak has only the pool that peaked.
	Levels []Level
	// ByOrigin leaves out the smallest origins. Its entries for CacheFragments are free cache,
	// under the stack of the oldest block in the same segment.
	ByOrigin []LiveMemory
	// Pressure is set for AtFailure and NearLimit. All processes that shared the limit have the same.
	Pressure *PressureEvent
	// Detail is how tensors were watched at a pressure event or a peak. Routine snapshots leave it zero.
	Detail Detail
	// Basis is where the figures of CUDA tensors and their cache come from, for the GPU of Pool.
	Basis Basis
}

// A Basis is a source of the figures of CUDA tensors.
type Basis int

// The bases. They are stored as numbers.
const (
	// FromProbes is the sums of the probes, which in a pause say nothing.
	FromProbes Basis = iota
	// FromCounters has PyTorch's own totals for the levels.
	FromCounters
	// FromBlocks has those, and the allocator's list of blocks for the origins.
	FromBlocks
)

// Level returns the bytes in a pool.
func (s *Snapshot) Level(pool Pool) int64 {
	if i := slices.IndexFunc(s.Levels, func(l Level) bool { return l.Pool == pool }); i >= 0 {
		return s.Levels[i].Bytes
	}
	return 0
}

// Unlined returns the bytes of a pool that have no stack.
func (s *Snapshot) Unlined(pool Pool) int64 {
	bytes := s.Level(pool)
	for _, k := range s.ByOrigin {
		if k.Pool == pool && k.Stack != nil {
			bytes -= k.Bytes
		}
	}
	return bytes
}

// InferredAt sums the blocks of a pool whose stacks are [Stack.InferredAt] the line of another.
func (s *Snapshot) InferredAt(pool Pool, line *Stack) (bytes, blocks int64) {
	for _, k := range s.ByOrigin {
		if k.Pool == pool && k.Stack.InferredAt(line) {
			bytes, blocks = bytes+k.Bytes, blocks+k.Blocks
		}
	}
	return bytes, blocks
}

// A Trigger is why a snapshot was taken.
type Trigger string

// The triggers.
const (
	// OnSchedule is a routine snapshot, which has only the origins with the most blocks or bytes.
	OnSchedule Trigger = "routine"
	// AtPeak is within 2% of the highest that a pool has been.
	AtPeak Trigger = "peak"
	// NearLimit is a GPU or a cgroup that is nearly full, by [IsNearLimit].
	NearLimit Trigger = "crowded"
	AtFailure Trigger = "failure"
)

// A Level is the live bytes of a pool.
type Level struct {
	Pool  Pool
	Bytes int64
}

// LiveMemory is what one origin holds.
type LiveMemory struct {
	Change
	// Since is the time from which the origin has had live blocks without a break, and Born
	// counts the blocks that it has allocated since then.
	Since time.Time
	Born  int64
	// Latest is when it last allocated a block.
	Latest time.Time
	// FreedAt is where the process was when it last freed one of the origin's blocks, or nil.
	FreedAt *Stack
}

// A PressureEvent is a limit that was reached, or nearly.
type PressureEvent struct {
	FailureKind FailureKind
	// Scope is HostScope if it is not known which limit on the host it was.
	Scope   Scope
	Subject string
	// Used and Limit are zero if they are not known. A cgroup's Used has its file cache in it.
	Used  int64
	Limit int64
	// Users splits Used, as the Lines of a reading do.
	Users Amounts
	// PID and Name are of the process that failed or was killed, and Count is how often it has failed so far.
	PID    int
	Name   string
	Count  int
	Wanted int64
	// Sender and Program sent the signal, or made the kernel do so. Sender is zero outside memphase's PID namespace.
	Sender  int
	Program string
}

// IsOwnFailure reports whether a snapshot is of an allocation of this process that failed, or of its being killed.
func (p *Process) IsOwnFailure(s *Snapshot) bool {
	return s.Trigger == AtFailure && s.Pressure != nil && s.Pressure.PID == p.PID
}

// IsNearLimit reports whether nine tenths of a limit are in use. From there on, memory that is held needlessly
// is a problem, and is worth a snapshot and a search for its holders. A limit of zero is none.
func IsNearLimit(used, limit int64) bool {
	return limit > 0 && 10*used >= 9*limit
}

// A FailureKind is how a process failed for lack of memory.
type FailureKind string

// The kinds of failure. A limit that is only near has none.
const (
	// Refused is an allocation that failed.
	Refused FailureKind = "refused"
	// OOMKilled is the kernel's doing, and Signalled another process's SIGKILL.
	OOMKilled FailureKind = "oom-killed"
	Signalled FailureKind = "killed"
	// BusError is a page that found no room in /dev/shm.
	BusError FailureKind = "bus-error"
)

// Kept returns how many snapshots a process keeps for each pool. The very last are often
// of its exit, so there must be a few.
func (t Trigger) Kept() int {
	if t == OnSchedule || t == AtFailure {
		return 4
	}
	return 2
}

// AddSnapshots adds later snapshots to a list, and drops the older ones that a recording would drop.
func AddSnapshots(list []Snapshot, later ...Snapshot) []Snapshot {
	if len(later) == 0 {
		return list
	}
	type kind struct {
		trigger Trigger
		pool    Pool
	}
	var kept []Snapshot
	seen := make(map[kind]int)
	for _, s := range slices.Backward(slices.Concat(list, later)) {
		k := kind{s.Trigger, s.Pool}
		seen[k]++
		if seen[k] <= s.Trigger.Kept() {
			kept = append(kept, s)
		}
	}
	slices.Reverse(kept)
	return kept
}
