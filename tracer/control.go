package tracer

import (
	"errors"
	"fmt"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/probe"
	"github.com/memphase/memphase/tracer/internal/search"
	"github.com/memphase/memphase/tracer/internal/stack"
	"github.com/memphase/memphase/tracer/internal/stall"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// ErrBusy is returned for probes that cannot be attached just now. A later call may succeed.
var ErrBusy = probe.ErrBusy

// ErrNoProbes is returned for a process that is traced without probes, for now.
var ErrNoProbes = errors.New("only the cheap layers of the process are traced")

var errEnded = errors.New("the process has ended")

// FollowChildren traces the children that a process starts from now on, but not the process itself.
// program is the file that they are expected to run. If it is Python, they have Python stacks from their first line on.
func (t *Tracer) FollowChildren(pid int, program string) error {
	// A program that cannot be read now is reported when it runs.
	lib, _ := stall.Try(&tracee.FileReads, pid, lastPatience, func() *probe.Library {
		lib, _ := t.libraries.Preload(program)
		return lib
	})
	var parent bpf.KernelProcess
	if lib != nil && lib.Python != nil {
		layout := lib.Python.Layout
		layout.Program = lib.ID.Inode
		if err := t.kernel.Interpreters.Put(parent.Id, layout); err != nil {
			return fmt.Errorf("follow children of %d: %w", pid, err)
		}
	}
	if err := t.kernel.Processes.Put(uint32(pid), parent); err != nil {
		return fmt.Errorf("follow children of %d: %w", pid, err)
	}
	return nil
}

// attachPatience is how long an attach waits for processes that do not answer.
const attachPatience = stuckAfter / 2

// Attach traces running processes and their descendants. Those that are traced
// already are left as they are. The error tells of those that cannot be.
// It returns once they have their probes, but for those that do not answer.
func (t *Tracer) Attach(pids ...int) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	err := t.processes.attach(pids)
	t.processes.awaitTasks(attachPatience)
	return err
}

// Exits gets a value when the last traced process has ended.
func (t *Tracer) Exits() <-chan struct{} { return t.processes.exits }

// Failures gets a value when a process has run out of memory. The next Drain has the evidence.
func (t *Tracer) Failures() <-chan struct{} { return t.failures.Failures() }

// Running returns the number of traced processes that have not ended.
func (t *Tracer) Running() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.processes.running()
}

// HasNamedFiles reports whether any shared memory that a traced process has
// created would outlive all processes.
func (t *Tracer) HasNamedFiles() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.shared.AnyNamed()
}

// NoteOnAll adds a note to the record of every process that still runs.
func (t *Tracer) NoteOnAll(note string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.processes.byID {
		if !p.Ended() {
			p.Note("%s", note)
		}
	}
}

// Relabel gives a process a new Labeler, for its old stacks as well.
func (t *Tracer) Relabel(id record.ProcessID, label Labeler) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.processes.findRunning(id); p != nil {
		p.Stacks.Relabel(stack.Labeler(label))
	}
}

// A Cost is the time that probes have taken from all threads of a process, traps included.
type Cost struct {
	// Tensors is the part that [Tracer.SetDetail] can save, and Heap the part due to [Tracer.WatchHeap].
	Tensors, Heap, Other time.Duration
}

func costOf(times [bpf.KernelCostCOSTS]uint64) Cost {
	of := func(category bpf.KernelCost) time.Duration { return time.Duration(times[category]) }
	return Cost{of(bpf.KernelCostCOST_TENSORS), of(bpf.KernelCostCOST_HEAP), of(bpf.KernelCostCOST_DISPATCH) + of(bpf.KernelCostCOST_OTHER)}
}

// Cost returns the cost of a process so far. It is known until the Drain after the one that had its last update.
func (t *Tracer) Cost(id record.ProcessID) Cost {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.processes.find(id)
	if p == nil {
		return t.drainer.lastCosts[id]
	}
	if state, ok := p.State(); ok {
		p.cost = costOf(state.Cost)
	}
	return p.cost
}

