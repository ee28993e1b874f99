// Package corpus has small recordings of the examples, for tests that need no root and no PyTorch.
//
// test/corpus/jobs has the programs that are no examples, but for these:
//
//   - late-aligned is the late variant of fault-aligned, in which no window on the heap opened.
//   - paused-gradients is the late variant of incident-gradients, under a budget of 1%.
//   - paused-dies is "dies.py attribute" from test/e2e/testdata. Its pause ends just as it fails.
//   - The other paused-* are test/e2e/testdata/paused.py, with fewer and slower steps.
//   - brief-cache is incident-cache.fixed with seed 5, in which NVML never saw the cache that the trainer releases.
//   - rollback keeps a checkpoint that it loads after two minutes. A pause ends a third of the way through the load.
//   - long-retry gets a batch three times as long as any before, and tries again inside except.
//   - quick-pile keeps the logits of an evaluation, and calls os._exit at the failure, so that no search sees them.
//   - flat-heap is a late incident-host. Rank 0's heap is flat but for its last scan, and an early window saw Ray's buffers fill.
//   - stranded keeps five tensors from a pause in a list, each in a large segment of a side stream.
//   - varying-leak begins to keep tensors of random sizes in a pause, under a budget of 1%, and fails in a backward pass.
//   - pinned-by-index sets an attribute in a pause, to a tensor that lies in a side stream's large segment.
//   - recompiles is cause-recompilation of the accuracy suite, in which no full collection ran.
//   - late-replaced is the late variant of healthy-replaced-buffer with seed 3. Nearly all entries are replaced in pauses.
//   - heap-bursts is "heap.py 1000 8" from test/e2e/testdata.
//   - format4-trimmed is as the release bcb9682 left it, with a digest of version 1.
//
// Never make those anew: paused-gradients and heap-bursts are also the kept recordings of format 7.
// peak-llama is a late attach to test/e2e/testdata/language_model.py --model llama.
package corpus

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

// Suffix ends the name of each recording's file.
const Suffix = ".db.xz"

func folder(t testing.TB) string {
	return filepath.Join(testenv.Root(t), "test/corpus/testdata")
}

// Names lists the recordings. The fixed twin of NAME is NAME.fixed.
func Names(t testing.TB) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(folder(t))
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), Suffix); ok {
			names = append(names, name)
		}
	}
	return names
}

// Unpack returns the path of a copy of a recording, which lasts until the test ends.
func Unpack(t testing.TB, name string) string {
	t.Helper()
	content, err := ReadXZ(filepath.Join(folder(t), name+Suffix))
	if err != nil {
		t.Fatalf("unpack %s: %v", name, err)
	}
	path := filepath.Join(t.TempDir(), name+".db")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
