package e2e_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/testenv"
)

// The request is over seven times all that the job has, and would have fitted but for the leak.
func TestUnifiedMemory(t *testing.T) {
	var machine unix.Sysinfo_t
	check(t, unix.Sysinfo(&machine))
	total := int64(machine.Totalram) * int64(machine.Unit)
	shareGPUs(t)
	setenv(t, "STANDIN_UNIFIED=1", fmt.Sprint("STANDIN_MB=", total>>20))
	job := torchJob(testenv.TorchCUDA(t), "unified.py")
	tr := byRun(t, job)
	if leak := tr.wantLeak(t, job, "cuda-tensor", "remember", "keeps"); !strings.Contains(leak.Evidence, "missing") {
		t.Errorf("the leak is not blamed for the failure: %s", leak.Evidence)
	}

	i := slices.IndexFunc(tr.Findings, func(f finding) bool { return f.Kind == "oom" })
	if i < 0 {
		t.Fatalf("no failure among %+v", tr.Findings)
	}
	if m := tr.Findings[i].Postmortem; m.Limit != total || m.Missing <= 0 {
		t.Errorf("the machine has %d bytes, and the post-mortem is %+v", total, m)
	}
	only(t, tr.main(t).Ledgers, "gpu").want(t, map[string]int64{"cuda-tensor": int64(tr.truth.Steps) * tr.truth.BytesPerStep, "unexplained": 0})
	wantText(t, &memphase(t, "report", tr.recording).stdout, "shares the host's")
}

func TestManagedMemory(t *testing.T) {
	const touched = 16 << 20
	shareGPUs(t)
	job := plainJob(t, "managed.py", fmt.Sprint(touched))
	tr := byAttach(t, job)
	if leak := tr.wantLeak(t, job, "cuda-driver", "remember", "keeps"); leak.Forecast.Scope != "cgroup" {
		t.Errorf("the leak is to end at the limit of %q", leak.Forecast.Scope)
	}
	wantText(t, &memphase(t, "report", tr.recording).stdout, "managed memory fills the GPU and then the")
	managed := 4*touched + int64(tr.truth.Steps)*tr.truth.BytesPerStep
	only(t, tr.main(t).Ledgers, "gpu").want(t, map[string]int64{"cuda-driver": managed, "cuda-managed": -managed, "unexplained": 0})
	only(t, tr.main(t).Ledgers, "host").want(t, map[string]int64{"managed": touched})
}
