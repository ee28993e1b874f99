package chart

import (
	"cmp"
	"slices"

	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// A StackUsage is the memory of one stack in one pool.
type StackUsage struct {
	Birth
	// Stack is nil for the small usages of a phase together. If the Phase is empty too, the
	// usage is what no stack is known for: it was there before the attach, or is not seen block by block.
	Stack *record.Stack
	// Before is its bytes as the first step began, and Changes are in order of column.
	Before  int64
	Changes []Change
	// Blocks counts the blocks that were live after the last step.
	Blocks int64
	// MadeBytes and MadeBlocks leave out what was freed too soon to be recorded by stack.
	MadeBytes, MadeBlocks int64
	// Blamed is set if a [Blame] accounts for its growth, and Estimated if it is drawn from that finding's figures.
	Blamed, Estimated bool
	// Line is the frame that a finding on it would lead with. It has a nil Function if there is none.
	Line record.Frame
}

// A Change is the net growth of a usage over a column.
type Change struct {
	Column int
	Bytes  int64
}

// Grown returns the growth over all steps.
func (l *StackUsage) Grown() (bytes int64) {
	for _, c := range l.Changes {
		bytes += c.Bytes
	}
	return bytes
}

// Live returns the bytes after the last step.
func (l *StackUsage) Live() int64 { return l.Before + l.Grown() }

// Sum returns the bytes of some usages after the last step.
func Sum(usages []*StackUsage) (bytes int64) {
	for _, l := range usages {
		bytes += l.Live()
	}
	return bytes
}

func (l *StackUsage) highest() int64 {
	level, highest := l.Before, l.Before
	for _, c := range l.Changes {
		level += c.Bytes
		highest = max(highest, level)
	}
	return highest
}

// change adds to the last column, or to a later one. Column -1 is before the first.
func (l *StackUsage) change(column int, bytes int64) {
	switch n := len(l.Changes); {
	case column < 0:
		l.Before += bytes
	case n > 0 && l.Changes[n-1].Column == column:
		l.Changes[n-1].Bytes += bytes
		if l.Changes[n-1].Bytes == 0 {
			l.Changes = l.Changes[:n-1]
		}
	case bytes != 0:
		l.Changes = append(l.Changes, Change{column, bytes})
	}
}

// addTo adds a usage to some levels, of which the first is that before any column.
func (l *StackUsage) addTo(levels []int64, sign int64) {
	level, rest := l.Before, l.Changes
	for i := range levels {
		if len(rest) > 0 && rest[0].Column == i-1 {
			level, rest = level+rest[0].Bytes, rest[1:]
		}
		levels[i] += sign * level
	}
}

// setLevels is the reverse of addTo.
func (l *StackUsage) setLevels(levels []int64) {
	var before int64
	for i, level := range levels {
		l.change(i-1, max(0, level)-before)
		before = max(0, level)
	}
}

func hasStacks(pool record.Pool) bool {
	return !pool.IsView() && pool.Layer != record.CUDACache
}

// A stackTable sums up the changes of each stack by column.
type stackTable struct {
	*sampler
	stride, columns int
	usages          []*StackUsage
	byOrigin        map[record.Origin]*StackUsage
	// levels has each pool's level before the first column, and after each that is closed.
	levels map[record.Pool][]int64
	closed int
}

func newStackTable(s *Subject, columns int, g *sampler) *stackTable {
	count := s.Process.Observed.Timeline.Count
	b := &stackTable{sampler: g, stride: 1 + max(0, count-2)/max(columns-1, 1), byOrigin: make(map[record.Origin]*StackUsage), levels: make(map[record.Pool][]int64)}
	b.columns = b.columnOf(max(count, 1)) + 1
	for _, pool := range g.pools {
		b.levels[pool] = make([]int64, b.columns+1)
	}
	return b
}

func (b *stackTable) columnOf(step int) int {
	if step <= 1 {
		return step - 1
	}
	return 1 + (step-2)/b.stride
}

// lastStep returns the last step of a column. With no complete step, the one under way stands in.
func (b *stackTable) lastStep(column int) int {
	return min(1+column*b.stride, max(b.Process.Observed.Timeline.Count, 1))
}

// closeUpTo notes the sampler's levels for the columns before one.
func (b *stackTable) closeUpTo(column int) {
	for ; b.closed <= column; b.closed++ {
		for pool, levels := range b.levels {
			levels[b.closed] = b.level(pool)
		}
	}
}

func (b *stackTable) add(m series.Moment) {
	t := b.Process.Observed.Timeline
	if m.Step > max(t.Count, 1) {
		b.closeUpTo(b.columns)
		return
	}
	column := b.columnOf(m.Step)
	b.closeUpTo(column)
	for _, c := range m.Changes {
		if c.Stack == nil || !hasStacks(c.Pool) {
			continue
		}
		l := b.byOrigin[c.Origin]
		if l == nil {
			l = &StackUsage{Birth: Birth{c.Pool, t.Stacks.PhaseOf(c.Stack)}, Stack: c.Stack}
			b.byOrigin[c.Origin], b.usages = l, append(b.usages, l)
		}
		l.change(column, c.Bytes)
		l.Blocks += c.Blocks
		if !m.Start.Before(b.Process.Start) {
			l.MadeBytes, l.MadeBlocks = l.MadeBytes+max(0, c.Bytes), l.MadeBlocks+max(0, c.Blocks)
		}
	}
}

func (b *stackTable) done(changes int) (columns []Column, usages []*StackUsage, blames []Blame) {
	b.closeUpTo(b.columns)
	for i := range b.columns {
		first, last, end := 1, b.lastStep(i), b.Process.End
		if i > 0 {
			first = b.lastStep(i-1) + 1
		}
		if b.Process.Observed.Timeline.Count > 0 {
			end = b.Process.Observed.Timeline.EndOf(last)
		}
		columns = append(columns, Column{b.name(first), b.name(last), end})
	}

	blames = b.blame()
	for _, pool := range b.pools {
		b.usages = append(b.usages, b.rest(pool))
	}
	usages = slices.DeleteFunc(b.usages, func(l *StackUsage) bool {
		return !b.Filter.HasPool(l.Pool) || !b.Filter.HasPhase(l.Phase) || l.highest() <= 0 && l.MadeBytes == 0
	})
	if changes > 0 {
		usages = b.thin(usages, changes)
	}
	return columns, usages, blames
}

// rest returns what the usages leave of a pool. An estimate is cut down to the growth that
// the pool has to spare, for a finding may be of bytes that are in no layer.
func (b *stackTable) rest(pool record.Pool) *StackUsage {
	left := b.levels[pool]
	for _, l := range b.usages {
		if l.Pool == pool && !l.Estimated {
			l.addTo(left, -1)
		}
	}
	for _, l := range b.usages {
		if l.Pool != pool || !l.Estimated {
			continue
		}
		levels, lowest := make([]int64, len(left)), max(0, slices.Min(left)-l.Before)
		l.addTo(levels, 1)
		for i := range levels {
			levels[i] = max(0, min(levels[i], left[i]-lowest))
			left[i] -= levels[i]
		}
		l.Before, l.Changes = 0, nil
		l.setLevels(levels)
	}
	rest := &StackUsage{Birth: Birth{Pool: pool}}
	rest.setLevels(left)
	return rest
}

// thin sums up, for each phase, the usages that there is no room for.
func (b *stackTable) thin(usages []*StackUsage, room int) (kept []*StackUsage) {
	// A stack takes as much room as this many changes.
	const stack = 16
	weights := make(map[*StackUsage]int64)
	for _, l := range usages {
		weights[l] = l.highest()
		if l.Blamed {
			weights[l] += 1 << 62
		}
	}
	slices.SortStableFunc(usages, func(a, b *StackUsage) int { return cmp.Compare(weights[b], weights[a]) })
	type kind struct {
		Birth
		blamed bool
	}
	sums := make(map[kind][]int64)
	var kinds []kind
	for _, l := range usages {
		room -= stack + len(l.Changes)
		if k := (kind{l.Birth, l.Blamed}); weights[l] > 0 && (room >= 0 || l.Phase == "") {
			kept = append(kept, l)
		} else if weights[l] > 0 {
			if sums[k] == nil {
				sums[k], kinds = make([]int64, b.columns+1), append(kinds, k)
			}
			l.addTo(sums[k], 1)
		}
	}
	for _, k := range kinds {
		rest := &StackUsage{Birth: k.Birth, Blamed: k.blamed}
		rest.setLevels(sums[k])
		kept = append(kept, rest)
	}
	return kept
}
