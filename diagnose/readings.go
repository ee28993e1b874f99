package diagnose

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/memphase/memphase/record"
)

// Readings hold those of one process, by what they measure. The zero value is empty.
type Readings struct {
	series map[measure]series
}

type measure struct {
	scope   record.Scope
	subject string
	device  int
}

// A series is in order of time, and never empty.
type series []record.Reading

// Add adds later readings.
func (r *Readings) Add(readings ...record.Reading) {
	for _, reading := range readings {
		if r.series == nil {
			r.series = make(map[measure]series)
		}
		m := measure{reading.Scope, reading.Subject, reading.Device}
		r.series[m] = append(r.series[m], reading)
	}
}

// Thin bounds what is kept, by dropping every other one of the older readings.
func (r *Readings) Thin() {
	const most, recent = 512, 128
	for m, s := range r.series {
		if len(s) > most {
			var kept series
			for i := 0; i < len(s)-recent; i += 2 {
				kept = append(kept, s[i])
			}
			r.series[m] = append(kept, s[len(s)-recent:]...)
		}
	}
}

// of returns the series of a scope, in a fixed order.
func (r *Readings) of(scope record.Scope) (found []series) {
	for _, m := range slices.SortedFunc(maps.Keys(r.series), func(a, b measure) int {
		return cmp.Or(cmp.Compare(a.device, b.device), cmp.Compare(a.subject, b.subject))
	}) {
		if m.scope == scope {
			found = append(found, r.series[m])
		}
	}
	return found
}

func (r *Readings) host() series {
	return r.series[measure{record.HostScope, "", record.NoDevice}]
}

// after returns the index of the first reading that is later than a time.
func (s series) after(at time.Time) int {
	return sort.Search(len(s), func(i int) bool { return s[i].Time.After(at) })
}

func (s series) between(from, to time.Time) series {
	first := s.after(from)
	return s[first:max(first, s.after(to))]
}

// ends returns the readings to compare for a stretch of time: its first and last,
// or twice the nearest to its end. It passes over blurred ones where it can.
func (s series) ends(from, to time.Time) (first, last *record.Reading) {
	within := s.between(from, to)
	if len(within) == 0 {
		i := s.after(to)
		if i == len(s) || i > 0 && to.Sub(s[i-1].Time) < s[i].Time.Sub(to) {
			i--
		}
		return &s[i], &s[i]
	}
	const reach = 3
	i, j := 0, len(within)-1
	for k := min(reach, j/4); k >= 0; k-- {
		if within[k].Note == "" {
			i = k
		}
		if back := len(within) - 1 - k; within[back].Note == "" && to.Sub(within[back].Time) < stale {
			j = back
		}
	}
	return &within[i], &within[j]
}
