package diagnose

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// Overhead says what tracing has cost a process, and what was given up to keep that low.
type Overhead struct {
	// Time is what the probes took from its busiest thread. It is zero if that was not measured.
	Time time.Duration
	// Share is that, of the time for which it was traced.
	Share float64
	// Budget is what it was to keep to, or zero. InPauses is the share in the latest steps that were paused.
	Budget, InPauses float64
	// Gaps are the latest of GapCount, which took GapSteps in all.
	Gaps               []Gap
	GapCount, GapSteps int
	// FirstGap is the step in which the first began, as the timeline counts, or zero.
	FirstGap int
}

// A Gap is a [phase.Gap] with the job's own numbers for its steps.
type Gap struct {
	First, Last int64
	Start, End  time.Time
	Detail      record.Detail
}

func (p *Process) overhead(budget float64) Overhead {
	t := p.Timeline
	o := Overhead{Budget: budget, InPauses: p.shareInPauses(), GapCount: t.Watch.GapCount, GapSteps: t.Watch.GapSteps, FirstGap: t.Watch.FirstGap}
	for _, u := range t.Layers() {
		if u.Pool.Layer == record.ProbeTime && p.End.After(p.Start) {
			o.Time = time.Duration(u.Allocated)
			// A trap's price is an estimate, and too high in a loop that does nothing else.
			o.Share = min(1, o.Time.Seconds()/p.End.Sub(p.Start).Seconds())
		}
	}
	for _, g := range t.Watch.Gaps {
		o.Gaps = append(o.Gaps, Gap{t.NameOf(g.First), t.NameOf(g.Last), g.Start, g.End, g.Detail})
	}
	return o
}

func (p *Process) shareInPauses() float64 {
	const latest = 500
	var cost, all time.Duration
	steps := p.Timeline.Steps
	for i := max(1, len(steps)-latest); i < len(steps); i++ {
		if endsPaused(steps[i-1]) && endsPaused(steps[i]) {
			cost, all = cost+steps[i].ProbeTime(), all+steps[i].End.Sub(steps[i].Start)
		}
	}
	return cost.Seconds() / max(all, time.Second).Seconds()
}

func endsPaused(step *phase.Step) bool {
	return step.Level(record.TensorDetail, record.NoDevice) == int64(record.Paused)
}

// Paused reports whether the process's tensors were not being watched as its last step ended.
func (p *Process) Paused() bool {
	n := len(p.Timeline.Steps)
	return n > 0 && endsPaused(p.Timeline.Steps[n-1])
}

// gapRemarks say what the gaps do to the report.
func (p *Process) gapRemarks() (notes, doubts []string) {
	t := p.Timeline
	if t.Watch.FirstGap == 0 {
		return nil, nil
	}
	if p.CoverageOf(record.CPUTensor) == record.Windows {
		notes = append(notes, "a CPU tensor whose birth was not seen, or that lived into a pause, counts as heap")
	}
	if p.CoverageOf(record.CUDATensor) == record.Windows {
		notes = append(notes, "in a pause cuda-tensor stays as it was last seen, so only its sum with cuda-cache is right")
	}
	return notes, []string{fmt.Sprintf("to save overhead, tensors were watched in full in %d of %s; "+
		"a slow or rare leak of them takes longer to show, and a full buffer seems to retain them", t.Count-t.Watch.GapSteps, english.Plural(t.Count, unitOf(t), ""))}
}

// watchedSteps returns those of the latest steps that lie in no gap.
func (p *Process) watchedSteps() (steps []*phase.Step) {
	if p.Timeline.Watch.FirstGap == 0 {
		return p.Timeline.Steps
	}
	for _, step := range p.Timeline.Steps {
		if p.Timeline.Watched(step.Number) {
			steps = append(steps, step)
		}
	}
	return steps
}

// inPause reports whether a snapshot lacks the tensors of its time.
func inPause(s *record.Snapshot) bool {
	return s.Level(record.TensorDetail, record.NoDevice) == int64(record.Paused)
}
