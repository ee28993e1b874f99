package phase

import (
	"slices"
	"strings"
	"time"

	"github.com/memphase/memphase/record"
)

// MinHeapSteps must lie in a window for it to be judged. The first only sets the mark.
const MinHeapSteps = 4

// A HeapWindow is a run of steps throughout which malloc was sampled.
type HeapWindow struct {
	First, Last int
	// Period is the number of bytes that a sample stands for.
	Period int64
}

// Level returns the bytes in a pool at the end of a span.
func (s *Span) Level(layer record.Layer, device int) int64 {
	return s.find(layer, device).Live
}

func (s *Span) find(layer record.Layer, device int) Usage {
	if i := slices.IndexFunc(s.Usage, func(u Usage) bool { return u.Pool == record.Pool{Layer: layer, Device: device} }); i >= 0 {
		return s.Usage[i]
	}
	return Usage{}
}

// markStep notes the step that has just been completed.
func (t *Timeline) markStep() {
	s := &t.step.Span
	t.addMilestone()

	if period := s.find(record.HeapPeriod, record.NoDevice); period.Live > 0 && period.Allocated == 0 && period.Freed == 0 {
		if n := len(t.HeapWindows); n > 0 && t.HeapWindows[n-1].Last == t.Count-1 {
			t.HeapWindows[n-1].Last = t.Count
		} else {
			t.HeapWindows = append(t.HeapWindows, HeapWindow{t.Count, t.Count, period.Live})
		}
	}

	failed := slices.ContainsFunc(s.Calls, func(c record.Call) bool {
		return c.Failed > 0 && (strings.Contains(strings.ToLower(c.Function), "alloc") || c.Function == "cuMemCreate")
	})
	if !failed {
		t.failing = 0
	} else if t.failing++; t.failing == 2 {
		t.Failures = append(t.Failures, t.Count-1)
	}

	if t.step.certain < 2 && s.End.Sub(s.Start) < sureStep {
		t.unsure++
	}
}

// sureStep is long enough for the timer alone to see a thread go round its loop.
const sureStep = 50 * time.Millisecond

// Unsure reports whether it took the timer to tell most steps apart, though they
// were too short for that. Some of them will be several.
func (t *Timeline) Unsure() bool {
	return !t.Windows && 2*t.unsure > t.Count
}
