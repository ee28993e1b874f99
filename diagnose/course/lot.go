package course

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// A Lot is the memory of one stack in one pool.
type Lot struct {
	Birth
	// Stack is nil for the small lots of a phase together. If the Phase is empty too, the
	// lot is what no stack is known for: it was there before the attach, or is not seen block by block.
	Stack *record.Stack
	// Before is its bytes as the first step began, and Changes are in order of column.
	Before  int64
	Changes []Change
	// Blocks are those that were live after the last step.
	Blocks int64
	// MadeBytes and MadeBlocks leave out what was freed too soon to be recorded by stack.
	MadeBytes, MadeBlocks int64
	// Leaks is set if a finding blames its growth, and Estimated if it is drawn from that finding's rate.
	Leaks, Estimated bool
}

// A Change is the net growth of a lot over a column.
type Change struct {
	Column int
	Bytes  int64
}

// Grown returns the growth over all steps.
func (l *Lot) Grown() (bytes int64) {
	for _, c := range l.Changes {
		bytes += c.Bytes
	}
	return bytes
}

// Live returns the bytes after the last step.
func (l *Lot) Live() int64 { return l.Before + l.Grown() }

func (l *Lot) highest() int64 {
	level, highest := l.Before, l.Before
	for _, c := range l.Changes {
		level += c.Bytes
		highest = max(highest, level)
	}
	return highest
}

// change adds to the last column, or to a later one. Column -1 is before the first.
func (l *Lot) change(column int, bytes int64) {
	switch n := len(l.Changes); {
	case column < 0:
		l.Before += bytes
	case n > 0 && l.Changes[n-1].Column == column:
		if l.Changes[n-1].Bytes += bytes; l.Changes[n-1].Bytes == 0 {
			l.Changes = l.Changes[:n-1]
		}
	case bytes != 0:
		l.Changes = append(l.Changes, Change{column, bytes})
	}
}

// addTo adds a lot to some levels, of which the first is that before any column.
func (l *Lot) addTo(levels []int64, sign int64) {
	level, rest := l.Before, l.Changes
	for i := range levels {
		if len(rest) > 0 && rest[0].Column == i-1 {
			level, rest = level+rest[0].Bytes, rest[1:]
		}
		levels[i] += sign * level
	}
}

// setLevels is the reverse of addTo.
func (l *Lot) setLevels(levels []int64) {
	var before int64
	for i, level := range levels {
		l.change(i-1, max(0, level)-before)
		before = max(0, level)
	}
}

func hasLots(pool record.Pool) bool {
	return !pool.Layer.IsView() && pool.Layer != record.CUDACache
}

// books make lots of changes.
type books struct {
	*gauge
	stride, columns int
	lots            []*Lot
	byOrigin        map[record.Origin]*Lot
	// levels are those of each pool before the first column, and after each that is closed.
	levels map[record.Pool][]int64
	closed int
}

func newBooks(s *Subject, columns int, g *gauge) *books {
	count := s.Process.Timeline.Count
	b := &books{gauge: g, stride: 1 + max(0, count-2)/max(columns-1, 1), byOrigin: make(map[record.Origin]*Lot), levels: make(map[record.Pool][]int64)}
	b.columns = b.columnOf(max(count, 1)) + 1
	for _, l := range s.Process.Layers() {
		if hasLots(l.Pool) {
			b.levels[l.Pool] = make([]int64, b.columns+1)
		}
	}
	return b
}

func (b *books) columnOf(step int) int {
	if step <= 1 {
		return step - 1
	}
	return 1 + (step-2)/b.stride
}

// lastStep returns that of a column. With no complete step, the one under way stands in.
func (b *books) lastStep(column int) int {
	return min(1+column*b.stride, max(b.Process.Timeline.Count, 1))
}

// closeUpTo notes the gauge's levels for the columns before one.
func (b *books) closeUpTo(column int) {
	for ; b.closed <= column; b.closed++ {
		for pool, levels := range b.levels {
			levels[b.closed] = b.level(pool)
		}
	}
}

func (b *books) add(m phase.Moment) {
	t := b.Process.Timeline
	if m.Step > max(t.Count, 1) {
		b.closeUpTo(b.columns)
		return
	}
	column := b.columnOf(m.Step)
	b.closeUpTo(column)
	for _, c := range m.Changes {
		if c.Stack == nil || !hasLots(c.Pool) {
			continue
		}
		l := b.byOrigin[c.Origin]
		if l == nil {
			l = &Lot{Birth: Birth{c.Pool, t.PhaseOf(c.Stack)}, Stack: c.Stack}
			b.byOrigin[c.Origin], b.lots = l, append(b.lots, l)
		}
		l.change(column, c.Bytes)
		if l.Blocks += c.Blocks; !m.Start.Before(b.Process.Start) {
			l.MadeBytes, l.MadeBlocks = l.MadeBytes+max(0, c.Bytes), l.MadeBlocks+max(0, c.Blocks)
		}
	}
}

