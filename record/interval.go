package record

import (
	"cmp"
	"slices"
	"time"
)

// A Layer is a kind of memory. Each byte is in one layer.
type Layer string

// The layers.
const (
	CUDATensor Layer = "cuda-tensor"
	CUDACache  Layer = "cuda-cache"
	CUDADriver Layer = "cuda-driver"
	Pinned     Layer = "pinned"
	CPUTensor  Layer = "cpu-tensor"
	Heap       Layer = "heap"
	Python     Layer = "python"
	Mmap       Layer = "mmap"
	Shm        Layer = "shm"
)

// Layers lists every layer, in the order in which reports show them.
func Layers() []Layer {
	return []Layer{CUDATensor, CUDACache, CUDADriver, Pinned, CPUTensor, Heap, Python, Mmap, Shm}
}

// IsView reports whether l is no layer, but a second look at the layers.
func (l Layer) IsView() bool {
	return slices.Contains(views, l) || l.IsCollected()
}

// IsTensors reports whether l is PyTorch's tensors, on a GPU or on the host.
func (l Layer) IsTensors() bool {
	return l == CUDATensor || l == CPUTensor
}

// IsOnDevice reports whether l is a layer of a GPU's memory.
func (l Layer) IsOnDevice() bool {
	return l == CUDATensor || l == CUDACache || l == CUDADriver
}

// IsResident reports whether l is one of the kernel's counts of resident memory.
func (l Layer) IsResident() bool {
	return l == ResidentAnon || l == ResidentFile || l == ResidentShmem
}

// NoDevice is the device of host memory, and of GPU memory whose device is unknown.
const NoDevice = -1

// A Pool is one layer on one device.
type Pool struct {
	Layer Layer
	// Device is the index that the process uses for the GPU, or NoDevice.
	Device int
}

// Compare orders pools as reports show them.
func (p Pool) Compare(q Pool) int {
	if p.Layer == q.Layer {
		return cmp.Compare(p.Device, q.Device)
	}
	return cmp.Or(cmp.Compare(slices.Index(poolOrder, p.Layer), slices.Index(poolOrder, q.Layer)), cmp.Compare(p.Layer, q.Layer))
}

var poolOrder = append(Layers(), views...)

// An Interval is a stretch of a process's time in which no phase changed. It
// lasts until the next one starts.
type Interval struct {
	Start time.Time
	// Thread was seen at Stack, which opened the interval. Stack is nil, and
	// Thread zero, if the interval only continues the one before.
	Thread int
	Stack  *Stack
	Cause  Cause
	// StepNumber is the job's own number for the step that ByNumberedStep begins.
	StepNumber int64
	// Usage has an entry for each pool that changed.
	Usage []Usage
	// Changes says whose memory grew or shrank. In a steady loop the changes of
	// a whole step are summed, and carried by its last interval.
	Changes []Change
	// Calls sums up the calls into CUDA that returned.
	Calls []Call
}

// A Cause says how a thread came to be seen.
type Cause int

// The causes. They are stored as numbers.
const (
	// ByCall is an allocation, a free or another call that is always seen.
	ByCall Cause = iota
	// ByTimer can miss what is short.
	ByTimer
	// BySleep is the end of a time.sleep. To be seen there again, the thread must have looped.
	BySleep
	// ByStep and ByNumberedStep are the job saying that a step begins.
	ByStep
	ByNumberedStep
)

// Usage is what happened to a pool over some time, in bytes.
type Usage struct {
	Pool      Pool
	Allocated int64
	Freed     int64
	Peak      int64
	// Live is the level at the end.
	Live int64
}

// An Origin is where memory was born.
type Origin struct {
	Pool Pool
	// Stack is nil for memory from before the attach.
	Stack *Stack
}

// A Change is the net growth of the live memory of one origin.
type Change struct {
	Origin
	Bytes  int64
	Blocks int64
}
