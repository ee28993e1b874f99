package interval

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

// A Cutoff is the moment of a snapshot. Tensor counters have no timestamp, so they are
// cut by failure epoch; events are cut by time.
type Cutoff struct {
	Time uint64
	// Epoch is the first after the cutoff, or zero if no epoch ended then.
	Epoch uint32
}

// LiveAt returns the live bytes and the process's stack at a cutoff. No later interval may have been taken yet.
func (a *Assembler) LiveAt(when Cutoff) (all LiveBytes, at *record.Stack) {
	all, at = maps.Clone(a.byOrigin), a.seenAt
	for i, p := range a.pending {
		if i > 0 && p.start > when.Time {
			break
		}
		at = cmp.Or(p.stack, at)
		for _, t := range p.tensors {
			if when.Epoch == 0 || int32(t.epoch-when.Epoch) < 0 {
				all.add(t.movement(), p.inside(), at)
			}
		}
		for _, attribution := range p.attributions {
			for _, m := range attribution.movements() {
				all.add(m, attribution.born, nil)
			}
		}
		for _, e := range p.entries {
			if e.Time <= when.Time {
				all.add(entryMovement(&e), e.Time, at)
			}
		}
	}
	return all, at
}

// Wall returns the time of day at a time of the kernel's.
func (a *Assembler) Wall(kernelTime uint64) time.Time { return a.clock.Wall(kernelTime) }

// A peak is the highest that a pool has been, or nearly.
type peak struct {
	bytes int64
	time  uint64
	stack *record.Stack
	// byOrigin is nil once the snapshot of the peak has been taken.
	byOrigin LiveBytes
	// listed is set if the origins are from the allocator's blocks, in a pause.
	listed bool
	// unseen is the part that has no stack.
	unseen int64
}

// notePeak is called before an interval's changes have reached the live bytes.
func (a *Assembler) notePeak(p *pendingInterval, u *record.Usage) {
	// A snapshot is not worth taking of a small pool, nor for a rise of less than a fiftieth.
	const least, riseDivisor, sameDivisor = 4 << 20, 50, 200
	layer, highest := u.Pool.Layer, a.peaks[u.Pool].bytes
	if u.Pool.IsView() || layer == record.CUDACache || layer == record.Mmap || layer == record.Python || u.Peak < least {
		return
	}
	// A peak in the step that an attach lands in lacks stacks, which the next step's has.
	noStack := record.Origin{Pool: u.Pool}
	clearer := u.Peak >= highest-highest/sameDivisor && a.byOrigin[noStack].bytes < a.peaks[u.Pool].unseen-highest/riseDivisor
	if u.Peak <= highest+highest/riseDivisor && !clearer {
		return
	}
	top := peak{bytes: u.Peak, time: p.inside(), byOrigin: maps.Clone(a.byOrigin)}
	maps.DeleteFunc(top.byOrigin, func(o record.Origin, _ live) bool { return o.Pool != u.Pool })
	for _, t := range p.tensors {
		if t.Pool != u.Pool {
			continue
		}
		m := t.movement()
		// Sums that have moved since the peak have kept what they were then.
		if t.HighWater >= u.Peak {
			m.Bytes, m.Blocks = t.BytesAtHighWater, t.BlocksAtHighWater
		}
		if t.Peak == u.Peak && top.stack == nil {
			top.stack = t.Stack
		}
		top.byOrigin.add(m, p.inside(), a.seenAt)
	}
	level := a.levels[u.Pool]
	for _, e := range p.entries {
		if e.Pool == u.Pool && level < u.Peak {
			level, top.time, top.stack = level+e.Bytes, e.Time, e.Stack
			top.byOrigin.add(entryMovement(&e), e.Time, a.seenAt)
		}
	}
	top.unseen = top.byOrigin[noStack].bytes
	a.peaks[u.Pool] = top
}

// AddListedPeak takes the blocks of a pool at a moment of a pause, if they come to a new high.
func (a *Assembler) AddListedPeak(pool record.Pool, time uint64, stack *record.Stack, byOrigin LiveBytes) {
	if bytes := byOrigin.Sum(pool); bytes > a.peaks[pool].bytes {
		a.peaks[pool] = peak{bytes: bytes, time: time, stack: stack, byOrigin: byOrigin, listed: true, unseen: byOrigin[record.Origin{Pool: pool}].bytes}
	}
}

// TakePeaks returns the snapshots of the peaks that are new.
func (a *Assembler) TakePeaks() (snapshots []record.Snapshot) {
	for _, pool := range slices.SortedFunc(maps.Keys(a.peaks), record.Pool.Compare) {
		if top := a.peaks[pool]; top.byOrigin != nil {
			s := record.Snapshot{
				Time: a.clock.Wall(top.time), Trigger: record.AtPeak, Pool: pool, Stack: top.stack,
				Levels: []record.Level{{Pool: pool, Bytes: top.bytes}}, ByOrigin: top.byOrigin.List(MostOrigins, a.clock),
			}
			if top.listed {
				s.Detail, s.Basis = record.Paused, record.FromBlocks
			}
			snapshots = append(snapshots, s)
			a.peaks[pool] = peak{bytes: top.bytes, unseen: top.unseen}
		}
	}
	return snapshots
}

// RoutineSnapshot returns a snapshot if one is due. They grow rarer as a process ages, from its start on.
func (a *Assembler) RoutineSnapshot(start time.Time, now uint64) []record.Snapshot {
	const least, most, ageDivisor = time.Second, 5 * time.Minute, 8
	at := a.clock.Wall(now)
	if at.Sub(cmp.Or(a.snapshotAt, start)) < min(max(at.Sub(start)/ageDivisor, least), most) {
		return nil
	}
	a.snapshotAt = at
	return []record.Snapshot{{
		Time: at, Trigger: record.OnSchedule, Pool: record.Pool{Device: record.NoDevice}, Stack: a.seenAt,
		Levels: a.byOrigin.Levels(), ByOrigin: a.byOrigin.List(RoutineOrigins, a.clock),
	}}
}
