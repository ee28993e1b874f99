package record

import (
	"fmt"
	"strings"
	"time"
)

// Views look at memory that the layers hold already, or that is nobody's here.
// They are kept like layers, and must not be added to them.
const (
	// The kernel's counts of resident memory. They can lag by a few pages for each CPU.
	ResidentAnon  Layer = "rss-anon"
	ResidentFile  Layer = "rss-file"
	ResidentShmem Layer = "rss-shmem"
	// CacheIdle is the cache in wholly free segments, and CacheFragments that in
	// segments with live blocks. Of the rest it is not known which it is.
	CacheIdle      Layer = "cuda-idle"
	CacheFragments Layer = "cuda-fragments"
	// Segments are those of PyTorch's allocator, by the stack that needed them.
	Segments Layer = "cuda-segments"
	// Unmapped is what PyTorch counts as reserved, though it has gone back to the driver.
	Unmapped Layer = "cuda-unmapped"
	// Managed is the part of CUDADriver that can live on the host as well.
	Managed Layer = "cuda-managed"
	// Imported is device memory of other processes. One kind of import has no size.
	Imported Layer = "cuda-imported"
	// HeapSample is the estimate from malloc's sampled blocks. It means something
	// only while HeapPeriod, the bytes that a sample stands for, is not zero.
	HeapSample Layer = "heap-sample"
	HeapPeriod Layer = "heap-period"
	// StartedThreads are no bytes, but the live threads that each stack has started.
	StartedThreads Layer = "threads"
	// TensorDetail is no bytes either, but a [Detail].
	TensorDetail Layer = "tensor-detail"

	// The rest only ever grow.

	// ProbeTime is the nanoseconds that probes have taken from the busiest thread.
	ProbeTime Layer = "probe-time"
	// HeapExtent is by how much each stack has pushed glibc's heaps to a new high.
	HeapExtent Layer = "heap-extent"
	// Copied is a sample of the pages that each stack has made a fork copy.
	Copied Layer = "copied"
	// Released is the device memory that each stack has given back to the driver.
	Released Layer = "cuda-released"
)

const collectedPrefix = "collected-"

// Collected returns the view of what Python's collector has freed of a layer, by where it was born.
func (l Layer) Collected() Layer {
	return collectedPrefix + l
}

// IsCollected reports whether l is such a view.
func (l Layer) IsCollected() bool {
	return strings.HasPrefix(string(l), collectedPrefix)
}

var views = []Layer{
	ResidentAnon, ResidentFile, ResidentShmem, CacheIdle, CacheFragments, Segments, Unmapped, Managed, Imported, HeapSample, HeapPeriod,
	StartedThreads, HeapExtent, Copied, Released, TensorDetail, ProbeTime,
}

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
	// Lines are parts of the total, and Figures are other measurements.
	Lines, Figures Amounts
	// Note says why the reading is partial.
	Note string
}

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
	// MappedBytes is the size of the mmap layer, touched or not, and MappedBlocks
	// that of the heap's blocks which have mappings of their own.
	MappedBytes  = "mapped_bytes"
	MappedBlocks = "mapped_block_bytes"
	// CollectorOn is 1 or 0. It and the counts of runs are missing if Python's collector was not found.
	CollectorOn     = "gc_enabled"
	Collections     = "gc_runs"
	FullCollections = "gc_full_runs"
	// AfterPause is set once tensors have been [Paused], and InPause while they are.
	// The heap's line then takes in the tensors that were not seen to be born.
	AfterPause = "after_pause"
	InPause    = "in_pause"
	// ShmUsed and ShmLimit are of the /dev/shm of a process that has shared memory.
	ShmUsed  = "dev_shm_used_bytes"
	ShmLimit = "dev_shm_limit_bytes"
)

// A Call sums up the calls of one function of CUDA's.
type Call struct {
	Function      string
	Count, Failed int64
	Time          time.Duration
}

// AddCalls adds calls to a list that has each function once.
func AddCalls(sums []Call, calls ...Call) []Call {
next:
	for _, c := range calls {
		for i := range sums {
			if s := &sums[i]; s.Function == c.Function {
				s.Count, s.Failed, s.Time = s.Count+c.Count, s.Failed+c.Failed, s.Time+c.Time
				continue next
			}
		}
		sums = append(sums, c)
	}
	return sums
}
