package phase

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

// A process can be traced for weeks. These bound what is kept of it.
const (
	// forgetPeriod is how many steps pass between two looks at the lists that grow with them.
	forgetPeriod = 256
	// wholeMilestones are the latest, and oldMilestones are spread over the rest.
	wholeMilestones, oldMilestones = 1024, 512
	keptFailures                   = 16
	keptHeapWindows                = 4
	// A program has only so many of these, unless it makes code or threads as it runs.
	keptStacks, keptOrigins, keptLoops, keptMethods, keptThreads = 8192, 8192, 2048, 2048, 1024
)

// forget drops the detail of the distant past.
func (t *Timeline) forget() {
	if t.Count >= t.forgotAt+forgetPeriod {
		t.forgotAt = t.Count
		t.forgetOrigins()
		t.foldGrowth()
		t.forgetHeapWindows()
		t.forgetGaps()
		t.Failures = t.Failures[max(0, len(t.Failures)-keptFailures):]
		stride := strideFor(t.Count, oldMilestones)
		t.milestones = slices.DeleteFunc(t.milestones, func(m Milestone) bool {
			return m.Step > detailedSteps && m.Step%stride != 0 && m.Step <= t.Count-wholeMilestones
		})
	}
	if len(t.places) > keptStacks+len(t.Growth) {
		clear(t.places)
	}
}

// forgetOrigins drops, if there are many, those that have long held nothing.
func (t *Timeline) forgetOrigins() {
	if len(t.Growth) <= keptOrigins {
		return
	}
	maps.DeleteFunc(t.Growth, func(_ record.Origin, changes []Growth) bool {
		var live int64
		for _, c := range changes {
			live += c.Bytes
		}
		return live == 0 && changes[len(changes)-1].Step < t.Count-forgetPeriod
	})
	live := t.segments.List()
	t.segments = record.ChangeSet{}
	t.segments.Add(live...)
}

// forgetHeapWindows keeps the last window, the latest before it that can be judged,
// and of the earlier samples only their sum.
func (t *Timeline) forgetHeapWindows() {
	n := len(t.HeapWindows)
	if n > keptHeapWindows {
		kept := []HeapWindow{t.HeapWindows[n-1]}
		for _, w := range slices.Backward(t.HeapWindows[:n-1]) {
			if w.Last-w.First+1 >= MinHeapSteps {
				kept = []HeapWindow{w, kept[0]}
				break
			}
		}
		t.HeapWindows = kept
	}
	for origin, changes := range t.Growth {
		if origin.Pool.Layer != record.HeapSample {
			continue
		}
		var steps []int
		for i, c := range changes {
			inWindow := func(c Growth) bool {
				return slices.ContainsFunc(t.HeapWindows, func(w HeapWindow) bool { return w.First <= c.Step && c.Step <= w.Last })
			}
			if i == len(changes)-1 || inWindow(c) || inWindow(changes[i+1]) {
				steps = append(steps, c.Step)
			}
		}
		t.Growth[origin] = foldInto(steps, changes)
	}
}

// forget drops the evidence that is least likely to matter. The loop is the one in use, or nil.
func (d *detector) forget(loop *candidate) {
	if len(d.order) > keptLoops {
		longest := slices.SortedStableFunc(slices.Values(d.order), func(a, b *candidate) int { return cmp.Compare(b.time, a.time) })
		clear(d.loops)
		for _, c := range append(longest[:keptLoops/2], loop) {
			for ; c != nil; c = c.outer {
				d.loops[c.loopID] = c
			}
		}
		d.order = slices.DeleteFunc(d.order, func(c *candidate) bool { return d.loops[c.loopID] != c })
		clear(d.stacks)
	}
	if len(d.stacks) > keptStacks {
		clear(d.stacks)
	}

	if len(d.threads) > keptThreads {
		times := make([]time.Time, 0, len(d.threads))
		for _, thread := range d.threads {
			times = append(times, thread.since)
		}
		slices.SortFunc(times, time.Time.Compare)
		oldest := times[len(times)-keptThreads/2]
		maps.DeleteFunc(d.threads, func(_ int, thread *threadState) bool { return thread.since.Before(oldest) })
		maps.DeleteFunc(d.server.within, func(id int, _ *method) bool { return d.threads[id] == nil })
	}

	if s := &d.server; len(s.methods) > keptMethods {
		busiest := slices.SortedStableFunc(slices.Values(s.methods), func(a, b *method) int { return cmp.Compare(b.calls, a.calls) })
		for _, m := range busiest[keptMethods/2:] {
			delete(s.byFunction, m.function)
		}
		s.methods = slices.DeleteFunc(s.methods, func(m *method) bool { return s.byFunction[m.function] == nil })
	}
}
