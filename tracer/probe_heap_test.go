package tracer_test

import (
	"math"
	"testing"
	"time"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

const libc = "libc.so"

func TestProbeHeap(t *testing.T) {
	shared := newTrace(t, tracer.Options{})
	for _, test := range []struct {
		name string
		run  func(*trace, *puppet)
	}{
		{"every block", testEveryBlock},
		{"sampled blocks", testSampledBlocks},
		{"survivors of bursts", testSurvivors},
		{"code is changed only in a window", testWindowCloses},
	} {
		t.Run(test.name, func(t *testing.T) {
			tr := shared.in(t)
			test.run(tr, tr.attach(startPuppet(t)))
		})
	}
}

func (tr *trace) watchHeap(p *puppet, period int64) record.ProcessID {
	tr.t.Helper()
	id := tr.history(p.pid).Process.ID
	check(tr.t, tr.WatchHeap(id, period))
	return id
}

func (p *puppet) free(block int64) {
	p.t.Helper()
	// free returns nothing, so any reply will do.
	p.send("call", "free", block)
	p.number()
}

func testEveryBlock(tr *trace, p *puppet) {
	old := p.do("call", "malloc", 5000)
	tr.watchHeap(p, 1)
	var live int64
	grown := func(by int64) {
		tr.t.Helper()
		live += by
		tr.expect(p.pid, record.HeapSample, live)
	}

	p.free(old)
	p.free(0)
	grown(0)
	chain := p.do("leak", 1000, 100)
	grown(1000 * 100)
	zeroed := p.do("call", "calloc", 7, 300)
	grown(7 * 300)
	moved := p.do("call", "realloc", 0, 11)
	grown(11)
	moved = p.do("call", "realloc", moved, 9000)
	grown(9000 - 11)
	moved = p.do("call", "realloc", moved, 500)
	grown(500 - 9000)
	p.do("call_int", "posix_memalign", "@0", 256, 1234)
	aligned := p.do("peek", 0)
	grown(1234)
	// With so small an alignment, glibc calls its own malloc.
	nested := p.do("call", "aligned_alloc", 8, 4000)
	grown(4000)
	paged := p.do("call", "aligned_alloc", page, 2*page)
	grown(2 * page)

	if p.do("call", "malloc", int64(1)<<60) != 0 || p.do("call_int", "posix_memalign", "@0", 3, 100) == 0 {
		tr.t.Fatal("a bad request has succeeded")
	}
	grown(0)

	// A block with a mapping of its own is in the heap layer, and no sample.
	large := p.do("call", "malloc", 8*mib)
	grown(0)
	tr.expect(p.pid, record.Heap, 8*mib+page)

	p.do("free_chain", chain)
	for _, block := range []int64{zeroed, moved, aligned, nested, paged, large} {
		p.free(block)
	}
	grown(-live)
	if left := changes(tr.history(p.pid), record.HeapSample); left != nil {
		tr.t.Errorf("all is freed, and the changes add up to %+v", left)
	}
}

func testSampledBlocks(tr *trace, p *puppet) {
	const size, samples = 100, 5000
	count := int64(1_000_000)
	if testing.Short() {
		// Under emulation a million probes take minutes.
		count = 25_000
	}
	period := count * size / samples
	id := tr.watchHeap(p, period)
	p.do("leak", count, size)

	// The number of samples is binomial. Six deviations, 8.5% here, are exceeded
	// at most twice in a billion runs.
	bound := 6 / math.Sqrt(samples)
	var bytes, blocks int64
	for _, c := range changes(tr.history(p.pid), record.HeapSample) {
		bytes, blocks = bytes+c.Bytes, blocks+c.Blocks
	}
	if math.Abs(float64(bytes)/float64(count*size)-1) > bound || math.Abs(float64(blocks)/float64(count)-1) > bound {
		tr.t.Errorf("the estimate is %d bytes in %d blocks, want %d in %d to within %.1f%%", bytes, blocks, count*size, count, 100*bound)
	}
	if cost := tr.Cost(id); cost.Heap <= cost.Other || cost.Tensors != 0 {
		tr.t.Errorf("for %d calls of malloc, the probes took %+v", count, cost)
	}
}

func testSurvivors(tr *trace, p *puppet) {
	id := tr.watchHeap(p, 1)
	checkFor := func(age time.Duration, want int64) {
		tr.t.Helper()
		for range 16 {
			tr.CheckHeapSamples(id, age)
		}
		tr.expect(p.pid, record.HeapSurvivors, want)
	}
	p.do("leak", 100, 100)
	shortLived, longLived := p.do("leak", 50, 200), p.do("leak", 20, 300)
	reused := p.do("call", "calloc", 1, 5000)
	tr.SuspendHeap(id)
	p.do("free_chain", shortLived)
	checkFor(time.Hour, 0)
	checkFor(0, 100*100+20*300+5000)
	p.do("free_chain", longLived)
	checkFor(0, 100*100+5000)

	// No check can tell this block from the one before it, but the next burst can.
	tr.watchHeap(p, 1)
	p.free(reused)
	p.do("call", "calloc", 1, 5000)
	p.do("leak", 10, 100)
	tr.SuspendHeap(id)
	checkFor(time.Hour, 100*100)
	checkFor(0, 110*100+5000)
}

func testWindowCloses(tr *trace, p *puppet) {
	t, bystander := tr.t, startPuppet(tr.t)
	if got := tr.history(p.pid).Process.CoverageOf(record.Heap); got != record.Counters || testenv.PatchedFiles(t, p.pid, libc) != nil {
		t.Errorf("before any window, coverage is %s and %v has probes", got, testenv.PatchedFiles(t, p.pid, libc))
	}
	id := tr.watchHeap(p, 1)
	p.do("leak", 10, 100)
	if testenv.PatchedFiles(t, p.pid, libc) == nil || testenv.PatchedFiles(t, bystander.pid, libc) != nil {
		t.Error("the probes are not in the watched process alone")
	}

	// The child starts with a copy of the probes.
	child := int(p.do("fork"))
	p.do("leak", 10, 100)
	tr.UnwatchHeap(id)
	await(t, "the probes to go", func() bool {
		return testenv.PatchedFiles(t, p.pid, libc) == nil && testenv.PatchedFiles(t, child, libc) == nil
	})
	p.do("leak", 10, 100)
	if status := p.do("exit", 0); status != 0 {
		t.Errorf("the child ended with status %d", status)
	}
	p.do("leak", 10, 100)

	tr.expect(child, record.HeapSample, 0)
	tr.expect(p.pid, record.HeapSample, 10*100)
	if got := tr.find(p.pid).Process.CoverageOf(record.Heap); got != record.Windows {
		t.Errorf("coverage is %s", got)
	}
	p.exit(0)
	tr.drain()
	if tr.WatchHeap(id, 1) == nil {
		t.Error("a window was opened on a process that has ended")
	}
}
