package series

import (
	"maps"
	"math"
	"slices"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// keptOrigins is more than a program has, unless it makes code or threads as it runs.
const keptOrigins = 8192

// Origins holds the live memory of each origin, step by step.
type Origins struct {
	// Growth lists, for each origin, the steps over which its live memory changed. Some
	// origins are of views. For tensors it leaves out the steps in gaps.
	Growth map[record.Origin][]Growth
	// InGaps has what Growth leaves out.
	InGaps map[record.Origin][]Growth

	// initial is the live memory of each origin as the first step began.
	initial map[record.Origin]int64
	// foldedTo is the last step up to which a list of InGaps has been folded, or zero.
	foldedTo int
	managed  managedBytes
}

func newOrigins() Origins {
	return Origins{
		Growth:  make(map[record.Origin][]Growth),
		initial: make(map[record.Origin]int64),
		managed: make(managedBytes),
		InGaps:  make(map[record.Origin][]Growth),
	}
}

// LiveAfter returns the bytes of an origin at the end of a step, or for step 0 as the first began.
func (o *Origins) LiveAfter(origin record.Origin, step int) int64 {
	bytes := o.initial[origin]
	for _, g := range slices.Concat(o.Growth[origin], o.InGaps[origin]) {
		if g.Step <= step {
			bytes += g.Bytes
		}
	}
	return bytes
}

// SumAfter adds up [Origins.LiveAfter] for some origins.
func (o *Origins) SumAfter(step int, wanted func(record.Origin) bool) (bytes int64) {
	for origin, initial := range o.initial {
		if wanted(origin) {
			bytes += initial
		}
	}
	for _, changes := range []map[record.Origin][]Growth{o.Growth, o.InGaps} {
		for origin, list := range changes {
			if !wanted(origin) {
				continue
			}
			for _, g := range list {
				if g.Step <= step {
					bytes += g.Bytes
				}
			}
		}
	}
	return bytes
}

// HasLive reports whether any of some origins that have ever changed over a step had bytes at the end of a step.
func (o *Origins) HasLive(step int, wanted func(record.Origin) bool) bool {
	for _, changes := range []map[record.Origin][]Growth{o.Growth, o.InGaps} {
		for origin := range changes {
			if wanted(origin) && o.LiveAfter(origin, step) > 0 {
				return true
			}
		}
	}
	return false
}

// Remembers reports whether [Origins.LiveAfter] is right for tensors, before a step and after it. firstGap is [Gaps.First].
func (o *Origins) Remembers(step, firstGap int) bool {
	return step < firstGap || step > o.foldedTo
}

// start takes the net changes from before the first step.
func (o *Origins) start(changes []record.Change) {
	for _, c := range changes {
		o.initial[c.Origin] = c.Bytes
		o.managed.add(c)
	}
}

// add takes the net change of an origin over a step, and reports whether it counts as Growth.
func (o *Origins) add(step int, change record.Change, watched bool) bool {
	o.managed.add(change)
	growth := Growth{Step: step, Bytes: change.Bytes, Blocks: change.Blocks}
	switch view := change.Pool.View; {
	case view == record.Segments || view == record.Managed || view == record.Imported:
		return false
	case change.Pool.Layer.IsTensors() && !watched:
		o.InGaps[change.Origin] = append(o.InGaps[change.Origin], growth)
		return false
	default:
		o.Growth[change.Origin] = append(o.Growth[change.Origin], growth)
		return true
	}
}

// restart drops the steps so far, and keeps what they have left in memory.
func (o *Origins) restart() {
	for _, changes := range []map[record.Origin][]Growth{o.Growth, o.InGaps} {
		for origin, list := range changes {
			for _, g := range list {
				o.initial[origin] += g.Bytes
			}
		}
		clear(changes)
	}
}

// compact drops all origins, but for the sums of the few from which a GPU's ledger is made.
func (o *Origins) compact() {
	sums := make(map[record.Origin]int64)
	for _, origin := range slices.Concat(slices.Collect(maps.Keys(o.initial)), slices.Collect(maps.Keys(o.Growth))) {
		if origin.Pool.Layer == record.CUDADriver {
			sums[origin] = o.LiveAfter(origin, math.MaxInt)
		}
	}
	o.Growth, o.initial, o.InGaps = nil, sums, nil
}

// needsPruning reports whether there are so many origins that the empty ones should be dropped.
func (o *Origins) needsPruning() bool {
	return len(o.Growth)+len(o.InGaps) > keptOrigins
}

// forgetEmpty drops the origins that have held nothing since before a step.
func (o *Origins) forgetEmpty(step int) {
	empty := func(origin record.Origin) bool {
		var live int64
		for _, c := range slices.Concat(o.Growth[origin], o.InGaps[origin]) {
			if live += c.Bytes; c.Step >= step {
				return false
			}
		}
		return live == 0
	}
	for _, origin := range slices.Concat(slices.Collect(maps.Keys(o.Growth)), slices.Collect(maps.Keys(o.InGaps))) {
		if empty(origin) {
			delete(o.Growth, origin)
			delete(o.InGaps, origin)
		}
	}
}

// foldGrowth shortens the lists that have grown long.
func (o *Origins) foldGrowth(stacks *phase.Classifier) {
	foldLong(o.Growth, stacks)
	o.foldedTo = max(o.foldedTo, foldLong(o.InGaps, stacks))
}

// foldLong shortens the lists that have grown long, and returns the last step that it has folded, or zero.
// The origins of a site keep the same steps, for one may gain what another loses.
func foldLong(lists map[record.Origin][]Growth, stacks *phase.Classifier) (foldedTo int) {
	long := make(map[siteKey][]record.Origin)
	for origin, changes := range lists {
		if len(changes) > keptChanges && origin.Pool.View != record.HeapSample {
			long[siteOf(origin, stacks)] = nil
		}
	}
	if len(long) == 0 {
		return 0
	}
	for origin := range lists {
		site := siteOf(origin, stacks)
		if origins, ok := long[site]; ok {
			long[site] = append(origins, origin)
		}
	}
	for _, origins := range long {
		foldedTo = max(foldedTo, foldTogether(lists, origins))
	}
	return foldedTo
}

// foldTogether keeps only the steps that matter to the sum of some origins, and returns the step from which it has kept all.
func foldTogether(lists map[record.Origin][]Growth, origins []record.Origin) int {
	var sum []Growth
	for _, origin := range origins {
		sum = MergeGrowth(sum, lists[origin])
	}
	steps := stepsToKeep(sum)
	foldedSum := foldInto(steps, sum)
	countFolded(foldedSum, sum)
	for _, origin := range origins {
		changes := foldInto(steps, lists[origin])
		for i := range changes {
			// The first origin to have a step carries the count for all.
			if j, found := findStep(foldedSum, changes[i].Step); found {
				changes[i].Folded, foldedSum[j].Folded = foldedSum[j].Folded, 0
			}
		}
		lists[origin] = changes
	}
	return sum[len(sum)-wholeChanges].Step
}

// foldHeapSamples keeps the samples of the heap in some windows, and only the sums of the others.
func (o *Origins) foldHeapSamples(windows HeapWindows) {
	for origin, changes := range o.Growth {
		if origin.Pool.View != record.HeapSample {
			continue
		}
		var steps []int
		for i, c := range changes {
			if i == len(changes)-1 || windows.contain(c.Step) || windows.contain(changes[i+1].Step) {
				steps = append(steps, c.Step)
			}
		}
		o.Growth[origin] = foldInto(steps, changes)
	}
}

// A siteKey is shared by the origins whose growth is judged as one sum.
type siteKey struct {
	pool         record.Pool
	phase        string
	site, caller codeLine
}

type codeLine struct {
	file string
	line int
}

func siteOf(origin record.Origin, stacks *phase.Classifier) siteKey {
	if origin.Stack == nil || origin.Pool.Layer == record.Python {
		return siteKey{pool: origin.Pool}
	}
	site, caller := stacks.Site(origin.Stack)
	return siteKey{pool: origin.Pool, phase: stacks.PhaseOf(origin.Stack), site: lineOf(site), caller: lineOf(caller)}
}

func lineOf(f record.Frame) codeLine {
	switch {
	case f.Function == nil:
		return codeLine{}
	case f.Function.Kind == record.NativeCode && f.Function.File == "":
		return codeLine{f.Function.Module, f.Position}
	default:
		return codeLine{f.Function.File, f.Line}
	}
}
