package phase_test

import (
	"runtime"
	"testing"

	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// BenchmarkTrackerMemory gives what one steady process costs once all that is bounded has filled.
func BenchmarkTrackerMemory(b *testing.B) {
	inUse := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / (1 << 20)
	}
	pools := []record.Layer{record.CUDACache, record.CacheIdle, record.ResidentAnon}
	for name, keptSteps := range map[string]int{"spans": 2000, "no spans": 0} {
		b.Run(name, func(b *testing.B) {
			r, err := phase.NewRules(nil, "")
			if err != nil {
				b.Fatal(err)
			}
			for b.Loop() {
				job, before := jobtest.New(), inUse()
				tracker := phase.NewTracker(r, job.Process)
				tracker.KeepSteps(keptSteps)
				job.Process.Ending = ""
				job.Loop(100_000, func(int) {
					job.Call("load", 1<<20, 1)
					job.Call("train "+forward, 1<<30, 100)
					job.Call("train "+backward, -1<<30, -100)
					job.Call("train "+optimizer, 4, 1)
					job.Call("log", -1<<20, -1)
					for i := range job.Intervals {
						for _, layer := range pools {
							usage := record.Usage{Pool: record.Pool{Layer: layer}, Allocated: 1 << 20, Freed: 1 << 20, Peak: 1 << 33, Live: 1 << 32}
							job.Intervals[i].Usage = append(job.Intervals[i].Usage, usage)
						}
					}
					tracker.Add(&record.Update{Process: job.Process, Intervals: job.Intervals})
					job.Intervals = nil
				})
				b.ReportMetric(inUse()-before, "MiB")
				runtime.KeepAlive(tracker)
			}
		})
	}
}

func TestTimerAfterSleepIsNoTurn(t *testing.T) {
	job := jobtest.New()
	job.Loop(10, func(int) {
		job.Call("load", 1, 1)
		job.Call("wait", 0, 0)
		woken := &job.Intervals[len(job.Intervals)-1]
		again := *woken
		woken.Cause, again.Cause = record.BySleep, record.ByTimer
		job.Intervals = append(job.Intervals, again)
		job.Call("save", -1, -1)
	})
	rules, err := phase.NewRules(nil, "")
	if err != nil {
		t.Fatal(err)
	}
	if steps := phase.Build(rules, &job.History).Count; steps != 10 {
		t.Errorf("counted %d steps of 10", steps)
	}
}
