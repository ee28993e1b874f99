package tracer

import (
	"cmp"
	"log/slog"
	"slices"
	"time"
	"unsafe"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/interval"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/oom"
	"github.com/memphase/memphase/tracer/internal/search"
	"github.com/memphase/memphase/tracer/internal/stack"
	"github.com/memphase/memphase/tracer/internal/stall"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// A process is one traced address space. It joins the state that each part keeps for it, and passes the events on.
// Its methods need the lock of the event loop.
type process struct {
	*alloc.Process
	parts *parts
	allocators
	polled
	oom      *oom.Process
	search   *search.Process
	identity identityWatch

	// hasJAX and samplesTouches are the two reasons to follow its handoffs.
	hasJAX, samplesTouches bool
	// cost is as it was last read.
	cost Cost
	// missing is set if the last drain did not find the process in the kernel's table.
	missing bool
	// endedAt is on the kernel's clock.
	endedAt uint64
	onEnd   func()
}

// newProcess returns a process whose record starts now. onEnd is called once it has ended.
func newProcess(parts *parts, scheduler *stall.Scheduler, id uint32, pid int, now uint64, onEnd func()) *process {
	p := &process{parts: parts, onEnd: onEnd}
	core := &tracee.Process{
		Process: record.Process{ID: record.ProcessID(id), PID: pid, Rank: record.NoRank, Start: parts.clock.Wall(now)},
		Tasks:   scheduler.NewQueue(p.recover),
	}
	p.Process = &alloc.Process{
		Process: core, Kernel: parts.kernel,
		Probes: parts.linker.NewSet(core), Stacks: parts.stacks.NewTable(core, stack.Labeler(parts.opts.Label)),
		Table: alloctable.New(pid), Intervals: interval.NewAssembler(parts.clock, now),
	}
	p.identity.process = core
	// These closures read p.oom only when they are called, as it needs the allocators and the pollers in turn.
	p.allocators = newAllocators(p.Process, parts.shared, func(h *bpf.KernelEventHeader, epoch uint32, pool record.Pool, wanted int64) {
		p.oom.OnDriverFailure(h, epoch, pool, wanted)
	})
	p.polled = newPolled(p.Process, p.allocators, func() int { return p.oom.Failures() })
	p.oom = parts.failures.NewProcess(p.Process, p.torch, p.cgroup, p.gpu)
	p.search = &search.Process{Process: p.Process, Paused: func() bool { return p.torch.Host.PauseState() != record.NeverPaused }, InferredAtFailure: p.torch.InferredAtFailure}
	return p
}

// handle runs as a task of the process.
func (p *process) handle(event []byte) {
	if p.Ended() {
		return
	}
	h := bpf.View[bpf.KernelEventHeader](event)
	if h.Kind == bpf.KernelEventKindEVENT_STACK_PAGE {
		p.Stacks.OnPage(bpf.View[bpf.KernelPageEvent](event))
		return
	}
	p.Table.At(alloctable.Moment{Time: h.Time, Interval: h.Interval})
	switch h.Kind {
	case bpf.KernelEventKindEVENT_STACK, bpf.KernelEventKindEVENT_NATIVE_STACK:
		p.Stacks.OnStack(bpf.ViewShort[bpf.KernelStackEvent](event))
	case bpf.KernelEventKindEVENT_RANGE:
		p.Stacks.OnRange(bpf.View[bpf.KernelRangeEvent](event))
	case bpf.KernelEventKindEVENT_INTERVAL:
		p.Intervals.Open(bpf.View[bpf.KernelIntervalEvent](event), p.Stacks.Lookup(h.Stack))
	case bpf.KernelEventKindEVENT_EXIT:
		p.onExit(bpf.View[bpf.KernelProcessEvent](event))
	case bpf.KernelEventKindEVENT_LIBRARY:
		p.onLibrary(bpf.View[bpf.KernelFileEvent](event))
	case bpf.KernelEventKindEVENT_FAILURE:
		p.oom.OnFailure(bpf.View[bpf.KernelFailureEvent](event))
	default:
		for _, tracker := range p.trackers {
			if tracker.Handle(h.Kind, event) {
				return
			}
		}
	}
}

// onChange takes an entry of the kernel's table of changes.
func (p *process) onChange(key bpf.KernelChangeKey, change bpf.KernelChange) {
	p.torch.Follower.AddChange(key, change)
	if !p.Tasks.Blocked() {
		p.Intervals.AddChange(key, change, p.Stacks.Lookup(key.Stack))
		return
	}
	// Its stack and its interval may be among the events that are waiting.
	p.Tasks.Do(int(unsafe.Sizeof(key)+unsafe.Sizeof(change)), func() { p.Intervals.AddChange(key, change, p.Stacks.Lookup(key.Stack)) })
}

// recover makes up for what was skipped while the process was stuck.
func (p *process) recover() {
	if p.Ended() {
		return
	}
	slog.Debug("process answers again", "pid", p.PID)
	p.Stacks.DropUnread()
	p.rescan()
}

// inheritMemory makes the process a copy of its parent. It returns the process's first task.
func (p *process) inheritMemory(parent *process) (first func()) {
	p.Forked = true
	p.keepHooks()
	p.Stacks.Inherit(parent.Stacks)
	p.Probes.InheritMappings(parent.Probes)
	p.cuda.Inherit(parent.cuda)
	p.torch.Inherit(parent.torch)
	p.Table.Inherit(parent.Table)
	libs, inHeapWindow := slices.Clone(parent.Probes.Libraries), parent.malloc.Wanted()
	return func() {
		p.adopt(libs)
		if collector := p.Stacks.Python.Collector(); collector != nil {
			p.Stacks.Python.SetCollector(collector)
		}
		if inHeapWindow {
			p.malloc.ClearInherited()
		}
	}
}

func (p *process) onExit(event *bpf.KernelProcessEvent) {
	p.Lost, p.cost = losses(event.Lost), costOf(event.Cost)
	// The status is as wait(2) gives it.
	signal := int(event.Status & 0x7f)
	if signal == 0 {
		p.Status = int(event.Status >> 8 & 0xff)
		p.end(record.Exited, event.Header.Time)
		return
	}
	p.Status = signal
	if killer, ok := p.oom.Killer(); ok {
		p.Note("its SIGKILL came from %s", killer)
	}
	p.end(record.Killed, event.Header.Time)
}

// end ends the process's record, unless that has been done.
func (p *process) end(ending record.Ending, now uint64) {
	if p.Ended() {
		return
	}
	slog.Debug("process ended", "pid", p.PID, "ending", ending)
	p.Ending, p.endedAt = ending, now
	p.release()
	p.Table.Close(now)
	p.shm.End()
	p.onEnd()
}

// release closes the process's probes and files.
func (p *process) release() {
	p.malloc.CloseWindow()
	p.torch.Follower.Close()
	p.Probes.Close()
	p.Stacks.Python.CloseMemory()
}

// forget frees what is held for the process once its last update has been taken.
// It reports whether entries are left in the kernel's large tables.
func (p *process) forget() (needsSweep bool) {
	p.Tasks.Close()
	p.shm.Retire()
	p.oom.Forget()
	hasCode := p.Stacks.Forget()
	return p.Ending != record.Detached && (hasCode || p.Intervals.FillsTables())
}

// refresh reads the process's counters in the kernel, and notices if its exit was lost.
func (p *process) refresh(now uint64) {
	p.Probes.NoticeExpiry()
	if !p.Tasks.Blocked() && !p.Tasks.Stuck() {
		p.Tasks.Do(0, func() { p.identity.refresh(now) })
	}
	if state, ok := p.State(); ok {
		p.Lost, p.missing = losses(state.Lost), false
		p.torch.SetLiveBlocks(state.Blocks)
		p.jax.KeepToBudget(&state, p.parts.linker.Budget, now)
		p.MapsOften = state.DeferredAt+uint64(time.Second/4) > now
		return
	}
	// The first time, the event may still be on its way.
	if p.missing && !p.Tasks.Blocked() {
		p.Note("how the process ended was not seen")
		p.end(record.Exited, now)
	}
	p.missing = true
}

// keepHooks attaches the optional hooks that the process needs, or keeps them attached.
func (p *process) keepHooks() {
	var wakes, faults error
	if p.hasJAX || p.samplesTouches {
		wakes = p.Kernel.Wakes.Need()
	}
	if p.Forked || p.samplesTouches {
		faults = p.Kernel.Faults.Need()
	}
	if err := cmp.Or(wakes, faults); err != nil {
		p.Note("some of its growth may lack a line: %v", err)
	}
}

func losses(counts [bpf.KernelLossLOSS_KINDS]uint64) map[record.Loss]int64 {
	names := [bpf.KernelLossLOSS_KINDS]record.Loss{
		bpf.KernelLossLOSS_EVENT:    record.LostEvent,
		bpf.KernelLossLOSS_BLOCK:    record.LostBlock,
		bpf.KernelLossLOSS_CHANGE:   record.LostChange,
		bpf.KernelLossLOSS_STACK:    record.LostStack,
		bpf.KernelLossLOSS_INTERVAL: record.LostInterval,
	}
	lost := make(map[record.Loss]int64)
	for kind, n := range counts {
		if n > 0 {
			lost[names[kind]] = int64(n)
		}
	}
	return lost
}

// footprint counts the process's entries in the tables that all processes share.
func (p *process) footprint() kernel.Footprint {
	used := p.Stacks.Footprint()
	used.Blocks = p.torch.LiveBlocks()
	return used
}

// describe returns a copy of what is known of the process.
func (p *process) describe() record.Process {
	d := p.Record()
	if p.Light {
		d.Notes = append(d.Notes, "it has loaded neither CUDA nor PyTorch, so only the layers that need no probe are traced")
	}
	if len(p.Probes.Omissions) > 0 {
		d.Notes = append(d.Notes, p.Probes.Omissions.Notes()...)
	}
	d.Coverage = make(map[record.Layer]record.Coverage)
	for _, tracker := range p.trackers {
		tracker.Describe(&d)
	}
	return d
}

// takeUpdate returns what has happened in the process up to now.
func (p *process) takeUpdate(now uint64) record.Update {
	for _, entry := range p.Table.Take(now) {
		p.Intervals.AddEntry(entry)
	}
	failures := p.oom.TakeSnapshots(now)
	intervals := p.Intervals.Take(now)
	snapshots := slices.Concat(p.Intervals.TakePeaks(), failures)
	if !p.Light && !p.Ended() {
		snapshots = append(snapshots, p.Intervals.RoutineSnapshot(p.Start, now)...)
	}
	update := record.Update{
		Process: p.describe(), Intervals: intervals, Snapshots: snapshots, Maps: p.torch.TakeMaps(),
		Readings: p.Readings, SharedFiles: p.shm.TakeFiles(), Searches: p.search.TakeResults(),
	}
	p.Readings = nil

	if p.Ended() && p.endedAt <= now {
		now = p.endedAt
	} else {
		// If it has ended, its last changes are in the table that the next drain reads.
		update.Process.Ending = ""
	}
	update.Process.End = p.parts.clock.Wall(now)
	if update.Process.End.Before(p.Start) {
		update.Process.End = p.Start
	}
	return update
}
