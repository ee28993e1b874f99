package analysis

import (
	"math"
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/detect"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// Steps is a range of steps, by the numbers that reports show. The zero value is all.
type Steps struct {
	First, Last int64
	// Limited is set if the range counts.
	Limited bool
}

// NoLastStep leaves a range open at its end.
const NoLastStep = math.MaxInt64

// AnalyzeSteps analyses a recording as if only some steps had been seen. It leaves out the
// processes that have none of them.
func AnalyzeSteps(recording *record.Recording, rules *phase.Rules, steps Steps) *diagnose.Analysis {
	b := NewBuilder(recording.Job)
	for _, history := range recording.Processes {
		whole := fromHistory(history, series.Build(rules, history))
		if !steps.Limited {
			b.Add(whole, diagnoseCorrected(whole))
		} else if part := excerpt(whole, steps); part != nil {
			d := diagnoseCorrected(part)
			borrowHolders(d.Findings, detect.Judge(whole).Findings)
			b.Add(part, d)
		}
	}
	return b.Finish()
}

func excerpt(p *observed.Process, steps Steps) *observed.Process {
	t := p.Timeline
	first, last := 1, t.Count+1
	for first <= last && p.StepNumber(first) < steps.First {
		first++
	}
	for last >= first && p.StepNumber(last) > steps.Last {
		last--
	}
	// Windows of time are no steps of the job's.
	if first > min(last, t.Count) || t.NoLoop {
		return nil
	}

	h := *p.History
	timeline, intervals := t.Excerpt(p.History, first, last)
	h.Intervals = intervals
	if first > 1 {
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
	return fromHistory(&h, timeline)
}

// borrowHolders names the holders that a search outside the excerpt has found.
func borrowHolders(findings, whole []diagnose.Finding) {
	for i := range findings {
		f := &findings[i]
		j := slices.IndexFunc(whole, func(w diagnose.Finding) bool { return w.HolderNamed() && w.Grows() && w.Part().Key() == f.Part().Key() })
		if j >= 0 && f.Grows() && !f.HolderNamed() {
			w := &whole[j]
			f.Kind, f.Holders, f.HolderStep, f.Advice = w.Kind, w.Holders, w.HolderStep, w.Advice
		}
	}
}
