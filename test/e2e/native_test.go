package e2e_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

func TestProgramWithoutPython(t *testing.T) {
	server := job{script: "server.cc"}
	t.Run("by steps", func(t *testing.T) {
		tr := byRun(t, server, "--step", "parse")
		if f := tr.wantLeak(t, server, "heap", "answer", "remember"); f.Site.Function != "service::Cache::remember" {
			t.Errorf("the site is %+v", f.Site)
		}
		// The last call is not seen to end, and the first may come before the probe.
		if steps := tr.main(t).Steps; steps >= tr.truth.Steps || steps < tr.truth.Steps-5 {
			t.Errorf("counted %d steps of %d", steps, tr.truth.Steps)
		}
	})
	if !long {
		return
	}
	t.Run("by time", func(t *testing.T) {
		tr := byRun(t, server)
		if len(tr.Findings) != 1 || tr.Findings[0].Site.Line != server.line(t, "remember") || tr.Findings[0].Phase != "answer" {
			t.Errorf("the findings are %+v", tr.Findings)
		}
	})
}

func TestNativeFramesOfTensors(t *testing.T) {
	job := torchJob(testenv.TorchCPU(t), "unknown.py", "shared")
	stack := byRun(t, job, "--native").wantLeak(t, job, "cpu-tensor", "store", "shared").Stack
	kernel := slices.IndexFunc(stack, func(f frame) bool { return f.Native && strings.HasPrefix(f.Function, "at::native::ones") })
	if python := slices.IndexFunc(stack, func(f frame) bool { return !f.Native }); kernel < 0 || python < kernel || stack[python].Function != "buffer" {
		t.Errorf("the stack is %+v", stack)
	}
}
