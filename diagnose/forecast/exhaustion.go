package forecast

import (
	"cmp"
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// An Exhaustion says when leaks will have filled a limit.
type Exhaustion struct {
	// Subject is the UUID of a GPU, or the path of a cgroup.
	Scope   record.Scope
	Subject string
	Host    string
	// Room is what the leaks can still take.
	Room int64
	// BytesPerSecond sums the leaks of all the Processes.
	BytesPerSecond float64
	Processes      []diagnose.AnalyzedProcess
}

// Seconds returns the time that is left. A slow leak's would overflow a time.Duration.
func (e *Exhaustion) Seconds() float64 {
	return float64(e.Room) / e.BytesPerSecond
}

// A leak is a finding that grows, and its process.
type leak struct {
	*diagnose.Finding
	process diagnose.AnalyzedProcess
}

func leaksOf(analyses ...*diagnose.Analysis) (leaks []leak) {
	for _, a := range analyses {
		for i := range a.Findings {
			if f := &a.Findings[i]; f.Grows() {
				leaks = append(leaks, leak{f, a.Of(a.Process(f))})
			}
		}
	}
	return leaks
}

// fill adds the leaks that go into the limit.
func (e *Exhaustion) fill(leaks []leak, into func(leak) bool) {
	for _, l := range leaks {
		if !into(l) {
			continue
		}
		e.BytesPerSecond += l.BytesPerSecond
		if !slices.Contains(e.Processes, l.process) {
			e.Processes = append(e.Processes, l.process)
		}
	}
}

// exhaustion returns the forecast for one of the limits, unless its room is not known. It leaves out managed memory.
func (all limits) exhaustion(l *limit, leaks []leak) (e Exhaustion, known bool) {
	e = Exhaustion{Scope: l.Scope, Subject: l.Subject, Host: l.host}
	e.Room, known = l.room()
	e.fill(leaks, func(other leak) bool { return all.over(other.process, other.Pool) == l && !other.spills() })
	return e, known
}

// Exhaustions has one for each known limit that running processes leak towards,
// soonest first. Jobs share GPUs and cgroups, so it takes the analyses of all the jobs on a node.
func Exhaustions(analyses ...*diagnose.Analysis) (found []Exhaustion) {
	leaks := slices.DeleteFunc(leaksOf(analyses...), func(l leak) bool { return l.process.Ending != "" && l.process.Ending != record.Detached })
	if len(leaks) == 0 {
		return nil
	}
	all := limitsAt(time.Time{}, analyses...)
	for _, l := range all {
		e, known := all.exhaustion(l, leaks)
		if spilled, ok := all.withSpills(l, leaks); ok && (e.BytesPerSecond <= 0 || spilled.Seconds() < e.Seconds()) {
			e = spilled
		}
		if !known || e.BytesPerSecond <= 0 {
			continue
		}
		// Each process that leaks tensors first fills its own spare cache.
		for _, p := range e.Processes {
			if i := slices.IndexFunc(leaks, func(k leak) bool {
				return k.process == p && k.Pool.Layer == record.CUDATensor && all.over(p, k.Pool) == l
			}); i >= 0 {
				e.Room += p.Observed.SpareCache(leaks[i].Pool)
			}
		}
		found = append(found, e)
	}
	slices.SortFunc(found, func(a, b Exhaustion) int {
		return cmp.Or(cmp.Compare(a.Seconds(), b.Seconds()), cmp.Compare(a.Host, b.Host), cmp.Compare(a.Subject, b.Subject))
	})
	return found
}
