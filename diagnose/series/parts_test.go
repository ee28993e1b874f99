package series

import (
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/memphase/memphase/record"
)

var tensors = record.Pool{Layer: record.CUDATensor}

func TestGapTakesInTheNextStep(t *testing.T) {
	var gaps Gaps
	var watched []int
	for i, detail := range []record.Detail{record.Full, record.Thinned, record.Paused, record.Full, record.Full, record.Full} {
		step := &Span{Probing: record.Probing{Detail: record.Steady(detail)}}
		gaps.observe(step)
		if gaps.endStep(step, StepEnd{Step: i + 1}) {
			watched = append(watched, i+1)
		}
	}
	if diff := cmp.Diff([]Gap{{First: 2, Last: 4, Detail: record.Paused}}, gaps.Latest); diff != "" || gaps.Steps != 3 {
		t.Errorf("%d steps in gaps\n%s", gaps.Steps, diff)
	}
	for step := 1; step <= 6; step++ {
		want := step == 1 || step > 4
		if gaps.watched(step) != want || slices.Contains(watched, step) != want {
			t.Errorf("step %d: want watched to be %t", step, want)
		}
	}
}

func TestFoldedGapsKeepTheirSum(t *testing.T) {
	const steps, firstGap = 2 * keptChanges, 3
	origins, origin := newOrigins(), record.Origin{Pool: tensors}
	for step := 1; step <= steps; step++ {
		origins.add(step, record.Change{Origin: origin, Bytes: 5, Blocks: 1}, step < firstGap)
	}
	origins.foldGrowth(nil)
	for step, want := range map[int]bool{2: true, 3: false, steps - wholeChanges: false, steps - wholeChanges + 2: true, steps: true} {
		if got := origins.Remembers(step, firstGap); got != want || want && origins.LiveAfter(origin, step) != int64(5*step) {
			t.Errorf("after step %d: %d bytes, remembered %t", step, origins.LiveAfter(origin, step), got)
		}
	}
	if watched, inGaps := len(origins.Growth[origin]), len(origins.InGaps[origin]); watched != 2 || inGaps > keptChanges/2 {
		t.Errorf("%d steps of growth, want the 2 before the gap; and %d in the gap", watched, inGaps)
	}
}

func TestForgottenEndsLeaveTheSample(t *testing.T) {
	const steps = 10_000
	var ends StepEnds
	for step := range int64(steps) {
		ends.add(step, &Span{End: time.Unix(step, 0), Usage: []Usage{unchanged(tensors, 7*step)}}, false)
	}
	sample := ends.Sample()
	ends.forget()
	if len(ends.kept) > detailedSteps+latestEnds+spreadEnds || !slices.Equal(sample, ends.Sample()) {
		t.Errorf("%d ends are kept, and the sample went from %d to %d", len(ends.kept), len(sample), len(ends.Sample()))
	}
	// The levels lie on a straight line, so a forgotten one can be worked out.
	if end := ends.Of(1001); end.Tensors != 7000 || end.Name != 1000 {
		t.Errorf("step 1001 ends with %+v", end)
	}
}

func TestHeapWindows(t *testing.T) {
	const period = 4096
	var windows HeapWindows
	sampled := &Span{Probing: record.Probing{HeapPeriod: record.Steady[int64](period)}}
	for _, step := range []int{1, 3, 4, 5, 6, 8, 10, 12, 13} {
		windows.addStep(step, sampled)
	}
	windows.addStep(14, &Span{})
	if diff := cmp.Diff(HeapWindows{{3, 6, period}, {12, 13, period}}, windows.Judged(14)); diff != "" {
		t.Errorf("bursts that follow each other:\n%s", diff)
	}
	// These have no two steps in a row, and a burst long after the others is too short by itself.
	for step := 100; step < 200; step += 2 {
		windows.addStep(step, sampled)
	}
	windows.addStep(199, sampled)
	windows.forget()
	if diff := cmp.Diff(HeapWindows{{3, 6, period}, {12, 13, period}}, windows.Judged(200)); diff != "" || len(windows) > keptHeapWindows {
		t.Errorf("%d windows are kept\n%s", len(windows), diff)
	}
}

func TestIntervalLogDropsItsOldest(t *testing.T) {
	stack := &record.Stack{}
	nth := func(n int64) *record.Interval {
		return &record.Interval{
			Start: time.Unix(n, 0), Thread: 7, Stack: stack, Cause: record.ByNumberedStep, StepNumber: n,
			Usage:   []record.Usage{{Pool: tensors, Allocated: n, Freed: 1, Peak: 2 * n, Live: 3}},
			Changes: []record.Change{{Origin: record.Origin{Pool: tensors, Stack: stack}, Bytes: -n, Blocks: -1}},
			Calls:   []record.Call{{Function: "cudaMalloc", Count: 2, Failed: 1, Time: time.Second}},
		}
	}
	var log intervalLog
	log.add(&record.Interval{Start: time.Unix(0, 0), Probing: record.Probing{Detail: record.Move(record.Full, record.Paused)}})
	for n := range int64(keptIntervals + pageIntervals) {
		log.add(nth(n + 1))
	}
	if !log.partial || log.firstDetail() != record.Paused {
		t.Errorf("partial is %t, and the first detail is %v", log.partial, log.firstDetail())
	}
	for first := range log.all() {
		if diff := cmp.Diff(nth(pageIntervals), first, cmpopts.EquateEmpty()); diff != "" {
			t.Error(diff)
		}
		break
	}
}

func TestSampledPeaksCountOnlyWhereProbesSawNothingAsHigh(t *testing.T) {
	tensors := record.CUDATensor.On(0)
	var table phaseTable
	step := func(sampled bool, peaks map[string]int64) {
		var phases []Phase
		for path, peak := range peaks {
			phases = append(phases, Phase{Path: path, Span: Span{Usage: []Usage{unchanged(tensors, peak)}}})
		}
		table.addStep(phases, false, !sampled, sampled)
	}
	step(false, map[string]int64{"forward": 100, "backward": 90, "log": 10})
	// The forward pass went unseen, and its peak was read in the phase before.
	step(true, map[string]int64{"log": 100, "validate": 50})
	step(true, map[string]int64{"forward": 150, "backward": 140})
	step(false, map[string]int64{"backward": 140})

	for path, want := range map[string]Usage{
		"log": {Usage: record.Usage{Peak: 10}}, "backward": {Usage: record.Usage{Peak: 140}},
		"validate": {Usage: record.Usage{Peak: 50}, PeakSampled: true}, "forward": {Usage: record.Usage{Peak: 150}, PeakSampled: true},
	} {
		if got := table.lineage(path)[0].find(tensors); got.Peak != want.Peak || got.PeakSampled != want.PeakSampled {
			t.Errorf("the usage of %s is %+v", path, got)
		}
	}
}

func TestLevelsThatAreFoundLateAreNoGrowth(t *testing.T) {
	var totals Totals
	for step := range int64(5) {
		totals.advance(time.Unix(step+1, 0))
		if step == 2 {
			totals.add(&record.Interval{Usage: []record.Usage{{Pool: tensors, Peak: 1 << 30, Live: 1 << 30}}}, nil)
		}
		totals.endStep()
	}
	if got := totals.Settled().Level(tensors); got != 1<<30 {
		t.Errorf("the level to compare with is %d", got)
	}
}
