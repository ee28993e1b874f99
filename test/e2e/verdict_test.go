package e2e_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

// leakPhases says in which phase each leak of train.py is born.
var leakPhases = map[string]string{"collect": "collect", "learn": "learn/backward", "score": "score/forward"}

func TestCPUTensorLeak(t *testing.T) {
	testTensorLeaks(t, testenv.TorchCPU(t), "cpu", func(*testing.T, *trace) {})
}

// The gradients of "learn" are made on the autograd thread, which has no Python frames.
func TestCUDATensorLeak(t *testing.T) {
	testTensorLeaks(t, testenv.TorchCUDA(t), "cuda", func(t *testing.T, tr *trace) {
		tensors, cache := tr.main(t).layer("cuda-tensor"), tr.main(t).layer("cuda-cache")
		if tensors.Live != tr.truth.Live || tensors.Peak != tr.truth.Peak || tensors.Live == 0 {
			t.Errorf("live and peak are %d and %d, and torch says %d and %d", tensors.Live, tensors.Peak, tr.truth.Live, tr.truth.Peak)
		}
		if got := tensors.Live + cache.Live; got != tr.truth.Reserved {
			t.Errorf("tensors and cache are %d, and torch has reserved %d", got, tr.truth.Reserved)
		}
		// A real GPU's libraries allocate for themselves.
		if driver := tr.main(t).layer("cuda-driver"); driver.Live != 0 && !testenv.RealGPU() {
			t.Errorf("%d bytes of the allocator's segments count again as cuda-driver", driver.Live)
		}
	})
}

func testTensorLeaks(t *testing.T, torch testenv.Torch, device string, checkCounters func(*testing.T, *trace)) {
	eachMode(t, func(t *testing.T, trace mode) {
		leaks := []string{"learn", "fixed"}
		switch {
		case long:
			leaks = append(leaks, "collect", "score")
		case device == "cpu" && strings.HasSuffix(t.Name(), "/attach"):
			leaks = []string{"collect"}
		}
		for _, leak := range leaks {
			t.Run(leak, func(t *testing.T) {
				job := torchJob(torch, "train.py", device, leak)
				tr := trace(t, job)
				if leak == "fixed" {
					tr.wantClean(t)
				} else if f := tr.wantLeak(t, job, device+"-tensor", leakPhases[leak], leak); f.Confidence != "high" {
					t.Errorf("confidence is %s", f.Confidence)
				}
				tr.wantAllSteps(t)
				tr.main(t).wantPhases(t, "collect/forward", "learn/forward", "learn/backward", "learn/optimizer", "score")
				if got := tr.main(t).Coverage[device+"-tensor"]; got != "exact" {
					t.Errorf("coverage is %s", got)
				}
				checkCounters(t, tr)
			})
		}
	})
}

func TestMmapLeak(t *testing.T) {
	testNativeLeak(t, plainJob(t, "native.py").Torch, "mmap", "mmap")
}

func TestShmLeak(t *testing.T) {
	testNativeLeak(t, plainJob(t, "native.py").Torch, "shm_open", "shm")
}

func TestCUDAMallocLeak(t *testing.T) {
	torch := testenv.TorchCUDA(t)
	if testenv.RealGPU() {
		torch.Env = append(torch.Env, "IMPORT_TORCH=1")
	}
	testNativeLeak(t, torch, "cudaMalloc", "cuda-driver")
}

func testNativeLeak(t *testing.T, python testenv.Torch, function, layer string) {
	eachMode(t, func(t *testing.T, trace mode) {
		job := torchJob(python, "native.py", function, "leaky")
		f := trace(t, job).wantLeak(t, job, layer, "exchange", function)
		// The call comes through ctypes, and in cudaMalloc under two return probes.
		if native := f.Stack[:max(0, slices.Index(f.Stack, f.Site))]; len(native) < 3 ||
			layer != "shm" && !slices.ContainsFunc(native, func(f frame) bool { return f.Function == "ffi_call" }) {
			t.Errorf("the native frames are %+v", native)
		}
		trace(t, torchJob(python, "native.py", function, "fixed")).wantClean(t)
	})
}

