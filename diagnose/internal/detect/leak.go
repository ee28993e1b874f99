package detect

import (
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/growth"
	"github.com/memphase/memphase/diagnose/internal/holder"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// leaks proposes the sites whose memory keeps growing.
func leaks(in *Input) []candidate {
	p := in.Process
	findings := slices.DeleteFunc(slices.Clone(in.Growth.Leaks), func(f diagnose.Finding) bool { return isPassing(p, &f) })
	for i := range findings {
		f := &findings[i]
		holder.OfLeak(p, f).Apply(f)
		if p.Blurred() {
			f.Blurred = true
			f.AddEvidence(diagnose.StepsBlurred{})
		}
		if lost := p.TotalLost(); lost > 0 {
			f.AddEvidence(diagnose.EventsLost{Count: lost})
		}
	}
	return propose(leakPriority, findings...)
}

// isPassing reports whether a few small rises were all within the short life of a loader's worker that then ended well.
// One that is seen for less than a batch seems to keep each sample.
func isPassing(p *observed.Process, f *diagnose.Finding) bool {
	const shortLife = 10 * time.Second
	brief := p.Parent != 0 && !p.Late && !p.Running() && !p.Failed() && p.End.Sub(p.Start) < shortLife
	return brief && phase.Ends(f.Phase, "data") && f.Confidence == diagnose.Low && f.Bytes < noteworthy
}

// A leak that fails after so many steps is early. With fewer it has no rate, and with more it shows as a trend.
const leastEarlySteps, mostEarlySteps = 2, 2 * growth.MinRises

// earlyLeaks proposes the sites that had grown in every step when a failure came, too soon for a trend.
func earlyLeaks(in *Input) []candidate {
	return []candidate{{earlyLeakPriority, func(known *explained) (findings []diagnose.Finding) {
		for _, x := range in.pressures {
			findings = append(findings, earlyLeaksBefore(in, &x, known)...)
		}
		return findings
	}}}
}

func earlyLeaksBefore(in *Input, x *pressure, known *explained) (findings []diagnose.Finding) {
	steps := in.Process.Timeline.StepAt(x.Time) - 1
	if !x.failed() || steps < leastEarlySteps || steps > mostEarlySteps || in.Process.Timeline.NoLoop {
		return nil
	}
	var all int64
	for _, s := range in.Growth.Sites.Exact() {
		if s.Stack == nil || !x.covers(s.Pool) || known.has(&s.Finding) || !grewInEach(s, steps) {
			continue
		}
		f := s.Finding
		f.Bytes, f.BytesPerStep, f.FirstStep = s.Growth(0, steps).Bytes, s.Growth(1, steps).Bytes/int64(steps-1), 1
		f.Severity, f.Confidence, f.Advice = diagnose.Note, diagnose.Low, growth.Advice(&f, true)
		f.AddEvidence(diagnose.RiseBeforeFailure{Steps: steps})
		holder.OfLeak(in.Process, &f).Apply(&f)
		findings, all = append(findings, f), all+f.Bytes
	}
	if !x.matters(all) {
		return nil
	}
	return findings
}

func grewInEach(s *growth.Site, steps int) bool {
	for step := 1; step <= steps; step++ {
		if grown := s.Growth(step-1, step); grown.Bytes <= 0 || grown.Blocks <= 0 {
			return false
		}
	}
	return true
}

// turnover says what became of the other blocks from a leak's site.
func turnover(p *observed.Process, f *diagnose.Finding) (facts []diagnose.Fact) {
	s := lastRoutineSnapshot(p)
	if s == nil || f.Swells || f.Blockless || f.Estimated || f.IsRemainder() || f.Pool.Layer == record.Python {
		return nil
	}
	for _, u := range sitesIn(p, s, inPool(f.Pool)) {
		// A snapshot has only the heap's large blocks, which may be a small part of the leak.
		sliver := f.Pool.Layer == record.Heap && u.Bytes*4 < f.Bytes
		if u.Part().Key() != f.Part().Key() || u.born < u.blocks || u.born == 0 || sliver {
			continue
		}
		fact := diagnose.Turnover{Step: p.StepNumberAt(s.Time), Born: u.born}
		if u.born > u.blocks && u.freedAt != nil {
			fact.Freed, fact.LastFreedIn = u.born-u.blocks, p.Timeline.Stacks.PhaseOf(u.freedAt)
		}
		facts = append(facts, fact)
	}
	return facts
}
