package record

import (
	"cmp"
	"slices"
	"strings"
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

// IsTensors reports whether l is PyTorch's tensors, on a GPU or on the host.
func (l Layer) IsTensors() bool {
	return l == CUDATensor || l == CPUTensor
}

// IsOnDevice reports whether l is a layer of a GPU's memory.
func (l Layer) IsOnDevice() bool {
	return l == CUDATensor || l == CUDACache || l == CUDADriver
}

// IsPrivateToHost reports whether l is a layer of a process's own memory on the host.
func (l Layer) IsPrivateToHost() bool {
	return l != "" && l != Shm && !l.IsOnDevice()
}

// On returns the layer's pool on a GPU.
func (l Layer) On(device int) Pool { return Pool{Layer: l, Device: device} }

// OnHost returns the layer's pool on no device.
func (l Layer) OnHost() Pool { return l.On(NoDevice) }

// A View is a second look at memory that the layers count already, or that belongs to
// other processes. It has levels and changes as a layer does, and must not be added to the layers.
type View string

// The views.
const (
	// The kernel's counts of resident memory. They can lag by a few pages for each CPU.
	ResidentAnon  View = "rss-anon"
	ResidentFile  View = "rss-file"
	ResidentShmem View = "rss-shmem"
	// CacheIdle is the cache in wholly free segments, and CacheFragments the cache in
	// segments with live blocks. Any other cache could be either.
	CacheIdle      View = "cuda-idle"
	CacheFragments View = "cuda-fragments"
	// Only a snapshot that is made from the allocator's blocks has the next three. CachePrivate is the cache in private
	// pools, and CacheWaiting is freed blocks that another stream may still use. CacheFitting is the cache
	// of the default pools in pieces that are large enough for the request that failed.
	CachePrivate View = "cuda-private"
	CacheWaiting View = "cuda-waiting"
	CacheFitting View = "cuda-fitting"
	// Segments is the segments of PyTorch's allocator, by the stack that needed them.
	Segments View = "cuda-segments"
	// Unmapped is what PyTorch counts as reserved, though it has gone back to the driver.
	Unmapped View = "cuda-unmapped"
	// Managed is the part of CUDADriver that can live on the host as well.
	Managed View = "cuda-managed"
	// Imported is device memory of other processes. One kind of import has no size.
	Imported View = "cuda-imported"
	// EarlierPeak is PyTorch's own peak of a GPU's tensors, as an attach has found it.
	EarlierPeak View = "cuda-earlier-peak"
	// HeapSample is the estimate from malloc's sampled blocks. It means something
	// only while [Probing.HeapPeriod] is not zero.
	HeapSample View = "heap-sample"
	// HeapSurvivors is the estimate from the sampled blocks that outlived their burst by two steps.
	// Each sample counts as one block.
	HeapSurvivors View = "heap-survivors"
	// StartedThreads is the live threads that each stack has started. The size of a thread
	// is not known, so each counts as one block of one byte.
	StartedThreads View = "threads"
	// Touched is a sample of the pages that each stack was the last to make resident. It gives shares, and no sizes.
	Touched View = "touched"

	// The rest only ever grow.

	// HeapExtent is by how much each stack has pushed glibc's heaps to a new high.
	HeapExtent View = "heap-extent"
	// Copied is a sample, one in 64, of the pages that each stack has made a fork copy.
	Copied View = "copied"
	// Released is the device memory that each stack has given back to the driver.
	Released View = "cuda-released"
)

// views has all but the collected views, in the order in which they follow the layers.
var views = []View{
	ResidentAnon, ResidentFile, ResidentShmem, CacheIdle, CacheFragments, Segments, Unmapped, Managed, Imported, HeapSample,
	StartedThreads, HeapExtent, Copied, Released, CachePrivate, CacheWaiting, CacheFitting, HeapSurvivors, Touched, EarlierPeak,
}

const collectedPrefix = "collected-"

// IsCollected reports whether v is a view from [Pool.Collected].
func (v View) IsCollected() bool {
	return strings.HasPrefix(string(v), collectedPrefix)
}

// ResidentViews lists the kernel's counts of resident memory, whose sum is the RSS.
func ResidentViews() []View {
	return []View{ResidentAnon, ResidentFile, ResidentShmem}
}

// IsResident reports whether v is one of the kernel's counts of resident memory.
func (v View) IsResident() bool {
	return v == ResidentAnon || v == ResidentFile || v == ResidentShmem
}

// On returns the view's pool on a GPU.
func (v View) On(device int) Pool { return Pool{View: v, Device: device} }

// OnHost returns the view's pool on no device.
func (v View) OnHost() Pool { return v.On(NoDevice) }

// NoDevice is the device of host memory, and of GPU memory whose device is unknown.
const NoDevice = -1

// A Pool is one layer or one view, on one device.
type Pool struct {
	// At most one of Layer and View is set.
	Layer Layer
	View  View
	// Device is the index that the process uses for the GPU, or NoDevice.
	Device int
}

// PoolNamed is the inverse of [Pool.Name].
func PoolNamed(name string, device int) Pool {
	if view := View(name); view.IsCollected() || slices.Contains(views, view) {
		return view.On(device)
	}
	return Layer(name).On(device)
}

// Name returns the name of the pool's layer or view.
func (p Pool) Name() string {
	return cmp.Or(string(p.Layer), string(p.View))
}

// IsView reports whether the pool is of a view, and so must be left out of sums.
func (p Pool) IsView() bool { return p.View != "" }

// Collected returns the view of what Python's collector has freed in a pool, by where it was born.
func (p Pool) Collected() Pool {
	return View(collectedPrefix + p.Name()).On(p.Device)
}

// Compare orders pools as reports show them.
func (p Pool) Compare(q Pool) int {
	if p.Layer == q.Layer && p.View == q.View {
		return cmp.Compare(p.Device, q.Device)
	}
	if order := cmp.Compare(p.position(), q.position()); order != 0 {
		return order
	}
	return cmp.Compare(p.Name(), q.Name())
}

var layers = Layers()

// position is the place of the pool's layer or view in the lists of both, or -1.
func (p Pool) position() int {
	if !p.IsView() {
		return slices.Index(layers, p.Layer)
	}
	if i := slices.Index(views, p.View); i >= 0 {
		return len(layers) + i
	}
	return -1
}
