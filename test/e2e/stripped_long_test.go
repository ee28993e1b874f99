//go:build long

package e2e_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

// A wheel's libraries may have no symbols but those that they export.
func TestStrippedTorch(t *testing.T) {
	torch, dir := testenv.TorchCPU(t), t.TempDir()
	lib := filepath.Join(filepath.Dir(torch.Python), "../lib")
	var stripped []string
	for _, name := range []string{"libc10.so", "libtorch_cpu.so", "libtorch_python.so"} {
		stripped = append(stripped, filepath.Join(dir, name))
		if out, err := exec.Command(testenv.Program(t, "strip"), "-o", filepath.Join(dir, name), filepath.Join(lib, name)).CombinedOutput(); err != nil {
			t.Fatalf("strip: %v\n%s", err, out)
		}
	}
	job := torchJob(torch, "train.py", "cpu", "learn")
	// Only the job may load them, since they need an interpreter.
	job.script, job.args = "preload.py", append([]string{strings.Join(stripped, ":"), lib, "train.py"}, job.args...)
	byRun(t, job).wantLeak(t, torchJob(torch, "train.py"), "cpu-tensor", leakPhases["learn"], "learn")
}
