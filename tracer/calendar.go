package tracer

import "sort"

// A calendar knows when a process's intervals began: the older, the more roughly.
type calendar []calendarMark

type calendarMark struct {
	interval uint32
	start    uint64
}

func (c *calendar) add(interval uint32, start uint64) {
	const most, precision = 2048, 32
	marks := *c
	// Two threads can race to open intervals.
	if n := len(marks); n > 0 && (int32(interval-marks[n-1].interval) <= 0 || start < marks[n-1].start) {
		return
	}
	if len(marks) == most {
		kept := marks[:1]
		for _, m := range marks[1:] {
			if m.start-kept[len(kept)-1].start > (start-m.start)/precision {
				kept = append(kept, m)
			}
		}
		marks = kept
	}
	*c = append(marks, calendarMark{interval, start})
}

// bounds returns two times between which an interval lay.
func (c calendar) bounds(interval uint32, now uint64) (after, before uint64) {
	next := sort.Search(len(c), func(i int) bool { return int32(c[i].interval-interval) > 0 })
	if before = now; next < len(c) {
		before = c[next].start
	}
	if next > 0 {
		after = c[next-1].start
	}
	return after, before
}
