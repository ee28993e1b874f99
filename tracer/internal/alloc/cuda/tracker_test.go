package cuda

import (
	"slices"
	"testing"
	"unsafe"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/interval"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/probe"
	"github.com/memphase/memphase/tracer/internal/stack"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

type framework struct{}

func (framework) Paused() bool    { return false }
func (framework) UsesCache() bool { return false }

func (framework) AddSegment(*bpf.KernelEventHeader, int, alloctable.Range) {}
func (framework) AddMapping(*bpf.KernelEventHeader, alloctable.Range)      {}

// A rig feeds a tracker the events that the kernel would.
type rig struct {
	*Tracker
	failed []record.Pool
}

func newRig() *rig {
	r, p := new(rig), new(tracee.Process)
	r.Tracker = NewTracker(&alloc.Process{
		Process: p, Probes: new(probe.Linker).NewSet(p), Stacks: stack.NewStore(nil, nil).NewTable(p, nil), Table: alloctable.New(0), Intervals: interval.NewAssembler(kernel.Clock{}, 0),
	}, framework{}, func(_ *bpf.KernelEventHeader, _ uint32, pool record.Pool, _ int64) { r.failed = append(r.failed, pool) })
	return r
}

func (r *rig) send(kind bpf.KernelEventKind, symbol string, event bpf.KernelDriverEvent) {
	target := Symbols.Targets[slices.IndexFunc(Symbols.Targets, func(t probe.Target) bool { return t.Symbol == symbol })]
	event.Cookie = uint64(target.Tag)<<8 | uint64(target.Hook)
	r.Handle(kind, unsafe.Slice((*byte)(unsafe.Pointer(&event)), unsafe.Sizeof(event)))
}

func TestReleaseCountsOnce(t *testing.T) {
	const address, size = 0x7000, 4096
	r, pool := newRig(), record.Pool{Layer: record.CUDADriver, Device: 1}
	r.send(bpf.KernelEventKindEVENT_DRIVER_RETURN, "cuMemAlloc_v2", bpf.KernelDriverEvent{Device: 1, Args: [4]uint64{1: size}, Results: [3]uint64{address}})
	// A release is sent as it begins and as it returns. Another thread may get the address in between.
	free := bpf.KernelDriverEvent{Device: 1, Args: [4]uint64{address}}
	r.send(bpf.KernelEventKindEVENT_DRIVER_RELEASE, "cuMemFree_v2", free)
	if got := r.process.Table.Level(pool); got != 0 {
		t.Errorf("after the release, %d bytes are live", got)
	}
	r.send(bpf.KernelEventKindEVENT_DRIVER_RETURN, "cudaMalloc", bpf.KernelDriverEvent{Device: 1, Args: [4]uint64{1: 2 * size}, Results: [3]uint64{address}})
	r.send(bpf.KernelEventKindEVENT_DRIVER_RETURN, "cuMemFree_v2", free)
	if got := r.process.Table.Level(pool); got != 2*size {
		t.Errorf("after the release has returned, %d bytes are live", got)
	}
}

func TestFailuresNameTheirPools(t *testing.T) {
	r := newRig()
	for _, symbol := range []string{"cuMemAlloc_v2", "cudaHostAlloc", "cuIpcOpenMemHandle"} {
		r.send(bpf.KernelEventKindEVENT_DRIVER_RETURN, symbol, bpf.KernelDriverEvent{Device: -1, Error: outOfMemory})
	}
	if want := []record.Pool{{Layer: record.CUDADriver}, {Layer: record.Pinned, Device: record.NoDevice}}; !slices.Equal(r.failed, want) {
		t.Errorf("the failures are in %v, want %v", r.failed, want)
	}
}

func TestTagsFitInACookie(t *testing.T) {
	for i, target := range Symbols.Targets {
		if int(target.Tag) != i {
			t.Fatalf("%s is function %d, and has tag %d", target.Symbol, i, target.Tag)
		}
	}
}