func (b *books) done(changes int) (columns []Column, lots []*Lot) {
	b.closeUpTo(b.columns)
	for i := range b.columns {
		first, last, end := 1, b.lastStep(i), b.Process.End
		if i > 0 {
			first = b.lastStep(i-1) + 1
		}
		if b.Process.Timeline.Count > 0 {
			end = b.Process.Timeline.EndOf(last)
		}
		columns = append(columns, Column{b.name(first), b.name(last), end})
	}

	b.blame()
	for _, pool := range slices.SortedFunc(maps.Keys(b.levels), record.Pool.Compare) {
		for _, l := range b.lots {
			if l.Pool == pool {
				l.addTo(b.levels[pool], -1)
			}
		}
		rest := &Lot{Birth: Birth{Pool: pool}}
		rest.setLevels(b.levels[pool])
		b.lots = append(b.lots, rest)
	}
	lots = slices.DeleteFunc(b.lots, func(l *Lot) bool {
		return !b.Filter.HasPool(l.Pool) || !b.Filter.HasPhase(l.Phase) || l.highest() <= 0 && l.MadeBytes == 0
	})
	if changes > 0 {
		lots = b.thin(lots, changes)
	}
	return columns, lots
}

// thin sums up, for each phase, the lots that there is no room for.
func (b *books) thin(lots []*Lot, room int) (kept []*Lot) {
	// A stack takes as much room as this many changes.
	const stack = 16
	weights := make(map[*Lot]int64)
	for _, l := range lots {
		if weights[l] = l.highest(); l.Leaks {
			weights[l] += 1 << 62
		}
	}
	slices.SortStableFunc(lots, func(a, b *Lot) int { return cmp.Compare(weights[b], weights[a]) })
	sums := make(map[Birth][]int64)
	var births []Birth
	for _, l := range lots {
		if room -= stack + len(l.Changes); weights[l] > 0 && (room >= 0 || l.Phase == "") {
			kept = append(kept, l)
		} else if weights[l] > 0 {
			if sums[l.Birth] == nil {
				sums[l.Birth], births = make([]int64, b.columns+1), append(births, l.Birth)
			}
			l.addTo(sums[l.Birth], 1)
		}
	}
	for _, birth := range births {
		rest := &Lot{Birth: birth}
		rest.setLevels(sums[birth])
		kept = append(kept, rest)
	}
	return kept
}

// A Peak is what a pool held at its highest, or at a failure.
type Peak struct {
	Time   time.Time
	Step   int64
	Pool   record.Pool
	Failed bool
	// Lots have only a level, in Before.
	Lots []*Lot
}

func (s *Subject) peaks() (peaks []Peak) {
	t := s.Process.Timeline
	for _, snapshot := range s.Process.Snapshots {
		if snapshot.Occasion == record.Routinely {
			continue
		}
		for _, level := range snapshot.Levels {
			if !hasLots(level.Pool) || !s.Filter.HasPool(level.Pool) || level.Pool.Layer == record.Heap {
				continue
			}
			peak := Peak{Time: snapshot.Time, Step: s.name(t.StepAt(snapshot.Time)), Pool: level.Pool, Failed: snapshot.Occasion == record.AtFailure}
			rest := &Lot{Birth: Birth{Pool: level.Pool}, Before: level.Bytes}
			for _, k := range snapshot.Stocks {
				if k.Pool == level.Pool && k.Stack != nil {
					peak.Lots = append(peak.Lots, &Lot{Birth: Birth{k.Pool, t.PhaseOf(k.Stack)}, Stack: k.Stack, Before: k.Bytes, Blocks: k.Blocks})
					rest.Before -= k.Bytes
				}
			}
			peak.Lots = slices.DeleteFunc(append(peak.Lots, rest), func(l *Lot) bool { return l.Before <= 0 || !s.Filter.HasPhase(l.Phase) })
			peaks = append(peaks, peak)
		}
	}
	return peaks
}

// Bytes returns the sum of the peak's lots.
func (p *Peak) Bytes() (bytes int64) {
	for _, l := range p.Lots {
		bytes += l.Before
	}
	return bytes
}
