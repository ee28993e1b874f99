package e2e_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

// No report of a tensor shows these engines' pools: they are older than the attach, or are made in a pause.
func TestCUDAEngineThatSleepsUnseen(t *testing.T) {
	if testenv.RealGPU() {
		t.Skip("it needs a GPU of 8 GiB")
	}
	for _, c := range []struct {
		name, start string
		nvml        bool
	}{
		{"asleep", "asleep", true}, {"dozing", "dozing", true}, {"awake", "awake", true}, {"pause", "busy", true},
		{"dozing without NVML", "dozing", false}, {"awake without NVML", "awake", false}, {"pause without NVML", "busy", false},
	} {
		if leftForLong(c.name, "dozing", "awake", "pause", "dozing without NVML", "awake without NVML") {
			continue
		}
		t.Run(c.name, func(t *testing.T) {
			if c.nvml {
				shareGPUs(t)
			}
			j := torchJob(testenv.TorchCUDA(t), "colocated.py", testenv.CompileC(t, "testdata/sleeper.c", "-shared", "-fPIC"), c.start)
			var tr *trace
			if c.start == "busy" {
				tr = inPause(t, j.with("STEP_SECONDS=0.05"))
			} else {
				tr = byAttach(t, j.with("STEP_SECONDS=0.15"))
			}
			tr.wantEngineInLedger(t, c.nvml)
			tr.wantNoEngineAtFailure(t, c.nvml)
		})
	}
}

// inPause attaches to a busy job, and gives it a second line of input once its tensors have no probes.
func inPause(t *testing.T, j job) *trace {
	t.Helper()
	testenv.NeedRoot(t)
	job := j.start(t, "5")
	job.awaitOutput("paused")
	recording := filepath.Join(t.TempDir(), "job.db")
	tracer := attach(t, job, recording, "--credit", "0s", "--max-overhead", "1%", "--verbose")
	job.resume()
	tracer.await("a pause began", func() bool { return strings.Contains(tracer.stderr.String(), "to=paused") })
	job.resume()
	return conclude(t, job, tracer, recording)
}

func (tr *trace) wantEngineInLedger(t *testing.T, nvml bool) {
	t.Helper()
	ledgers, truth := tr.main(t).Ledgers, tr.truth
	i := slices.IndexFunc(ledgers, func(l ledger) bool { return l.Scope == "gpu" })
	if i < 0 {
		t.Fatalf("no GPU among %+v", ledgers)
	}
	l := ledgers[i]
	l.want(t, map[string]int64{
		"cuda-cache": truth.Reserved - l.line("cuda-tensor").Bytes, "cuda-unmapped": truth.Driver - truth.Reserved, "cuda-driver": 0,
	})
	if nvml && l.Total.Bytes != truth.Driver+contextBytes {
		t.Errorf("the job holds %d bytes and a context, and the ledger is %+v", truth.Driver, l)
	}
	if nvml {
		l.want(t, map[string]int64{"before-attach": contextBytes, "unexplained": 0})
	}
}

func (tr *trace) wantNoEngineAtFailure(t *testing.T, nvml bool) {
	t.Helper()
	i := slices.IndexFunc(tr.Findings, func(f finding) bool { return f.Kind == "oom" })
	if i < 0 {
		t.Fatalf("no failure among %+v", tr.Findings)
	}
	m := tr.Findings[i].Postmortem
	var tensors int64
	for _, k := range m.Held {
		if k.Layer == "cuda-tensor" {
			tensors += k.Bytes
		}
	}
	if tensors != tr.truth.Live {
		t.Errorf("%d bytes of tensors were mapped, and the post-mortem is %+v", tr.truth.Live, m)
	}
	if nvml && m.Missing != m.Wanted-tr.truth.Free {
		t.Errorf("%d bytes were free, and the post-mortem is %+v", tr.truth.Free, m)
	}
}
