package analysis_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

const mib = 1 << 20

// analyze diagnoses a loop whose second phase changes its live memory by grow(step).
func analyze(t *testing.T, steps int, grow func(step int) (bytes, blocks int64), edit ...func(*jobtest.Job)) *diagnose.Report {
	t.Helper()
	job := jobtest.New()
	job.Loop(steps, func(step int) {
		job.Call("load", 0, 0)
		bytes, blocks := grow(step)
		job.Call("score", bytes, blocks)
	})
	for _, e := range edit {
		e(job)
	}
	rules, err := phase.NewRules(nil, "")
	if err != nil {
		t.Fatal(err)
	}
	return analysis.Analyze(job.Recording(), rules)
}

func when(condition bool, bytes int64) (int64, int64) {
	if condition {
		return bytes, 1
	}
	return 0, 0
}

func TestLeaks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var noise int64
	for name, c := range map[string]struct {
		grow     func(int) (int64, int64)
		perStep  int64
		evidence string
	}{
		"steady":   {func(int) (int64, int64) { return 3 * mib, 1 }, 3 * mib, "in every step from step 1 "},
		"tiny":     {func(int) (int64, int64) { return 4, 1 }, 4, "in every step"},
		"periodic": {func(step int) (int64, int64) { return when(step%20 == 0, 40*mib) }, 2 * mib, "every 20 steps"},
		"late":     {func(step int) (int64, int64) { return when(step > 150, mib) }, mib, "from step 151"},
		"one longer block": {func(step int) (int64, int64) {
			_, blocks := when(step == 1, 0)
			return mib, blocks
		}, mib, "keep getting larger"},
		"after a large first step": {func(step int) (int64, int64) {
			workspace, _ := when(step == 1, 900*mib)
			return workspace + mib, 1
		}, mib, "of 1.00 MiB on average"},
		"under noise": {func(int) (int64, int64) {
			before := noise
			noise = random.Int64N(3 * mib)
			return mib + noise - before, 1
		}, mib, "lasting new high"},
	} {
		t.Run(name, func(t *testing.T) {
			r := analyze(t, 200, c.grow)
			findings := r.Findings
			if len(findings) != 1 {
				t.Fatalf("findings are %+v", findings)
			}
			f, evidence := findings[0], worded(t, r)[0].Evidence
			if f.Phase != "score" || f.Site.Function.Name != "score" || !strings.Contains(evidence, c.evidence) {
				t.Errorf("found in %s, with evidence %q", f.Phase, evidence)
			}
			if off := f.BytesPerStep - c.perStep; 50*max(off, -off) > c.perStep {
				t.Errorf("%d bytes a step, want %d", f.BytesPerStep, c.perStep)
			}
		})
	}
}

func TestHealthy(t *testing.T) {
	for name, grow := range map[string]func(int) (int64, int64){
		"warm-up":              func(step int) (int64, int64) { return when(step <= 3, 500*mib) },
		"a buffer that fills":  func(step int) (int64, int64) { return when(step <= 120, mib) },
		"the first evaluation": func(step int) (int64, int64) { return when(step == 199, 500*mib) },
		"a cache that slows":   func(step int) (int64, int64) { return int64(1<<30) / int64(step*step), 1 },
		"a sawtooth": func(step int) (int64, int64) {
			if step%30 == 0 {
				return -29 * mib, -29
			}
			return mib, 1
		},
	} {
		if r := analyze(t, 200, grow); r.HasProblem() || !r.Processes[0].Judged {
			t.Errorf("%s: findings are %+v", name, r.Findings)
		}
	}
}

// One tensor whose length varies, as sequences do, must hardly ever pass for a leak.
func TestVaryingLengths(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		var size int64
		r := analyze(t, 8+int(seed%40), func(step int) (int64, int64) {
			before := size
			size = (1 + random.Int64N(512)) << 12
			_, blocks := when(step == 1, 0)
			return size - before, blocks
		})
		if len(r.Findings) > 0 {
			t.Errorf("seed %d: %+v", seed, r.Findings[0].Evidence)
		}
	}
}

