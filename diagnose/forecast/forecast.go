package forecast

import (
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

// Annotate sets the BytesPerSecond and the Forecast of each finding that grows.
func Annotate(a *diagnose.Analysis) {
	leaks := leaksOf(a)
	for _, l := range leaks {
		l.BytesPerSecond = bytesPerSecond(l)
	}
	for _, l := range leaks {
		// A fork's copies end when it has copied all, and a leak that has caused a failure has reached its limit.
		endsByItself := l.Blockless && l.Pool.Layer == record.Python
		if l.BytesPerSecond > 0 && l.Failure.IsZero() && !endsByItself {
			l.Forecast = forecastOf(a, l, leaks)
		}
	}
}

// bytesPerSecond returns the rate of a leak, at the pace of the steps since it
// began. The first step, which is slow, is left out.
func bytesPerSecond(l leak) float64 {
	t, from := l.process.Observed.Timeline, max(l.FirstStep-1, 1)
	if from >= t.Count || !t.EndOf(t.Count).After(t.EndOf(from)) {
		return 0
	}
	return float64(l.BytesPerStep) * float64(t.Count-from) / t.EndOf(t.Count).Sub(t.EndOf(from)).Seconds()
}

// forecastOf returns the first limit that a leak will fill, as things stood after its process's last step, or nil.
func forecastOf(a *diagnose.Analysis, own leak, leaks []leak) (soonest *diagnose.Forecast) {
	p := own.process
	_, at := p.Observed.Steady()
	// A loader's workers of earlier epochs no longer count.
	leaks = slices.DeleteFunc(slices.Clone(leaks), func(l leak) bool {
		return !l.process.Start.Before(at) || !l.process.End.Add(observed.Stale).After(at)
	})
	consider := func(e Exhaustion) {
		e.BytesPerSecond = max(e.BytesPerSecond, own.BytesPerSecond)
		if seconds := e.Seconds(); soonest == nil || seconds < soonest.Seconds {
			steps := seconds * own.BytesPerSecond / float64(own.BytesPerStep)
			soonest = &diagnose.Forecast{Scope: e.Scope, Subject: e.Subject, Room: e.Room, Seconds: seconds, Steps: steps}
		}
	}

	all := limitsAt(at, a)
	if l := all.over(p, own.Pool); l != nil {
		if e, known := all.exhaustion(l, leaks); known {
			// A forecast with no cgroup to name is for the machine.
			if l.Scope == record.CgroupScope && (l.Figures[record.Limit] == 0 || e.Room == l.Figures[record.Available]) {
				e.Subject = ""
			}
			e.Room += own.SpareCache
			consider(e)
		}
	}
	if scans := p.Observed.Readings.Scans(); own.Pool.Layer == record.Shm && scans != nil {
		if figures := scans.At(at).Figures; figures[record.ShmLimit] > 0 {
			e := Exhaustion{Scope: record.ShmScope, Subject: "/dev/shm", Room: figures[record.ShmLimit] - figures[record.ShmUsed]}
			e.fill(leaks, func(other leak) bool { return other.Pool == own.Pool })
			consider(e)
		}
	}
	return soonest
}
