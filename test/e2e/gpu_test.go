package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

// contextBytes is what a process on the stand-in holds through no call.
const contextBytes = 300 << 20

func shareGPUs(t *testing.T) {
	setenv(t, append(testenv.SharedGPUs(t), fmt.Sprint("STANDIN_CONTEXT_MB=", contextBytes>>20), "STEP_SECONDS=0.05")...)
}

func eachAllocator(t *testing.T, test func(t *testing.T, setting string)) {
	for _, expandable := range []string{"False", "True"} {
		t.Run("expandable="+expandable, func(t *testing.T) { test(t, "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:"+expandable) })
	}
}

func TestCUDALedger(t *testing.T) {
	eachAllocator(t, func(t *testing.T, setting string) {
		eachMode(t, func(t *testing.T, trace mode) {
			for _, ending := range []string{"cached", "emptied"} {
				if leftForLong(path.Base(t.Name())+" "+ending, "run emptied", "attach cached") {
					continue
				}
				shareGPUs(t)
				job := torchJob(testenv.TorchCUDA(t), "cache.py", ending).with(setting)
				checkCUDALedger(t, job, trace(t, job))
			}
		})
	})
}

func checkCUDALedger(t *testing.T, job job, tr *trace) {
	p, truth, late := tr.main(t), tr.truth, tr.job != tr.memphase
	tr.wantClean(t)
	l := only(t, p.Ledgers, "gpu")
	l.want(t, map[string]int64{"cuda-tensor": truth.Live, "cuda-cache": truth.Reserved - truth.Live})
	if !testenv.RealGPU() {
		unseen := map[bool]string{false: "context", true: "before-attach"}[late]
		l.want(t, map[string]int64{"cuda-driver": truth.Driver, unseen: contextBytes, "unexplained": 0})
	}

	least, undecided := l.Figures["returnable_bytes"], l.Figures["undecided_bytes"]
	if truth.Returnable < least || truth.Returnable > least+undecided || undecided != 0 && !late {
		t.Errorf("empty_cache returned %d, and the ledger says %v", truth.Returnable, l.Figures)
	}

	var segments int64
	for _, s := range p.Segments {
		if segments += s.Bytes; s.Phase != "setup" && (s.Phase != "shuffle" || s.Site.Line != job.line(t, "segment")) {
			t.Errorf("segments were made at %+v", s)
		}
	}
	if segments == 0 || segments > truth.Reserved || segments != truth.Reserved && !late {
		t.Errorf("segments have %d bytes, of %d reserved", segments, truth.Reserved)
	}

	if !slices.ContainsFunc(p.Calls, func(c call) bool { return c.Function == "cuMemAlloc_v2" && c.Failed == 1 && c.Seconds > 0 }) {
		t.Errorf("one allocation failed, and the calls are %+v", p.Calls)
	}
}

func TestCUDATwoProcessesOnOneGPU(t *testing.T) {
	testenv.NeedRoot(t)
	eachAllocator(t, func(t *testing.T, setting string) {
		shareGPUs(t)
		// Both see only the second GPU, as their first.
		if !testenv.RealGPU() {
			setenv(t, "STANDIN_GPUS=2")
			setting += " CUDA_VISIBLE_DEVICES=1"
		}
		job := torchJob(testenv.TorchCUDA(t), "cache.py", "waits").with(strings.Fields(setting)...)
		untraced, traced := job.start(t, ""), job.start(t, "5")
		untraced.awaitOutput("waiting")
		traced.awaitOutput("paused")
		recording := filepath.Join(t.TempDir(), "job.db")
		tracer := attach(t, traced, recording)
		traced.resume()
		traced.awaitOutput("waiting")
		tracer.await("the last step was recorded", func() bool { return stepsIn(t, recording) >= 13 })
		tracer.signal(os.Interrupt)
		tracer.wantStatus(0)
		traced.resume()
		untraced.resume()

		tr := conclude(t, traced, tracer, recording)
		device, own := only(t, tr.Ledgers, "device"), only(t, tr.main(t).Ledgers, "gpu")
		tracedLine := fmt.Sprintf("pid %s (%s cache.py)", traced.pid(), filepath.Base(job.Python))
		if own.Subject != device.Subject || device.line(tracedLine).Bytes != own.Total.Bytes {
			t.Errorf("the process has %+v, and its GPU %+v", own, device)
		}
		if testenv.RealGPU() {
			return
		}
		var other struct{ Reserved, Driver int64 }
		check(t, json.Unmarshal([]byte(untraced.wantStatus(0).lastLine()), &other))
		device.want(t, map[string]int64{
			tracedLine: tr.truth.Reserved + tr.truth.Driver + contextBytes,
			fmt.Sprintf("pid %s (untraced)", untraced.pid()): other.Reserved + other.Driver + contextBytes,
			"unexplained": 0,
		})
	})
}

