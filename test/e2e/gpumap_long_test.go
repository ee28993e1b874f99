//go:build long

package e2e_test

import (
	"path/filepath"
	"strconv"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

func TestPickleOfExpandableSegments(t *testing.T) {
	for _, moment := range []string{"peak", "failure"} {
		t.Run(moment, func(t *testing.T) { traceMapped(t, moment, "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True") })
	}
}

func TestPickleAfterLateAttach(t *testing.T) {
	j, pickle := languageModel(testenv.TorchCUDA(t)), filepath.Join(t.TempDir(), "job.pickle")
	tr := attachToModel(t, j)
	said := memphase(t, "report", "-o", pickle, tr.recording).wantStatus(0)
	t.Log(said.stderr.String())
	wantText(t, &said.stderr, "GPU 0 at the peak")
	allocated, err := strconv.ParseInt(readPickle(t, j, pickle, "sum(s['allocated_size'] for s in segments)").lastLine(), 10, 64)
	check(t, err)
	wantWithin(t, "the map", allocated, tr.model.Peak, 0.02)
}

func TestPickleOfFailureInPause(t *testing.T) {
	tr, pickle := tracePaused(t, "batch", 1), filepath.Join(t.TempDir(), "job.pickle")
	wantText(t, &memphase(t, "report", "-o", pickle, tr.recording).wantStatus(0).stderr, "GPU 0 at the failure")
	wantText(t, &readPickle(t, tr.job, pickle, "{f['filename'] for s in segments for b in s['blocks'] for f in b['frames']}").stdout, "<inferred>", "paused.py")
}
