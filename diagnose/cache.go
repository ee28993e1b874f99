package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/record"
)

// findIdleCache finds PyTorch's free cache where that was in the way.
func (q *inquiry) findIdleCache() {
	for _, x := range q.pressures {
		if x.Shortage.Scope != record.DeviceScope || inPause(x.Snapshot) {
			continue
		}
		device := x.Pool.Device
		cache, idle, pinned := x.Level(record.CUDACache, device), x.Level(record.CacheIdle, device), x.Level(record.CacheFragments, device)
		var f Finding
		switch {
		// Before PyTorch gives up, it returns all that it can.
		case x.own && x.Pool.Layer == record.CUDATensor:
			if cache < cmp.Or(missing(x.Shortage), x.Shortage.Wanted) {
				continue
			}
			// With less, the job is simply too large: it would fail a little later.
			if f = q.fragmented(&x, cache); cache < x.Shortage.Limit/5 {
				continue
			}
		case !x.shared && !x.failed():
			continue
		// A pause leaves unknown which blocks lie in which segments.
		case q.Timeline.Watch.FirstGap > 0 && q.Timeline.StepAt(x.Time) >= q.Timeline.Watch.FirstGap && 2*(idle+pinned) < cache:
			continue
		case pinned > cache-pinned:
			f = q.fragmented(&x, pinned)
		default:
			f = q.notReturned(&x, cache, idle, pinned)
		}
		// Any cache has some slack. Unless someone went short, what every step uses is no waste.
		spare := f.Bytes
		if !x.failed() {
			spare = min(spare, q.spareCache(record.Pool{Layer: record.CUDATensor, Device: device}))
		}
		if x.matters(spare) && f.Bytes >= x.Shortage.Limit/20 {
			x.blame(&f)
			q.add(f)
		}
	}
}

func (q *inquiry) notReturned(x *pressure, cache, idle, pinned int64) Finding {
	device := x.Pool.Device
	// A line's segments are idle as far as its tensors do not fill them.
	segments := q.lots(x.Snapshot, inPool(record.Pool{Layer: record.Segments, Device: device}))
	for _, tensors := range q.lots(x.Snapshot, inPool(record.Pool{Layer: record.CUDATensor, Device: device})) {
		for _, l := range segments {
			if l.Phase == tensors.Phase && place(l.Site) == place(tensors.Site) {
				l.Bytes -= tensors.Bytes
			}
		}
	}
	f := q.noteAt(CachedNotReturned, record.Pool{}, nil)
	f.Evidence = fmt.Sprintf("in %s it had %s of live tensors and %s of free cache: empty_cache would return %s, and live blocks pin %s",
		q.stepName(x.Time), size(x.Level(record.CUDATensor, device)), size(cache), size(idle), size(pinned))
	if undecided := cache - idle - pinned; undecided > cache/20 {
		f.Evidence += fmt.Sprintf("; of %s in older or private segments it is not known which", size(undecided))
		f.Confidence = q.certainty(undecided > idle)
	}
	after := "the phase that needs most"
	if len(segments) > 0 {
		top := slices.MaxFunc(segments, func(a, b *lot) int { return cmp.Compare(a.Bytes, b.Bytes) })
		f.Phase, f.Site, f.Caller, f.Stack, after = top.Phase, top.Site, top.Caller, top.Stack, top.Phase
		f.Evidence += fmt.Sprintf("; this line grew the cache most, by %s in %s; it is no leak", size(top.Bytes), english.Plural(int(top.blocks), "segment", ""))
	}
	f.Pool, f.Bytes, f.FirstStep = record.Pool{Layer: record.CUDACache, Device: device}, cache-pinned, q.Timeline.StepAt(x.Time)
	f.Advice = fmt.Sprintf("call torch.cuda.empty_cache() after %s, before the other user of the GPU runs; that waits for the GPU, and the cache must then grow again. "+
		"With sizes that vary, PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True keeps it smaller", after)
	return f
}

