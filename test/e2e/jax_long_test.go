//go:build long

package e2e_test

import (
	"strings"
	"testing"
)

func TestJAXHealthy(t *testing.T) {
	eachMode(t, func(t *testing.T, trace mode) {
		tr := trace(t, jitted(t, "healthy", "150"))
		tr.wantClean(t)
		tr.wantAllSteps(t)
	})
}

func TestJAXRecompiles(t *testing.T) {
	j := jitted(t, "recompile", "40")
	tr := byRun(t, j)
	if len(tr.problems()) != 1 {
		t.Fatalf("want one problem among %+v", tr.Findings)
	}
	for _, f := range tr.problems() {
		if f.Site.Line != j.line(t, "trains") || f.Phase != "train_step/compile" || !strings.Contains(f.Advice, "JAX is recompiling") {
			t.Errorf("found %+v", f)
		}
	}
}

func TestJAXCallsTooOften(t *testing.T) {
	tr := byRun(t, torchJob(testenv.JAX(t), "dispatches.py", "500000", "2"), "--max-overhead", "1%")
	wantText(t, &memphase(t, "report", tr.recording).wantStatus(0).stdout, "calls jitted functions too often")
	if seen := tr.main(t).Steps; seen > tr.truth.Steps/2 {
		t.Errorf("the probe has stayed for %d steps of %d", seen, tr.truth.Steps)
	}
}