// Detail returns how closely a process's tensors are watched. They are paused without
// the caller's word if it has stopped draining, and they cost more than the budget. See also ResumeAtHigh.
func (t *Tracer) Detail(id record.ProcessID) record.Detail {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.processes.find(id); p != nil {
		return p.torch.Detail()
	}
	return record.Full
}

// SetDetail says how closely to watch a process's tensors from now on. It must not run
// beside Drain. A pause lasts until the next Drain at least, and until its probes are
// gone: an earlier call to end it fails, and can be made again.
func (t *Tracer) SetDetail(id record.ProcessID, detail record.Detail) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.processes.findRunning(id)
	if p == nil {
		return errEnded
	}
	return p.torch.SetDetail(detail)
}

// ResumeAtHigh says whether a pause of a process is to end within milliseconds once a GPU's tensors reach a new high.
// A step that needs more than any before may be about to fail.
func (t *Tracer) ResumeAtHigh(id record.ProcessID, resume bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.processes.findRunning(id); p != nil {
		p.torch.ResumeAtHigh(resume)
	}
}

// WatchHeap probes the malloc family of a process, until UnwatchHeap. Blocks
// are sampled so that each sample stands for at least period bytes.
//
// This slows every malloc and free by a microsecond or two.
func (t *Tracer) WatchHeap(id record.ProcessID, period int64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch p := t.processes.findRunning(id); {
	case p == nil:
		return errEnded
	case p.Light:
		return ErrNoProbes
	default:
		return p.malloc.OpenWindow(period)
	}
}

// SuspendHeap takes the probes on malloc off, but keeps the live samples for searches, until WatchHeap or UnwatchHeap.
func (t *Tracer) SuspendHeap(id record.ProcessID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.processes.findRunning(id); p != nil {
		p.malloc.Suspend()
	}
}

// CheckHeapSamples looks at the blocks that were live at each SuspendHeap since the last UnwatchHeap. The blocks
// that have survived for a given time are recorded in [record.HeapSurvivors].
func (t *Tracer) CheckHeapSamples(id record.ProcessID, survivedFor time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.processes.findRunning(id); p != nil {
		p.malloc.CheckSamples(survivedFor)
	}
}

// HeapWatched reports whether a window is open. One is closed without the caller's word if it has stopped draining.
func (t *Tracer) HeapWatched(id record.ProcessID) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.processes.find(id)
	return p != nil && p.malloc.Wanted()
}

// UnwatchHeap removes the probes of WatchHeap. What becomes of the blocks that
// are live is not known from then on.
func (t *Tracer) UnwatchHeap(id record.ProcessID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.processes.find(id); p != nil {
		p.malloc.CloseWindow()
	}
}

// SampleTouches says whether to sample the page faults of a process, for [record.Touched]. Only x86-64 has the hook.
func (t *Tracer) SampleTouches(id record.ProcessID, sample bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var on uint64
	if sample {
		on = 1
	}
	if p := t.processes.findRunning(id); p != nil {
		p.samplesTouches = sample
		p.keepHooks()
		_ = p.Run(p.Kernel.SampleTouches, on) // It fails only for a process that has ended.
	}
}

// A Query asks what keeps the memory of a process alive.
type Query struct {
	// Urgent ones go first, and cut short a search that is not.
	Urgent bool
	// Thorough is as in [record.Search], and takes seconds.
	Thorough bool
}

// SearchHolders reports whether a process can be searched. If so, one of its next
// updates has the result, unless it ends first. A later query replaces one that is unanswered,
// and a search at a failure answers both.
func (t *Tracer) SearchHolders(id record.ProcessID, query Query) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.processes.findRunning(id)
	if p == nil || !p.Stacks.Python.Running() {
		return false
	}
	t.searches.Ask(p.search, search.Query(query))
	return true
}

// searchAtFailure needs the lock.
func (t *Tracer) searchAtFailure(id record.ProcessID) {
	if p := t.processes.findRunning(id); p != nil && t.opts.SearchAtFailures && p.Stacks.Python.Running() {
		t.searches.AskAtFailure(p.search, time.Now())
	}
}
