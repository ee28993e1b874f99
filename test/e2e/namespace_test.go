package e2e_test

import (
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

func TestInTimeNamespace(t *testing.T) {
	testenv.NeedRoot(t)
	job := plainJob(t, "native.py", "mmap", "leaky")
	for _, offset := range []string{"--monotonic=100000", "--monotonic=-5"} {
		recording := filepath.Join(t.TempDir(), "job.db")
		argv := slices.Concat([]string{"--fork", "--time", offset, "--boottime=5000", binary, "run", "-o", recording}, job.argv(t))
		p := start(t, exec.Command(testenv.Program(t, "unshare"), argv...))
		tr := conclude(t, p, p, recording)
		tr.wantLeak(t, job, "mmap", "exchange", "mmap")
		tr.wantAllSteps(t)
	}
}

func TestRefusesForeignProc(t *testing.T) {
	testenv.NeedRoot(t)
	job := start(t, exec.Command("cat"))
	for status, args := range map[int][]string{125: {"run", "echo", "ran"}, 1: {"attach", job.pid()}} {
		cmd := exec.Command(testenv.Program(t, "unshare"), append([]string{"--fork", "--pid", binary}, args...)...)
		cmd.Dir = t.TempDir()
		wantOneLine(t, start(t, cmd), status, "/proc is not that of memphase's PID namespace")
	}
}
