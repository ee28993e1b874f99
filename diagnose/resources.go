package diagnose

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// withThreads adds the threads that pile up to the leak that they come with, or as one of their own.
func (q *inquiry) withThreads(leaks []Finding) []Finding {
	// leastThread is the kernel's stack for one.
	const many, leastThread = 8, 16 << 10
	host, steps := q.Readings.host(), q.judgedSteps()
	for _, s := range q.sites[record.StartedThreads] {
		if q.tooYoung() || s.Stack == nil || !q.findGrowth(s, steps) || s.trend.end.blocks-s.trend.base.blocks < many {
			continue
		}
		t := s.trend
		text := fmt.Sprintf("%d threads that this line started are still running (%s)", t.end.blocks-t.base.blocks, perStep(t.rate(), unitOf(q.Timeline)))
		if host != nil {
			if first, last := host.ends(q.steady()); last.Figures[record.Descriptors]-first.Figures[record.Descriptors] >= many {
				text += fmt.Sprintf(", and the process has %d descriptors open, up from %d", last.Figures[record.Descriptors], first.Figures[record.Descriptors])
			}
		}

		i := slices.IndexFunc(leaks, func(f Finding) bool { return !onDevice(f.Pool) && f.Phase == s.Phase && place(f.Site) == place(s.Site) })
		if i < 0 {
			f := q.noteAt(Leak, hostPool(record.Heap), s.Stack)
			// Their stacks and heaps are no blocks of this line's.
			if _, pages, _ := q.heapRates(max(t.base.step, 2), steps); pages >= 1 {
				f.BytesPerStep = int64(pages)
			}
			f.BytesPerStep = max(f.BytesPerStep, int64(t.rate()*leastThread))
			f.Severity, f.FirstStep, f.Period, f.Blockless = Problem, t.base.step+1, t.period(), true
			f.Bytes, f.Confidence = f.BytesPerStep*int64(steps-t.base.step), q.confidence(len(t.rises) < 5, len(t.rises) < 8)
			f.Evidence = "the number of threads " + t.describe(q.Timeline)
			i, leaks = len(leaks), append(leaks, f)
		}
		leaks[i].Evidence += "; " + text
		leaks[i].Advice = "close what this line makes, as to drop it is not enough: destroy_process_group(group) for a process group, " +
			"shutdown() or close() for a pool or client; or make it once and reuse it"

		// What a native thread allocates for itself has no line of Python's.
		cause := leaks[i]
		leaks = slices.DeleteFunc(slices.Delete(leaks, i, i+1), func(f Finding) bool {
			theirs := q.Python != "" && f.Pool == cause.Pool && (f.Site.Function == nil || f.Site.Function.Kind == record.NativeCode)
			if theirs {
				cause.Also = append(cause.Also, f.part())
				cause.Bytes, cause.BytesPerStep = cause.Bytes+f.Bytes*flag(!cause.Blockless), cause.BytesPerStep+f.BytesPerStep*flag(!cause.Blockless)
			}
			return theirs
		})
		leaks = append(leaks, cause)
	}
	return leaks
}

// copiedPages finds a fork that makes its own copy of its parent's memory, page by page.
func (q *inquiry) copiedPages() []Finding {
	const least = noteworthy / 2
	host, steps, all := q.Readings.host(), q.judgedSteps(), new(site)
	for _, s := range q.sites[record.Copied] {
		all.changes = phase.MergeGrowth(all.changes, s.changes)
	}
	sampled := all.growth(1, steps).bytes
	if host == nil || !q.judged() || sampled < least || !all.growsThroughout(phase.HeapWindow{First: 1, Last: steps}) {
		return nil
	}
	// A write can fault for other reasons, so a census must agree.
	first, last := host.ends(q.steady())
	lately := max(steps/8, minRises)
	if max(last.Lines[record.CopiedSinceFork], first.Lines[record.Inherited]-last.Lines[record.Inherited]) < sampled/4 ||
		4*all.growth(steps-lately, steps).bytes*int64(steps) < sampled*int64(lately) {
		return nil
	}

	stack, share := foremost(q.sites[record.Copied], steps)
	f := q.noteAt(Leak, hostPool(record.Python), stack)
	f.Severity, f.Confidence, f.Blockless = Problem, q.certainty(share < 0.5, steps < 8), true
	f.Bytes, f.BytesPerStep = sampled, sampled/int64(steps-1)
	resident := q.Timeline.Boundary().Level(record.ResidentAnon, record.NoDevice) - q.Timeline.Settled().Level(record.ResidentAnon, record.NoDevice)
	f.Evidence = fmt.Sprintf("copy-on-write: over %s this fork has copied %s of its parent's pages, and may copy %s more; "+
		"its RSS hides that, having moved by only %s", english.Plural(q.Timeline.Count, unitOf(q.Timeline), ""),
		size(sampled), size(last.Lines[record.Inherited]), size(max(resident, -resident)))
	if stack != nil {
		f.Evidence += fmt.Sprintf("; this line caused %.0f%% of a sample of the copies", 100*share)
	}
	f.Advice = "to read a Python object writes its reference count: keep large lists and dicts as one numpy array, tensor or Arrow table, " +
		"at the price of decoding each item; gc.freeze() before the fork stops only the collector's writes"
	return []Finding{f}
}
