package e2e_test

import (
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

type overhead struct {
	Seconds  float64 `json:"probe_seconds"`
	GapSteps int     `json:"gap_steps"`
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
