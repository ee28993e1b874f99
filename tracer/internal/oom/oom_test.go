package oom

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/alloc/torch"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/interval"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/poll"
	"github.com/memphase/memphase/tracer/internal/poll/cgroupmem"
	"github.com/memphase/memphase/tracer/internal/poll/gpu"
	"github.com/memphase/memphase/tracer/internal/poll/rss"
	"github.com/memphase/memphase/tracer/internal/stack"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

type noCache struct{}

func (noCache) EventDetail() record.Detail { return record.Full }

func (noCache) State(device int, _ bool) torch.State {
	return torch.State{Levels: []record.Level{{Pool: record.CUDACache.On(device)}}}
}

func (c noCache) StateAtFailure(event *bpf.KernelFailureEvent) torch.State {
	s := c.State(int(event.List.Device), false)
	s.Basis, s.Allocated = record.FromCounters, event.List.Allocated
	return s
}

// newProcess returns a process of a recorder that knows no GPU.
func newProcess() *Process {
	core := &tracee.Process{Process: record.Process{ID: 1, PID: os.Getpid(), Name: "train"}}
	p := &alloc.Process{
		Process: core, Stacks: stack.NewStore(nil, nil).NewTable(core, nil), Table: alloctable.New(0), Intervals: interval.NewAssembler(kernel.Clock{}, 0),
	}
	gpus := &gpu.Poller{Loop: poll.Loop[*gpu.Process]{Processes: func() []*gpu.Process { return nil }}}
	r := NewRecorder(nil, kernel.Clock{}, gpus, func() []*Process { return nil })
	return r.NewProcess(p, noCache{}, &cgroupmem.Process{Process: &rss.Process{Process: p}}, &gpu.Process{Process: core})
}

func at(d time.Duration) bpf.KernelEventHeader { return bpf.KernelEventHeader{Time: uint64(d)} }

func (p *Process) failTensor(when time.Duration, wanted uint64) {
	p.OnFailure(&bpf.KernelFailureEvent{Header: at(when), Failure: uint32(bpf.KernelFailureFAILED_TENSOR), Wanted: wanted})
}

func TestDriverFailureJoinsTheTensorFailureThatFollows(t *testing.T) {
	p := newProcess()
	p.OnDriverFailure(new(at(time.Second)), 1, record.Pool{Layer: record.CUDADriver}, 20)
	p.failTensor(time.Second+time.Millisecond, 17)

	if early := p.TakeSnapshots(uint64(time.Second) - 1); early != nil {
		t.Errorf("before the failure, the snapshots are %+v", early)
	}
	got := p.TakeSnapshots(uint64(time.Minute))
	if len(got) != 1 || got[0].Pool.Layer != record.CUDATensor || got[0].Pressure.Wanted != 17 || got[0].Pressure.Count != 1 {
		t.Errorf("the snapshots are %+v", got)
	}
	if len(p.recorder.Failures()) != 1 {
		t.Error("the failure was not announced")
	}
}

func TestQuickFailuresShareASnapshot(t *testing.T) {
	p := newProcess()
	for _, when := range []time.Duration{time.Second, time.Second + time.Millisecond, 2 * time.Second} {
		p.failTensor(when, 1)
	}
	var counts []int
	for _, s := range p.TakeSnapshots(uint64(time.Minute)) {
		counts = append(counts, s.Pressure.Count)
	}
	if !slices.Equal(counts, []int{2, 3}) || p.Failures() != 3 {
		t.Errorf("the snapshots count %v of %d failures", counts, p.Failures())
	}
}

func TestQuickFailuresOfDifferentStatesHaveASnapshotEach(t *testing.T) {
	p := newProcess()
	want := []int64{700, 900}
	for i, allocated := range want {
		p.OnFailure(&bpf.KernelFailureEvent{
			Header: at(time.Second + time.Duration(i)), Failure: uint32(bpf.KernelFailureFAILED_TENSOR), Wanted: 1, List: bpf.KernelBlockList{Allocated: allocated},
		})
	}
	var got []int64
	for _, s := range p.TakeSnapshots(uint64(time.Minute)) {
		got = append(got, s.Level(record.CUDATensor.On(0)))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the snapshots have %v bytes of tensors, want %v", got, want)
	}
}
