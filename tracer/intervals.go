package tracer

import (
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/books"
	"github.com/memphase/memphase/tracer/internal/bpf"
)

// An assembler joins what the kernel says of a process's intervals (their
// starts, the sums of their tensors, and single calls) into records.
type assembler struct {
	// pending is ordered by number. The first continues the last that was taken.
	pending []*pendingInterval
	// live is the level of each pool after the last interval taken. For the
	// cache it is all that PyTorch has reserved.
	live      map[record.Pool]int64
	lastStart uint64
}

type pendingInterval struct {
	number  uint32
	start   uint64
	thread  int
	stack   *record.Stack
	tensors []tensorSum
	entries []books.Entry
}

type tensorSum struct {
	record.Origin
	bpf.KernelChange
}

func newAssembler(now uint64) assembler {
	return assembler{pending: []*pendingInterval{{start: now}}, live: make(map[record.Pool]int64)}
}

// after returns the index of the first interval with a higher number. Numbers wrap around.
func (a *assembler) after(number uint32) int {
	return max(1, sort.Search(len(a.pending), func(i int) bool { return int32(a.pending[i].number-number) > 0 }))
}

func (a *assembler) open(number uint32, start uint64, thread int, stack *record.Stack) {
	a.pending = slices.Insert(a.pending, a.after(number), &pendingInterval{number: number, start: start, thread: thread, stack: stack})
}

func (a *assembler) addTensors(number uint32, origin record.Origin, change bpf.KernelChange) {
	interval := a.pending[a.after(number)-1]
	interval.tensors = append(interval.tensors, tensorSum{origin, change})
}

func (a *assembler) addEntry(entry books.Entry) {
	interval := a.pending[a.after(entry.Interval)-1]
	interval.entries = append(interval.entries, entry)
}

// take returns the intervals that began by now. The last is cut short, and the
// next call continues it.
func (a *assembler) take(now uint64, wallTime func(uint64) time.Time) []record.Interval {
	var taken []record.Interval
	n := 0
	for ; n < len(a.pending) && (n == 0 || a.pending[n].start <= now); n++ {
		p := a.pending[n]
		if p.stack == nil && p.tensors == nil && p.entries == nil {
			continue
		}
		// An interval can be backdated, and two threads can race to open one.
		a.lastStart = max(a.lastStart, p.start)
		interval := record.Interval{Start: wallTime(a.lastStart), Thread: p.thread, Stack: p.stack}
		interval.Usage, interval.Changes = a.sum(p)
		taken = append(taken, interval)
	}
	a.pending = append([]*pendingInterval{{number: a.pending[n-1].number, start: now}}, a.pending[n:]...)
	return taken
}

func (a *assembler) sum(p *pendingInterval) ([]record.Usage, []record.Change) {
	usage := make(map[record.Pool]*record.Usage)
	of := func(pool record.Pool) *record.Usage {
		if usage[pool] == nil {
			usage[pool] = &record.Usage{Pool: pool, Peak: a.live[pool], Live: a.live[pool]}
		}
		return usage[pool]
	}

	var changes record.ChangeSet
	for _, t := range p.tensors {
		u := of(t.Pool)
		// What was there before the attach was found, not allocated.
		if t.Stack != nil {
			u.Allocated += t.Allocated
		}
		u.Freed += t.Freed
		u.Live += t.Allocated - t.Freed
		u.Peak = max(u.Peak, t.Peak)
		changes.Add(record.Change{Origin: t.Origin, Bytes: t.Allocated - t.Freed, Blocks: t.Blocks})
		if t.Pool.Layer == record.CUDATensor {
			of(record.Pool{Layer: record.CUDACache, Device: t.Pool.Device})
		}
	}
	for _, e := range p.entries {
		u := of(e.Pool)
		u.Allocated += max(e.Bytes, 0)
		u.Freed += max(-e.Bytes, 0)
		u.Live += e.Bytes
		u.Peak = max(u.Peak, u.Live)
		if e.Pool.Layer != record.CUDACache {
			changes.Add(e.Change)
		}
	}

	var sorted []record.Usage
	for _, pool := range slices.SortedFunc(maps.Keys(usage), record.Pool.Compare) {
		u := *usage[pool]
		a.live[pool] = u.Live
		if pool.Layer == record.CUDACache {
			// Tensors sort first, so their level is up to date. The cache's is known
			// only between intervals.
			u.Live = max(0, u.Live-a.live[record.Pool{Layer: record.CUDATensor, Device: pool.Device}])
			u.Peak = u.Live
		}
		sorted = append(sorted, u)
	}
	return sorted, changes.List()
}

// saw reports whether anything has happened in a layer.
func (a *assembler) saw(layer record.Layer) bool {
	for pool := range a.live {
		if pool.Layer == layer {
			return true
		}
	}
	return false
}

func (a *assembler) holdsTensors() bool {
	for pool, live := range a.live {
		if live != 0 && (pool.Layer == record.CPUTensor || pool.Layer == record.CUDATensor) {
			return true
		}
	}
	return false
}
