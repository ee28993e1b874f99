package python

import (
	"cmp"
	"slices"
)

// A guard is a try or with statement whose handler lies at the end of the code.
type guard struct {
	// end is the position after the code that it guards.
	handler, end int
}

// parseExceptionTable decodes co_exceptiontable. handlers is the position at
// which they start. The guards are ordered by handler.
func parseExceptionTable(data []byte, handlers int) (guards []guard) {
	next := func() (value int) {
		for more := true; more && len(data) > 0; data = data[1:] {
			value, more = (value<<6|int(data[0]&63))&(1<<30-1), data[0]&64 != 0
		}
		return value
	}
	ends := make(map[int]int)
	for len(data) > 0 {
		start, size, handler, _ := next(), next(), next(), next()
		// The rest guard other handlers.
		if start < handlers && handler >= handlers {
			ends[handler] = max(ends[handler], min(start+size, handlers))
		}
	}
	for handler, end := range ends {
		guards = append(guards, guard{handler, end})
	}
	slices.SortFunc(guards, func(a, b guard) int { return cmp.Compare(a.handler, b.handler) })
	return guards
}
