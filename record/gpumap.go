package record

import (
	"slices"
	"time"
)

// An AllocatorSnapshot is what PyTorch's CUDA allocator holds in a running process. It is never recorded.
type AllocatorSnapshot struct {
	PID  int
	Name string
	// GPUs has those on which the process has reserved memory.
	GPUs []GPUMap
	// Notes say what is missing or in doubt.
	Notes []string
}

// A GPUMap is the segments and blocks of one GPU.
type GPUMap struct {
	Device int
	Time   time.Time
	// Exact is set if the allocator held still while it was read. Otherwise the segments are still
	// exact, but a block that was allocated or freed meanwhile may be shown in either state.
	Exact bool
	// The peaks are PyTorch's, since the job last reset them.
	PeakAllocated, PeakReserved int64
	// Segments are ordered by address.
	Segments []Segment
}

// A RecordedMap is the map of a GPU of a traced process, at a high or at a failure. Its blocks have stacks, and no holders.
type RecordedMap struct {
	// GPUMap lacks PyTorch's peaks.
	GPUMap
	// Trigger is AtFailure, or AtPeak for the highest that was listed, which can be far below the peak.
	Trigger Trigger
	// Wanted is the request that failed.
	Wanted int64
	// Missing is what was reserved beyond the segments: wholly free ones, whose addresses are not known.
	Missing int64
}

// AddMaps adds later maps to a list. Each takes the place of the one with the same GPU and trigger.
func AddMaps(list []RecordedMap, later ...RecordedMap) []RecordedMap {
	for _, m := range later {
		replaced := func(old RecordedMap) bool { return old.Device == m.Device && old.Trigger == m.Trigger }
		list = append(slices.DeleteFunc(slices.Clone(list), replaced), m)
	}
	return list
}

// SomePrivatePool stands for the id of any private pool in a [RecordedMap].
var SomePrivatePool = [2]uint64{0, 1}

// A Segment is memory that the allocator has got from the driver. Of an expandable one, each mapped stretch is a Segment.
type Segment struct {
	Address uint64
	Size    int64
	Stream  uint64
	// Pool is the id of a private pool, such as a CUDA graph's, or zero.
	Pool [2]uint64
	// Small is set if it serves the requests of up to 1 MiB.
	Small, Expandable bool
	// Blocks are ordered by address, and fill the segment.
	Blocks []Block
}

// A Block is a piece of a segment.
type Block struct {
	Address uint64
	// Requested is what was asked for, before it was rounded up to Size. It is zero unless the block is allocated.
	Size, Requested int64
	State           BlockState
	// Tensor is nil unless a holder was found. Its role is Activation if only the autograd graph holds it.
	Tensor *Tensor
	// Owner is the tensor's holder as in a [Part], whose path ends at a model or an optimizer.
	Owner *Holder
	// Stack is where an allocated block of a [RecordedMap] was born, or nil.
	Stack *Stack
}

// LargestBlock is more than any GPU has.
const LargestBlock = 1 << 43

// A BlockState says what a block is used for.
type BlockState string

// The states.
const (
	BlockAllocated BlockState = "allocated"
	// BlockWaiting has been freed, but another stream may still use it.
	BlockWaiting BlockState = "waiting"
	BlockFree    BlockState = "free"
)

// Append adds a block after the segment's last, and makes the segment that much longer.
func (s *Segment) Append(b Block) {
	b.Address = s.End()
	s.Blocks, s.Size = append(s.Blocks, b), s.Size+b.Size
}

// End returns the first address past the segment.
func (s *Segment) End() uint64 { return s.Address + uint64(s.Size) }

// Type is "small" or "large", as PyTorch says.
func (s *Segment) Type() string {
	if s.Small {
		return "small"
	}
	return "large"
}

// Sum returns the bytes and the number of the blocks in some state.
func (s *Segment) Sum(state BlockState) (bytes, blocks int64) {
	for i := range s.Blocks {
		if b := &s.Blocks[i]; b.State == state {
			bytes, blocks = bytes+b.Size, blocks+1
		}
	}
	return bytes, blocks
}

// Sum returns the bytes and the number of the blocks in some state.
func (m *GPUMap) Sum(state BlockState) (bytes, blocks int64) {
	for i := range m.Segments {
		moreBytes, moreBlocks := m.Segments[i].Sum(state)
		bytes, blocks = bytes+moreBytes, blocks+moreBlocks
	}
	return bytes, blocks
}

// Reserved returns the bytes of all segments.
func (m *GPUMap) Reserved() (bytes int64) {
	for i := range m.Segments {
		bytes += m.Segments[i].Size
	}
	return bytes
}

// AllocatedBlocks yields the allocated blocks, by address.
func (m *GPUMap) AllocatedBlocks(yield func(*Block) bool) {
	for i := range m.Segments {
		blocks := m.Segments[i].Blocks
		for j := range blocks {
			if blocks[j].State == BlockAllocated && !yield(&blocks[j]) {
				return
			}
		}
	}
}
