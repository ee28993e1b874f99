package forecast

import (
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

// month is the time within which growth must reach a limit to be a problem.
const month = 30 * 24 * time.Hour

// Annotate sets the Forecast of each finding that grows, and the severity of those whose severity depends on it.
func Annotate(a *diagnose.Analysis) {
	leaks := leaksOf(a)
	for _, l := range leaks {
		// A fork's copies end when it has copied all, and a leak that has caused a failure has reached its limit.
		endsByItself := l.Blockless && l.Pool.Layer == record.Python
		if l.BytesPerSecond > 0 && l.Failure.IsZero() && !endsByItself {
			l.Forecast = forecastOf(a, l, leaks)
		}
	}
	for _, l := range leaks {
		if filling, ok := diagnose.FactIn[diagnose.Filling](l.Evidence); ok {
			settleFilling(l.Finding, filling.Left)
		} else if isTooSlow(l, leaks) {
			l.Severity = diagnose.Note
			l.AddEvidence(diagnose.TooSlowToMatter{})
		}
		if hasRunOut(a, l.Finding) {
			l.Forecast = nil
		}
	}
}

// hasRunOut reports whether a leak's process has died for want of the memory that the leak takes.
func hasRunOut(a *diagnose.Analysis, leak *diagnose.Finding) bool {
	return a.Process(leak).Failed() && slices.ContainsFunc(a.Findings, func(f diagnose.Finding) bool {
		fatal := f.Postmortem != nil && !f.Postmortem.Recovered
		return fatal && f.Process == leak.Process && f.Pool.Layer.IsOnDevice() == leak.Pool.Layer.IsOnDevice()
	})
}

// settleFilling makes blocks that are being filled a problem if there is no room for the rest of them. Otherwise they count as full.
func settleFilling(f *diagnose.Finding, left int64) {
	if f.Forecast != nil && f.Forecast.Room < left {
		f.Severity = diagnose.Problem
		return
	}
	f.BytesPerStep, f.BytesPerSecond, f.Forecast = 0, 0, nil
}

// isTooSlow reports whether a leak would take over a month to fill its limit, together with the same line's in other processes.
// Threads, descriptors and shared files run out in other ways.
func isTooSlow(own leak, leaks []leak) bool {
	_, ofThreads := diagnose.FactIn[diagnose.ThreadsRunning](own.Evidence)
	_, nearLimit := diagnose.FactIn[diagnose.NearLimit](own.Evidence)
	if own.Forecast == nil || own.Severity == diagnose.Note || ofThreads || nearLimit || own.Pool.Layer == record.Shm {
		return false
	}
	var bytesPerSecond float64
	for _, l := range leaks {
		if l.Pool.Layer.IsOnDevice() == own.Pool.Layer.IsOnDevice() && diagnose.SamePlace(l.Site, own.Site) {
			bytesPerSecond += l.BytesPerSecond
		}
	}
	return bytesPerSecond*month.Seconds() < float64(own.Forecast.Room)
}

// forecastOf returns the first limit that a leak will fill, as things stood after its process's last step, or nil.
func forecastOf(a *diagnose.Analysis, own leak, leaks []leak) (soonest *diagnose.Forecast) {
	p := own.process
	_, at := p.Observed.InLatestLoop().Steady()
	// A loader's workers of earlier epochs no longer count.
	leaks = slices.DeleteFunc(slices.Clone(leaks), func(l leak) bool {
		return !l.process.Start.Before(at) || !l.process.End.Add(observed.Stale).After(at)
	})
	consider := func(e Exhaustion) {
		e.BytesPerSecond = max(e.BytesPerSecond, own.BytesPerSecond)
		if seconds := e.Seconds(); soonest == nil || seconds < soonest.Seconds {
			steps := seconds * stepsPerSecond(own)
			soonest = &diagnose.Forecast{Scope: e.Scope, Subject: e.Subject, Room: e.Room, Seconds: seconds, Steps: steps}
		}
	}

	all := limitsAt(at, a)
	exhaustion := all.exhaustion
	if own.spills() {
		exhaustion = all.withSpills
	}
	if l := all.endOf(own); l != nil {
		if e, known := exhaustion(l, leaks); known {
			// A forecast with no cgroup to name is for the machine.
			if room, _ := l.room(); l.Scope == record.CgroupScope && (l.Figures[record.Limit] == 0 || room == l.Figures[record.Available]) {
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

// stepsPerSecond returns the pace of the steps since a leak began. The first step, which is slow, is left out.
func stepsPerSecond(l leak) float64 {
	t, from := l.process.Observed.Timeline, max(l.FirstStep-1, 1)
	_, merged := diagnose.FactIn[diagnose.StepsMerged](l.Evidence)
	_, elsewhere := diagnose.FactIn[diagnose.InOtherLoop](l.Evidence)
	elapsed := t.EndOf(t.Count).Sub(t.EndOf(from)).Seconds()
	if merged || elsewhere || elapsed <= 0 {
		return l.BytesPerSecond / float64(l.BytesPerStep)
	}
	return float64(t.Count-from) / elapsed
}
