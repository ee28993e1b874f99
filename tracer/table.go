package tracer

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/cilium/ebpf"

	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/probe"
	"github.com/memphase/memphase/tracer/internal/redact"
	"github.com/memphase/memphase/tracer/internal/stall"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// A processTable holds the traced processes, and follows their forks and execs. Its methods need the lock of the event loop.
type processTable struct {
	parts     *parts
	scheduler *stall.Scheduler
	byID      map[uint32]*process
	// nextID is for the next process that is attached. These ids are odd, and the kernel's even.
	nextID uint32
	// exits gets a value when the last process has ended.
	exits chan struct{}
	// lightByDefault is [Selector.All].
	lightByDefault bool
	// detached is set once no more processes are taken on.
	detached bool
}

func newProcessTable(parts *parts, scheduler *stall.Scheduler) *processTable {
	return &processTable{
		parts: parts, scheduler: scheduler, byID: make(map[uint32]*process),
		nextID: uint32(parts.opts.After+1) | 1, exits: make(chan struct{}, 1),
	}
}

func (t *processTable) add(id uint32, pid int, now uint64) *process {
	p := newProcess(t.parts, t.scheduler, id, pid, now, t.onEnd)
	p.Light = t.lightByDefault
	t.byID[id] = p
	return p
}

// find returns a process that has yet to have its last update, or nil.
func (t *processTable) find(id record.ProcessID) *process { return t.byID[uint32(id)] }

// findRunning returns a process that has not ended, or nil.
func (t *processTable) findRunning(id record.ProcessID) *process {
	if p := t.find(id); p != nil && !p.Ended() {
		return p
	}
	return nil
}

// sorted puts parents before their children.
func (t *processTable) sorted() []*process {
	return slices.SortedFunc(maps.Values(t.byID), func(a, b *process) int {
		return cmp.Or(a.Start.Compare(b.Start), cmp.Compare(a.ID, b.ID))
	})
}

func (t *processTable) probeSets(yield func(*probe.Set) bool) {
	for _, p := range t.byID {
		if !yield(p.Probes) {
			return
		}
	}
}

func (t *processTable) running() (n int) {
	for _, p := range t.byID {
		if !p.Ended() {
			n++
		}
	}
	return n
}

// runningPIDs is true for the PIDs that are being traced.
func (t *processTable) runningPIDs() map[int]bool {
	pids := make(map[int]bool, len(t.byID))
	for _, p := range t.byID {
		pids[p.PID] = pids[p.PID] || !p.Ended()
	}
	return pids
}

func (t *processTable) onEnd() {
	if t.running() == 0 {
		select {
		case t.exits <- struct{}{}:
		default:
		}
	}
}

// awaitTasks returns when none of the present processes is blocked, or a time has passed. It lets go of the lock meanwhile.
func (t *processTable) awaitTasks(limit time.Duration) {
	const checkPeriod = tracee.Patience / 50
	processes, start := t.sorted(), time.Now()
	for slices.ContainsFunc(processes, func(p *process) bool { return p.Tasks.Blocked() }) && time.Since(start) < limit {
		t.scheduler.Lock.Unlock()
		time.Sleep(checkPeriod)
		t.scheduler.Lock.Lock()
	}
}

// close drops the tasks that are waiting, and removes all probes.
func (t *processTable) close() {
	t.detached = true
	for _, p := range t.byID {
		p.Tasks.Close()
		p.release()
	}
}

// attach traces some running processes and their descendants.
func (t *processTable) attach(pids []int) error {
	if t.detached {
		return errors.New("tracing has ended")
	}
	var errs []error
	for _, pid := range pids {
		pid, err := Resolve(pid)
		// A child is found through its parent, and so known as its child.
		if err == nil && !slices.Contains(pids, tracee.ParentOf(pid)) {
			err = t.attachOne(pid, 0)
		}
		errs = append(errs, err)
	}
	// The kernel follows the forks of whatever is attached, so this ends once it
	// has caught up with the children that were there before.
	for found := true; found; {
		found = false
		children := proc.ChildrenByParent()
		for _, parent := range slices.Collect(maps.Values(t.byID)) {
			for _, child := range children[parent.PID] {
				before := len(t.byID)
				if !parent.Ended() && child != os.Getpid() && child != t.parts.opts.Caller {
					if err := t.attachOne(child, parent.ID); err != nil {
						parent.Note("its child %d is not traced: %v", child, err)
					}
				}
				found = found || len(t.byID) > before
			}
		}
	}
	return errors.Join(errs...)
}

