//go:build long

package e2e_test

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/memphase/memphase/internal/testenv"
)

func TestPostmortemHasTheShapeOfALongBatch(t *testing.T) {
	testenv.NeedRoot(t)
	if testenv.RealGPU() {
		t.Skip("the batch would fit")
	}
	job := torchJob(testenv.TorchCUDA(t), "long_batch.py").with("STANDIN_MB=2048", "STEP_SECONDS=0.1").start(t, "2")
	job.awaitOutput("paused")
	recording := filepath.Join(t.TempDir(), "job.db")
	tracer := attach(t, job, recording)
	job.resume()
	job.awaitOutput("failed")
	hasBatch := func(args ...string) bool {
		var r struct {
			Findings []struct {
				Postmortem struct{ Tensors []tensorFacts }
			}
		}
		out := memphase(t, append([]string{"report", "--format", "json", recording}, args...)...).wantStatus(0).stdout.String()
		check(t, json.Unmarshal([]byte(out), &r))
		for _, f := range r.Findings {
			for _, tensor := range f.Postmortem.Tensors {
				if tensor.Path == "batch" {
					return slices.Equal(tensor.Shape, []int64{8, 4096, 64}) && tensor.DType == "float32"
				}
			}
		}
		return false
	}
	tracer.await("the batch had its shape", func() bool {
		time.Sleep(time.Second / 2)
		return hasBatch()
	})
	job.resume()
	job.wantStatus(1)
	tracer.wantStatus(0)
	if !hasBatch() || !hasBatch("--full") {
		t.Error("the digest or the whole analysis has lost the batch")
	}
	wantText(t, &memphase(t, "report", recording).wantStatus(0).stdout, "LARGEST TENSORS found just after", "[8, 4096, ")
}
