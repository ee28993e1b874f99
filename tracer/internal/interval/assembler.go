// Package interval assembles the intervals of a process from the kernel's events and sums. It keeps the
// live bytes of each origin as it goes, from which it makes the snapshots of peaks and failures.
package interval

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/kernel"
)

// An Assembler joins what the kernel says of one process's intervals (their
// starts, the sums of their tensors, and single calls) into records.
type Assembler struct {
	// Keeps is looked at as a pause begins.
	Keeps KeptStacks

	clock kernel.Clock
	began uint64
	// pending is ordered by number. The first continues the last that was taken.
	pending   []*pendingInterval
	lastStart uint64
	starts    startTimes
	readings  levelReader
	// details are the changes of detail that no interval has yet, in order.
	details []detailChange

	// The rest is as of the end of the last interval that was taken.

	// levels has the bytes in each pool. For the cache it is all that PyTorch has reserved.
	levels   map[record.Pool]int64
	probing  record.Probing
	byOrigin LiveBytes
	peaks    map[record.Pool]peak
	// seenAt is the latest stack.
	seenAt *record.Stack
	// snapshotAt is the time of the last routine snapshot.
	snapshotAt time.Time
}

// KeptStacks says which tensors keep their stacks in a pause, as lists of the live ones will tell when they die.
type KeptStacks struct{ OnGPUs, OnHost bool }

// NewAssembler returns the assembler of a process whose record starts now.
func NewAssembler(clock kernel.Clock, now uint64) *Assembler {
	return &Assembler{
		clock: clock, began: now, pending: []*pendingInterval{{start: now}},
		levels: make(map[record.Pool]int64), byOrigin: make(LiveBytes), peaks: make(map[record.Pool]peak),
	}
}

type pendingInterval struct {
	number     uint32
	start      uint64
	thread     int
	stack      *record.Stack
	cause      record.Cause
	stepNumber int64
	tensors    []tensorSum
	entries    []alloctable.Entry
	calls      []record.Call
	// attributions move CUDA tensors between the origins that have a stack and the one that has none.
	attributions []attribution
	// levels are the bytes at its end, in pools that are only ever read.
	levels []level
	// probes is what was read of the probes at its end, if it has ended.
	probes *probeReading
	// details are the degrees of detail that began in it, in order.
	details []record.Detail
}

// An attribution is a change to an origin that leaves its pool's level as it is.
type attribution struct {
	record.Change
	born uint64
}

// movements returns the change, and the opposite one to the pool's memory without a stack.
func (a *attribution) movements() [2]movement {
	opposite := record.Change{Origin: record.Origin{Pool: a.Pool}, Bytes: -a.Bytes}
	return [2]movement{{Change: a.Change, born: max(a.Blocks, 0)}, {Change: opposite}}
}

type detailChange struct {
	alloctable.Moment
	to record.Detail
}

// inside dates what happened in the interval. Its very start may be the end of the step before.
func (p *pendingInterval) inside() uint64 { return p.start + 1 }

// A tensorSum is an entry of the kernel's table of changes.
type tensorSum struct {
	record.Origin
	bpf.KernelChange
	epoch uint32
	// thinned is set if the stack is nil only because it was not looked at.
	thinned bool
}

// after returns the index of the first interval with a higher number. Numbers wrap around.
func (a *Assembler) after(number uint32) int {
	return max(1, sort.Search(len(a.pending), func(i int) bool { return int32(a.pending[i].number-number) > 0 }))
}

// at returns the interval with a number, or else the nearest that is left.
func (a *Assembler) at(number uint32) *pendingInterval {
	return a.pending[a.after(number)-1]
}

var causes = map[bpf.KernelTrigger]record.Cause{
	bpf.KernelTriggerSAMPLE: record.ByTimer, bpf.KernelTriggerSLEPT: record.BySleep, bpf.KernelTriggerSTEP: record.ByStep,
	bpf.KernelTriggerDISPATCH: record.ByDispatch,
}

// Open starts the interval of an event, whose stack is given, and notes the levels at which the one before has ended.
func (a *Assembler) Open(event *bpf.KernelIntervalEvent, stack *record.Stack) {
	h := &event.Header
	ended := a.at(h.Interval - 1)
	ended.levels, ended.probes = a.readings.read(event), &probeReading{int64(event.HeapPeriod), time.Duration(event.Cost)}
	opened := &pendingInterval{number: h.Interval, start: h.Time, thread: int(h.Thread), stack: stack, cause: causes[bpf.KernelTrigger(event.Trigger)]}
	if opened.cause == record.ByStep {
		if number, err := strconv.ParseInt(bpf.String(event.Number[:]), 10, 64); err == nil {
			opened.cause, opened.stepNumber = record.ByNumberedStep, number
		}
	}
	a.pending = slices.Insert(a.pending, a.after(opened.number), opened)
	a.starts.add(h.Interval, h.Time)
}

