//go:build long

package e2e_test

import (
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

func TestJAXHealthy(t *testing.T) {
	eachMode(t, func(t *testing.T, trace mode) {
		tr := trace(t, jitted(t, "healthy", "150"))
		tr.wantClean(t)
		tr.wantAllSteps(t)
		if coverage := tr.main(t).Coverage["heap"]; coverage != "counters" {
			t.Errorf("the heap's coverage is %s: malloc was probed", coverage)
		}
	})
}

func TestJAXRecompiles(t *testing.T) {
	j := jitted(t, "recompile", "40")
	tr := byRun(t, j)
	if len(tr.Findings) != 1 || len(tr.problems()) != 1 {
		t.Fatalf("want one finding, a problem, and not %+v", tr.Findings)
	}
	f := tr.Findings[0]
	if f.Site.Line != j.line(t, "trains") || f.Phase != "train_step/compile" || !strings.Contains(f.Advice, "JAX is recompiling") {
		t.Errorf("found %+v", f)
	}
	if ratio := float64(f.BytesPerStep) / float64(tr.truth.BytesPerStep); ratio < 0.8 || ratio > 1.2 {
		t.Errorf("the rate is %d, and the job's memory has grown by %d a step", f.BytesPerStep, tr.truth.BytesPerStep)
	}
	tr.wantAllSteps(t)
}

func TestJAXCallsTooOften(t *testing.T) {
	tr := byRun(t, torchJob(testenv.JAX(t), "dispatches.py", "500000", "2"), "--max-overhead", "1%")
	wantText(t, &memphase(t, "report", tr.recording).wantStatus(0).stdout, "calls jitted functions too often")
	if seen := tr.main(t).Steps; seen > tr.truth.Steps/2 {
		t.Errorf("the probe has stayed for %d steps of %d", seen, tr.truth.Steps)
	}
}
