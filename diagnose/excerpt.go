package diagnose

import (
	"math"
	"slices"
	"time"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// Steps is a range of them, by the numbers that reports show. The zero value is all.
type Steps struct {
	First, Last int64
	// Limited is set if the range counts.
	Limited bool
}

// NoLastStep leaves a range open at its end.
const NoLastStep = math.MaxInt64

// AnalyzeSteps is [Analyze] as if only some steps had been seen. It leaves out the
// processes that have none of them.
func AnalyzeSteps(recording *record.Recording, rules *phase.Rules, steps Steps) *Report {
	if !steps.Limited {
		return Analyze(recording, rules)
	}
	report := &Report{Job: recording.Job}
	for _, history := range recording.Processes {
		whole := newProcess(history, rules)
		if part := whole.excerpt(steps); part != nil {
			findings := part.Findings()
			borrowHolders(findings, whole.Findings())
			report.Add(*part, findings)
		}
	}
	report.Conclude()
	return report
}

func (p *Process) excerpt(steps Steps) *Process {
	t := p.Timeline
	first, last := 1, t.Count+1
	for first <= last && p.StepNumber(first) < steps.First {
		first++
	}
	for last >= first && p.StepNumber(last) > steps.Last {
		last--
	}
	// Windows of time are no steps of the job's.
	if first > min(last, t.Count) || t.Windows {
		return nil
	}

	h := *p.History
	timeline, intervals := t.Excerpt(p.History, first, last)
	if h.Intervals = intervals; first > 1 {
		h.Process.Start = t.EndOf(first - 1)
	}
	// A failure is seen to after the last sight of its process.
	end := h.Process.End.Add(time.Hour)
	if last <= t.Count {
		end = t.EndOf(last)
		h.Process.End, h.Process.Ending, h.Process.Status = end, record.Detached, 0
	}
	outside := func(at time.Time) bool { return at.Before(h.Process.Start) || at.After(end) }
	h.Readings = slices.DeleteFunc(slices.Clone(h.Readings), func(r record.Reading) bool { return r.Time.After(end) })
	h.SharedFiles = slices.DeleteFunc(slices.Clone(h.SharedFiles), func(f record.SharedFile) bool { return outside(f.Time) })
	h.Searches = slices.DeleteFunc(slices.Clone(h.Searches), func(s record.Search) bool { return outside(s.Time) })
	h.Snapshots = slices.DeleteFunc(slices.Clone(h.Snapshots), func(s record.Snapshot) bool { return outside(s.Time) })
	return processOf(&h, timeline)
}

// borrowHolders names those that a search outside the excerpt has found.
func borrowHolders(findings, whole []Finding) {
	for i := range findings {
		f := &findings[i]
		j := slices.IndexFunc(whole, func(w Finding) bool { return w.HolderNamed() && w.Grows() && w.part().subject() == f.part().subject() })
		if j >= 0 && f.Grows() && !f.HolderNamed() {
			w := &whole[j]
			f.Kind, f.Holder, f.Hold, f.HolderStep, f.Advice = w.Kind, w.Holder, w.Hold, w.HolderStep, w.Advice
		}
	}
}
