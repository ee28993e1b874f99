package analysis_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// sampledJob samples malloc in steps 20 to 40, of 100. heap gives the bytes in use
// after a step, and kept the sampled growth of the second phase in it.
func sampledJob(t *testing.T, heap, kept func(step int) int64, stages ...func(*jobtest.Job)) *diagnose.Analysis {
	t.Helper()
	const period = 1024
	job := jobtest.New()
	job.Loop(100, func(step int) {
		job.Call("load", 0, 0)
		job.Call("score", 0, 0)
		last := &job.Intervals[len(job.Intervals)-1]
		switch {
		case step == 19:
			last.Probing.HeapPeriod = record.Move[int64](0, period)
		case step == 41:
			last.Probing.HeapPeriod = record.Move[int64](period, 0)
		case 19 < step && step < 41:
			last.Changes = []record.Change{{Origin: record.Origin{Pool: record.HeapSample.OnHost(), Stack: last.Stack}, Bytes: kept(step), Blocks: 1}}
		}
		job.Readings = append(job.Readings, record.Reading{
			Time: last.Start, Scope: record.HostScope, Device: record.NoDevice, Lines: record.Amounts{string(record.Heap): heap(step)},
		})
	})
	for _, stage := range stages {
		stage(job)
	}
	rules, err := phase.NewRules(nil, "")
	if err != nil {
		t.Fatal(err)
	}
	return analysis.AnalyzeSteps(job.Recording(), rules, analysis.Steps{})
}

// A window that has just begun has samples of the latest block, which the loop's variable holds, and of little else.
func TestHolderOfFewSamples(t *testing.T) {
	r := sampledJob(t, func(step int) int64 { return int64(step) * mib }, func(int) int64 { return mib }, func(job *jobtest.Job) {
		s := scene{job}
		sample := func(h record.Holding) record.Holding {
			h.Pool = record.HeapSample.OnHost()
			return h
		}
		s.search(40, sample(s.held(by("rows=40", "[*]"), 20, 20, 40)))
		s.search(80, sample(s.held(by("row"), 1, 77, 80)))
	})
	if got := worded(t, r.Report)[0].Holder; !strings.HasPrefix(got, "rows[*]") {
		t.Errorf("the leak is held by %s", got)
	}
}

// A pool whose blocks are replaced seems to grow in a window, which sees no free of an older block.
func TestLaterGrowthBearsOutNoEarlierWindow(t *testing.T) {
	r := sampledJob(t, func(step int) int64 { return int64(5*min(step, 18)+8*max(step-84, 0)) * mib }, func(int) int64 { return mib })
	if slices.ContainsFunc(r.Findings, func(f diagnose.Finding) bool { return f.IsSampled() }) {
		t.Errorf("findings are %+v", r.Findings)
	}
}

func TestHeapVerdict(t *testing.T) {
	steady := func(int) int64 { return mib }
	growing := func(step int) int64 { return int64(step) * mib }

	r := sampledJob(t, growing, steady)
	if len(r.Findings) != 1 {
		t.Fatalf("findings are %+v", r.Findings)
	}
	if f := r.Findings[0]; f.Pool.Layer != record.Heap || f.Phase != "score" || f.BytesPerStep != mib || f.Bytes != 100*mib {
		t.Errorf("the finding is %+v", f)
	}
	if got := analysis.HeapGrowth(r.Of(&r.Processes[0]).Observed, 1); got != mib {
		t.Errorf("the heap grows by %d", got)
	}

	// The last RSS scan can catch the interpreter as it frees everything.
	if r := sampledJob(t, func(step int) int64 { return growing(step % 100) }, steady); len(r.Findings) != 1 || r.Processes[0].Ledgers[0].Lines[0].Bytes != 99*mib {
		t.Errorf("with an RSS scan of the shutdown, findings are %+v, and ledgers %+v", r.Findings, r.Processes[0].Ledgers)
	}

	every := func(period int) func(int) int64 {
		return func(step int) int64 { bytes, _ := when(step%period == 0, int64(period)*mib); return bytes }
	}
	if f := sampledJob(t, growing, every(6)).Findings; len(f) != 1 || f[0].BytesPerStep != mib {
		t.Errorf("with jumps, findings are %+v", f)
	}
	if r := sampledJob(t, growing, every(30)); len(r.Findings) > 0 || len(r.Processes[0].Doubts) != 1 {
		t.Errorf("with jumps too rare for the window, the doubts are %+v", r.Processes[0].Doubts)
	}

	for name, r := range map[string]*diagnose.Analysis{
		"blocks that replace older ones": sampledJob(t, func(step int) int64 { return 50*mib + int64(step)*mib/10 }, steady),
		"growth that stops later":        sampledJob(t, func(step int) int64 { return growing(min(step, 50)) }, steady),
		"a buffer that is resized once":  sampledJob(t, growing, func(step int) int64 { bytes, _ := when(step == 30, 20*mib); return bytes }),
	} {
		if len(r.Findings) > 0 {
			t.Errorf("%s: findings are %+v", name, r.Findings)
		}
	}
}

// A job frees what its start-up has left, and from step 45 keeps a large block in every tenth step, beside a steady leak.
func TestLateJumpsStandBesideASampledLeak(t *testing.T) {
	const jump = 20 * mib
	jumps := func(step int) int64 { return int64(max(0, step-35) / 10) }
	heap := func(step int) int64 {
		startUp, _ := when(step < 10, 100*mib)
		return startUp + int64(step)*mib + jumps(step)*jump
	}
	r := sampledJob(t, heap, func(int) int64 { return mib }, func(job *jobtest.Job) {
		for step := 45; step <= 100; step += 10 {
			load := &job.Intervals[2*(step-1)]
			load.Changes = []record.Change{{Origin: record.Origin{Pool: record.HeapExtent.OnHost(), Stack: load.Stack}, Bytes: jump, Blocks: 1}}
		}
	})
	rates := make(map[string]int64)
	for _, f := range r.Findings {
		rates[f.Phase] = f.BytesPerStep
	}
	if len(rates) != 2 || rates["load"] != jump/10 || rates["score"] != mib {
		t.Errorf("the rates by phase are %v", rates)
	}
}
