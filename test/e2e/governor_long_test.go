//go:build long

package e2e_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/memphase/memphase/internal/testenv"
)

func TestCPUGaps(t *testing.T) {
	testGaps(t, testenv.TorchCPU(t), "cpu")
}

func TestLongRunKeepsToItsSize(t *testing.T) {
	testenv.NeedRoot(t)
	const limit, length = 4 << 20, 5 * time.Minute
	job, recording := torchJob(testenv.TorchCPU(t), "soak.py", "305"), filepath.Join(t.TempDir(), "job.db")
	running := job.start(t, "5")
	running.awaitOutput("paused")
	tracer := attach(t, running, recording, "--max-size", "4MiB", "--max-overhead", "100%")
	running.resume()

	self, err := procfs.NewProc(tracer.cmd.Process.Pid)
	check(t, err)
	var largest int64
	var memory []uint64
	for start := time.Now(); time.Since(start) < length; {
		// The file is at its largest for a moment of each commit.
		for range 1000 {
			info, err := os.Stat(recording)
			check(t, err)
			largest = max(largest, info.Size())
			time.Sleep(500 * time.Microsecond)
		}
		status, err := self.NewStatus()
		check(t, err)
		memory = append(memory, status.RssAnon)
	}
	tr := conclude(t, running, tracer, recording)

	n := len(memory)
	earlier, later := slices.Max(memory[n/3:n/2]), slices.Max(memory[5*n/6:])
	t.Logf("%d steps; the recording had up to %d bytes; memphase had %d bytes half way, and %d at the end", tr.truth.Steps, largest, earlier, later)
	if largest > limit || largest < limit/2 || later > earlier+earlier/4 {
		t.Error("one of those is out of bounds")
	}
	tr.wantLeak(t, job, "cpu-tensor", "score", "jumps")
	tr.wantAllSteps(t)
	if peak := tr.main(t).layer("cpu-tensor").Peak; peak < tr.truth.Peak || peak > tr.truth.Peak+1<<20 {
		t.Errorf("the peak is %d, want %d", peak, tr.truth.Peak)
	}
}
