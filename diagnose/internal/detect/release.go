package detect

import (
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/growth"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

const (
	// Time lost to releases is a problem above wastefulShare of the run, and is not mentioned below notableShare or notableTime.
	wastefulShare, notableShare = 0.05, 0.01
	notableTime                 = 250 * time.Millisecond
)

// The calls that give device memory back and take it, and wait while the driver does so. Calls that
// only queue the work, or that deal with pinned or imported memory, are neither.
var (
	freeingCalls = []string{"cudaFree", "cuMemFree_v2", "cuMemUnmap", "cuMemRelease"}
	growingCalls = []string{
		"cudaMalloc", "cudaMallocManaged", "cudaMallocPitch", "cuMemAlloc_v2", "cuMemAllocManaged", "cuMemAllocPitch_v2",
		"cuMemCreate", "cuMemMap", "cuMemRetainAllocationHandle",
	}
)

// costlyRelease proposes the line that loses most time by giving device memory back, step after step.
func costlyRelease(in *Input) []candidate {
	p, t := in.Process, in.Process.Timeline
	top, _ := growth.Fastest(in.Growth.Sites.Views[record.Released], t.Count)
	if top == nil || t.NoLoop {
		return nil
	}
	r, refusals := releaseTimes(t, top)
	if r.Share < notableShare || r.Freeing+r.Regrowing < notableTime {
		return nil
	}

	f := newNote(p, diagnose.CostlyRelease, record.Pool{Layer: record.CUDACache, Device: top.Pool.Device}, top.Stack)
	if p.CoverageOf(record.CUDACache) == record.Off {
		f.Pool.Layer = record.CUDADriver
	}
	times := top.StepsWithin(1, t.Count)
	f.Bytes, f.FirstStep, f.Release = top.Growth(1, t.Count).Bytes/int64(max(times, 1)), top.Changes[0].Step, &r
	f.AddEvidence(diagnose.ReleaseCost{Times: times, Steps: t.Count, Bytes: f.Bytes, Freeing: r.Freeing, Regrowing: r.Regrowing, Share: r.Share})

	r.Others, r.Together, r.Limit = neighbours(p, f.Pool)
	// An engine in the same process takes turns with the trainer, and gives its memory back elsewhere.
	for _, s := range in.Growth.Sites.Views[record.Released] {
		if n := s.StepsWithin(1, t.Count); s.Pool == top.Pool && s.Phase != top.Phase && n > 0 && r.Limit > 0 {
			each := s.Growth(1, t.Count).Bytes / int64(n)
			r.Others, r.Together = r.Others+each, r.Together+each
		}
	}
	switch {
	case refusals >= int64(times):
		// The allocator released its cache for its own sake, so no one else needed that.
		r.Together, f.Advice.Remedy = min(r.Together, r.Limit), diagnose.ExpandSegments
		f.AddEvidence(diagnose.ReleasedByAllocator{Refusals: refusals})
	case r.Limit == 0:
		f.Advice.Remedy = diagnose.ReleaseIfShared
		f.AddEvidence(diagnose.NeighboursUnknown{})
	default:
		f.Advice.Remedy = diagnose.DropRelease
		if r.Needed() {
			f.Advice.Remedy = diagnose.KeepRelease
		}
		f.AddEvidence(diagnose.Neighbours{Others: r.Others, Together: r.Together, Limit: r.Limit})
	}
	f.Confidence = confidence(p, times < growth.MinRises, r.Limit == 0)
	if r.Share > wastefulShare && !r.Needed() && r.Limit > 0 {
		f.Severity = diagnose.Problem
	}
	return propose(releasePriority, f)
}

// releaseTimes sums up the calls for device memory after the first step, and counts the requests that the driver refused.
// Their share is of the time since a site began to release regularly, which may be long after the job did.
func releaseTimes(t *series.Timeline, site *growth.Site) (r diagnose.Release, refusals int64) {
	add := func(calls []record.Call, sign int64) {
		for _, c := range calls {
			switch {
			case slices.Contains(freeingCalls, c.Function):
				r.Freeing += time.Duration(sign) * c.Time
			case slices.Contains(growingCalls, c.Function):
				r.Regrowing, refusals = r.Regrowing+time.Duration(sign)*c.Time, refusals+sign*c.Failed
			}
		}
	}
	first, last := t.Totals.Settled(), t.Totals.Boundary()
	add(last.Calls, 1)
	add(first.Calls, -1)
	since := first.End
	if releases := site.Changes; len(releases) >= growth.MinRises {
		since = t.EndOf(max(1, 2*releases[0].Step-releases[1].Step))
	}
	r.Share = (r.Freeing + r.Regrowing).Seconds() / max(last.End.Sub(since), time.Nanosecond).Seconds()
	return r, refusals
}

// neighbours returns the most that other processes took of a pool's GPU, the sum of that
// and the most that this process took, and the GPU's size. All are zero without NVML.
func neighbours(p *observed.Process, pool record.Pool) (others, together, limit int64) {
	var own int64
	_, end := p.Steady()
	for _, reading := range p.Readings.OfGPU(p.GPUOf(pool)) {
		bytes, listed := reading.Processes.Of(p.PID)
		if listed && bytes != record.Unknown && reading.Total != record.Unknown && !reading.Time.After(end.Add(observed.Stale)) {
			own, others = max(own, bytes), max(others, reading.Total-bytes)
			limit = reading.Figures[record.Limit] - max(0, reading.Figures[record.Reserved])
		}
	}
	// NVML is asked only now and then, and a cache that is given back at once lasts for milliseconds.
	for _, u := range p.Timeline.Totals.Layers() {
		if u.Pool == record.CUDACache.On(pool.Device) && limit > 0 {
			own = max(own, u.Peak, p.Timeline.Highs.Of(record.CUDATensor.On(pool.Device)).Reserved)
		}
	}
	return others, own + others, limit
}
