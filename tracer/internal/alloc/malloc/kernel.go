package malloc

import (
	"sync/atomic"

	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/probe"
)

// links is the part of a [probe.Set] that needs a kernel.
type links interface {
	Link(*probe.Library, *probe.Group) error
	Unlink(closing *atomic.Int32, groups ...*probe.Group)
	Linked(*probe.Group) (libraries int)
	OmissionsOf(*probe.Group) probe.Omissions
}

// A sampler takes samples of the calls that one process's probes see.
type sampler interface {
	start(period int64) error
	stop()
	forgetSamples()
	// samples returns the live samples, by address.
	samples() map[uint64]bpf.KernelSample
	// watchFree adds a sample of no size, which goes if its address is freed or handed out.
	watchFree(address uint64, stack uint32)
}

// A kernelSampler is the sampler in the BPF programs.
type kernelSampler struct {
	kernel  *kernel.Kernel
	process uint32
}

func (s kernelSampler) start(period int64) error {
	return s.kernel.HeapWindows.Put(s.process, bpf.KernelHeapWindow{Period: uint64(period)})
}

func (s kernelSampler) stop() {
	_ = s.kernel.HeapWindows.Delete(s.process) // It fails only for an entry that is not there.
}

func (s kernelSampler) forgetSamples() {
	// It fails only for an entry that is not there.
	_ = kernel.Purge[bpf.KernelSample](s.kernel.Samples, func(process uint32) bool { return process == s.process })
}

func (s kernelSampler) samples() map[uint64]bpf.KernelSample {
	samples := make(map[uint64]bpf.KernelSample)
	// A list that is cut short is a smaller sample.
	_ = kernel.EachEntry(s.kernel.Samples.BatchLookup, func(key bpf.KernelBlockKey, sample bpf.KernelSample) {
		if key.Process == s.process {
			samples[key.Address] = sample
		}
	})
	return samples
}

func (s kernelSampler) watchFree(address uint64, stack uint32) {
	key := bpf.KernelBlockKey{Address: address, Process: s.process, Pool: uint32(bpf.KernelPoolHEAP_POOL)}
	_ = s.kernel.Samples.Put(key, bpf.KernelSample{Stack: stack}) // If the table is full, the block passes for freed.
}
