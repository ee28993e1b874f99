// Package cuda follows the memory that CUDA's driver and runtime hand out: on a GPU, pinned, or imported from another process.
package cuda

import (
	"slices"
	"strings"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/probe"
)

// outOfMemory is the error's number in the driver and in the runtime.
const outOfMemory = 2

// A FailureHandler is told of a request for memory of some pool that CUDA has refused.
type FailureHandler func(h *bpf.KernelEventHeader, epoch uint32, pool record.Pool, wanted int64)

// A Tracker follows the calls of one process into CUDA.
type Tracker struct {
	process   *alloc.Process
	framework alloc.Framework
	onFailure FailureHandler
	// loadedEarlier is set if CUDA was loaded before the attach, so that a thread may have chosen its GPU unseen.
	loadedEarlier bool
	// reachesDriver is set once a call of the runtime has been seen to pass the driver's probes.
	reachesDriver bool
}

// NewTracker returns the tracker of a process.
func NewTracker(p *alloc.Process, framework alloc.Framework, onFailure FailureHandler) *Tracker {
	t := &Tracker{process: p, framework: framework, onFailure: onFailure}
	p.Probes.Own(t, probe.Wrappers)
	return t
}

// Link implements [alloc.Linker].
func (t *Tracker) Link(lib *probe.Library) error {
	if !t.Wanted() {
		return nil
	}
	return t.process.Probes.Link(lib, probe.Wrappers)
}

// Wanted implements [probe.Owner]. The runtime's probes double the cost of a call. They are there in case it goes
// round the functions that the driver exports, or some of those cannot be probed.
func (t *Tracker) Wanted() bool { return !t.reachesDriver }

// Expired implements [probe.Owner]. The watchdog holds none of these probes.
func (t *Tracker) Expired() {}

// dropWrappers follows a call of the runtime that the driver's probes have seen.
func (t *Tracker) dropWrappers() {
	probes := t.process.Probes
	if probes.Omissions.Coverage(record.CUDADriver) == record.Exact && probes.Omissions.Coverage(record.Pinned) == record.Exact {
		t.reachesDriver = true
		probes.Unlink(nil, probe.Wrappers)
	}
}

// HasDriver reports whether the process has loaded CUDA's driver.
func (t *Tracker) HasDriver() bool {
	return slices.ContainsFunc(t.process.Probes.Libraries, func(lib *probe.Library) bool { return probe.Stem(lib.Name) == driverLibrary })
}

// Attached is called once the libraries are known that a running process had at the attach.
func (t *Tracker) Attached() { t.loadedEarlier = t.HasDriver() }

// Inherit is for a fork. CUDA does not work in the fork of a process that has used it.
func (t *Tracker) Inherit(parent *Tracker) {
	used, _ := parent.process.Table.OnDevice()
	t.process.CannotUseGPU = parent.process.CannotUseGPU || len(used) > 0
}

// CannotUse reports whether a library is CUDA's, and the process cannot use it.
func (t *Tracker) CannotUse(lib *probe.Library) bool {
	return t.process.CannotUseGPU && strings.HasPrefix(lib.Name, driverLibrary)
}

// Describe implements [alloc.Tracker].
func (t *Tracker) Describe(d *record.Process) {
	if probes := t.process.Probes; probes.Has(bpf.KernelHookHOOK_DEVICE_ALLOC) {
		d.Coverage[record.CUDADriver] = probes.Omissions.Coverage(record.CUDADriver)
		d.Coverage[record.Pinned] = probes.Omissions.Coverage(record.Pinned)
	}
}

// Handle implements [alloc.Tracker].
func (t *Tracker) Handle(kind bpf.KernelEventKind, data []byte) bool {
	if kind != bpf.KernelEventKindEVENT_DRIVER_RELEASE && kind != bpf.KernelEventKindEVENT_DRIVER_RETURN {
		return false
	}
	event := bpf.View[bpf.KernelDriverEvent](data)
	device := max(int(event.Device), record.NoDevice)
	if device < 0 && !t.loadedEarlier {
		// A thread that chooses no GPU has the first.
		device = 0
	}
	f, c := &functions[probe.TagOf(event.Cookie)], call{event, t.process.Table, device, t.process.Stacks.Lookup(event.Header.Stack)}
	if kind == bpf.KernelEventKindEVENT_DRIVER_RELEASE {
		c.release(f)
	} else {
		t.onReturn(f, c)
	}
	return true
}

func (t *Tracker) onReturn(f *function, c call) {
	p, h := t.process, &c.Header
	p.Intervals.AddCall(h.Interval, record.Call{
		Function: f.Symbol, Count: 1, Failed: int64(min(c.Error, 1)), Time: time.Duration(c.Duration),
	})
	forCache := t.framework.UsesCache() && p.Stacks.Serves(h.Stack) == record.CUDATensor
	// The caching allocator calls cudaMalloc.
	if forCache && f.Hook == bpf.KernelHookHOOK_DEVICE_ALLOC && !f.Wrapper && !t.reachesDriver {
		t.dropWrappers()
	}
	switch {
	case c.Error == outOfMemory:
		// The caching allocator frees its cache and tries again, and reports a failure itself if that fails too.
		if f.asks != "" && !forCache {
			t.onFailure(h, c.Epoch, askedPool(f.asks, c.device), int64(c.Args[1]))
		}
	// A release was recorded when it began.
	case c.Error == 0 && f.Begins:
		f.effect(c)
		// In a pause, no report of the framework's will say that this is a segment.
		if r, ok := c.deviceRange(f.Hook); ok && forCache && t.framework.Paused() {
			t.framework.AddSegment(h, c.device, r)
		}
	}
}

func askedPool(layer record.Layer, device int) record.Pool {
	if layer == record.Pinned {
		device = record.NoDevice
	}
	return record.Pool{Layer: layer, Device: device}
}
