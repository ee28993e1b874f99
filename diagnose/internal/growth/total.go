package growth

import (
	"cmp"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// A Total is memory that is measured whole, with no probe. The findings in its pools share out its growth.
type Total struct {
	Course
	Of diagnose.Measure
	// Pool stands for the total in a finding, unless a line of the ledger says better.
	Pool record.Pool
	// LineRates is set for anonymous memory whose growth is Steady. See [ledgerRates].
	LineRates map[string]float64
}

// hostCourses has the courses of anonymous resident memory, and of the heap's small blocks.
type hostCourses struct{ resident, heap Course }

func hostCoursesOf(p *observed.Process) hostCourses {
	return hostCourses{atEnds(p, func(end series.StepEnd) int64 { return end.Resident }), heapCourse(p)}
}

// Covers reports whether the growth of a pool is a part of the total's.
func (t *Total) Covers(pool record.Pool) bool {
	switch t.Of {
	case diagnose.GPUTensors:
		return pool.Layer == record.CUDATensor
	case diagnose.GPUDriver:
		return pool.Layer == record.CUDADriver
	case diagnose.GPUUntraced:
		return false
	}
	return pool.Layer.IsPrivateToHost()
}

// WouldShow reports whether the host's total rises with every page that a leak takes. It does not if it
// measures other blocks than the leak's, or while the leak fills free pages that the heap has kept.
func (t *Total) WouldShow(leak *diagnose.Finding) bool {
	if t.Of != diagnose.AnonymousMemory {
		return t.Of == diagnose.MappedPages && leak.Pool.Layer == record.Mmap
	}
	return leak.Pool.Layer == record.Mmap || -t.LineRates[record.HeapKept] < float64(leak.BytesPerStep)/4
}

// totalsOf returns the host's total, and then those of the GPUs.
func totalsOf(p *observed.Process, courses hostCourses) []Total {
	mapped := inScans(p, p.WorkingScans(), func(r *observed.Reading) int64 { return r.Lines[string(record.Mmap)] })
	// Resident memory stays level while a leak fills the heap's holes, or goes to swap, and leaves out shared mappings.
	host := slices.MaxFunc([]Total{
		{Course: courses.resident, Of: diagnose.AnonymousMemory, Pool: record.Heap.OnHost()},
		{Course: lessSure(courses.heap), Of: diagnose.HeapBlocks, Pool: record.Heap.OnHost()},
		{Course: lessSure(mapped), Of: diagnose.MappedPages, Pool: record.Mmap.OnHost()},
	}, func(a, b Total) int { return cmp.Compare(a.weight(), b.weight()) })
	if host.Of == diagnose.AnonymousMemory && host.Shape == Steady {
		host.LineRates = ledgerRates(p, host.After)
	}

	tensors := atEnds(p, func(end series.StepEnd) int64 { return end.Tensors })
	driver := atEnds(p, func(end series.StepEnd) int64 { return end.Driver })
	totals := []Total{
		host,
		{Course: tensors, Of: diagnose.GPUTensors, Pool: fastestPool(p.Timeline, record.CUDATensor)},
		{Course: driver, Of: diagnose.GPUDriver, Pool: fastestPool(p.Timeline, record.CUDADriver)},
	}
	for _, readings := range p.Readings.Of(record.GPUScope) {
		totals = append(totals, Total{Course: untracedOnGPU(p, readings), Of: diagnose.GPUUntraced, Pool: record.CUDADriver.On(readings[0].Device)})
	}
	return totals
}

// contradicts reports whether a leak that rests on a few watched steps, or on lists of CPU tensors, would have shown in the host's total, and has not.
// A full buffer whose old entries die unseen looks like such a leak.
func (t *Total) contradicts(p *observed.Process, f *diagnose.Finding) bool {
	scans, ends := p.WorkingScans(), &p.Timeline.Ends
	doubtful := f.Estimated && (f.Confidence == diagnose.Low || f.Pool.Layer == record.CPUTensor)
	if t.Shape == Steady || !t.Covers(f.Pool) || !doubtful || f.Bytes < muchHeapGrowth || len(scans) == 0 {
		return false
	}
	risen := ends.Of(JudgedSteps(p)).Resident - ends.Of(f.FirstStep-1).Resident
	// A leak may fill the heap's free pages first, go to swap, or never be written to.
	before, after := scans.At(p.Timeline.EndOf(f.FirstStep-1)), &scans[len(scans)-1]
	hidden := before.Lines[record.HeapKept]
	for _, figure := range []string{record.Swapped, record.Unfilled} {
		hidden += max(0, after.Figures[figure]-before.Figures[figure])
	}
	return 4*(risen+hidden) < f.Bytes
}

// limit keeps some leaks within the host's total. A mapping counts only as far as it is resident, if that
// makes much difference. And a rate that was measured in a few steps must not add up to more than there is.
func (t *Total) limit(leaks []diagnose.Finding) {
	if t.Shape != Steady || t.Of != diagnose.AnonymousMemory {
		return
	}
	var mapped float64
	for _, f := range leaks {
		if f.Pool.Layer == record.Mmap {
			mapped += float64(f.BytesPerStep)
		}
	}
	residentShare := 1.0
	if mapped > 0 && t.Bytes >= 8*muchHeapGrowth {
		if rate, known := t.LineRates[string(record.Mmap)]; known && rate < mapped/2 {
			residentShare = max(rate, 0) / mapped
		} else if 0.85*mapped > t.PerStep {
			// An allocator maps its pool well ahead of using it.
			residentShare = t.PerStep / mapped
		}
	}
	for i := range leaks {
		switch f := &leaks[i]; {
		case f.Pool.Layer == record.Mmap && residentShare < 1:
			f.AddEvidence(diagnose.MostlyUntouched{Share: residentShare, Counted: true})
			f.Bytes, f.BytesPerStep = int64(residentShare*float64(f.Bytes)), int64(residentShare*float64(f.BytesPerStep))+1
		case f.IsSampled() && float64(f.BytesPerStep) < 2*t.PerStep:
			f.Bytes = min(f.Bytes, t.Bytes+f.BytesPerStep*int64(max(0, t.After+1-f.FirstStep)))
		}
	}
}

// lessSure keeps only steady growth of a course from RSS scans, which come at odd times in a step.
func lessSure(c Course) Course {
	if c.Shape != Steady {
		return Course{}
	}
	return c
}

// weight ranks the measures of the host. The others must be well ahead of resident memory.
func (t *Total) weight() float64 {
	if t.Of == diagnose.AnonymousMemory {
		return 2 * t.PerStep
	}
	return t.PerStep
}

// fastestPool returns a layer's pool on the GPU where it has grown most.
func fastestPool(t *series.Timeline, layer record.Layer) record.Pool {
	fastest, most := layer.On(record.NoDevice), int64(0)
	for _, u := range t.Totals.Layers() {
		if grown := u.Live - t.Totals.Settled().Level(u.Pool); u.Pool.Layer == layer && grown > most {
			fastest, most = u.Pool, grown
		}
	}
	return fastest
}

// atEnds judges a level at the ends of the steps.
func atEnds(p *observed.Process, level func(series.StepEnd) int64) Course {
	var all []measurement
	for _, end := range p.Timeline.Ends.LargeSample() {
		if end.Step <= JudgedSteps(p) {
			all = append(all, measurement{end.Step, p.Timeline.EndOf(end.Step), level(end)})
		}
	}
	return courseOf(beforeExit(p, all))
}

// inScans judges a figure of the RSS scans that came during the steps.
func inScans(p *observed.Process, scans observed.Series, figure func(*observed.Reading) int64) Course {
	var all []measurement
	for _, scan := range scans.Between(p.Steady()) {
		all = append(all, measurement{p.Timeline.StepAt(scan.Time), scan.Time, figure(&scan)})
	}
	return courseOf(beforeExit(p, all))
}

// untracedOnGPU judges what NVML sees beyond the layers. Its answers are recorded only when they change.
func untracedOnGPU(p *observed.Process, readings observed.Series) Course {
	known := slices.DeleteFunc(slices.Clone(readings), func(r observed.Reading) bool {
		return r.Total == record.Unknown || r.Lines[record.Traced] == record.Unknown
	})
	if len(known) == 0 {
		return Course{}
	}
	return atEnds(p, func(end series.StepEnd) int64 { return known.At(p.Timeline.EndOf(end.Step)).Untraced() })
}

// CourseOf judges the live bytes of a site.
func (s *Site) CourseOf(p *observed.Process) Course {
	var level int64
	changes := s.Changes
	return atEnds(p, func(end series.StepEnd) int64 {
		for ; len(changes) > 0 && changes[0].Step <= end.Step; changes = changes[1:] {
			level += changes[0].Bytes
		}
		return level
	})
}

// beforeExit drops the fall with which the measurements of an ended process end: the job's clearing up, and the interpreter's.
func beforeExit(p *observed.Process, all []measurement) []measurement {
	n := len(all)
	for !p.Running() && n > 1 && all[n-1].bytes < all[n-2].bytes {
		n--
	}
	return all[:n]
}

// ledgerRates returns the growth a step, after some step, of each line of the RSS scans that is anonymous
// memory, and of [record.Unfilled]. It has none if there are too few scans.
func ledgerRates(p *observed.Process, after int) map[string]float64 {
	t, scans := p.Timeline, p.WorkingScans()
	from, to := p.Steady()
	scans = scans.Between(from, to)
	// On a busy machine scans are rare, and the last one before the growth stands for its start.
	first := scans.After(t.EndOf(after))
	if len(scans)-first < MinRises {
		first = max(first-1, 0)
	}
	points := make(map[string][]point)
	for _, scan := range scans[first:] {
		lines := record.Amounts{record.Unfilled: scan.Figures[record.Unfilled]}
		for _, name := range anonymousLines {
			lines[name] = scan.Lines[name]
		}
		for name, bytes := range lines {
			points[name] = append(points[name], point{max(t.StepAt(scan.Time), after), bytes})
		}
	}
	return lineRates(points, t.Count-after, swingOf(scans, string(record.CPUTensor)))
}

// lineRates takes each line's levels in the scans of so many steps, and how far the line of tensors swings.
func lineRates(points map[string][]point, steps int, tensorSwing int64) map[string]float64 {
	rates := make(map[string]float64)
	for name, line := range points {
		rates[name] = medianSlope(line)
	}
	// A step's own tensors are free pages for the rest of the step. A few scans, at odd times in it, tell only the sum of the two.
	tensors := string(record.CPUTensor)
	if grown := rates[tensors] * float64(steps); len(points) > 0 && max(grown, -grown) < float64(tensorSwing) {
		both := points[record.HeapKept]
		for i := range both {
			both[i].Bytes += points[tensors][i].Bytes
		}
		rates[tensors], rates[record.HeapKept] = 0, medianSlope(both)
	}
	return rates
}

// swingOf returns the second largest fall of a line from one scan to the next. One fall may be the end of set-up.
func swingOf(scans observed.Series, line string) int64 {
	var second, largest int64
	for i := 1; i < len(scans); i++ {
		fall := scans[i-1].Lines[line] - scans[i].Lines[line]
		second, largest = max(second, min(fall, largest)), max(largest, fall)
	}
	return second
}

var anonymousLines = []string{
	string(record.CPUTensor), string(record.Pinned), string(record.Heap), record.HeapKept, string(record.Python), string(record.Mmap),
	record.Stacks, record.ProgramData, record.BeforeAttach, record.CopiedSinceFork,
}