// Bounds returns two times between which an interval lay. An interval that is still open ends by now.
func (a *Assembler) Bounds(interval uint32, now uint64) (after, before uint64) {
	return a.starts.bounds(interval, now)
}

// TimeOf returns a time at the start of an interval, or somewhat earlier for an old one.
func (a *Assembler) TimeOf(interval uint32) uint64 {
	after, _ := a.starts.bounds(interval, 0)
	return max(after, a.began) + 1
}

// Attribute gives an origin some CUDA tensors that had no stack, or takes them from it, in the interval with a number.
func (a *Assembler) Attribute(number uint32, change record.Change, bornIn uint32) {
	if interval := a.at(number); change.Stack != nil {
		interval.attributions = append(interval.attributions, attribution{change, a.TimeOf(bornIn)})
	}
}

// AddChange adds an entry of the kernel's table of changes, whose stack is given.
func (a *Assembler) AddChange(key bpf.KernelChangeKey, change bpf.KernelChange, stack *record.Stack) {
	origin := record.Origin{Pool: kernel.PoolOf(key.Pool), Stack: stack}
	interval := a.at(key.Interval)
	interval.tensors = append(interval.tensors, tensorSum{origin, change, key.Epoch, key.Stack == uint32(bpf.KernelSpecialStackSTACK_THINNED)})
}

// AddEntry adds a change that comes from the allocation table.
func (a *Assembler) AddEntry(entry alloctable.Entry) {
	interval := a.at(entry.Interval)
	interval.entries = append(interval.entries, entry)
}

// AddDetail notes that tensors are watched in another detail from a moment on.
func (a *Assembler) AddDetail(at alloctable.Moment, detail record.Detail) {
	a.details = append(a.details, detailChange{at, detail})
}

// AddCall counts a call into a driver in the interval with a number.
func (a *Assembler) AddCall(number uint32, call record.Call) {
	interval := a.at(number)
	interval.calls = record.AddCalls(interval.calls, call)
}

// Take returns the intervals that began by now. The last is cut short, and the
// next call continues it.
func (a *Assembler) Take(now uint64) []record.Interval {
	for len(a.details) > 0 && a.details[0].Time <= now {
		interval := a.at(a.details[0].Interval)
		interval.details, a.details = append(interval.details, a.details[0].to), a.details[1:]
	}
	var taken []record.Interval
	n := 0
	for ; n < len(a.pending) && (n == 0 || a.pending[n].start <= now); n++ {
		p := a.pending[n]
		a.seenAt = cmp.Or(p.stack, a.seenAt)
		probing := a.moveGauges(p)
		usage, changes := a.summarize(p, probing.Detail)
		if p.stack == nil && usage == nil && len(changes) == 0 && p.calls == nil && probing == (record.Probing{}) {
			continue
		}
		// An interval can be backdated, and two threads can race to open one.
		a.lastStart = max(a.lastStart, p.start)
		taken = append(taken, record.Interval{
			Start: a.clock.Wall(a.lastStart), Thread: p.thread, Stack: p.stack, Cause: p.cause, StepNumber: p.stepNumber,
			Usage: usage, Changes: changes, Calls: p.calls, Probing: probing,
		})
	}
	a.pending = append([]*pendingInterval{{number: a.pending[n-1].number, start: now}}, a.pending[n:]...)
	return taken
}

// moveGauges applies an interval to the gauges, and returns how they moved in it.
func (a *Assembler) moveGauges(p *pendingInterval) (moved record.Probing) {
	detail := a.probing.Detail.Last
	for _, next := range p.details {
		moved.Detail.Extend(record.Move(detail, next))
		detail = next
	}
	if p.probes != nil {
		moved.HeapPeriod = record.Move(a.probing.HeapPeriod.Last, p.probes.heapPeriod)
		if before := a.probing.Time.Last; p.probes.time >= before+costStep {
			moved.Time = record.Move(before, p.probes.time)
		}
	}
	a.probing.Extend(moved)
	return moved
}

