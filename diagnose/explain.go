package diagnose

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// blurred reports whether steps came so fast that some may not have been counted.
func (p *Process) blurred() bool {
	t := p.Timeline
	return t.Unsure() || p.Lost[record.LostInterval] > 0 && t.Duration < time.Duration(t.Count)*10*time.Millisecond
}

// confidence drops a level for each doubt, and for those that hold for the whole process.
func (p *Process) confidence(doubts ...bool) Confidence {
	doubts = append(doubts, p.Timeline.Windows, p.TotalLost() > 0 || p.blurred())
	n := len(slices.DeleteFunc(doubts, func(doubt bool) bool { return !doubt }))
	return []Confidence{High, Medium, Low}[min(n, 2)]
}

func atMost(c, most Confidence) Confidence {
	if c == High || most == Low {
		return most
	}
	return c
}

// stepName puts the step of some time into words.
func (p *Process) stepName(at time.Time) string {
	return fmt.Sprint(unitOf(p.Timeline), " ", p.StepNumber(p.Timeline.StepAt(at)))
}

// StepNumber is [phase.Timeline.NameOf] that also knows the step under way.
func (p *Process) StepNumber(step int) int64 {
	if t := p.Timeline; t.Count > 0 && step > t.Count {
		return t.NameOf(t.Count) + int64(step-t.Count)
	}
	return p.Timeline.NameOf(step)
}

// shortPlace names a line in prose.
func shortPlace(f record.Frame) string {
	if f.Function == nil {
		return "an unknown line"
	}
	return path.Base(f.Place())
}

func unitOf(timeline *phase.Timeline) string {
	if timeline.Windows {
		return "window"
	}
	return "step"
}

func (t trend) describe(timeline *phase.Timeline) string {
	unit := unitOf(timeline)
	var how string
	switch gaps := t.gaps(); {
	case slices.Max(gaps) == 1:
		how = "grew in every " + unit
	case t.period() > 0 && t.slope == 0:
		how = fmt.Sprintf("jumped by %s every %d %ss", size(int64(t.rate()*float64(t.period()))), t.period(), unit)
	default:
		how = fmt.Sprintf("reached a lasting new high %d times", t.count())
	}
	return fmt.Sprintf("%s from %s %d to %d, of %d seen", how, unit, timeline.NameOf(t.base.step+1), timeline.NameOf(t.last().step), timeline.Count)
}

func evidence(t trend, timeline *phase.Timeline) string {
	text := t.describe(timeline)
	if blocks := t.end.blocks - t.base.blocks; t.addsBlocks() && blocks > 0 {
		text += fmt.Sprintf("; %d blocks, of %s on average, were live by then", blocks, size((t.end.bytes-t.base.bytes)/blocks))
	} else {
		text += "; the blocks are no more in number, but ever larger"
	}
	if !t.released {
		text += "; no step ended with less"
	}
	if t.failedIn > 0 {
		text += fmt.Sprintf("; in step %d the GPU was full, and an allocation failed", timeline.NameOf(t.failedIn))
	}
	return text
}

func size(bytes int64) string {
	return humanize.IBytesN(uint64(max(bytes, 0)), 3)
}

func advice(f *Finding, addsBlocks bool) string {
	if !addsBlocks {
		return "this line builds a larger buffer each time, as concatenating onto an old result does: cap it, or write it out and start afresh"
	}
	if native := cmp.Or(f.Native.Function, f.Site.Function); native != nil && native.Kind == record.NativeCode {
		switch f.Pool.Layer {
		case record.Heap:
			return "look for a missing free or delete of what this native function allocates, or for the container or object that keeps it"
		case record.Mmap:
			return "look for a missing munmap of what this native function maps, or for the object that keeps it"
		}
	}
	switch f.Pool.Layer {
	case record.CUDADriver:
		return "call cudaFree (or close the handle that owns the memory) before the next step, or allocate once and reuse it"
	case record.Pinned:
		return "reuse one pinned buffer, or drop the old ones; PyTorch keeps freed pinned blocks for reuse, by size"
	case record.Heap:
		return "find what keeps this line's arrays, bytes or native objects; if it calls a C library, look there for a missing free"
	case record.Python:
		return "find the list, dict or cache that gains small objects in every step, such as a history of metrics, and cap it"
	case record.Mmap:
		return "find what keeps this line's buffers, and close or drop them"
	case record.Shm:
		return "unlink each segment and close its mappings when done; if these are a loader's batches, keep a clone and not the batch"
	}
	if slices.Contains(strings.Split(f.Phase, "/"), "forward") {
		return "find the list, dict or running total that keeps this forward pass's output or its graph; keep .item() or .detach() of only what you need"
	}
	return "find the list, dict or attribute that keeps this line's tensors; keep .item() or a summary instead, or cap it with deque(maxlen=...)"
}