func TestBufferReplacedAfterAttach(t *testing.T) {
	r := analyze(t, 50, func(int) (int64, int64) { return mib, 1 }, func(job *jobtest.Job) {
		for i, interval := range job.Intervals {
			if len(interval.Changes) > 0 {
				old := record.Change{Origin: record.Origin{Pool: jobtest.Pool}, Bytes: -mib, Blocks: -1}
				job.Intervals[i].Changes = append(interval.Changes, old)
			}
		}
	})
	if len(r.Findings) > 0 {
		t.Errorf("findings are %+v", r.Findings)
	}
}

func TestOldBlocksThatDieAtOnceExcuseNoLeak(t *testing.T) {
	r := analyze(t, 50, func(int) (int64, int64) { return mib, 1 }, func(job *jobtest.Job) {
		last := &job.Intervals[len(job.Intervals)-2]
		last.Changes = append(last.Changes, record.Change{Origin: record.Origin{Pool: jobtest.Pool}, Bytes: -40 * mib, Blocks: -40})
	})
	if len(r.Findings) != 1 || r.Findings[0].Phase != "score" {
		t.Errorf("findings are %+v", r.Findings)
	}
}

// To work through a list of inputs does not excuse a leak of another size.
func TestLeakBesideShrinkingSite(t *testing.T) {
	for leaked, want := range map[int64]int{20_000: 1, 16_384: 0} {
		r := analyze(t, 50, func(int) (int64, int64) { return leaked, 1 }, func(job *jobtest.Job) {
			input := record.Origin{Pool: jobtest.Pool, Stack: job.Intervals[0].Stack}
			for i, interval := range job.Intervals {
				if len(interval.Changes) > 0 {
					job.Intervals[i].Changes = append(interval.Changes, record.Change{Origin: input, Bytes: -16_384, Blocks: -1})
				}
			}
		})
		if len(r.Findings) != want {
			t.Errorf("with %d bytes a step, findings are %+v", leaked, r.Findings)
		}
	}
}

func TestStepsThatOnlyTheTimerSees(t *testing.T) {
	r := analyze(t, 50, func(int) (int64, int64) { return mib, 1 }, func(job *jobtest.Job) {
		for i, interval := range job.Intervals {
			if len(interval.Changes) == 0 {
				job.Intervals[i].Cause = record.ByTimer
			}
		}
	})
	if f := r.Findings[0]; !f.Blurred || f.Confidence == diagnose.High {
		t.Errorf("the finding is %+v", f)
	}
}

func TestConfidence(t *testing.T) {
	steady := func(int) (int64, int64) { return mib, 1 }
	if r := analyze(t, 3, steady); len(r.Findings) > 0 || r.Processes[0].Judged {
		t.Errorf("three steps were judged: %+v", r.Findings)
	}
	for steps, want := range map[int]diagnose.Confidence{4: diagnose.Low, 6: diagnose.Medium, 9: diagnose.High} {
		if got := analyze(t, steps, steady).Findings[0].Confidence; got != want {
			t.Errorf("confidence after %d steps is %s, want %s", steps, got, want)
		}
	}
	lossy := analyze(t, 50, steady, func(job *jobtest.Job) { job.Process.Lost = map[record.Loss]int64{record.LostEvent: 3} })
	if f := lossy.Findings[0]; f.Confidence != diagnose.Medium || !strings.Contains(worded(t, lossy)[0].Evidence, "3 events were lost") {
		t.Errorf("with losses, confidence is %s: %+v", f.Confidence, f.Evidence)
	}
}

// A loop that a running process has only just begun may be its start-up.
func TestYoungLoop(t *testing.T) {
	steps := int(time.Second / jobtest.Pause / 2)
	r := analyze(t, steps, func(int) (int64, int64) { return mib, 1 }, func(job *jobtest.Job) { job.Process.Ending = "" })
	if len(r.Findings) > 0 || r.Processes[0].Judged {
		t.Errorf("findings are %+v", r.Findings)
	}
}
