package record

import (
	"cmp"
	"time"
)

// A ProcessID is unique within a recording, unlike a PID. A process that calls
// exec gets a new one, as it gets a new address space.
type ProcessID uint32

// NoRank is the rank of a process that is not known to have one.
const NoRank = -1

// A Process describes one traced program.
type Process struct {
	ID ProcessID
	// Parent is the process that this one was forked from or replaced, or zero.
	Parent ProcessID
	PID    int
	// Name is the program and, for an interpreter, its script. It is never the
	// whole command line, which may hold secrets.
	Name     string
	Rank     int
	Identity Identity
	// Python is the interpreter's version, or empty.
	Python string
	// Late is set if the process ran before its first interval: tracing began
	// later, or the recording has been trimmed.
	Late bool
	// TrimmedBefore is the time from which a recording has all its detail, or zero
	// if it has given none up. The first interval then has no stack, takes no time,
	// and sums up all that were dropped. Only readers set it.
	TrimmedBefore time.Time
	// Start and End bound the time for which the process has been watched.
	Start, End time.Time
	Ending     Ending
	// Status is the exit status if Ending is Exited, and the signal if Killed.
	Status int
	// Coverage says how well each layer was seen. A missing layer is Off.
	Coverage map[Layer]Coverage
	// AllocatorRead is set if PyTorch's CUDA allocator could be read, so that its levels are right in a pause too.
	AllocatorRead bool
	// StoragesListed is set if RSS scans list the CPU tensors in pauses, so that those keep their stacks and their level is an estimate.
	StoragesListed bool
	// Unseen is nil in a recording from before format 10.
	Unseen []Blindspot
	// Slowdown is zero in a recording from before format 7.
	Slowdown Slowdown
	// Notes say, in words, what could not be seen and why.
	Notes []string
	Lost  map[Loss]int64
	// Sources are in the order in which they were saved.
	Sources []Source
}

// Failed reports whether the process was killed, or exited with an error.
func (p *Process) Failed() bool {
	return p.Ending == Killed || p.Ending == Exited && p.Status != 0
}

// CoverageOf says how well a layer was seen.
func (p *Process) CoverageOf(layer Layer) Coverage {
	return cmp.Or(p.Coverage[layer], Off)
}

// Lists reports whether the live tensors of a layer are listed in pauses.
func (p *Process) Lists(layer Layer) bool {
	return layer == CUDATensor && p.AllocatorRead || layer == CPUTensor && p.StoragesListed
}

// Estimates reports whether the level of a layer is only an estimate.
func (p *Process) Estimates(layer Layer) bool { return layer == CPUTensor && p.StoragesListed }

// TotalLost counts the allocations and frees that the record lacks, or has only
// in part. A lost interval is none: it blurs time, and leaves the bytes right.
func (p *Process) TotalLost() int64 {
	var total int64
	for loss, n := range p.Lost {
		if loss != LostInterval {
			total += n
		}
	}
	return total
}

// An Ending says why a process is no longer watched.
type Ending string

// The endings. A process that is still watched has none.
const (
	Exited   Ending = "exited"
	Killed   Ending = "killed"
	Replaced Ending = "exec"
	Detached Ending = "detached"
)

// Coverage says how well a layer was seen.
type Coverage string

// The degrees of coverage.
const (
	// Exact is every allocation, with its stack.
	Exact Coverage = "exact"
	// Sampled is totals, and the stacks that made them grow.
	Sampled Coverage = "sampled"
	// Windows is totals, and for some of the time the allocations or a sample of them.
	Windows Coverage = "windows"
	// Counters is totals alone.
	Counters Coverage = "counters"
	Off      Coverage = "off"
)

// A Loss is a way to lose data.
type Loss string

// The losses.
const (
	// LostEvent is a mapping, driver call or fork that found no room in the kernel's buffer.
	LostEvent Loss = "events"
	// LostBlock is a tensor that found no room in the table of live blocks.
	LostBlock Loss = "blocks"
	// LostChange is an allocation or free that found no room in the table of changes.
	LostChange Loss = "changes"
	// LostStack is an allocation whose stack could not be read or kept.
	LostStack Loss = "stacks"
	// LostInterval is a change of phase that came too fast to be logged.
	LostInterval Loss = "intervals"
)
