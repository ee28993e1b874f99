package search

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/holders"
	"github.com/memphase/memphase/tracer/internal/interval"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/poll"
	"github.com/memphase/memphase/tracer/internal/probe"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// newProcess returns a process that is the older the lower its PID is.
func newProcess(pid int) *Process {
	p := &tracee.Process{Process: record.Process{PID: pid, Start: time.Unix(int64(pid), 0)}}
	return &Process{Process: &alloc.Process{Process: p, Probes: new(probe.Set), Table: alloctable.New(pid)}, Paused: func() bool { return false }}
}

// A rig is a queue whose searches only note their PIDs.
type rig struct {
	*Queue
	searched []int
	// duringFirst, unless it is nil, runs in the first search.
	duringFirst func(context.Context)
}

func newRig() *rig {
	r := &rig{Queue: NewQueue(poll.Loop[*Process]{Lock: new(sync.Mutex), CatchUp: func() {}}, nil)}
	r.search = func(ctx context.Context, _ *probe.Library, target holders.Target) record.Search {
		r.searched = append(r.searched, target.PID)
		if len(r.searched) == 1 && r.duringFirst != nil {
			r.duringFirst(ctx)
		}
		return record.Search{Time: time.Now(), Thorough: target.Thorough}
	}
	return r
}

// expect empties the queue, and checks the order of the searches.
func (r *rig) expect(t *testing.T, pids ...int) {
	t.Helper()
	for r.searchNext(t.Context()) {
	}
	if !slices.Equal(r.searched, pids) {
		t.Errorf("searched %v, want %v", r.searched, pids)
	}
}

func TestUrgentGoFirstAndThenTheOldest(t *testing.T) {
	r := newRig()
	r.Ask(newProcess(2), Query{})
	r.Ask(newProcess(4), Query{Urgent: true})
	r.Ask(newProcess(1), Query{})
	r.Ask(newProcess(3), Query{Urgent: true})
	r.expect(t, 3, 4, 1, 2)
}

func TestUrgentQueryCutsShortOnlyARoutineSearch(t *testing.T) {
	for urgent, want := range map[bool][]int{false: {1, 2, 1}, true: {1, 2}} {
		r, first, second := newRig(), newProcess(1), newProcess(2)
		r.Ask(first, Query{Urgent: urgent})
		r.duringFirst = func(ctx context.Context) {
			r.Ask(second, Query{Urgent: true})
			if cutShort := ctx.Err() != nil; cutShort == urgent {
				t.Errorf("urgent is %t, and cut short is %t", urgent, cutShort)
			}
		}
		r.expect(t, want...)
		if a, b := first.TakeResults(), second.TakeResults(); len(a) != 1 || len(b) != 1 {
			t.Errorf("urgent is %t, and the processes have %d and %d results", urgent, len(a), len(b))
		}
	}
}

func TestSearchAtAFailureGivesWayToNone(t *testing.T) {
	r, other, failed := newRig(), newProcess(1), newProcess(2)
	r.Ask(other, Query{Urgent: true})
	r.duringFirst = func(context.Context) {
		r.AskAtFailure(failed, time.Now())
		r.Ask(failed, Query{Urgent: true, Thorough: true})
	}
	r.expect(t, 1, 2, 1)
	if results := failed.TakeResults(); len(results) != 1 || results[0].Thorough {
		t.Errorf("the results are %+v", results)
	}
}

func TestFailuresAreSearchedEverMoreSeldom(t *testing.T) {
	r, p := newRig(), newProcess(1)
	var searched []int64
	for second := range int64(20) {
		if r.AskAtFailure(p, time.Unix(second, 0)); r.searchNext(t.Context()) {
			searched = append(searched, second)
		}
	}
	if want := []int64{0, 1, 3, 7, 15}; !slices.Equal(searched, want) {
		t.Errorf("searched at %v, want %v", searched, want)
	}
}

func TestLaterQueryReplacesAnUnansweredOne(t *testing.T) {
	r, p := newRig(), newProcess(1)
	r.Ask(p, Query{})
	r.Ask(p, Query{})
	r.duringFirst = func(context.Context) { r.Ask(p, Query{Thorough: true}) }
	r.expect(t, 1, 1)
	if results := p.TakeResults(); len(results) != 1 || !results[0].Thorough {
		t.Errorf("the results are %+v", results)
	}
	if again := p.TakeResults(); again != nil {
		t.Errorf("%+v came twice", again)
	}
}

func TestEndedProcessGetsNoResult(t *testing.T) {
	r, searched, waiting := newRig(), newProcess(1), newProcess(2)
	r.Ask(searched, Query{})
	r.Ask(waiting, Query{})
	r.duringFirst = func(context.Context) { searched.Ending, waiting.Ending = record.Exited, record.Exited }
	r.expect(t, 1)
	if results := slices.Concat(searched.TakeResults(), waiting.TakeResults()); len(results) > 0 {
		t.Errorf("the results are %+v", results)
	}
}

func TestRunSaysWhyItFailed(t *testing.T) {
	if got := Run(t.Context(), nil, holders.Target{PID: os.Getpid()}); !strings.Contains(got.Failure, "_PyRuntime") {
		t.Errorf("without an interpreter, the failure is %q", got.Failure)
	}
	ended := exec.CommandContext(t.Context(), "true")
	if err := ended.Run(); err != nil {
		t.Fatal(err)
	}
	if got := Run(t.Context(), nil, holders.Target{PID: ended.Process.Pid}); got.Failure != record.EndedFirst {
		t.Errorf("after the process has ended, the failure is %q", got.Failure)
	}
}

func TestBlockAtSeesEventsThatAreOnTheirWay(t *testing.T) {
	const start, size = 0x10000, 0x4000
	p, stack, pool := newProcess(1), new(record.Stack), record.Mmap.OnHost()
	catchUp := sync.OnceFunc(func() {
		p.Table.At(alloctable.Moment{Interval: 7})
		p.Table.Map(alloctable.Range{Start: start, Size: size}, false, alloctable.Plain, stack)
	})
	blocks := blockSource{poll.Loop[*Process]{Lock: new(sync.Mutex), CatchUp: catchUp}, p}

	want := holders.Block{Address: start, Reach: size, Origin: record.Origin{Pool: pool, Stack: stack}, Bytes: size, Count: 1, Born: 7}
	if got, ok := blocks.at(start+size-1, pool); !ok || got != want {
		t.Errorf("the last byte is in %+v, want %+v", got, want)
	}
	if got, ok := blocks.at(start+size, pool); ok {
		t.Errorf("the byte after the mapping is in %+v", got)
	}
}

func TestForkHoldsNothingOnItsParentsGPU(t *testing.T) {
	r, p := newRig(), newProcess(1)
	p.Forked, p.Intervals = true, interval.NewAssembler(kernel.Clock{}, 0)
	onHost := record.Holding{Pool: record.CPUTensor.OnHost(), Bytes: 1}
	r.search = func(context.Context, *probe.Library, holders.Target) record.Search {
		return record.Search{Holdings: []record.Holding{{Pool: record.CUDATensor.On(0), Bytes: 1}, onHost}, Breakdowns: make([]record.Breakdown, 1)}
	}
	r.Ask(p, Query{})
	r.searchNext(t.Context())
	if got := p.TakeResults(); len(got) != 1 || len(got[0].Holdings) != 1 || got[0].Holdings[0].Pool != onHost.Pool || got[0].Breakdowns != nil {
		t.Errorf("the results are %+v", got)
	}
}
