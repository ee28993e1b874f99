package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

func rocmJob(t *testing.T, variant string) job {
	code, err := os.ReadFile(testenv.CompileC(t, "testdata/rocm.c", "-Wall", "-Werror", "-shared", "-fPIC"))
	check(t, err)
	library := filepath.Join(t.TempDir(), "libc10_hip.so")
	check(t, os.WriteFile(library, code, 0o600))
	return torchJob(testenv.TorchCPU(t), "rocm.py", library, variant)
}

func wantFirstLine(t *testing.T, text fmt.Stringer, wants ...string) {
	t.Helper()
	first, _, _ := strings.Cut(text.String(), "\n")
	for _, want := range wants {
		if !strings.Contains(first, want) {
			t.Errorf("no %q on the first line of:\n%s", want, text)
		}
	}
}

func TestROCmLeak(t *testing.T) {
	job := rocmJob(t, "leaky")
	tr := byRun(t, job)
	tr.wantLeak(t, job, "cuda-tensor", "remember", "keeps")
	if device := tr.main(t).layer("cuda-tensor").Device; device == nil || *device != 1 {
		t.Errorf("the tensors are on device %v", device)
	}
	wantFirstLine(t, &memphase(t, "report", tr.recording).stdout, "PARTLY SEEN", "ROCm")
}

func TestROCmIsNeverClean(t *testing.T) {
	testenv.NeedRoot(t)
	job := rocmJob(t, "fixed").start(t, "5")
	job.awaitOutput("paused")
	checked := &memphase(t, "check", "--duration", "0", job.pid()).wantStatus(0).stdout
	wantFirstLine(t, checked, "ROCm", "never met a real one", "RCCL")

	recording := filepath.Join(t.TempDir(), "job.db")
	tracer := attach(t, job, recording)
	job.resume()
	if problems := conclude(t, job, tracer, recording).problems(); len(problems) != 0 {
		t.Errorf("a healthy job has problems: %+v", problems)
	}
	gated, compared := memphase(t, "report", "--fail-on-leak", recording).wantStatus(0), memphase(t, "diff", recording, recording).wantStatus(0)
	wantText(t, &gated.stderr, "--fail-on-leak passes, but", "ROCm")
	for _, text := range []fmt.Stringer{&tracer.stderr, &gated.stdout, &compared.stdout} {
		wantText(t, text, "PARTLY SEEN", "CANNOT TELL")
	}
	if all := fmt.Sprint(checked, &tracer.stderr, &gated.stdout); strings.Contains(all, "NO LEAK FOUND") || strings.Contains(all, "CPU build") {
		t.Error(all)
	}
}
