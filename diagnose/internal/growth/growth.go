// Package growth says whether a process's memory keeps growing, and where. A [Course] judges each measured
// total. The rest finds the sites that share in that growth: those whose every block was seen,
// those of tensors across gaps, those on the sampled heap, and those in Python's arenas.
package growth

import (
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// A Result is what the tests make of a process. Its readers must not change it.
type Result struct {
	Sites Sites
	// Totals has the host's first. Heap is the course of the heap's small blocks.
	Totals []Total
	Heap   Course
	// Leaks has a finding for each site that keeps growing.
	Leaks []diagnose.Finding
}

// Measure sums up the memory of a process by site, and tests each site.
func Measure(p *observed.Process) Result {
	all := Sites{make(map[record.Layer][]*Site), make(map[record.View][]*Site)}
	for _, s := range sitesOf(p) {
		if s.Pool.IsView() {
			all.Views[s.Pool.View] = append(all.Views[s.Pool.View], s)
		} else {
			all.Layers[s.Pool.Layer] = append(all.Layers[s.Pool.Layer], s)
		}
	}
	host := hostCoursesOf(p)
	totals, findings := totalsOf(p, host), leaks(p, all, host)
	findings = slices.DeleteFunc(findings, func(f diagnose.Finding) bool { return totals[0].contradicts(p, &f) })
	totals[0].limit(findings)
	return Result{all, totals, host.heap, findings}
}

// startUp is how long a guessed loop must have run not to be part of a job's start-up.
const startUp = 2 * time.Second

// TooYoung reports whether what looks like the loop of a running process may
// yet turn out to be part of its start-up.
func TooYoung(p *observed.Process) bool {
	return p.Ending == "" && p.Timeline.Guessed && p.Timeline.Duration < startUp
}

// Judged reports whether enough steps were seen for "no leak" to mean something.
func Judged(p *observed.Process) bool {
	needed := 1 + MinRises
	if p.Timeline.NoLoop {
		needed = 2 + MinWindowRises
	}
	return p.Timeline.Count >= needed && !TooYoung(p)
}

// JudgedSteps leaves out the last window of a process with no loop, as that window may hold the job's clearing up.
func JudgedSteps(p *observed.Process) int {
	if p.Timeline.NoLoop {
		return p.Timeline.Count - 1
	}
	return p.Timeline.Count
}

// Confidence drops a degree for each doubt, and for each that holds for all the steps of the process.
func Confidence(p *observed.Process, doubts ...bool) diagnose.Confidence {
	return diagnose.ConfidenceDespite(append(doubts, p.Timeline.NoLoop, p.TotalLost() > 0 || p.Blurred())...)
}

// A Rise is the lasting growth of one site.
type Rise struct {
	Trend diagnose.Trend
	// After is the step after which the growth began. Bytes and Blocks have been added since.
	After         int
	Bytes, Blocks int64
	// Level is the site's bytes after the last step.
	Level      int64
	PerStep    float64
	Period     int
	Confidence diagnose.Confidence
}

func (t trend) rise(p *observed.Process, doubts ...bool) Rise {
	return Rise{
		Trend: t.describe(p.Timeline), After: t.base.step, Bytes: t.end.Bytes - t.base.Bytes, Blocks: t.end.Blocks - t.base.Blocks,
		Level: t.end.Bytes, PerStep: t.rate(), Period: t.period(), Confidence: Confidence(p, doubts...),
	}
}

// Rising tests a site of a view, which [Measure] does not test, for growth that goes on.
func Rising(p *observed.Process, site Site) (Rise, bool) {
	if TooYoung(p) || site.Stack == nil || !findGrowth(p, &site, JudgedSteps(p)) {
		return Rise{}, false
	}
	return site.trend.rise(p, len(site.trend.rises) < 5, len(site.trend.rises) < 8), true
}

// LevelledOff returns the growth of a site that gained blocks for a while, and has kept at least half of them since.
func LevelledOff(p *observed.Process, s *Site) (Rise, bool) {
	t := s.trend
	if s.Stack == nil || len(t.rises) < MinRises || !t.addsBlocks() || t.continues(rule{}) || 2*t.end.Bytes < t.last().Bytes {
		return Rise{}, false
	}
	return t.rise(p, t.end.step-t.lastPush().step < minUnevenRises), true
}

// Fastest returns the site with a stack that has grown most after the first step, or nil, and its share of all growth.
func Fastest(sites []*Site, steps int) (fastest *Site, share float64) {
	var all, most int64
	for _, s := range sites {
		grown := max(0, s.Growth(1, steps).Bytes)
		all += grown
		if grown > most && s.Stack != nil {
			most, fastest = grown, s
		}
	}
	return fastest, float64(most) / float64(max(all, 1))
}

// Sum returns a site that has the changes of several.
func Sum(sites []*Site) *Site {
	all := new(Site)
	for _, s := range sites {
		all.Changes = series.MergeGrowth(all.Changes, s.Changes)
	}
	return all
}

func oneIf(set bool) int64 {
	if set {
		return 1
	}
	return 0
}
