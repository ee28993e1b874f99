package torch

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/attribution"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/caching"
	"github.com/memphase/memphase/tracer/internal/interval"
	"github.com/memphase/memphase/tracer/internal/stall"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// A State is what the caching allocator had on one GPU at a failure, or near a limit.
type State struct {
	Basis record.Basis
	// Allocated is PyTorch's own total less a sleeping engine's tensors, unless the basis is the probes.
	Allocated int64
	// Tensors has the live tensors by origin, if the basis is the blocks.
	Tensors interval.LiveBytes
	// Levels has the cache, where [record.CUDACache] stands for all that is reserved.
	Levels []record.Level
	// Pins blames free cache on the blocks that keep it from being given back. It is nil if those have to be sought with [PinnedSegments].
	Pins interval.LiveBytes
	// Fragmented is set if live blocks pin enough free memory to look for them.
	Fragmented bool
}

// kernelLists gathers the blocks that the kernel sends ahead of a failure or a peak, by thread.
type kernelLists map[uint32][]bpf.KernelListedBlock

func (l kernelLists) add(event *bpf.KernelBlocksEvent) {
	thread := event.Header.Thread
	l[thread] = append(l[thread], event.Blocks[:min(int(event.Count), len(event.Blocks))]...)
}

// take returns the blocks that a thread has sent, by address, and reports whether they add up to PyTorch's total.
func (l kernelLists) take(thread uint32, end *bpf.KernelBlockList) (blocks []caching.Block, births []attribution.Birth, ok bool) {
	listed := l[thread]
	delete(l, thread)
	slices.SortFunc(listed, func(a, b bpf.KernelListedBlock) int { return cmp.Compare(a.Address, b.Address) })
	var allocated int64
	for _, b := range listed {
		if n := len(blocks); n == 0 || blocks[n-1].Address != b.Address {
			blocks = append(blocks, caching.Block{Address: b.Address, Size: b.Size, First: b.First, Private: b.Private})
			births = append(births, attribution.Birth{Stack: b.Stack, Interval: b.Interval})
		}
		switch last := &blocks[len(blocks)-1]; {
		case b.Allocated:
			last.State, last.Stream, last.Requested = caching.Allocated, b.Stream, max(0, b.Size-int64(b.Rounding))
			allocated += b.Size
		case b.Active:
			last.State, last.Stream = caching.Waiting, b.Stream
		}
	}
	return blocks, births, end.Whole && allocated == end.Allocated && end.Device < bpf.MaxDevices
}

// StateAtFailure returns the state of a GPU as one of PyTorch's own allocations failed.
func (t *Tracker) StateAtFailure(event *bpf.KernelFailureEvent) State {
	device, h := int(event.List.Device), &event.Header
	s := t.stateFromProbes(device)
	s.Basis, s.Allocated = record.FromCounters, min(event.List.Allocated, event.Reserved-t.unmapped(device))
	if blocks, births, ok := t.lists.take(h.Thread, &event.List); ok {
		table := &t.Follower.tables[device]
		table.Explain(blocks, births, attribution.Request{Size: int64(event.Wanted), Birth: attribution.Birth{Stack: h.Stack, Interval: h.Interval}})
		if t.probes.detail == record.Paused && !t.probes.stale {
			table.Commit(blocks, births, blockStore{t.process, device, h.Interval})
		}
		t.atFailure = FailedBlocks{Device: device, Blocks: attribution.Inferred(blocks, births), time: time.Now()}
		blocks, births = t.mappedBlocks(blocks, births)
		t.addTensors(&s, device, blocks, births)
		t.addCache(&s, device, blocks, births, event.Reserved, int64(event.Wanted))
		t.addFailureMap(event, blocks, births)
	}
	return s
}

// FailedBlocks are those whose lines were inferred at a failure on a GPU. The kernel's table takes none once the probes are back.
type FailedBlocks struct {
	Device int
	Blocks []attribution.Block
	time   time.Time
}

// InferredAtFailure returns the blocks of a failure that has just happened, so that a search can give them the same lines.
func (t *Tracker) InferredAtFailure() FailedBlocks {
	// By then a job that goes on has other blocks at the addresses.
	const lifetime = 5 * time.Second
	if time.Since(t.atFailure.time) > lifetime {
		t.atFailure = FailedBlocks{}
	}
	return t.atFailure
}

// onPeak takes a new high of a pause. The job may be on its way to a failure, so the probes come back at once if they are allowed to.
func (t *Tracker) onPeak(event *bpf.KernelPeakEvent) {
	device, h := int(event.List.Device), &event.Header
	blocks, births, listed := t.lists.take(h.Thread, &event.List)
	if event.Segment > 0 && t.process.Stacks.Serves(h.Stack) != record.CUDATensor {
		return
	}
	resumes := t.resumesAtHigh && t.probes.canResume()
	if listed {
		request := attribution.Request{Size: event.Wanted, Birth: attribution.Birth{Stack: h.Stack, Interval: h.Interval}}
		table := &t.Follower.tables[device]
		table.Explain(blocks, births, request)
		t.addPeak(device, h, blocks, births, request)
		if resumes {
			table.Commit(blocks, births, blockStore{t.process, device, h.Interval})
		}
		t.addPeakMap(event, blocks, births)
	}
	if resumes {
		slog.Debug("a pause ends, as a GPU's tensors are at a new high", "pid", t.process.PID, "bytes", event.List.Allocated)
		_ = t.probes.resume(record.Full) // The pause goes on, and the process has a note if that matters.
	}
}

