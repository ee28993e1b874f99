package diagnose

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/record"
)

// earlyLeaks finds the lines that had grown in every step when a failure came, too soon for a trend.
func (q *inquiry) earlyLeaks(known []Finding) (findings []Finding) {
	for _, x := range q.pressures {
		steps := q.Timeline.StepAt(x.Time) - 1
		if !x.failed() || steps < 2 || steps > 2*minRises || q.Timeline.Windows {
			continue
		}
		var early []Finding
		var all int64
		for _, s := range q.sites.exact() {
			grows := s.Stack != nil && x.covers(s.Pool) && !slices.ContainsFunc(known, func(f Finding) bool { return f.Key() == s.Key() })
			for step := 1; grows && step <= steps; step++ {
				grows = s.growth(step-1, step).bytes > 0 && s.growth(step-1, step).blocks > 0
			}
			if !grows {
				continue
			}
			f := s.Finding
			f.Bytes, f.BytesPerStep, f.FirstStep = s.growth(0, steps).bytes, s.growth(1, steps).bytes/int64(steps-1), 1
			f.Severity, f.Confidence, f.Advice = Note, Low, advice(&f, true)
			f.Evidence = fmt.Sprintf("grew in each of the %d steps before the failure, which is too few to be sure of a trend", steps)
			q.nameHolder(&f)
			early, all = append(early, f), all+f.Bytes
		}
		if x.matters(all) {
			findings = append(findings, early...)
		}
	}
	return findings
}

// addTurnover says what became of the other blocks from a leak's line.
func (q *inquiry) addTurnover(f *Finding) {
	s := q.lastSnapshot()
	if s == nil || f.Swells || f.Blockless || f.Estimated || f.Pool.Layer == record.Python {
		return
	}
	for _, l := range q.lots(s, inPool(f.Pool)) {
		if l.part().subject() != f.part().subject() || l.born < l.blocks || l.born == 0 || f.Pool.Layer == record.Heap && 4*l.Bytes < f.Bytes {
			continue
		}
		f.Evidence += fmt.Sprintf("; of the %s born here by %s, ", humanize.Comma(l.born), q.stepName(s.Time))
		if l.born == l.blocks || l.freedAt == nil {
			f.Evidence += "none was freed"
		} else {
			f.Evidence += fmt.Sprintf("%s were freed, the last in %s", humanize.Comma(l.born-l.blocks), q.Timeline.PhaseOf(l.freedAt))
		}
	}
}

// findBounded finds the growth that has levelled off.
func (q *inquiry) findBounded() {
	const advice = "nothing, if this is a buffer or cache of the size that you meant; else lower its cap"
	for _, s := range q.sites.exact() {
		t := s.trend
		if s.Stack == nil || len(t.rises) < minRises || !t.addsBlocks() || t.continues(rule{}) || 2*t.end.bytes < t.last().bytes {
			continue
		}
		f := q.noteAt(Bounded, s.Pool, s.Stack)
		f.Bytes, f.FirstStep, f.Confidence = t.end.bytes-t.base.bytes, t.base.step+1, q.confidence(t.end.step-t.lastPush().step < minUnevenRises)
		f.Evidence = fmt.Sprintf("%s, and has since held at about %s", t.describe(q.Timeline), size(t.end.bytes))
		f.Advice = advice
		q.weigh(&f, f.Bytes)
		q.nameSteadyHolder(&f)
		q.remark(f)
	}

	if all, lately := q.heapGrown(); all > 0 && lately < all/10 && !q.hasFindingIn(record.Heap) && !slices.ContainsFunc(q.findings, SwellsHeapLine) {
		stack, share := foremost(q.sites[record.HeapExtent], q.Timeline.Count)
		f := q.noteAt(Bounded, hostPool(record.Heap), stack)
		f.Bytes, f.Confidence, f.Advice = all, q.confidence(true, share < 0.5), advice
		f.Evidence = fmt.Sprintf("the heap's blocks grew by %s after the first %s, and hardly at all in the later half of the time; "+
			"this line extended the heap most", size(all), unitOf(q.Timeline))
		q.weigh(&f, f.Bytes)
		q.remark(f)
	}
}

func (q *inquiry) hasFindingIn(layer record.Layer) bool {
	return slices.ContainsFunc(q.findings, func(f Finding) bool { return f.Kind != OutOfMemory && f.Touches(layer) })
}

// findUnexplained finds steady growth in what a ledger has left over.
func (q *inquiry) findUnexplained() {
	report := func(d drift, pool record.Pool, total, advice string) {
		if d.perStep == 0 || d.grown < noteworthy {
			return
		}
		f := q.noteAt(UnexplainedGrowth, pool, nil)
		f.Severity, f.Confidence, f.Bytes, f.BytesPerStep, f.Blockless, f.Advice = Problem, Medium, d.grown, d.perStep, true, advice
		f.Evidence = fmt.Sprintf("%s rose in each quarter of %s, beyond all that the layers account for", total, english.Plural(q.Timeline.Count, unitOf(q.Timeline), ""))
		q.weigh(&f, f.Bytes)
		q.add(f)
	}
	report(q.driftOf(q.Readings.host(), func(r *record.Reading) int64 { return r.Total - sum(r.Lines) }), hostPool(record.Mmap),
		"resident memory", "compare /proc/PID/smaps at two times, and see the report's notes for what could not be traced")
	for _, s := range q.Readings.of(record.GPUScope) {
		known := slices.DeleteFunc(slices.Clone(s), func(r record.Reading) bool {
			return r.Total == record.Unknown || r.Lines[record.Traced] == record.Unknown
		})
		report(q.driftOf(known, gap), record.Pool{Layer: record.CUDADriver, Device: s[0].Device}, "what NVML says the process holds",
			"look for CUDA graphs, compiled kernels, communicators or library handles that are made again and again: the driver allocates for those by itself")
	}
}
