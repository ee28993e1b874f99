package phase

import (
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/memphase/memphase/record"
)

// A mark is what is kept of every step, however long a job runs.
type mark struct {
	end, name int64
	// loose is the anonymous resident memory that no call accounts for: the
	// heap's small blocks, and what its allocator keeps.
	loose int64
}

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
	loose := s.Level(record.ResidentAnon, record.NoDevice)
	for _, layer := range []record.Layer{record.CPUTensor, record.Heap, record.Python, record.Mmap} {
		loose -= s.Level(layer, record.NoDevice)
	}
	name := int64(t.Count)
	if t.step.numbered {
		name = t.step.number
	}
	t.marks = append(t.marks, mark{s.End.UnixNano(), name, loose})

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

// EndOf returns when a step ended.
func (t *Timeline) EndOf(step int) time.Time {
	return time.Unix(0, t.marks[step-1].end)
}

// NameOf returns the number that the job itself gave a step, or else the step's own.
func (t *Timeline) NameOf(step int) int64 {
	if step < 1 || step > len(t.marks) {
		return int64(step)
	}
	return t.marks[step-1].name
}

// StepAt returns the number of the step that was under way at some time.
func (t *Timeline) StepAt(at time.Time) int {
	return 1 + sort.Search(len(t.marks), func(i int) bool { return t.marks[i].end >= at.UnixNano() })
}

// Loose returns the anonymous resident memory after a step, less all that is
// seen to be allocated. Only its changes mean anything.
func (t *Timeline) Loose(step int) int64 {
	return t.marks[step-1].loose
}
