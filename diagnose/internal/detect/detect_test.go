package detect

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

const mib, gib = 1 << 20, 1 << 30

func inputOf(t *testing.T, job *jobtest.Job) *Input {
	t.Helper()
	rules, err := phase.NewRules(nil, "")
	if err != nil {
		t.Fatal(err)
	}
	return NewInput(observed.FromHistory(&job.History, series.Build(rules, &job.History)))
}

// alone returns what one detector finds when no other runs.
func alone(in *Input, detect detector) (findings []diagnose.Finding) {
	for _, c := range detect(in) {
		findings = append(findings, c.findings(new(explained))...)
	}
	return findings
}

func summary(findings []diagnose.Finding) string {
	var all []string
	for _, f := range findings {
		all = append(all, fmt.Sprint(f.Kind, " ", f.Severity, " ", f.Phase, " ", f.Bytes/mib))
	}
	return strings.Join(all, ", ")
}

func lastInterval(job *jobtest.Job) *record.Interval { return &job.Intervals[len(job.Intervals)-1] }

// jobNearLimit leaks in its forward pass, and fills a buffer. In its last step, its GPU is nearly full.
func jobNearLimit() *jobtest.Job {
	const steps, forward = 40, "train /env/site-packages/torch/nn/modules/module.py:Module._call_impl"
	job := jobtest.New()
	var leaked record.LiveMemory
	job.Loop(steps, func(step int) {
		if step <= 10 {
			job.Call("fill", 100*mib, 1)
		} else {
			job.Call("fill", 0, 0)
		}
		if step == steps {
			job.Snapshots = []record.Snapshot{{
				Time: job.Process.End, Trigger: record.NearLimit, Pool: jobtest.Pool, Stack: lastInterval(job).Stack, ByOrigin: []record.LiveMemory{leaked},
				Pressure: &record.PressureEvent{Scope: record.DeviceScope, Used: 76 * gib, Limit: 80 * gib},
			}}
		}
		job.Call(forward, gib, 1)
		leaked.Origin, leaked.Bytes, leaked.Blocks, leaked.Latest = lastInterval(job).Changes[0].Origin, int64(step)*gib, int64(step), lastInterval(job).Start
	})
	return job
}

func TestLeakTakesMemoryThatIsAlsoHeld(t *testing.T) {
	in := inputOf(t, jobNearLimit())
	if got, want := summary(alone(in, heldTensors)), "held-across-phase problem train/forward 39936"; got != want {
		t.Errorf("alone, the detector finds %q, want %q", got, want)
	}
	if got, want := summary(rank(in, detectors)), "leak problem train/forward 40960, bounded note fill 1000"; got != want {
		t.Errorf("the findings are %q, want %q", got, want)
	}
}

// splitHeap leaks so much a step in small blocks, which pin 4 MiB more of freed pages in each.
func splitHeap(leak int64) *jobtest.Job {
	job := jobtest.New()
	job.Loop(200, func(step int) {
		job.Call("load", 0, 0)
		job.Call("score", leak, 1)
		last := lastInterval(job)
		last.Usage[0].Pool, last.Changes[0].Pool = record.Heap.OnHost(), record.Heap.OnHost()
		last.Usage = append(last.Usage, record.Usage{Pool: record.ResidentAnon.OnHost(), Live: int64(step) * (4*mib + leak)})
		job.Readings = append(job.Readings, record.Reading{
			Time: last.Start, Scope: record.HostScope, Device: record.NoDevice, Total: int64(step) * 4 * mib, Lines: record.Amounts{record.HeapKept: int64(step) * 4 * mib},
		})
	})
	return job
}

func TestKeptHeapGoesToTheLargerHarm(t *testing.T) {
	for leak, want := range map[int64]diagnose.Kind{mib: diagnose.Leak, 1 << 10: diagnose.Fragmented} {
		in := inputOf(t, splitHeap(leak))
		if got := alone(in, keptHeap); len(got) != 1 || got[0].Also != nil {
			t.Errorf("alone, the detector finds %+v", got)
		}
		got := rank(in, detectors)
		diagnose.SortFindings(got)
		var perStep int64
		for _, f := range got {
			perStep += f.BytesPerStep
		}
		if got[0].Kind != want || perStep != 4*mib+leak || len(got) > 1 && got[1].Severity != diagnose.Note {
			t.Errorf("with a leak of %d, the findings are %+v", leak, got)
		}
	}
}

// threadPool starts a thread in each step, on a line that also keeps so much.
func threadPool(leak int64) *jobtest.Job {
	job := jobtest.New()
	job.Loop(50, func(int) {
		job.Call("load", 0, 0)
		job.Call("connect", 0, 0)
		last := lastInterval(job)
		last.Changes = []record.Change{{Origin: record.Origin{Pool: record.StartedThreads.OnHost(), Stack: last.Stack}, Bytes: 1, Blocks: 1}}
		if leak > 0 {
			last.Changes = append(last.Changes, record.Change{Origin: record.Origin{Pool: record.Mmap.OnHost(), Stack: last.Stack}, Bytes: leak, Blocks: 1})
		}
	})
	return job
}

func TestThreadsJoinTheLeakOfTheirLine(t *testing.T) {
	for leak, want := range map[int64]int64{0: leastThreadBytes, mib: mib} {
		got := rank(inputOf(t, threadPool(leak)), detectors)
		if len(got) != 1 || got[0].BytesPerStep != want || got[0].Advice.Remedy != diagnose.CloseThreads ||
			!slices.Contains(got[0].Evidence, diagnose.Fact(diagnose.ThreadsRunning{Threads: 50, PerStep: 1})) {
			t.Errorf("with a leak of %d, the findings are %+v", leak, got)
		}
	}
}

