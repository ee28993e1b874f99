package series

import (
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

// A phaseTable sums up phases, each after its parent.
type phaseTable struct {
	phases []*Phase
	// lineages holds, for each path, the phases around it and then its own.
	lineages map[string][]*Phase
	// seenPeaks has the highest levels of CUDA tensors outside pauses.
	seenPeaks map[record.Pool]int64
	timing    phaseTiming
}

// tableOf returns a table that lists some phases. Nothing may be added to it.
func tableOf(phases []Phase) *phaseTable {
	t := &phaseTable{}
	for i := range phases {
		t.phases = append(t.phases, &phases[i])
	}
	return t
}

// lineage returns the phases around a path and then its own, which it adds if need be.
func (t *phaseTable) lineage(path string) []*Phase {
	if lineage, ok := t.lineages[path]; ok {
		return lineage
	}
	var lineage []*Phase
	if parent := parentOf(path); parent != "" {
		lineage = slices.Clone(t.lineage(parent))
	}
	phase := &Phase{Path: path}
	if t.lineages == nil {
		t.lineages = make(map[string][]*Phase)
	}
	t.phases, t.lineages[path] = append(t.phases, phase), append(lineage, phase)
	return t.lineages[path]
}

// addStep adds the phases of a complete step to the sums. It leaves out the growth of
// the first step, in which everything grows, and the traffic of tensors in a gap.
// sampled is set if the levels of CUDA tensors were only read now and then.
func (t *phaseTable) addStep(phases []Phase, first, watched, sampled bool) {
	for _, phase := range phases {
		lineage := t.lineage(phase.Path)
		total := lineage[len(lineage)-1]
		if total.Start.IsZero() {
			total.Start = phase.Start
		}
		total.End = phase.End
		total.Entries += phase.Entries
		total.Active += phase.Active
		total.Calls = record.AddCalls(total.Calls, phase.Calls...)
		for _, u := range phase.Usage {
			if first {
				u.Retained = 0
			}
			if first && u.Pool.IsView() || !watched && u.Pool.Layer.IsTensors() {
				u.Allocated, u.Freed = 0, 0
			}
			if u.Pool.Layer == record.CUDATensor {
				t.weighPeak(total, &u, sampled)
			}
			total.add(u)
		}
	}
}

// weighPeak decides whether a phase's peak in one step counts for its total. A peak that was only sampled may
// belong to a short phase that passed unseen, so it counts only where the probes have seen nothing as high.
func (t *phaseTable) weighPeak(total *Phase, u *Usage, sampled bool) {
	sum := total.usageOf(u.Pool)
	switch {
	case !sampled:
		if t.seenPeaks == nil {
			t.seenPeaks = make(map[record.Pool]int64)
		}
		t.seenPeaks[u.Pool] = max(t.seenPeaks[u.Pool], u.Peak)
		sum.PeakSampled = sum.PeakSampled && u.Peak < sum.Peak
	case u.Peak > sum.Peak && (sum.Peak == 0 || sum.PeakSampled || u.Peak > t.seenPeaks[u.Pool]):
		sum.PeakSampled = true
	default:
		u.Peak = 0
	}
}

// list returns a copy of the phases. The table may be nil.
func (t *phaseTable) list() []Phase {
	if t == nil {
		return []Phase{}
	}
	list := make([]Phase, len(t.phases))
	for i, phase := range t.phases {
		list[i] = *phase
		list[i].Span = phase.clone()
	}
	t.timing.correct(list)
	return list
}

// An openStep sums up the step under way, or the time before the first.
type openStep struct {
	Span
	phases phaseTable
	// current is the lineage of the phase that the process is in.
	current []*Phase
	changes record.ChangeSet
	// probeTimes has what probes are estimated to have taken, by innermost phase.
	probeTimes map[string]time.Duration
}

// advance moves the end of the step, and of the current phase, to a time.
func (s *openStep) advance(now time.Time) {
	for _, phase := range s.current {
		phase.Active += now.Sub(phase.End)
		phase.End = now
	}
	s.End = now
}

// enter notes that the process is in a phase from the end of the step so far.
func (s *openStep) enter(path string) {
	lineage := s.phases.lineage(path)
	for _, phase := range lineage {
		if slices.Contains(s.current, phase) {
			continue
		}
		if phase.Entries == 0 {
			phase.Start = s.End
		}
		phase.Entries++
		phase.End = s.End
	}
	s.current = lineage
}

// add adds an interval to the step and to the current phase. usage is the interval's, for every pool.
func (s *openStep) add(interval *record.Interval, usage []Usage) {
	s.extend(usage, interval.Calls)
	for _, phase := range s.current {
		phase.extend(usage, interval.Calls)
	}
	s.changes.Add(interval.Changes...)
	if took := interval.Probing.Time.Rise; took > 0 && s.current != nil {
		if s.probeTimes == nil {
			s.probeTimes = make(map[string]time.Duration)
		}
		s.probeTimes[s.current[len(s.current)-1].Path] += took
	}
}

// retain credits growth to the phase in which it was born.
func (s *openStep) retain(path string, change record.Change) {
	s.usageOf(change.Pool).Retained += change.Bytes
	for _, phase := range s.phases.lineage(path) {
		if phase.Entries == 0 {
			phase.Start, phase.End = s.Start, s.End
		}
		phase.usageOf(change.Pool).Retained += change.Bytes
	}
}
