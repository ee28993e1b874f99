//go:build long

package tracer_test

import (
	"os/exec"
	"testing"
	"time"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

func TestOverflowsAreCounted(t *testing.T) {
	tr := newTrace(t, tracer.Options{})
	lost := func(p *puppet) map[record.Loss]int64 {
		updates, err := tr.Drain()
		check(t, err)
		for _, u := range updates {
			if u.Process.PID == p.pid {
				return u.Process.Lost
			}
		}
		return nil
	}

	heap := tr.attach(startPuppet(t))
	check(t, tr.WatchHeap(tr.history(heap.pid).Process.ID, 1))
	heap.do("leak", 300_000, 32)
	if got := lost(heap); got[record.LostBlock] == 0 {
		t.Errorf("with more samples than there is room for, it has lost %v", got)
	}

	// A process may have 174,762 stacks, and 131,072 sums between two drains.
	const depth = 18
	tree := tr.attach(start(t, exec.CommandContext(t.Context(), testenv.Python(t, "3.12"), "-I", "-S", "testdata/tree.py", hogLibrary(t))))
	for range 8 {
		tree.do(depth)
		time.Sleep(time.Second)
		if got := lost(tree); got[record.LostStack] > 0 && got[record.LostChange] > 0 && got[record.LostInterval] > 0 {
			return
		}
	}
	t.Errorf("with ever new stacks, it has lost %v", lost(tree))
}
