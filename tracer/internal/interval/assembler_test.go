package interval

import (
	"slices"
	"testing"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/kernel"
)

const mib = 1 << 20

var cpuTensors = record.Pool{Layer: record.CPUTensor, Device: record.NoDevice}

func open(a *Assembler, number uint32, start uint64, stack *record.Stack) {
	a.Open(&bpf.KernelIntervalEvent{Header: bpf.KernelEventHeader{Interval: number, Time: start}}, stack)
}

func addTensors(a *Assembler, number, epoch uint32, stack *record.Stack, change bpf.KernelChange) {
	a.AddChange(bpf.KernelChangeKey{Interval: number, Pool: bpf.HostPool, Epoch: epoch}, change, stack)
}

func TestTakeLeavesLaterIntervals(t *testing.T) {
	a, forward, backward := NewAssembler(kernel.Clock{}, 0), new(record.Stack), new(record.Stack)
	// Two threads can race to open intervals.
	open(a, 2, 200, backward)
	open(a, 1, 100, forward)
	addTensors(a, 1, 0, forward, bpf.KernelChange{Allocated: 30, Born: 3})
	addTensors(a, 2, 0, forward, bpf.KernelChange{Freed: 10, Died: 1})

	for _, want := range []struct {
		now   uint64
		stack *record.Stack
		level int64
	}{{150, forward, 30}, {250, backward, 20}} {
		taken := a.Take(want.now)
		if len(taken) != 1 || taken[0].Stack != want.stack || a.Level(cpuTensors) != want.level {
			t.Errorf("at %d, the intervals are %+v, and the level is %d", want.now, taken, a.Level(cpuTensors))
		}
	}
}

func TestCutoffKeepsWhatWasFreedAfterAFailure(t *testing.T) {
	a, site := NewAssembler(kernel.Clock{}, 0), new(record.Stack)
	open(a, 1, 100, site)
	addTensors(a, 1, 0, site, bpf.KernelChange{Allocated: 8 * mib, Born: 2})
	addTensors(a, 1, 1, site, bpf.KernelChange{Freed: 8 * mib, Died: 2})

	live, at := a.LiveAt(Cutoff{Time: 150, Epoch: 1})
	if want := []record.Level{{Pool: cpuTensors, Bytes: 8 * mib}}; !slices.Equal(live.Levels(), want) || at != site {
		t.Errorf("at the failure, the levels are %+v", live.Levels())
	}
	if live, _ := a.LiveAt(Cutoff{Time: 150}); len(live) != 0 {
		t.Errorf("with no epoch, %+v is live", live)
	}
}

func TestPeakHasWhatWasLiveThen(t *testing.T) {
	a, site := NewAssembler(kernel.Clock{}, 0), new(record.Stack)
	open(a, 1, 100, site)
	addTensors(a, 1, 0, site, bpf.KernelChange{
		Allocated: 8 * mib, Freed: 8 * mib, Born: 2, Died: 2, Peak: 8 * mib, HighWater: 8 * mib, BytesAtHighWater: 8 * mib, BlocksAtHighWater: 2,
	})
	a.Take(200)
	peaks := a.TakePeaks()
	if len(peaks) != 1 || len(peaks[0].ByOrigin) != 1 || peaks[0].ByOrigin[0].Bytes != 8*mib || peaks[0].Stack != site {
		t.Errorf("the peaks are %+v", peaks)
	}
	if again := a.TakePeaks(); again != nil {
		t.Errorf("a peak is taken twice: %+v", again)
	}
}

func TestPeakIsTakenAgainOnceItHasStacks(t *testing.T) {
	a, site := NewAssembler(kernel.Clock{}, 0), new(record.Stack)
	whole := bpf.KernelChange{Allocated: 8 * mib, Freed: 8 * mib, Born: 2, Died: 2, Peak: 8 * mib, HighWater: 8 * mib, BytesAtHighWater: 8 * mib, BlocksAtHighWater: 2}
	for i, step := range []struct {
		stack     *record.Stack
		snapshots int
	}{{nil, 1}, {site, 1}, {site, 0}} {
		number := uint32(i + 1)
		open(a, number, 100*uint64(number), site)
		addTensors(a, number, 0, step.stack, whole)
		a.Take(100*uint64(number) + 50)
		if peaks := a.TakePeaks(); len(peaks) != step.snapshots || peaks != nil && peaks[0].ByOrigin[0].Stack != step.stack {
			t.Errorf("in step %d, the peaks are %+v", number, peaks)
		}
	}
}
