package analysis

import (
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
)

func overhead(p *observed.Process, budget float64) diagnose.Overhead {
	t := p.Timeline
	o := diagnose.Overhead{Budget: budget, InPauses: shareInPauses(t.Steps), GapCount: t.Gaps.Count, GapSteps: t.Gaps.Steps, FirstGap: t.Gaps.First}
	if p.End.After(p.Start) {
		if o.Time = p.Slowdown.Lost; !p.Slowdown.Measured && o.Time < t.Totals.ProbeTime()/2 {
			// The recording is of an older format, or the process ended before it was first governed.
			o.Time = t.Totals.ProbeTime()
		}
		o.Share = min(1, o.Time.Seconds()/p.End.Sub(p.Start).Seconds())
	}
	for _, g := range t.Gaps.Latest {
		o.Gaps = append(o.Gaps, diagnose.Gap{First: t.NameOf(g.First), Last: t.NameOf(g.Last), Start: g.Start, End: g.End, Detail: g.Detail})
	}
	return o
}

// shareInPauses returns the share of time that probes took from the latest steps that were paused throughout.
func shareInPauses(steps []*series.Step) float64 {
	// A live timeline keeps at least so many steps.
	const latest = 500
	var cost, all time.Duration
	for i := max(1, len(steps)-latest); i < len(steps); i++ {
		if observed.EndsPaused(steps[i-1]) && observed.EndsPaused(steps[i]) {
			cost, all = cost+steps[i].ProbeTime(), all+steps[i].End.Sub(steps[i].Start)
		}
	}
	return cost.Seconds() / max(all, time.Second).Seconds()
}
