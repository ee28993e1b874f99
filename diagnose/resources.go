package diagnose

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/record"
)

// withThreads adds the threads that pile up to the leak that they come with, or as one of their own.
func (q *inquiry) withThreads(leaks []Finding) []Finding {
	const many = 8
	host, steps := q.Readings.host(), q.judgedSteps()
	for _, s := range q.sites[record.StartedThreads] {
		if q.tooYoung() || s.Stack == nil || !q.findGrowth(s, steps) || s.trend.end.blocks-s.trend.base.blocks < many {
			continue
		}
		t := s.trend
		text := fmt.Sprintf("%d threads that this line started are still running (%s)", t.end.blocks-t.base.blocks, perStep(t.rate(), unitOf(q.Timeline)))
		if d := q.driftOf(host, figure(record.Descriptors)); d.perStep > 0 {
			text += fmt.Sprintf(", and %d more descriptors are open", d.grown)
		}

		i := slices.IndexFunc(leaks, func(f Finding) bool { return !onDevice(f.Pool) && f.Phase == s.Phase && place(f.Site) == place(s.Site) })
		if i < 0 {
			f := q.noteAt(Leak, hostPool(record.Mmap), s.Stack)
			f.Bytes = max(q.driftOf(host, line(record.Stacks)).grown, 0)
			if grown, _ := q.heapGrown(); grown > f.Bytes && !slices.ContainsFunc(leaks, func(f Finding) bool { return f.Pool.Layer == record.Heap }) {
				f.Pool.Layer, f.Bytes = record.Heap, f.Bytes+grown
			}
			f.Severity, f.FirstStep, f.Period, f.Blockless = Problem, t.base.step+1, t.period(), true
			f.BytesPerStep, f.Confidence = max(1, f.Bytes/int64(steps-t.base.step)), q.confidence(len(t.rises) < 5, len(t.rises) < 8)
			f.Evidence = "the number of threads " + t.describe(q.Timeline)
			i, leaks = len(leaks), append(leaks, f)
		}
		leaks[i].Evidence += "; " + text
		leaks[i].Advice = "close what this line makes, as to drop it is not enough: destroy_process_group(group) for a process group, " +
			"shutdown() or close() for a pool or client; or make it once and reuse it"
	}
	return leaks
}

// copiedPages finds a fork that makes its own copy of its parent's memory, page by page.
func (q *inquiry) copiedPages() []Finding {
	const least = noteworthy / 2
	host := q.Readings.host()
	if host == nil || q.tooYoung() {
		return nil
	}
	// Pages that it unmaps are no longer shared either, and nor are those that the parent copies.
	d := q.driftOf(host, func(r *record.Reading) int64 { return -r.Lines[record.Inherited] })
	resident := q.driftOf(host, figure(record.Anonymous)).grown
	var sampled int64
	for _, s := range q.sites[record.Copied] {
		sampled += s.growth(0, q.Timeline.Count).bytes
	}
	copied := d.grown + min(resident, 0)
	if d.perStep == 0 || copied < least || max(2*sampled, q.driftOf(host, line(record.CopiedSinceFork)).grown) < copied/2 {
		return nil
	}

	stack, share := foremost(q.sites[record.Copied], q.Timeline.Count)
	f := q.noteAt(Leak, hostPool(record.Python), stack)
	f.Severity, f.Confidence, f.Bytes, f.BytesPerStep, f.Blockless = Problem, q.certainty(share < 0.5), copied, d.perStep, true
	_, last := host.ends(q.steady())
	f.Evidence = fmt.Sprintf("copy-on-write: over %s this fork has copied %s of its parent's pages, and may copy %s more; "+
		"its RSS hides that, having moved by only %s", english.Plural(q.Timeline.Count, unitOf(q.Timeline), ""),
		size(copied), size(last.Lines[record.Inherited]), size(max(resident, -resident)))
	if stack != nil {
		f.Evidence += fmt.Sprintf("; this line caused %.0f%% of a sample of the copies", 100*share)
	}
	f.Advice = "to read a Python object writes its reference count: keep large lists and dicts as one numpy array, tensor or Arrow table, " +
		"at the price of decoding each item; gc.freeze() before the fork stops only the collector's writes"
	return []Finding{f}
}