func (t *Tracker) addPeak(device int, h *bpf.KernelEventHeader, blocks []caching.Block, births []attribution.Birth, request attribution.Request) {
	var s State
	t.addTensors(&s, device, blocks, births)
	pool := record.CUDATensor.On(device)
	if request.Size > 0 {
		t.addBlock(s.Tensors, pool, request.Size, request.Birth)
	}
	t.process.Intervals.AddListedPeak(pool, h.Time, t.process.Stacks.Lookup(h.Stack), s.Tensors)
}

// State returns the state of a GPU just now. If read is set, it waits briefly for a list of the blocks.
func (t *Tracker) State(device int, read bool) State {
	// A list of 100,000 blocks takes less.
	const patience = 250 * time.Millisecond
	f, s := t.Follower, t.stateFromProbes(device)
	// The probes tell all while there has been no pause, and no engine sleeps.
	asleep := t.unmapped(device) > 0
	if !read || !f.keepsStacks() || t.probes.lowest != record.Paused && !t.process.Late && !asleep {
		return s
	}
	type result struct {
		caching.Snapshot
		births []attribution.Birth
		whole  bool
		err    error
	}
	p, id := t.process, t.process.Key()
	r, done := stall.Try(&tracee.MemoryReads, p.PID, patience, func() (r result) {
		r.Snapshot, r.whole, r.err = f.reader.snapshot(device)
		r.births = make([]attribution.Birth, len(r.Blocks))
		for i, b := range r.Blocks {
			var known bpf.KernelBlock
			key := bpf.KernelBlockKey{Address: b.Address, Process: id, Pool: uint32(device)}
			if b.State == caching.Allocated && p.Kernel.Blocks.Lookup(key, &known) == nil && known.Size == b.Size {
				r.births[i] = attribution.Birth{Stack: known.Stack, Interval: known.Interval}
			}
		}
		return r
	})
	if !done || r.err != nil {
		return s
	}
	if t.probes.detail == record.Paused {
		state, _ := p.State()
		f.tables[device].Explain(r.Blocks, r.births, attribution.Request{Birth: attribution.Birth{Interval: state.Interval}})
	}
	if t.probes.detail == record.Paused || asleep {
		r.Blocks, r.births = t.mappedBlocks(r.Blocks, r.births)
		t.addTensors(&s, device, r.Blocks, r.births)
	}
	if r.whole {
		t.addCache(&s, device, r.Blocks, r.births, r.Reserved.Current, 0)
	}
	return s
}

// fragmentedDivisor says when the free bytes that live blocks pin are worth explaining: from this fraction of all that is reserved.
const fragmentedDivisor = 20

func (t *Tracker) stateFromProbes(device int) State {
	p := t.process
	reserved := p.Table.Level(record.CUDACache.On(device))
	s := State{Levels: []record.Level{{Pool: record.CUDACache.On(device), Bytes: reserved - t.unmapped(device)}}}
	if bytes := t.unmapped(device); bytes > 0 {
		s.Levels = append(s.Levels, record.Level{Pool: record.Unmapped.On(device), Bytes: bytes})
	}
	state, ok := t.process.State()
	if device < 0 || device >= len(state.Caches) || !ok {
		return s
	}
	cache := state.Caches[device]
	fragments := cache.Free - cache.Idle
	s.Levels = append(s.Levels, record.Level{Pool: record.CacheIdle.On(device), Bytes: cache.Idle}, record.Level{Pool: record.CacheFragments.On(device), Bytes: fragments})
	s.Fragmented = fragments > reserved/fragmentedDivisor
	return s
}

func (t *Tracker) addBlock(to interval.LiveBytes, pool record.Pool, bytes int64, birth attribution.Birth) {
	to.AddBlock(record.Origin{Pool: pool, Stack: t.process.Stacks.Lookup(birth.Stack)}, bytes, t.process.Intervals.TimeOf(birth.Interval))
}

func (t *Tracker) addTensors(s *State, device int, blocks []caching.Block, births []attribution.Birth) {
	s.Basis, s.Allocated, s.Tensors = record.FromBlocks, 0, make(interval.LiveBytes)
	for i, b := range blocks {
		if b.State == caching.Allocated {
			s.Allocated += b.Size
			t.addBlock(s.Tensors, record.CUDATensor.On(device), b.Size, births[i])
		}
	}
}

// addCache says what keeps the free cache from being used or given back. wanted is the request that has failed, or zero.
func (t *Tracker) addCache(s *State, device int, blocks []caching.Block, births []attribution.Birth, reserved, wanted int64) {
	c := divideCache(blocks, births, reserved-t.unmapped(device), wanted)
	level := func(view record.View, bytes int64) record.Level {
		return record.Level{Pool: view.On(device), Bytes: bytes}
	}
	// What is pinned in an expandable segment goes by pages, which only the kernel's table has.
	if state, _ := t.process.State(); !t.Follower.expandable && !state.MapsPages {
		s.Levels = slices.DeleteFunc(s.Levels, func(l record.Level) bool {
			return l.Pool.View == record.CacheIdle || l.Pool.View == record.CacheFragments
		})
		s.Levels = append(s.Levels, level(record.CacheIdle, c.idle), level(record.CacheFragments, c.fragments))
		s.Fragmented, s.Pins = c.fragments > reserved/fragmentedDivisor, make(interval.LiveBytes)
		for _, pin := range c.pins {
			t.addBlock(s.Pins, record.CacheFragments.On(device), pin.bytes, pin.Birth)
		}
	}
	for _, l := range []record.Level{level(record.CachePrivate, c.private), level(record.CacheWaiting, c.waiting), level(record.CacheFitting, c.fitting)} {
		if l.Bytes > 0 {
			s.Levels = append(s.Levels, l)
		}
	}
}
