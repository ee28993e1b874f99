package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/test/corpus"
)

// traceMapped compares the pickle of a recording of mapped.py with the job's own snapshot of that moment.
func traceMapped(t *testing.T, moment string, env ...string) (j job, pickle string, said *process) {
	folder, torch := t.TempDir(), testenv.TorchCUDA(t)
	truth, pickle := filepath.Join(folder, "truth.json"), filepath.Join(folder, "job.pickle")
	j = torchJob(torch, "mapped.py", truth, moment).with(env...)
	said = memphase(t, "report", "-o", pickle, byRun(t, j, "--max-overhead", "100%").recording).wantStatus(0)

	var want, got []torchSegment
	data, err := os.ReadFile(truth)
	check(t, err)
	check(t, json.Unmarshal(data, &want))
	check(t, json.Unmarshal([]byte(readPickle(t, j, pickle, "json.dumps(segments)").lastLine()), &got))
	wantSegments(t, "the pickle", want, got)
	return j, pickle, said
}

// readPickle prints an expression of the segments.
func readPickle(t *testing.T, j job, path, expression string) *process {
	program := "import json, pickle, sys; segments = pickle.load(open(sys.argv[1], 'rb'))['segments']; print(" + expression + ")"
	return start(t, exec.Command(j.Python, "-c", program, path)).wantStatus(0)
}

func TestPickleOfPeak(t *testing.T) {
	j, pickle, said := traceMapped(t, "peak")
	wantText(t, &said.stderr, "GPU 0 at the peak, in step")
	frames := readPickle(t, j, pickle, "[(f['name'], f['line']) for s in segments for b in s['blocks'] if b['size'] > 70 << 20 for f in b['frames'][:2]]")
	wantText(t, &frames.stdout, fmt.Sprintf("[('empty', %d), ('step', %d)]", j.line(t, "allocates"), j.line(t, "spike")))

	// Run as a file, it does not wait for an import of PyTorch.
	found, err := filepath.Glob(filepath.Join(filepath.Dir(j.Python), "../lib/python3.??/site-packages/torch/cuda/_memory_viz.py"))
	if err != nil || len(found) == 0 {
		t.Fatalf("%s has no _memory_viz.py (%v)", j.Python, err)
	}
	wantText(t, &start(t, exec.Command(j.Python, "-I", found[0], "stats", pickle)).wantStatus(0).stdout, "total_allocated: 109.0MiB")
}

func TestPickleOfFailure(t *testing.T) {
	_, _, said := traceMapped(t, "failure")
	wantText(t, &said.stderr, "GPU 0 at the failure", "1.00 TiB wanted")
}

func TestPickleRefuses(t *testing.T) {
	pickle := filepath.Join(t.TempDir(), "job.pickle")
	refuses := func(recording, want string, flags ...string) {
		t.Helper()
		wantOneLine(t, memphase(t, slices.Concat([]string{"report", "-o", pickle, recording}, flags)...), 1, want)
		if exists(pickle) {
			t.Errorf("%s has left a file", recording)
		}
	}
	refuses(filepath.Join(testenv.Root(t), "test/e2e/testdata/version3.db"), "from an older memphase, which kept no list of a GPU's blocks: trace the job again")
	refuses(corpus.Unpack(t, "heap-bursts"), "this report has none: use --format html")
	refuses(corpus.Unpack(t, "fault-device-zero"), "have CUDA tensors: choose one with --pid or --rank")
}
