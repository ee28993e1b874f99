package python

import (
	"maps"
	"slices"
	"sort"
)

// An order turns indexes into positions, which follow the source: handlers are
// put back where they were written, and an await is one place.
type order struct {
	// shifts are sorted by start. Each holds until the next.
	shifts []shift
	awaits []stretch
}

// A shift says how far the code from an index on is moved.
type shift struct{ start, by int }

func (o order) position(index int) int {
	if i := sort.Search(len(o.awaits), func(i int) bool { return o.awaits[i].end > index }); i < len(o.awaits) {
		index = min(index, o.awaits[i].start)
	}
	if i := sort.Search(len(o.shifts), func(i int) bool { return o.shifts[i].start > index }); i > 0 {
		return index + o.shifts[i-1].by
	}
	return index
}

// order merges the cold code into the rest. The compiler has kept each of the two
// in order, so a handler belongs after what it guards and after earlier handlers.
func (f *flow) order() order {
	homes := f.homes()
	handlers := slices.Sorted(maps.Keys(homes))
	var warm, cold []shift
	home := 0
	for i, handler := range handlers {
		end := f.length
		if i+1 < len(handlers) {
			end = handlers[i+1]
		}
		home = max(home, homes[handler])
		cold = append(cold, shift{handler, home - f.cold})
		warm = append(warm, shift{home, end - f.cold})
	}
	return order{append(warm, cold...), f.awaits}
}

// homes returns, for each handler in the cold code, the index in the rest before
// which it cannot have been written.
func (f *flow) homes() map[int]int {
	if f.cold == f.length {
		return nil
	}
	loopEnds := make(map[int]int)
	for _, j := range f.jumps {
		if j.from < f.cold {
			loopEnds[j.to] = j.from + 1
		}
	}
	homes := map[int]int{f.cold: 0}
	for _, g := range f.guards {
		if g.start >= f.cold || g.handler >= f.length {
			continue
		}
		end := g.end
		if f.asyncEnds[g.handler] {
			// Only the head of the loop is guarded.
			end = max(end, loopEnds[g.start])
		}
		homes[g.handler] = max(homes[g.handler], min(end, f.cold))
	}
	return homes
}
