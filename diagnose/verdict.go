package diagnose

import (
	"slices"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// noteworthy is the least that a note is about. Every job has smaller things to remark on.
const noteworthy = 64 << 20

// An inquiry gathers the findings of one process.
type inquiry struct {
	*Process
	sites     sites
	pressures []pressure
	findings  []Finding
	// taken has the subjects of the findings. Memory gets the first kind that fits it.
	taken map[string]bool
}

// Findings returns all that the process alone can show. [Report.Conclude] adds the
// rest, for which this also has the process note what it held at any failures.
func (p *Process) Findings() []Finding {
	p.stakes = p.stakesInFailures()
	q := &inquiry{Process: p, sites: p.sites(), pressures: p.pressures(), taken: make(map[string]bool)}
	growth := slices.Concat(p.leaks(q.sites), q.copiedPages())
	growth = q.withThreads(append(growth, q.earlyLeaks(growth)...))
	for i := range growth {
		q.addTurnover(&growth[i])
		q.suspectCollector(&growth[i])
	}
	for _, f := range mergeCauses(growth) {
		q.weigh(&f, f.Bytes)
		q.add(f)
	}

	q.findFailures()
	q.findGarbage()
	q.findBounded()
	q.findStrays()
	q.findHeld()
	q.findPinnedSpikes()
	q.findSpikes()
	q.findIdleCache()
	q.findKeptHeap()
	q.findCostlyRelease()
	q.findUnexplained()
	for i := range q.findings {
		q.prepareForecast(&q.findings[i])
		q.findings[i].Sketch = q.sketch(&q.findings[i])
	}
	slices.SortStableFunc(q.findings, compareFindings)
	return q.findings
}

// add passes over a finding whose memory has one already.
func (q *inquiry) add(f Finding) {
	if subjects := f.Subjects(); !q.taken[subjects[0]] {
		for _, subject := range subjects {
			q.taken[subject] = true
		}
		q.findings = append(q.findings, f)
	}
}

// isTaken reports whether some memory has a finding.
func (q *inquiry) isTaken(f *Finding) bool {
	return q.taken[f.Subjects()[0]]
}

// remark adds a finding if it is a problem, or large enough for a note.
func (q *inquiry) remark(f Finding) {
	if f.Severity == Problem || f.Bytes >= noteworthy {
		q.add(f)
	}
}

// noteAt starts a finding about the memory born at a stack, which may be nil.
func (p *Process) noteAt(kind Kind, pool record.Pool, stack *record.Stack) Finding {
	f := Finding{Kind: kind, Severity: Note, Confidence: p.certainty(), Process: p.ID, PID: p.PID, Pool: pool, Stack: stack, FirstStep: 1}
	if stack == nil {
		f.Stack = new(record.Stack)
		return f
	}
	f.Phase, f.Native = p.Timeline.PhaseOf(stack), phase.NativeSite(stack)
	f.Site, f.Caller = p.Timeline.Site(stack)
	return f
}

// certainty is [Process.confidence] for what needs no steps.
func (p *Process) certainty(doubts ...bool) Confidence {
	n := flag(p.TotalLost() > 0)
	for _, doubt := range doubts {
		n += flag(doubt)
	}
	return []Confidence{High, Medium, Low}[min(n, 2)]
}

// foremost returns the stack of the site that has grown most after the first step, and its share of all growth.
func foremost(sites []*site, steps int) (stack *record.Stack, share float64) {
	var all, most int64
	for _, s := range sites {
		grown := max(0, s.growth(1, steps).bytes)
		if all += grown; grown > most && s.Stack != nil {
			most, stack = grown, s.Stack
		}
	}
	return stack, float64(most) / float64(max(all, 1))
}

func hostPool(layer record.Layer) record.Pool {
	return record.Pool{Layer: layer, Device: record.NoDevice}
}
