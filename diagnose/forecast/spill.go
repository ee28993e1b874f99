package forecast

import "github.com/memphase/memphase/record"

// spills reports whether a leak is of managed memory, which fills its GPU, and then goes on to the host where other memory would fail.
func (l leak) spills() bool {
	return l.process.Observed.Timeline.IsManaged(record.Origin{Pool: l.Pool, Stack: l.Stack})
}

// endOf returns the limit at which a leak fails, or nil.
func (all limits) endOf(l leak) *limit {
	if l.spills() {
		return all.over(l.process, record.Pinned.OnHost())
	}
	return all.over(l.process, l.Pool)
}

// withSpills returns the forecast for a limit of the host's once managed memory has filled the GPUs, unless none spills there.
func (all limits) withSpills(l *limit, leaks []leak) (e Exhaustion, known bool) {
	e, known = all.exhaustion(l, leaks)
	rooms := make(map[*limit]int64)
	e.fill(leaks, func(other leak) bool {
		if !other.spills() || all.endOf(other) != l {
			return false
		}
		// A GPU adds no room if its use is not known, as with one that shares the host's memory.
		gpu := all.over(other.process, other.Pool)
		if rooms[gpu] = 0; gpu != nil {
			if room, known := gpu.room(); known {
				rooms[gpu] = room
			}
		}
		return true
	})
	for _, room := range rooms {
		e.Room += room
	}
	return e, known && len(rooms) > 0
}
