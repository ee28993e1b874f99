package diagnose

import (
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

// A Process is a traced process, and what was concluded of it.
type Process struct {
	record.Process
	Host string
	// Recording is the ID of the recording that it is in.
	Recording string
	Timeline  Timeline

	// Judged is set once enough steps were seen for "no leak" to mean something.
	Judged bool
	// Caveats say what tracing has done to the figures, and Doubts why "no leak" may be wrong all the same.
	Caveats, Doubts []Fact
	Overhead        Overhead

	// Layers, Resident, Ledgers and Segments are taken after the last step,
	// since the interpreter frees everything on its way out.
	Layers []Layer
	// Resident has the kernel's counts of resident memory.
	Resident []record.Usage
	// Ledgers has one for each GPU of the process, then one for the host.
	Ledgers []Ledger
	// Peaks has one for each pool of tensors, those of GPUs first.
	Peaks []Peak
	// Segments have the largest first.
	Segments []SegmentSite
	// Inventory is from the latest search, or nil.
	Inventory *Inventory
	// AtFailures is what the process held at the latest failures, its own or others'.
	// Post-mortems are put together from it, anew whenever reports are merged.
	AtFailures []FailureUsage
}

// A Layer is the usage of one pool over the whole trace.
type Layer struct {
	record.Usage
	// Mapped is the size of the mmap layer, of which Live is the resident part.
	Mapped int64
}

// A SegmentSite is a line that made PyTorch's allocator ask the driver for memory that it still has.
type SegmentSite struct {
	Device int
	Phase  string
	// Site has a nil Function if there was no Python stack.
	Site         record.Frame
	Bytes, Count int64
}

// Overhead says what tracing has cost a process, and what was given up to keep the cost low.
type Overhead struct {
	// Time is what the probes have cost it, with its helpers. It is zero if that is not known.
	Time time.Duration
	// Share is Time as a part of the time for which the process was traced.
	Share float64
	// Budget is the share to keep to, or zero. InPauses is the share in the latest steps that were paused.
	Budget, InPauses float64
	// Gaps are the latest of GapCount, which took GapSteps in all.
	Gaps               []Gap
	GapCount, GapSteps int
	// FirstGap is the step in which the first gap began, as the timeline counts, or zero.
	FirstGap int
}

// A Gap is a run of steps whose tensors were not watched in full, by the numbers that reports show.
type Gap struct {
	First, Last int64
	Start, End  time.Time
	Detail      record.Detail
}

// StepNumber returns the number that reports show for a step, which may be the one under way.
func (p *Process) StepNumber(step int) int64 {
	if t := &p.Timeline; t.Count > 0 && step > t.Count {
		return t.NameOf(t.Count) + int64(step-t.Count)
	}
	return p.Timeline.NameOf(step)
}

// ResidentPeak returns the usage of anonymous resident memory, which is read at every change of phase.
func (p *Process) ResidentPeak() record.Usage {
	pool := record.ResidentAnon.OnHost()
	if i := slices.IndexFunc(p.Resident, func(u record.Usage) bool { return u.Pool == pool }); i >= 0 {
		return p.Resident[i]
	}
	return record.Usage{Pool: pool}
}

// Rising returns a doubt that says that a total of the process is rising, if it has one.
func (p *Process) Rising() (StillRising, bool) { return FactIn[StillRising](p.Doubts) }

// HasOpenGrowth reports whether a running process's memory is rising by more than probes have explained, given
// the findings of its report. Until that ends, nothing speaks against an earlier finding of growth.
func (p *Process) HasOpenGrowth(findings []Finding) bool {
	_, rising := p.Rising()
	return p.Ending == "" && (rising || slices.ContainsFunc(findings, func(f Finding) bool { return f.Process == p.ID && f.Grows() && f.IsRemainder() }))
}

// RisesSteadily reports whether the process has growth that shows no sign of stopping, and is too little for a finding yet.
func (p *Process) RisesSteadily() bool {
	return slices.ContainsFunc(p.Doubts, func(fact Fact) bool { rising, _ := fact.(StillRising); return rising.Steady })
}

// Minor reports whether a process looks like a helper of the job: one with no
// loop, that holds a little host memory at most.
func (p *Process) Minor() bool {
	const little = 64 << 20
	return p.Timeline.NoLoop && !p.Timeline.Cells && !slices.ContainsFunc(p.Layers, func(l Layer) bool {
		// Any program has these layers, and a fork on its way to exec has only what it inherited.
		ordinary := p.Ending == record.Replaced || l.Pool.Layer == record.Mmap || l.Pool.Layer == record.Heap || l.Pool.Layer == record.Python
		return !ordinary && l.Peak > 0 || l.Peak > little
	})
}
