package torch

import (
	"log/slog"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/attribution"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/caching"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/resident"
)

// A HostFollower keeps the stacks of a process's CPU tensors while they have no probes, and estimates their
// level. It goes by the lists that RSS scans make of them. All methods but Known need the lock of the event loop.
type HostFollower struct {
	process *alloc.Process
	probes  *probeSwitch
	table   attribution.Table
	// early is the latest list from before the first pause, or nil if the tensors cannot be listed.
	early *attribution.List
	// verified is set once a list has had any tensor. Until then, storages may have another layout.
	verified bool
	// follows is decided as the first pause begins.
	follows bool
	// handedOver is when the latest pause began, and listed when the latest list did.
	handedOver, listed uint64
}

// Loaded reports whether the process has loaded the function that reports CPU tensors.
func (f *HostFollower) Loaded() bool { return f.process.Probes.Has(bpf.KernelHookHOOK_CPU_NEW) }

// Known lists the CPU tensors in the kernel's table. It takes milliseconds even if there are none.
func (f *HostFollower) Known() (tensors []resident.Range) {
	p := f.process
	// Tensors that are missed count as heap, unless the scan finds them itself.
	_ = kernel.EachEntry(p.Kernel.Blocks.BatchLookup, func(key bpf.KernelBlockKey, b bpf.KernelBlock) {
		if key.Process == p.Key() && key.Pool == bpf.HostPool {
			tensors = append(tensors, resident.Range{Start: key.Address, Size: uint64(b.Size)})
		}
	})
	return tensors
}

// PauseState returns what an RSS scan has to say about pauses.
func (f *HostFollower) PauseState() record.PauseState {
	switch {
	case f.probes.detail == record.Paused:
		return record.InPause
	case f.probes.lowest == record.Paused:
		return record.AfterPause
	}
	return record.NeverPaused
}

// WantsScans reports whether RSS scans should come as often as they can. The tensors of the step that a pause has cut
// count as live until a list lacks them. Without lists, only a scan just after a pause can tell the heap from the tensors.
func (f *HostFollower) WantsScans() bool {
	const afterPause = uint64(1600 * time.Millisecond)
	if f.follows {
		return f.listed < f.handedOver
	}
	return f.probes.detail != record.Paused && f.probes.resumedAt != 0 && kernel.Now()-f.probes.resumedAt < afterPause
}

// Update takes what a scan has found that began at some time. found may be nil.
func (f *HostFollower) Update(found *resident.TensorList, began uint64) {
	if found == nil {
		f.early = nil
		return
	}
	state, running := f.process.State()
	list := attribution.List{Time: began, Interval: state.Interval, Partial: found.Partial, InPause: f.probes.detail == record.Paused}
	for _, t := range found.Tensors {
		list.Blocks = append(list.Blocks, caching.Block{Address: t.Start, Size: int64(t.Size), State: caching.Allocated})
	}
	switch {
	case f.probes.lowest != record.Paused:
		f.early, f.verified = &list, f.verified || len(list.Blocks) > 0
	// A walk that began before the pause has passed by tensors that were born since.
	case running && f.follows && !f.probes.stale && began > f.handedOver:
		if f.listed < f.handedOver {
			slog.Debug("CPU tensors listed, as their probes have gone off", "pid", f.process.PID, "tensors", len(list.Blocks), "partial", list.Partial)
		}
		f.table.Update(list, hostStore{f.process})
		f.listed = began
	}
}

// decide is called as a pause begins, and reports whether the tensors keep their stacks in it.
func (f *HostFollower) decide(first bool) bool {
	if first && f.verified && f.early != nil {
		// These are older than the attach, or else the probes know them.
		f.table.StoresUnlined = true
		f.table.Update(*f.early, hostStore{f.process})
		f.follows, f.early = true, nil
	}
	return f.follows
}

// pause takes the tensors of the kernel's table as a pause begins.
func (f *HostFollower) pause(stored []attribution.Block, steady func(attribution.Birth) bool) {
	if f.follows {
		f.table.Pause(stored, nil, steady)
		f.handedOver = kernel.Now()
	}
}

// addMapping notes a mapping that malloc has made for one tensor, whose data begins somewhere in its first pages.
func (f *HostFollower) addMapping(h *bpf.KernelEventHeader, r alloctable.Range) {
	if f.follows {
		f.table.AddSegment(r.Start+r.Size/2, int64(r.Size), h.Time, attribution.Birth{Stack: h.Stack, Interval: h.Interval})
	}
}
