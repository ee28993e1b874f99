package analysis_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/record"
)

// stepTime is that of analyze's loop.
const stepTime = 2 * jobtest.Pause

func nothing(int) (int64, int64) { return 0, 0 }

func steadily(bytes int64) func(int) (int64, int64) {
	return func(int) (int64, int64) { return bytes, 1 }
}

func endOf(job *jobtest.Job, step int) time.Time {
	return job.Process.Start.Add(time.Duration(step)*stepTime - time.Millisecond)
}

// NVML's answers are recorded only when they change.
func TestUnexplainedGrowthOnGPU(t *testing.T) {
	for until, want := range map[int]string{400: "unexplained problem 4007", 40: "", 310: ""} {
		r := analyze(t, 400, nothing, func(job *jobtest.Job) {
			for step := 1; step <= until; step++ {
				job.Readings = append(job.Readings, record.Reading{Time: endOf(job, step), Scope: record.GPUScope, Subject: "GPU-1", Total: int64(step) * 4 * mib})
			}
		})
		if got := verdicts(r); got != want || want != "" && r.Findings[0].BytesPerStep != 4*mib {
			t.Errorf("with growth until step %d, the findings are %+v", until, r.Findings)
		}
	}
}

func TestForecast(t *testing.T) {
	r := analyze(t, 200, steadily(10*mib), func(job *jobtest.Job) {
		job.Readings = []record.Reading{
			{Time: endOf(job, 1), Scope: record.GPUScope, Subject: "GPU-1"},
			{Time: endOf(job, 200), Scope: record.DeviceScope, Subject: "GPU-1", Device: record.NoDevice, Total: 3000 * mib, Figures: record.Amounts{record.Limit: 8000 * mib}},
		}
	})
	if c := r.Findings[0].Forecast; c == nil || math.Round(c.Steps) != 500 || math.Round(c.Seconds) != (500*stepTime).Seconds() {
		t.Errorf("the forecast is %+v", c)
	}
}

func TestLeakThatFailsBeforeItIsATrend(t *testing.T) {
	r := analyze(t, 3, steadily(25*gib), func(job *jobtest.Job) {
		job.Process.Status = 1
		job.Snapshots = []record.Snapshot{{
			Time: job.Process.End, Trigger: record.AtFailure, Pool: jobtest.Pool,
			Pressure: &record.PressureEvent{FailureKind: record.Refused, Scope: record.DeviceScope, Used: 75 * gib, Limit: 80 * gib, PID: job.Process.PID, Wanted: 25 * gib},
		}}
	})
	if verdicts(r) != "oom problem 4007, leak problem 4007" || r.Findings[1].BytesPerStep != 25*gib || r.Findings[1].Confidence != diagnose.Low {
		t.Errorf("the findings are %+v", r.Findings)
	}
}

func withCollector(on, fullRuns int64) func(*jobtest.Job) {
	return func(job *jobtest.Job) {
		for i, step := range []int{5, 190} {
			runs := int64(i) * fullRuns
			job.Readings = append(job.Readings, record.Reading{
				Time: endOf(job, step), Scope: record.HostScope, Device: record.NoDevice,
				Collector: record.Collector{Found: true, Enabled: on != 0, Runs: runs, FullRuns: runs},
			})
		}
	}
}

// collecting says that all frees were the collector's.
func collecting(job *jobtest.Job) {
	for i, interval := range job.Intervals {
		if len(interval.Changes) > 0 && interval.Changes[0].Bytes < 0 {
			c := interval.Changes[0]
			c.Pool, c.Bytes, c.Blocks = c.Pool.Collected(), -c.Bytes, 0
			job.Intervals[i].Changes = append(interval.Changes, c)
		}
	}
}

func TestCollectorThatIsOffForAMoment(t *testing.T) {
	for name, edit := range map[string]func(*jobtest.Job){
		"in the last scan": func(job *jobtest.Job) { job.Readings[len(job.Readings)-2].Collector.Enabled = true },
		"in the only scan": func(job *jobtest.Job) { job.Readings = job.Readings[len(job.Readings)-1:] },
	} {
		if r := analyze(t, 200, steadily(mib), withCollector(0, 0), edit); verdicts(r) != "leak problem 4007" {
			t.Errorf("%s: the findings are %+v", name, r.Findings)
		}
	}
}

// The arenas grow by one in every 20 steps, and a thorough search finds no container that grows.
func TestFewObjectsInNoContainer(t *testing.T) {
	inArenas := func(job *jobtest.Job) {
		for _, interval := range job.Intervals {
			for i := range interval.Changes {
				interval.Changes[i].Pool, interval.Usage[i].Pool = record.Python.OnHost(), record.Python.OnHost()
			}
		}
		job.Searches, job.Readings[0].Time = []record.Search{{Time: endOf(job, 180), Thorough: true}}, endOf(job, 30)
	}
	for fullRuns, want := range []string{"leak note 4007", "leak problem 4007"} {
		r := analyze(t, 200, func(step int) (int64, int64) { return when(step%20 == 0, mib) }, withCollector(1, int64(fullRuns)), inArenas)
		if verdicts(r) != want {
			t.Errorf("after %d full collections the verdict is %q, want %q: %+v", fullRuns, verdicts(r), want, worded(t, r))
		}
	}
}

func TestGarbageOrLeak(t *testing.T) {
	collectedEvery := func(period int) func(int) (int64, int64) {
		return func(step int) (int64, int64) {
			if step%period == 0 {
				return -int64(period-1) * 10 * mib, -int64(period - 1)
			}
			return 10 * mib, 1
		}
	}
	for name, c := range map[string]struct {
		grow           func(int) (int64, int64)
		on, fullRuns   int64
		want, evidence string
	}{
		"off":                    {steadily(mib), 0, 0, "waiting-for-gc problem 4007", "probably"},
		"off, and run by hand":   {steadily(mib), 0, 9, "leak problem 4007", "outlived 9 full collections"},
		"on":                     {steadily(mib), 1, 0, "leak problem 4007", ""},
		"a sawtooth":             {collectedEvery(30), 0, 6, "waiting-for-gc note 4007", "up to 290 MiB piles up"},
		"collected only at exit": {collectedEvery(200), 1, 0, "leak problem 4007", ""},
	} {
		r := analyze(t, 200, c.grow, withCollector(c.on, c.fullRuns), collecting)
		if verdicts(r) != c.want || !strings.Contains(worded(t, r)[0].Evidence, c.evidence) {
			t.Errorf("%s: the findings are %+v", name, r.Findings)
		}
	}
}
