package analysis_test

import (
	"slices"
	"testing"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/record"
)

// The batches triple in step 20, beside a buffer that is new by then. The run's peak is in an evaluation.
func TestEstimatesGoByTheHighestTrainingStep(t *testing.T) {
	const weights, buffer, batch = 1000 * mib, 500 * mib, 200 * mib
	const forward = "train /env/site-packages/torch/nn/modules/module.py:Module._call_impl"
	job := jobtest.New()
	job.Call("", weights, 1)
	job.Loop(30, func(step int) {
		activations, _ := when(step >= 20, 2*batch)
		activations += batch
		job.Call(forward, activations, 20)
		saver := job.Intervals[len(job.Intervals)-1].Stack
		job.Call(backward, -activations, -20)
		job.Intervals[len(job.Intervals)-1].Changes[0].Origin = record.Origin{Pool: jobtest.Pool, Stack: saver}
		kept, blocks := when(step == 15, buffer)
		job.Call("keep", kept, blocks)
		if step == 25 {
			job.Call("evaluate", 4*batch, 1)
			job.Call("evaluate", -4*batch, -1)
		}
	})
	estimates := analysis.Analyze(job.Recording(), defaultRules(t)).Processes[0].Peaks[0].Estimates
	i := slices.IndexFunc(estimates, func(e diagnose.Estimate) bool { return e.Change == diagnose.DoubleBatch })
	if want := int64(weights + buffer + 2*3*batch); i < 0 || estimates[i].Bytes != want {
		t.Errorf("the estimates are %+v, want %d with twice the batch", estimates, want)
	}
}