// Every run has the same input, so this also fails if a detector changes it.
func TestOrderOfDetectorsDoesNotMatter(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, job := range []*jobtest.Job{jobNearLimit(), splitHeap(mib), splitHeap(1 << 10), threadPool(mib)} {
		want, in := rank(inputOf(t, job), detectors), inputOf(t, job)
		for range 10 {
			shuffled := slices.Clone(detectors)
			random.Shuffle(len(shuffled), reflect.Swapper(shuffled))
			if diff := cmp.Diff(want, rank(in, shuffled)); diff != "" {
				t.Fatal(diff)
			}
		}
	}
}

func TestPinsWithNoLineGetTheirHolder(t *testing.T) {
	tensors := record.CUDATensor.On(0)
	search := func(at time.Time, tables int64) record.Search {
		part := func(name string, bytes, blocks int64) record.Part {
			return record.Part{Holder: record.Holder{Kind: record.ByReference, Path: []record.Link{{Text: name}}}, Bytes: bytes, Blocks: blocks, Unseen: bytes}
		}
		parts := []record.Part{part("weights", 20*gib, 300), part("tables", tables, 16)}
		return record.Search{Time: at, Breakdowns: []record.Breakdown{{Allocated: record.Allocated{Pool: tensors, Bytes: 20*gib + tables, Blocks: 316}, Parts: parts}}}
	}
	for name, c := range map[string]struct {
		tables, segments int64
		want             string
	}{
		"the tables have grown":         {gib, 20, "tables"},
		"nothing has grown":             {mib, 20, ""},
		"the tables are too few to pin": {gib, 200, ""},
	} {
		job := jobtest.New()
		job.Loop(3, func(int) { job.Call("train", 0, 0) })
		end, pinned := job.Process.End, record.CacheFragments.On(0)
		job.Searches = []record.Search{search(job.Process.Start, mib), search(end.Add(-time.Microsecond), c.tables)}
		job.Snapshots = []record.Snapshot{{
			Time: end, Trigger: record.AtFailure, Pool: record.CUDACache.On(0),
			Levels:   []record.Level{{Pool: record.CUDACache.On(0), Bytes: 30 * gib}, {Pool: pinned, Bytes: 30 * gib}},
			ByOrigin: []record.LiveMemory{{Change: record.Change{Origin: record.Origin{Pool: pinned}, Bytes: 30 * gib, Blocks: c.segments}}},
			Pressure: &record.PressureEvent{FailureKind: record.Refused, Scope: record.DeviceScope, Used: 70 * gib, Limit: 80 * gib, PID: 9, Wanted: 20 * gib},
		}}
		findings, got := alone(inputOf(t, job), idleCache), ""
		if len(findings) != 1 {
			t.Fatalf("%s: the findings are %+v", name, findings)
		}
		for _, h := range findings[0].Holders {
			got += h.Expression()
		}
		if got != c.want {
			t.Errorf("%s: the holder is %q, want %q", name, got, c.want)
		}
	}
}

func TestIdleCache(t *testing.T) {
	for name, c := range map[string]struct {
		idle, pinned int64
		want         string
	}{
		"free segments":   {30 * gib, gib, "cached-not-returned problem  30720"},
		"pinned segments": {gib, 30 * gib, "fragmented problem  30720"},
		"a little slack":  {gib / 2, 0, ""},
	} {
		job := jobtest.New()
		job.Loop(3, func(int) { job.Call("train", 0, 0) })
		job.Snapshots = []record.Snapshot{{
			Time: job.Process.End, Trigger: record.AtFailure, Pool: record.Pool{Layer: record.CUDACache},
			Levels: []record.Level{
				{Pool: record.Pool{Layer: record.CUDACache}, Bytes: c.idle + c.pinned},
				{Pool: record.Pool{View: record.CacheIdle}, Bytes: c.idle}, {Pool: record.Pool{View: record.CacheFragments}, Bytes: c.pinned},
			},
			Pressure: &record.PressureEvent{FailureKind: record.Refused, Scope: record.DeviceScope, Used: 70 * gib, Limit: 80 * gib, PID: 9, Wanted: 20 * gib},
		}}
		if got := summary(alone(inputOf(t, job), idleCache)); got != c.want {
			t.Errorf("%s: the findings are %q, want %q", name, got, c.want)
		}
	}
}

func TestSharedMemory(t *testing.T) {
	owner := inputOf(t, threadPool(0)).Process
	file := func(size int64, unlink *record.Unlink) diagnose.SharedFile {
		return diagnose.SharedFile{SharedFile: record.SharedFile{Size: size, Creator: owner.PID, Unlink: unlink}, LeftBehind: unlink == nil}
	}
	for name, c := range map[string]struct {
		files []diagnose.SharedFile
		want  string
	}{
		"left behind":        {[]diagnose.SharedFile{file(mib, nil), file(2*mib, nil)}, "orphaned note  3"},
		"tiny":               {[]diagnose.SharedFile{file(diagnose.TinyFile, nil)}, ""},
		"removed by the job": {[]diagnose.SharedFile{file(mib, &record.Unlink{})}, ""},
		"removed by another": {[]diagnose.SharedFile{file(mib, &record.Unlink{Outside: true})}, "removed-by-other note  1"},
	} {
		if got := summary(SharedMemory(&Job{Processes: []*observed.Process{owner}, Files: c.files})); got != c.want {
			t.Errorf("%s: the findings are %q, want %q", name, got, c.want)
		}
	}
}