func (q *inquiry) fragmented(x *pressure, bytes int64) Finding {
	device := x.Pool.Device
	f := q.noteAt(Fragmented, record.Pool{}, nil)
	evidence := fmt.Sprintf("in %s PyTorch had %s of free cache, but in segments that live blocks pin, so empty_cache cannot return it", q.stepName(x.Time), size(bytes))
	if x.own {
		evidence += fmt.Sprintf("; no piece of it could hold %s", size(x.Shortage.Wanted))
	}
	if pins := q.lots(x.Snapshot, inPool(record.Pool{Layer: record.CacheFragments, Device: device})); len(pins) > 0 {
		top := pins[0]
		f = top.Finding
		f.Kind, f.Confidence = Fragmented, q.certainty(2*top.Bytes < bytes)
		evidence += fmt.Sprintf("; this line's blocks are the oldest in %s, and pin %s, the first since %s",
			english.Plural(int(top.blocks), "segment", ""), size(top.Bytes), q.stepName(top.since))
	} else {
		f.Confidence = Medium
	}
	f.Pool, f.Bytes, f.FirstStep, f.Evidence = record.Pool{Layer: record.CUDACache, Device: device}, bytes, q.Timeline.StepAt(x.Time), evidence
	f.Advice = "allocate what this line keeps once, before the large blocks, or keep it on the CPU"
	if !slices.ContainsFunc(q.Timeline.Calls(), func(c record.Call) bool { return c.Function == "cuMemMap" }) {
		f.Advice = "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which makes growth of the cache slower and can break CUDA IPC; or " + f.Advice
	}
	return f
}

// findKeptHeap finds the free pages that glibc has not given back.
func (q *inquiry) findKeptHeap() {
	host, steps := q.Readings.host(), q.Timeline.Count
	recent := host.between(q.steady())
	const lasting = 3
	if len(recent) < lasting {
		return
	}
	recent = recent[len(recent)-lasting:]
	census := slices.MinFunc(recent, func(a, b record.Reading) int { return cmp.Compare(a.Lines[record.HeapKept], b.Lines[record.HeapKept]) })
	kept := census.Lines[record.HeapKept]
	if kept < census.Figures[record.Anonymous]/5 || kept < census.Lines[string(record.Heap)]/2 {
		return
	}

	stack, share := foremost(q.sites[record.HeapExtent], steps)
	f := q.noteAt(Fragmented, hostPool(record.Heap), stack)
	f.Bytes, f.Confidence, f.Blockless = kept, q.certainty(share < 0.5), true
	f.Evidence = fmt.Sprintf("glibc keeps %s of freed pages beside %s in use", size(kept), size(census.Lines[string(record.Heap)]))
	f.Advice = `call ctypes.CDLL(None).malloc_trim(0) after this phase, which takes milliseconds and makes the pages fault in again; `
	if stack != nil && !q.Timeline.OnLoopThread(stack) {
		f.Kind, f.Evidence = CachedNotReturned, fmt.Sprintf("%s, in the arenas of its %d threads", f.Evidence, census.Figures[record.Threads])
		f.Advice += "or set MALLOC_ARENA_MAX=2, which makes threads contend for the heap"
	} else {
		f.Evidence += ", which lie between them"
		f.Advice += "or set MALLOC_MMAP_THRESHOLD_=65536, so that large blocks get mappings of their own, and with many threads MALLOC_ARENA_MAX=2"
	}
	if stack != nil {
		f.Evidence += fmt.Sprintf("; this line extended the heap most (%.0f%%)", 100*share)
	}
	if d := q.driftOf(host, line(record.HeapKept)); d.perStep > 0 && d.grown >= 2*noteworthy && steps >= minWindowRises {
		f.Severity, f.BytesPerStep, f.Evidence = Problem, d.perStep, f.Evidence+"; that rose in each quarter of the steps"
	}
	q.weigh(&f, kept)
	if f.Severity == Note && kept < noteworthy {
		return
	}

	// Small blocks that leak pin the pages between them. The finding goes to the larger part of the harm.
	for i := len(q.findings) - 1; i >= 0; i-- {
		switch leak := &q.findings[i]; {
		case leak.Kind != Leak || leak.Pool != f.Pool:
		case 8*leak.Bytes >= kept || f.Severity == Note:
			leak.Evidence += fmt.Sprintf("; glibc also keeps %s of freed pages, which such blocks pin", size(kept))
			return
		default:
			f.Also = append(f.Also, leak.part())
			f.Evidence += "; the small blocks that survive come from " + shortPlace(leak.Site)
			delete(q.taken, leak.Subjects()[0])
			q.findings = slices.Delete(q.findings, i, i+1)
		}
	}
	q.add(f)
}
