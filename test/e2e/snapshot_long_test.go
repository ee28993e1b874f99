//go:build long

package e2e_test

import (
	"os"
	"os/exec"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/memphase/memphase/internal/testenv"
)

func TestSnapshotOfExpandableSegments(t *testing.T) {
	j := startUserJob(t, testenv.TorchCUDA(t), "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True")
	checkStillSnapshot(t, j)
	checkPickle(t, j)
	checkBusySnapshot(t, j)
}

func TestSnapshotOfOlderPyTorch(t *testing.T) {
	j := startUserJob(t, testenv.OlderTorchCUDA(t))
	checkStillSnapshot(t, j)
	checkBusySnapshot(t, j)
}

// BenchmarkSnapshot runs the command on a job of 20,000 blocks, while that stands still and while it trains.
func BenchmarkSnapshot(b *testing.B) {
	torch := testenv.TorchCUDA(b)
	job := exec.CommandContext(b.Context(), torch.Python, "-B", "testdata/snapshot.py", "20000")
	var output testenv.Buffer
	job.Env, job.Stdout, job.Stderr = slices.Concat(os.Environ(), torch.Env), &output, os.Stderr
	input, err := job.StdinPipe()
	if err != nil || job.Start() != nil {
		b.Fatal("the job does not start", err)
	}
	b.Cleanup(func() { _ = job.Wait() }) // The end of the benchmark kills it.
	measure := func(name, format string) {
		b.Run(name, func(b *testing.B) {
			var spent time.Duration
			for b.Loop() {
				cmd := exec.Command(binary, "snapshot", "--format", format, strconv.Itoa(job.Process.Pid))
				if _, err := cmd.Output(); err != nil {
					b.Fatal(err)
				}
				spent += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
			}
			b.ReportMetric(spent.Seconds()/float64(b.N), "cpu-s/op")
		})
	}
	testenv.Eventually(b, "the job was ready", func() bool { return output.Contains("\nready\n") })
	for _, format := range []string{"text", "json", "torch"} {
		measure(format, format)
	}
	if _, err := input.Write([]byte("\n")); err != nil {
		b.Fatal(err)
	}
	testenv.Eventually(b, "the job trained", func() bool { return output.Contains("training") })
	measure("busy", "text")
}
