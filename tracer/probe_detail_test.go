package tracer_test

import (
	"testing"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

// hogLibrary returns the path of testdata/hog.c, built under the name of PyTorch's library.
func hogLibrary(t *testing.T) string {
	return libraryNamed(t, "libc10.so", "testdata/hog.c")
}

func TestProbeDetail(t *testing.T) {
	const small, large = 64, 1 << 20
	tr, p, library := newTrace(t, tracer.Options{}), startPuppet(t), hogLibrary(t)
	p.do("dlopen", library)
	tr.attach(p)
	id := tr.history(p.pid).Process.ID
	set := func(detail record.Detail) {
		await(t, "the detail was set", func() bool {
			tr.drain()
			return tr.SetDetail(id, detail) == nil
		})
	}
	expect := func(when string, withStack, without int64, coverage record.Coverage) {
		t.Helper()
		h, live := tr.history(p.pid), make(map[bool]int64)
		for _, c := range changes(h, record.CPUTensor) {
			live[c.Stack != nil] += c.Bytes
		}
		if got := h.Process.CoverageOf(record.CPUTensor); live[true] != withStack || live[false] != without || got != coverage {
			t.Errorf("%s, %d bytes have a stack and %d have none, with coverage %s; want %d, %d and %s", when, live[true], live[false], got, withStack, without, coverage)
		}
	}

	p.do("call", "keep_tensors", 100)
	expect("in full detail", 100*small, 0, record.Exact)

	set(record.Thinned)
	p.do("call", "keep_tensors", 10)
	p.do("call", "keep_large_tensor", large)
	expect("thinned", 100*small+large, 10*small, record.Sampled)

	set(record.Paused)
	await(t, "the probes were gone", func() bool { return testenv.PatchedFiles(t, p.pid, library) == nil })
	tr.drain()
	before := tr.Cost(id).Tensors
	p.do("call", "keep_tensors", 1000)
	expect("paused", 0, 0, record.Windows)
	if cost := tr.Cost(id).Tensors; cost != before || before == 0 {
		t.Errorf("tensors had cost %v before the pause, and %v in it", before, cost)
	}

	set(record.Full)
	p.do("call", "keep_tensors", 7)
	expect("in a window", 7*small, 0, record.Windows)
}
