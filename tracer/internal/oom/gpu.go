package oom

import (
	"slices"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc/torch"
	"github.com/memphase/memphase/tracer/internal/interval"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/poll/gpu"
)

// failOnGPU takes a failure. state is the allocator's if that has failed, and nil if the driver has refused someone else.
func (p *Process) failOnGPU(e *pressure, pool record.Pool, stack *record.Stack, state *torch.State) {
	if p.repeatsLast(e) && (state == nil || p.mergeTensorFailure(e, state)) {
		return
	}
	r := p.recorder
	p.count(e)
	r.announce()
	e.Scope = record.DeviceScope
	tenants := r.gpus.AtFailure(e.PressureEvent, p.gpu, pool.Device)
	r.addTenants(e, slices.DeleteFunc(tenants, func(t gpu.Tenant) bool { return t.Process == p.ID }))

	if state == nil {
		state = new(p.tensors.State(pool.Device, r.mayRead(e)))
	}
	own := p.usageOnGPU(e, pool.Device, state)
	own.pool, own.stack = pool, stack
	p.addUsage(own)
	p.lastState = state
}

// mergeTensorFailure reports whether a failure of the framework's, just after another failure, can share the other's snapshot.
func (p *Process) mergeTensorFailure(e *pressure, state *torch.State) bool {
	if i := p.indexOf(p.last); i >= 0 && p.pending[i].pool.Layer == record.CUDADriver {
		// The driver's failure was part of this one, which takes its place.
		p.failures--
		for _, other := range p.recorder.byID {
			other.pending = slices.DeleteFunc(other.pending, func(u usage) bool { return u.event == p.last })
		}
		return false
	}
	last := p.lastState
	if last == nil || last.Allocated != state.Allocated || last.Levels[0] != state.Levels[0] || p.last.Wanted != e.Wanted {
		return false
	}
	p.failures++
	p.last.Count = p.failures
	return true
}

// OnGPUNearLimit has a snapshot taken of each tenant of a GPU.
func (r *Recorder) OnGPUNearLimit(s *record.PressureEvent, tenants []gpu.Tenant) {
	r.addTenants(newNearLimit(s), tenants)
}

func (r *Recorder) addTenants(e *pressure, tenants []gpu.Tenant) {
	for _, tenant := range tenants {
		p := r.byID[tenant.Process]
		p.addUsage(p.usageOnGPU(e, tenant.Device, new(p.tensors.State(tenant.Device, r.mayRead(e)))))
	}
}

func (p *Process) usageOnGPU(e *pressure, device int, state *torch.State) usage {
	u := usage{event: e, pool: record.Pool{Layer: record.CUDACache, Device: device}, levels: state.Levels, gpu: state}
	if state.Fragmented {
		r, pins := p.recorder, state.Pins
		if pins == nil {
			r.refreshPins(e)
			pins = r.pins.byProcess[p.Key()]
		}
		u.pins = slices.DeleteFunc(pins.List(interval.RoutineOrigins, r.clock), func(pin record.LiveMemory) bool { return pin.Pool.Device != device })
	}
	return u
}

// Events wait while tables and lists of blocks are read. So beyond a process's first few failures, reads are spaced out.
const freshFailures, readSpacing = 4, 2 * time.Second

func (e *pressure) isEarlyFailure() bool { return e.FailureKind != "" && e.Count <= freshFailures }

// mayRead reports whether a pressure event is worth reading the tenants' allocators for.
func (r *Recorder) mayRead(e *pressure) bool {
	if r.readFor != e && (e.isEarlyFailure() || e.FailureKind == "" || time.Since(r.readAt) > readSpacing) {
		r.readFor, r.readAt = e, time.Now()
	}
	return r.readFor == e
}

// pins are the blocks that kept PyTorch's caches from being freed, at the last pressure event for which they were sought.
type pins struct {
	byProcess map[uint32]interval.LiveBytes
	event     *pressure
	at        time.Time
}

// refreshPins blames the free bytes of each segment on the oldest block in it, unless the last answer will do.
func (r *Recorder) refreshPins(e *pressure) {
	if r.pins.event == e || !e.isEarlyFailure() && time.Since(r.pins.at) <= readSpacing {
		return
	}
	found := make(map[uint32]interval.LiveBytes)
	for id, segments := range torch.PinnedSegments(r.kernel) {
		p := r.byID[record.ProcessID(id)]
		found[id] = make(interval.LiveBytes)
		for _, s := range segments {
			if p == nil || s.Oldest == nil {
				continue
			}
			origin := record.Origin{Pool: record.Pool{View: record.CacheFragments, Device: int(s.Device)}, Stack: p.Stacks.Lookup(s.Oldest.Stack)}
			_, bornBy := p.Intervals.Bounds(s.Oldest.Interval, kernel.Now())
			found[id].AddBlock(origin, int64(s.Size-s.Used), bornBy)
		}
	}
	r.pins = pins{found, e, time.Now()}
}