func TestHealthyJobs(t *testing.T) {
	for shape, phases := range map[string][]string{
		"epochs":        {"data", "forward", "backward", "optimizer", "validate/forward"},
		"reinforcement": {"iterate/sample/forward", "iterate/improve/backward"},
		"coroutines":    {"fetch", "act/forward"},
		"bounded":       {"update/optimizer"},
		"stages":        {"load", "score", "save"},
		"forked":        {"iterate/sample/forward"},
	} {
		if leftForLong(shape, "stages", "forked", "bounded") {
			continue
		}
		t.Run(shape, func(t *testing.T) {
			tr := byRun(t, torchJob(testenv.TorchCPU(t), "shapes.py", shape))
			tr.wantClean(t)
			tr.wantAllSteps(t)
			tr.main(t).wantPhases(t, phases...)
		})
	}
}

// A leak is still one if the job catches the error that it ends in.
func TestCUDALeakUntilFull(t *testing.T) {
	if testenv.RealGPU() {
		t.Skip("it would fill the GPU")
	}
	for _, reaction := range []string{"skip", "stop", "leave"} {
		if leftForLong(reaction, "stop", "leave") {
			continue
		}
		job := torchJob(testenv.TorchCUDA(t), "full.py", reaction).with("STANDIN_MB=1024")
		// The job is over in milliseconds.
		if f := byRun(t, job).wantLeak(t, job, "cuda-tensor", "score", "score"); f.Holder != "unknown: the process ended first" && !strings.HasPrefix(f.Holder, "kept[*]") {
			t.Errorf("the holder is %q", f.Holder)
		}
	}
}

func TestLeakInLoaderWorker(t *testing.T) {
	job := torchJob(testenv.TorchCPU(t), "loader.py")
	tr := byRun(t, job)
	tr.wantLeak(t, job, "cpu-tensor", "data", "sample")
}

func TestRules(t *testing.T) {
	job := torchJob(testenv.TorchCPU(t), "train.py", "cpu", "score")
	tr := byRun(t, job, "--phase", "judging=train.py:sc*e", "--phase", "absent=nothing", "--step", "collect")
	tr.wantLeak(t, job, "cpu-tensor", "judging/forward", "score")
	tr.wantAllSteps(t)
	wantText(t, &tr.memphase.stderr, "calls of collect", "absent=nothing matched no function")

	again := readReport(t, "--phase", "grading=score", tr.recording)
	if p := again.problems(); len(p) != 1 || p[0].Phase != "grading/forward" || len(again.Findings) != len(tr.Findings) {
		t.Errorf("with other rules, the findings are %+v", again.Findings)
	}
}

func TestCPUJobCatchesOutOfMemory(t *testing.T) {
	testRecovery(t, torchJob(testenv.TorchCPU(t), "recover.py", "cpu"))
}

func TestCUDAJobCatchesOutOfMemory(t *testing.T) {
	testRecovery(t, torchJob(testenv.TorchCUDA(t), "recover.py", "cuda"))
}

func testRecovery(t *testing.T, job job) {
	steps := func(p *process) string {
		return strings.Join(regexp.MustCompile(`(?m)^\d.*`).FindAllString(p.stdout.String(), -1), "\n")
	}
	want := steps(job.start(t, "").wantStatus(0))
	if n := strings.Count(want, "Error"); n != 20 {
		t.Fatalf("the untraced job caught %d errors, want two a step", n)
	}
	eachModeIfLong(t, func(t *testing.T, trace mode) {
		tr := trace(t, job)
		if got := steps(tr.job); got != want {
			t.Errorf("traced, the job printed:\n%s\nand untraced:\n%s", got, want)
		}
		tr.wantClean(t)
	})
}
