package record

import (
	"fmt"
	"maps"
	"time"
)

// A Scope is what a reading measures.
type Scope string

// The scopes.
const (
	// HostScope is the resident memory of a process.
	HostScope Scope = "host"
	// GPUScope is all that NVML says a process holds on one GPU.
	GPUScope Scope = "gpu"
	// DeviceScope is a whole GPU, and CgroupScope a whole cgroup.
	DeviceScope Scope = "device"
	CgroupScope Scope = "cgroup"
	// ShmScope is a /dev/shm. No reading has it.
	ShmScope Scope = "shm"
)

// Unknown is an amount that could not be measured.
const Unknown = -1

// A Reading sets a total from the kernel or NVML beside its measured parts.
type Reading struct {
	Time  time.Time
	Scope Scope
	// Subject is the UUID of a GPU, or the path of a cgroup.
	Subject string
	// Device is the process's index for the GPU, or NoDevice.
	Device int
	Total  int64
	// Lines are parts of the total, and Figures are other sizes and counts.
	Lines, Figures Amounts
	// Collector and Pause are set only for HostScope.
	Collector Collector
	Pause     PauseState
	// Note says why the reading is partial.
	Note string
}

// A Collector is the state of Python's garbage collector. It is zero if that was not found.
type Collector struct {
	Found, Enabled bool
	// Runs counts the collections so far, and FullRuns the collections of all generations.
	Runs, FullRuns int64
}

// A PauseState says whether a process's tensors are or have been [Paused]. From the first
// pause on, the heap's line takes in the tensors that were not seen to be born.
type PauseState int

// The states.
const (
	NeverPaused PauseState = iota
	InPause
	AfterPause
)

// Amounts are numbers by name, which may come from the job.
type Amounts map[string]int64

// The lines that are not named after a layer or a process.
const (
	HeapKept        = "heap-kept"
	Stacks          = "stacks"
	ProgramData     = "program-data"
	Files           = "files"
	BeforeAttach    = "before-attach"
	Inherited       = "inherited"
	CopiedSinceFork = "copied-since-fork"
	// ManagedPages is the part of CUDA's managed memory that is on the host.
	ManagedPages = "managed"
	// RestOfHost is what the host has in use beside a GPU that shares its memory.
	RestOfHost = "host"
	// Traced is what the calls that were seen account for.
	Traced = "traced"
	Kernel = "kernel"
	Self   = "memphase"
)

// ProcessLine names the line of a process.
func ProcessLine(pid int, name string) string {
	return fmt.Sprintf("pid %d (%s)", pid, name)
}

// The figures.
const (
	Anonymous   = "anonymous_bytes"
	Shared      = "shared_bytes"
	Swapped     = "swapped_bytes"
	Limit       = "limit_bytes"
	Reserved    = "reserved_bytes"
	Threads     = "threads"
	Descriptors = "descriptors"
	// Available is what the machine that a cgroup is on can still give.
	Available = "machine_available_bytes"
	// Untouched is what the heap's blocks have beyond their resident bytes.
	Untouched = "untouched_heap_bytes"
	// Unfilled is Untouched, with the same for large tensors and for malloc's mappings from before the attach.
	Unfilled = "unfilled_block_bytes"
	// MappedBytes is the size of the mmap layer, touched or not, and MappedBlocks
	// that of the heap's blocks which have mappings of their own.
	MappedBytes  = "mapped_bytes"
	MappedBlocks = "mapped_block_bytes"
	// ShmUsed and ShmLimit are of the /dev/shm of a process that has shared memory.
	ShmUsed  = "dev_shm_used_bytes"
	ShmLimit = "dev_shm_limit_bytes"
)

// The names under which recordings and reports list the Collector and the Pause among the figures.
const (
	collectorEnabled  = "gc_enabled"
	collectorRuns     = "gc_runs"
	collectorFullRuns = "gc_full_runs"
	everPaused        = "after_pause"
	pausedNow         = "in_pause"
)

// AllFigures returns the Figures, Collector and Pause as one set of numbers, with 1 for true.
// That is their form in a recording and in a report's ledger.
func (r *Reading) AllFigures() Amounts {
	all := make(Amounts)
	if c := r.Collector; c.Found {
		all[collectorEnabled], all[collectorRuns], all[collectorFullRuns] = 0, c.Runs, c.FullRuns
		if c.Enabled {
			all[collectorEnabled] = 1
		}
	}
	if r.Pause != NeverPaused {
		all[everPaused] = 1
	}
	if r.Pause == InPause {
		all[pausedNow] = 1
	}
	if len(all) == 0 {
		return r.Figures
	}
	maps.Copy(all, r.Figures)
	return all
}

// SetAllFigures is the inverse of [Reading.AllFigures]. It takes over the map.
func (r *Reading) SetAllFigures(all Amounts) {
	enabled, found := all[collectorEnabled]
	r.Collector = Collector{Found: found, Enabled: enabled != 0, Runs: all[collectorRuns], FullRuns: all[collectorFullRuns]}
	switch {
	case all[pausedNow] != 0:
		r.Pause = InPause
	case all[everPaused] != 0:
		r.Pause = AfterPause
	default:
		r.Pause = NeverPaused
	}
	for _, name := range []string{collectorEnabled, collectorRuns, collectorFullRuns, everPaused, pausedNow} {
		delete(all, name)
	}
	r.Figures = all
}