func (t *processTable) attachOne(pid int, parent record.ProcessID) error {
	k, watchdog := t.parts.kernel, t.parts.linker.Watchdog
	if !tracee.WillExit(pid) || watchdog != nil && pid == watchdog.PID() {
		return nil
	}
	now := kernel.Now()
	id := t.nextID
	err := k.Processes.Update(uint32(pid), bpf.KernelProcess{Id: id}, ebpf.UpdateNoExist)
	if errors.Is(err, ebpf.ErrKeyExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("attach to %d: %w", pid, err)
	}
	t.nextID += 2
	// It may have ended before the kernel knew to look out for that.
	announcesEnd := tracee.WillExit(pid)

	stat, _ := proc.Of(pid).Stat() // One that has ended is ended below.
	slog.Debug("process attached", "pid", pid, "id", id)
	p := t.add(id, pid, now)
	p.Parent, p.Late, p.Forked = parent, true, stat.Forked()
	p.keepHooks()
	if parent := t.byID[uint32(parent)]; parent != nil {
		p.Light = parent.Light
	}
	p.Tasks.Do(0, func() {
		p.identity.start(commOf(pid))
		p.scan(true)
		p.cuda.Attached()
		if !announcesEnd {
			_ = k.Processes.Delete(uint32(pid))
			p.end(record.Exited, kernel.Now())
		}
	})
	return nil
}

// succeed starts a process with what another had when it forked or called exec. inherit runs once
// the other's earlier events have been handled, and returns the new process's first task.
func succeed(earlier, later *process, inherit func() (first func())) {
	release := later.Tasks.Hold()
	first := func() {}
	later.Tasks.Do(0, func() { first() })
	earlier.Tasks.Do(0, func() {
		first = inherit()
		release()
	})
}

func (t *processTable) onFork(event bpf.KernelProcessEvent) {
	h := &event.Header
	// A vfork child borrows its parent's memory, and only to call exec.
	borrows := h.Kind == bpf.KernelEventKindEVENT_VFORK
	child := t.add(h.Process, int(h.Pid), h.Time)
	child.Name = redact.SystemName(bpf.String(event.Name[:]))
	child.rss.Excluded = borrows
	parent := t.byID[event.Parent]
	if parent == nil {
		return
	}
	child.Parent = parent.ID
	succeed(parent, child, func() func() {
		child.Light, child.Cgroup = parent.Light, parent.Cgroup
		child.identity.inherit(&parent.identity)
		if borrows {
			return func() {}
		}
		return child.inheritMemory(parent)
	})
}

func (t *processTable) onExec(event bpf.KernelProcessEvent) {
	h := &event.Header
	p := t.add(h.Process, int(h.Pid), h.Time)
	start := func() {
		// The probes cannot wait for the rest of its identity, but its modules are by user.
		status, _ := proc.Of(p.PID).Status() // One that has ended has no modules.
		p.Identity.UID = status.UID
		p.rescan()
		p.identity.start(bpf.String(event.Name[:]))
	}
	old := t.byID[event.Parent]
	if old == nil {
		p.Tasks.Do(0, start)
		return
	}
	p.Parent = old.ID
	succeed(old, p, func() func() {
		p.Light, p.Cgroup = old.Light, old.Cgroup
		old.malloc.CloseWindow()
		p.Probes.InheritLinks(old.Probes)
		old.Lost, old.cost = losses(event.Lost), costOf(event.Cost)
		old.end(record.Replaced, h.Time)
		return start
	})
}
