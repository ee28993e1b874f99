package e2e_test

import (
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

type overhead struct {
	Seconds  float64 `json:"probe_seconds"`
	Measured bool
	Helpers  int
	GapSteps int `json:"gap_steps"`
	Gaps     []struct {
		First  int `json:"first_step"`
		Detail string
	}
}

func TestCUDAGaps(t *testing.T) {
	testGaps(t, testenv.TorchCUDA(t), "cuda")
}

func testGaps(t *testing.T, torch testenv.Torch, device string) {
	for _, c := range []struct{ leak, line, seconds string }{{"late", "steady", "15"}, {"early", "steady", "20"}, {"jumps", "jumps", "40"}, {"none", "", "30"}} {
		if !long && c.leak != "late" {
			continue
		}
		t.Run(c.leak, func(t *testing.T) {
			job := torchJob(torch, "hot.py", device, c.leak, c.seconds)
			tr := byRun(t, job, "--credit", "0s", "--max-overhead", "10%")
			if c.line == "" {
				tr.wantClean(t)
			} else if f := tr.wantLeak(t, job, device+"-tensor", "score", c.line); c.leak != "jumps" && !strings.HasPrefix(f.Holder, "kept[*]") {
				t.Errorf("the holder is %q", f.Holder)
			}
			tr.wantAllSteps(t)

			p := tr.main(t)
			p.wantPhases(t, "churn", "learn/backward", "learn/optimizer")
			if o := p.Overhead; o.Seconds == 0 || len(o.Gaps) < 2 || o.Gaps[0].First <= 5 || o.Gaps[0].Detail != "paused" || 3*o.GapSteps < p.Steps {
				t.Errorf("in %d steps, the overhead is %+v", p.Steps, o)
			}
			if got := p.Coverage[device+"-tensor"]; got != "windows" {
				t.Errorf("coverage is %s", got)
			}
			// Segments that are made in a gap are PyTorch's all the same.
			if got := p.layer("cuda-tensor").Live + p.layer("cuda-cache").Live; got != tr.truth.Reserved {
				t.Errorf("tensors and cache are %d, and torch has reserved %d", got, tr.truth.Reserved)
			}
		})
	}
}

func TestLoaderWorkersShareTheBudget(t *testing.T) {
	tr := byRun(t, torchJob(testenv.TorchCPU(t), "costly.py", "loader", "6"), "--credit", "0s", "--max-overhead", "1%")
	trainer := tr.Processes[0]
	var workers, paused int
	for _, p := range tr.Processes {
		if p.PID == trainer.PID {
			continue
		}
		workers++
		seen, coverage := p.layer("cpu-tensor").Allocated, p.Coverage["cpu-tensor"]
		if seen == 0 {
			paused++
		}
		if all := int64(4 * 5000 * 256); coverage == "exact" && seen < all {
			t.Errorf("pid %d has the coverage exact, and %d of %d bytes", p.PID, seen, all)
		}
	}
	// The trainer itself makes next to no tensors.
	if o := trainer.Overhead; o.Gaps == nil || o.Helpers < workers/2 || paused < workers/2 {
		t.Errorf("%d of %d workers had no probes, and the trainer's overhead is %+v", paused, workers, o)
	}
}

func TestCUDAJobThatWaitsIsWatched(t *testing.T) {
	if testenv.RealGPU() {
		t.Skip("it needs kernels of a known length")
	}
	job := torchJob(testenv.TorchCUDA(t), "costly.py", "waits", "12").with("STANDIN_KERNEL_US=1500")
	p := byRun(t, job, "--credit", "0s").main(t)
	if o := p.Overhead; !o.Measured || 2*o.GapSteps > p.Steps {
		t.Errorf("in %d steps, the overhead is %+v", p.Steps, o)
	}
}

// Most of these mappings never become events.
func TestLeakAmongManyMappings(t *testing.T) {
	job := plainJob(t, "costly.py", "mappings", "3")
	tr := byRun(t, job)
	if f := tr.wantLeak(t, job, "mmap", "keep_pages", "pages"); f.Bytes > int64(tr.truth.Steps)*tr.truth.BytesPerStep {
		t.Errorf("%d bytes have leaked in %d steps", f.Bytes, tr.truth.Steps)
	}
}

// No burst of samples can get through one of these steps.
func TestLeakAmongManyMallocs(t *testing.T) {
	job := plainJob(t, "costly.py", "mallocs", "12")
	byRun(t, job).wantLeak(t, job, "heap", "remember", "blocks")
}
