package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/record"
)

// A Release is what it costs a process to give device memory back, and whether anyone needed that.
type Release struct {
	// Freeing and Regrowing are the time in the driver's calls, and Share is their part of all steps but the first.
	Freeing, Regrowing time.Duration
	Share              float64
	// Others is the most that other processes, or other phases of this one, took of the GPU,
	// and Together is that with this one's most.
	// Limit is zero if those are not known.
	Others, Together, Limit int64
}

// Needed reports whether the others would not have fitted otherwise.
func (r *Release) Needed() bool { return r.Together > r.Limit }

const (
	// A waste of time is a problem from wastefulShare on.
	wastefulShare, notableShare = 0.05, 0.01
	notableTime                 = 250 * time.Millisecond
)

func (q *inquiry) findCostlyRelease() {
	t := q.Timeline
	stack, _ := foremost(q.sites[record.Released], t.Count)
	if stack == nil || t.Windows {
		return
	}
	top := q.sites[record.Released][slices.IndexFunc(q.sites[record.Released], func(s *site) bool { return s.Stack == stack })]
	times := top.stepsWithin(1, t.Count)
	r, retries := q.releaseTimes()
	if r.Share < notableShare || r.Freeing+r.Regrowing < notableTime {
		return
	}

	f := q.noteAt(CostlyRelease, record.Pool{Layer: record.CUDACache, Device: top.Pool.Device}, stack)
	if q.CoverageOf(record.CUDACache) == record.Off {
		f.Pool.Layer = record.CUDADriver
	}
	f.Bytes, f.FirstStep, f.Release = top.growth(1, t.Count).bytes/int64(max(times, 1)), top.changes[0].Step, r
	f.Evidence = fmt.Sprintf("in %d of %s this line gave about %s back to the driver; that took %v with any wait for the GPU, and to grow again %v: %.0f%% of the time",
		times, english.Plural(t.Count, "step", ""), size(f.Bytes), r.Freeing.Round(time.Millisecond), r.Regrowing.Round(time.Millisecond), 100*r.Share)
	q.measureNeighbours(r, f.Pool)
	// An engine in the same process takes turns with the trainer, and gives its memory back elsewhere.
	for _, s := range q.sites[record.Released] {
		if n := s.stepsWithin(1, t.Count); s.Pool == top.Pool && s.Phase != top.Phase && n > 0 && r.Limit > 0 {
			each := s.growth(1, t.Count).bytes / int64(n)
			r.Others, r.Together = r.Others+each, r.Together+each
		}
	}
	const settings = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True or garbage_collection_threshold:0.8"
	switch {
	case retries >= int64(times):
		r.Together = min(r.Together, r.Limit)
		f.Evidence += fmt.Sprintf("; PyTorch did so by itself, as the driver had refused it %s", english.Plural(int(retries), "time", ""))
		f.Advice = "the cache is too broken up for this line: set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or pad to fewer sizes"
	case r.Limit == 0:
		f.Evidence += "; without NVML it is not known whether another process needed the room"
		f.Advice = "if nothing else needs the GPU at that time, leave the cache alone"
	case r.Needed():
		f.Evidence += fmt.Sprintf("; others took up to %s, and would not have fitted without: it would have come to %s of %s", size(r.Others), size(r.Together), size(r.Limit))
		f.Advice = "keep the release, which is needed; " + settings + " may keep the cache small enough to do without it"
	default:
		f.Evidence += fmt.Sprintf("; others took up to %s, and would have fitted without: it would have come to %s of %s", size(r.Others), size(r.Together), size(r.Limit))
		f.Advice = "make the release optional and turn it off: here empty_cache is the waste; should room get tight, " + settings + " is the cheaper cure"
	}
	if f.Confidence = q.certainty(times < minRises, r.Limit == 0); r.Share > wastefulShare && !r.Needed() && r.Limit > 0 {
		f.Severity = Problem
	}
	q.add(f)
}

// releaseTimes sums up the calls for device memory after the first step, and counts those that failed.
func (q *inquiry) releaseTimes() (r *Release, failed int64) {
	r = new(Release)
	has := func(name string, words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(name, word) })
	}
	add := func(calls []record.Call, sign int64) {
		for _, c := range calls {
			switch {
			case has(c.Function, "Host", "Async", "Ipc", "Import"):
			case has(c.Function, "Free", "Unmap", "Release"):
				r.Freeing += time.Duration(sign) * c.Time
			default:
				r.Regrowing, failed = r.Regrowing+time.Duration(sign)*c.Time, failed+sign*c.Failed
			}
		}
	}
	first, last := q.Timeline.Settled(), q.Timeline.Boundary()
	add(last.Calls, 1)
	add(first.Calls, -1)
	r.Share = (r.Freeing + r.Regrowing).Seconds() / max(last.End.Sub(first.End), time.Nanosecond).Seconds()
	return r, failed
}

func (q *inquiry) measureNeighbours(r *Release, pool record.Pool) {
	var own int64
	_, end := q.steady()
	for _, reading := range q.Readings.series[measure{record.DeviceScope, q.GPUOf(pool), record.NoDevice}] {
		bytes, listed := reading.Lines[record.ProcessLine(q.PID, q.Name)]
		if listed && bytes != record.Unknown && reading.Total != record.Unknown && !reading.Time.After(end.Add(stale)) {
			own, r.Others = max(own, bytes), max(r.Others, reading.Total-bytes)
			r.Limit = reading.Figures[record.Limit] - max(0, reading.Figures[record.Reserved])
		}
	}
	r.Together = own + r.Others
}

// judgeReleases lets the worst rank speak for all, as they run the same code.
func (r *Report) judgeReleases() {
	for i := range r.Findings {
		f := &r.Findings[i]
		if f.Kind != CostlyRelease || f.Severity != Problem {
			continue
		}
		for j := range r.Findings {
			other := &r.Findings[j]
			if other.Kind != CostlyRelease || !other.Release.Needed() || shortPlace(other.Site) != shortPlace(f.Site) {
				continue
			}
			if p, q := r.Process(f), r.Process(other); p.Identity.Job == q.Identity.Job && (p.Identity.Job != "" || p.Recording == q.Recording) {
				f.Severity, f.Advice = Note, other.Advice
				f.Evidence += fmt.Sprintf("; but pid %d needs the room", q.PID)
				break
			}
		}
	}
}
