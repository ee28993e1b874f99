package diagnose

import (
	"slices"

	"github.com/memphase/memphase/record"
)

// A Peak says what a pool of tensors held at its highest.
type Peak struct {
	Pool record.Pool
	// Bytes is the layer's peak, and BeforeAttach.
	Bytes int64
	// BeforeAttach is the CPU tensors that a search has found from before the attach, which are in no level.
	BeforeAttach int64
	// Earlier is PyTorch's own peak from before the attach, if that is higher than Bytes.
	Earlier int64
	// LowerBound is set if a pause may have hidden a level up to Earlier.
	LowerBound bool
	// Step is the number that reports show.
	Step  int64
	Phase string
	// Roles add up to Bytes. They are in the order of [Roles], and none is empty.
	Roles []RoleBytes
	// Searched is set if a search for holders has said which tensors are parameters.
	Searched bool
	// Lines are the largest, in order.
	Lines []PeakLine
	// GPU is nil on the host.
	GPU *GPUAtPeak
	// Estimates begin with [Unchanged], and are empty unless a training step was seen in full.
	Estimates []Estimate
}

// Roles returns all roles, in the order in which reports list them.
func Roles() []record.Role {
	return []record.Role{record.Parameter, record.Gradient, record.OptimizerState, record.Activation, record.Temporary, record.OtherRole}
}

// RoleBytes is the tensors of one role.
type RoleBytes struct {
	Role  record.Role
	Bytes int64
	// Estimated is set if they could not be told from those of another role, block by block.
	Estimated bool
}

// A PeakLine is what one line had allocated of a peak.
type PeakLine struct {
	// Site and Caller are as in a [Finding].
	Site, Caller record.Frame
	Phase        string
	// Inferred is the part of Bytes whose line was inferred.
	Bytes, Inferred int64
}

// GPUAtPeak is the rest of a GPU, beside the tensors of a peak. All but Cache may be record.Unknown.
type GPUAtPeak struct {
	// Cache is reserved by PyTorch, and not allocated.
	Cache int64
	// Other is what the process held outside PyTorch's allocator, such as its context.
	Other int64
	// OtherProcesses is all else that was in use, and Capacity is the GPU's size less what its driver keeps.
	OtherProcesses, Capacity int64
}

// Free returns what nobody held of the GPU, or record.Unknown.
func (p *Peak) Free() int64 {
	g := p.GPU
	if g == nil || slices.Contains([]int64{g.Other, g.OtherProcesses, g.Capacity}, record.Unknown) {
		return record.Unknown
	}
	return max(0, g.Capacity-g.OtherProcesses-g.Other-g.Cache-p.Bytes)
}

// Headroom returns by how much the peak could rise, into the cache and what is free, or record.Unknown.
func (p *Peak) Headroom() int64 {
	if p.Free() == record.Unknown {
		return record.Unknown
	}
	return p.Free() + p.GPU.Cache
}

// A JobChange is a common way to change what a training job needs.
type JobChange string

// The changes.
const (
	Unchanged     JobChange = "none"
	DoubleBatch   JobChange = "double-batch"
	HalfBatch     JobChange = "half-batch"
	Checkpointing JobChange = "activation-checkpointing"
	// EightBitOptimizer takes the present state to be of 32 bits.
	EightBitOptimizer JobChange = "8-bit-optimizer"
	ShardedOptimizer  JobChange = "sharded-optimizer"
	// EarlyZeroGrad frees the gradients straight after the optimizer's step.
	EarlyZeroGrad JobChange = "gradients-freed-early"
)

// An Estimate is the peak that a job would have after a change.
type Estimate struct {
	Change JobChange
	// Ranks is the number of shards, for ShardedOptimizer.
	Ranks int
	Bytes int64
	Phase string
	// LargestBatch is the largest that would fit, as a multiple of the present one, and UnfragmentedBatch the same
	// with expandable segments. They are record.Unknown if the size of the GPU is, and for DoubleBatch.
	LargestBatch, UnfragmentedBatch float64
}

// A Saving is by how much a change would have lowered the tensors at the instant of a failure.
type Saving struct {
	Change JobChange
	// Ranks is as in an [Estimate].
	Ranks int
	Bytes int64
}

// Needed returns what the process's tensors on the GPU would have come to, had the allocation not failed.
func (m *Postmortem) Needed() int64 {
	bytes := m.Wanted
	for _, r := range m.Roles {
		bytes += r.Bytes
	}
	return bytes
}

// MakesRoom reports whether a saving would have been enough for the step that failed, or if that is not known, for the allocation.
func (m *Postmortem) MakesRoom(s Saving) bool {
	for _, e := range m.Estimates {
		switch {
		case e.Change == s.Change:
			return e.LargestBatch >= 1
		case e.Change == Unchanged && s.Change == HalfBatch:
			return e.LargestBatch >= 0.5
		}
	}
	return m.Missing > 0 && s.Bytes >= m.Missing
}