// summarize applies an interval to the levels, the live bytes and the peaks, and returns what its record says.
func (a *Assembler) summarize(p *pendingInterval, detail record.Gauge[record.Detail]) ([]record.Usage, []record.Change) {
	usage := make(map[record.Pool]*record.Usage)
	of := func(pool record.Pool) *record.Usage {
		if usage[pool] == nil {
			usage[pool] = &record.Usage{Pool: pool, Peak: a.levels[pool], Live: a.levels[pool]}
		}
		return usage[pool]
	}

	var changes record.ChangeSet
	collect := func(origin record.Origin, bytes int64) {
		origin.Pool = origin.Pool.Collected()
		changes.Add(record.Change{Origin: origin, Bytes: bytes})
	}
	for _, t := range p.tensors {
		u := of(t.Pool)
		// What was there before the attach was found, not allocated.
		if t.Stack != nil || t.thinned {
			u.Allocated += t.Allocated
		}
		u.Freed += t.Freed
		u.Live += t.Allocated - t.Freed
		u.Peak = max(u.Peak, t.Peak)
		changes.Add(t.movement().Change)
		if t.Collected > 0 {
			collect(t.Origin, t.Collected)
		}
		if t.Pool.Layer == record.CUDATensor {
			of(record.Pool{Layer: record.CUDACache, Device: t.Pool.Device})
		}
	}
	move := func(pool record.Pool, bytes int64) {
		u := of(pool)
		u.Allocated += max(bytes, 0)
		u.Freed += max(-bytes, 0)
		u.Live += bytes
		u.Peak = max(u.Peak, u.Live)
	}
	for _, e := range p.entries {
		move(e.Pool, e.Bytes)
		if e.Pool.Layer != record.CUDACache && e.Pool.View != record.Unmapped && e.Pool.View != record.EarlierPeak {
			changes.Add(e.Change)
		}
		if e.Collected && e.Bytes < 0 {
			collect(e.Origin, -e.Bytes)
		}
	}
	for _, u := range usage {
		// The peak of a pause is a reading of the counters, which says nothing of origins.
		if u.Pool.Layer != record.CUDATensor || max(detail.Peak, a.probing.Detail.Last) != record.Paused {
			a.notePeak(p, u)
		}
	}
	for _, t := range p.tensors {
		a.byOrigin.add(t.movement(), p.inside(), a.seenAt)
	}
	for _, e := range p.entries {
		a.byOrigin.add(entryMovement(&e), e.Time, a.seenAt)
	}
	for _, attribution := range p.attributions {
		for _, m := range attribution.movements() {
			changes.Add(m.Change)
			a.byOrigin.add(m, attribution.born, nil)
		}
	}
	if a.pausesIn(p, detail) {
		changes.Add(a.byOrigin.forgetTensors(p.inside(), a.Keeps)...)
		if onHost := (record.Pool{Layer: record.CPUTensor, Device: record.NoDevice}); !a.Keeps.OnHost && (a.levels[onHost] != 0 || usage[onHost] != nil) {
			of(onHost).Live = 0
		}
	}
	for _, l := range p.levels {
		switch before, known := a.levels[l.pool]; {
		case l.bytes == before:
		case !known:
			// The first level was found, not reached.
			usage[l.pool] = &record.Usage{Pool: l.pool, Peak: l.bytes, Live: l.bytes}
		default:
			move(l.pool, l.bytes-before)
		}
	}

	var sorted []record.Usage
	for _, pool := range slices.SortedFunc(maps.Keys(usage), record.Pool.Compare) {
		u := *usage[pool]
		a.levels[pool] = u.Live
		if pool.Layer == record.CUDACache {
			// Tensors sort first, so their level is up to date. The cache's is known
			// only between intervals.
			u.Live = max(0, u.Live-a.levels[record.Pool{Layer: record.CUDATensor, Device: pool.Device}])
			u.Peak = u.Live
		}
		sorted = append(sorted, u)
	}
	return sorted, changes.List()
}

// pausesIn reports whether a pause begins in an interval, or a probe that was under way has run on into it.
func (a *Assembler) pausesIn(p *pendingInterval, detail record.Gauge[record.Detail]) bool {
	if detail.Moved() {
		return detail.Rise > 0 && detail.Peak == record.Paused
	}
	return p.tensors != nil && a.probing.Detail.Last == record.Paused
}

// Level returns the bytes in a pool at the end of the last interval that was taken.
func (a *Assembler) Level(pool record.Pool) int64 { return a.levels[pool] }

// Saw reports whether anything has happened in a layer.
func (a *Assembler) Saw(layer record.Layer) bool {
	for pool := range a.levels {
		if pool.Layer == layer {
			return true
		}
	}
	return false
}

// FillsTables reports whether the kernel's tables of blocks and segments may hold any of the process's.
func (a *Assembler) FillsTables() bool {
	return a.Saw(record.CUDATensor) || a.levels[record.Pool{Layer: record.CPUTensor, Device: record.NoDevice}] != 0
}