func TestCUDAEngineThatSleeps(t *testing.T) {
	shareGPUs(t)
	tr := byRun(t, torchJob(testenv.TorchCUDA(t), "engine.py", testenv.CompileC(t, "testdata/sleeper.c", "-shared", "-fPIC")))
	tr.wantClean(t)
	l, truth := only(t, tr.main(t).Ledgers, "gpu"), tr.truth
	l.want(t, map[string]int64{
		"cuda-tensor": truth.Live, "cuda-cache": truth.Reserved - truth.Live, "cuda-unmapped": truth.Driver - truth.Reserved, "unexplained": 0,
	})
	if got := tr.main(t).layer("pinned").Live; got != truth.Pinned {
		t.Errorf("%d bytes are pinned, want %d", got, truth.Pinned)
	}
	if l.Figures["undecided_bytes"] < 64<<20 {
		t.Errorf("the free segment of a private pool must be neither returnable nor pinned: %v", l.Figures)
	}
}

// These allocators make no reports, but call the driver for each tensor.
func TestCUDAOtherAllocators(t *testing.T) {
	for _, setting := range []string{"PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync", "PYTORCH_NO_CUDA_MEMORY_CACHING=1"} {
		if leftForLong(setting, "PYTORCH_NO_CUDA_MEMORY_CACHING=1") {
			continue
		}
		job := torchJob(testenv.TorchCUDA(t), "train.py", "cuda", "learn").with(setting)
		tr := byRun(t, job)
		tr.wantLeak(t, job, "cuda-driver", "learn/backward", "learn")
		wantText(t, &tr.memphase.stderr, "caching allocator was not used")
	}
}

func TestWithoutNVML(t *testing.T) {
	testenv.NeedRoot(t)
	job := torchJob(testenv.TorchCUDA(t), "cache.py", "cached").with("STEP_SECONDS=0.05")
	// Only the job finds the stand-in. What memphase finds is no library.
	broken := t.TempDir()
	check(t, os.WriteFile(filepath.Join(broken, "libnvidia-ml.so.1"), []byte("not ELF"), 0o644))
	setenv(t, "LD_LIBRARY_PATH="+broken, "LD_BIND_NOW=1")
	tr := byAttach(t, job.with("LD_BIND_NOW="))
	wantText(t, &tr.memphase.stderr, "no totals of the GPUs", "unknown")
	if got := tr.main(t).Ledgers[0].line("cuda-tensor").Bytes; got != tr.truth.Live {
		t.Errorf("the ledger has %d bytes of tensors, want %d", got, tr.truth.Live)
	}
}

func TestRenumberedGPUs(t *testing.T) {
	shareGPUs(t)
	setenv(t, "STANDIN_GPUS=4")
	job := torchJob(testenv.TorchCUDA(t), "renumbered.py")
	tr := byRun(t, job)
	tr.wantLeak(t, job, "cuda-tensor", "remember", "keeps")
	// The stand-in's UUIDs are in the order of its GPUs.
	gpus := slices.DeleteFunc(tr.main(t).Ledgers, func(l ledger) bool { return l.Scope != "gpu" })
	slices.SortFunc(gpus, func(a, b ledger) int { return strings.Compare(a.Subject, b.Subject) })
	if len(gpus) != 2 {
		t.Fatalf("the GPUs are %+v", gpus)
	}
	for i, tensors := range []int64{100 << 20, 2000<<20 + int64(tr.truth.Steps)*tr.truth.BytesPerStep} {
		gpus[i].want(t, map[string]int64{"cuda-tensor": tensors, "context": contextBytes, "unexplained": 0})
	}
}

func TestCUDARuntimeNeedsNoProbesOfItsOwn(t *testing.T) {
	tr := byAttach(t, torchJob(testenv.TorchCUDA(t), "runtime_calls.py"))
	if got := tr.Processes[0].layer("cuda-driver").Live; got != tr.truth.Live {
		t.Errorf("the driver has handed out %d bytes, want %d", got, tr.truth.Live)
	}
}
