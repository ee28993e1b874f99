package tracer

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc/torch"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/probe"
	"github.com/memphase/memphase/tracer/internal/stack"
)

// Drain returns what has happened since the last call: an update for each
// traced process, parents first. An update with an Ending is that process's last.
// The updates of a process that does not answer are empty, and later ones make up for it.
//
// It must be called at least once a second, or the kernel's tables may fill.
func (t *Tracer) Drain() ([]record.Update, error) {
	return t.drain(false)
}

// Detach is the last Drain. It ends the record of every process.
func (t *Tracer) Detach() ([]record.Update, error) {
	return t.drain(true)
}

func (t *Tracer) drain(detach bool) ([]record.Update, error) {
	t.drainedAt.Store(kernel.Now())
	defer func() { t.drainedAt.Store(kernel.Now()) }()
	return t.drainer.drain(detach)
}

// tidyPeriod spaces out the audits of probes, and the closing of what is no longer used.
const tidyPeriod = 15 * time.Second

const stuckNote = "it, or a file system under it, stopped answering for a while, so some stacks lack names and some calls may have been missed"

// A drainer turns what the kernel and the parts have gathered into updates. It is for one goroutine at a time.
type drainer struct {
	*parts
	lock      sync.Locker
	processes *processTable
	ring      *kernel.Ring

	outbox   *stack.Outbox
	sweeper  kernel.Sweeper
	tidiedAt time.Time
	// lastCosts are of the processes that have had their last update in the latest drain.
	lastCosts map[record.ProcessID]Cost
}

func (d *drainer) drain(detach bool) ([]record.Update, error) {
	if detach {
		if err := d.settle(); err != nil {
			return nil, err
		}
	}
	processes, err := d.collect(detach)
	d.kernel.Wakes.CloseIfIdle()
	d.kernel.Faults.CloseIfIdle()
	return d.outbox.Take(processes, detach), err
}

// settle has every process handle the events that it has waiting, with or without the answers that they wait for.
func (d *drainer) settle() error {
	if err := d.ring.CatchUp(); err != nil {
		return err
	}
	d.lock.Lock()
	defer d.lock.Unlock()
	for _, p := range d.processes.byID {
		p.malloc.CloseWindow()
	}
	d.processes.awaitTasks(lastPatience)
	return nil
}

// collect fills the outbox, and returns the processes as they would be described if nothing had happened in them yet.
func (d *drainer) collect(detach bool) (described []record.Process, err error) {
	d.sendDeferredMappings()
	// All that happened before now is in the table and the ring once they are swapped and flushed.
	now := kernel.Now()
	changes, err := d.kernel.SwapChanges()
	if err != nil {
		return nil, err
	}
	if err := d.ring.CatchUp(); err != nil {
		return nil, err
	}

	d.lock.Lock()
	defer d.lock.Unlock()
	err = d.kernel.TakeChanges(changes, func(key bpf.KernelChangeKey, change bpf.KernelChange) {
		if p := d.processes.byID[key.Process]; p != nil {
			p.onChange(key, change)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("drain table of changes: %w", err)
	}

	processes := d.processes.sorted()
	for _, p := range processes {
		if !p.Ended() {
			p.refresh(now)
			p.keepHooks()
			p.Stacks.Python.Check(now)
		}
		for detach && p.Tasks.Blocked() {
			p.Tasks.GiveUp()
		}
		if p.Tasks.Stuck() {
			p.Note(stuckNote)
		}
	}
	tensors := partsOf(processes, func(p *process) *torch.Tracker { return p.torch })
	if err := errors.Join(torch.BeginPauses(d.kernel, tensors), d.setQuotas(processes), torch.CountLinks(d.kernel, tensors)); err != nil {
		return nil, err
	}
	d.processes.detached = d.processes.detached || detach
	d.shared.Report(now, d.clock)
	described = d.takeUpdates(processes, now, detach)
	if detach {
		return described, nil
	}

	err = d.sweeper.SweepIfDue(d.kernel)
	if time.Since(d.tidiedAt) > tidyPeriod {
		d.tidy()
	}
	return described, err
}

// sendDeferredMappings has the kernel put into the ring the small mappings that it holds back for busy threads.
func (d *drainer) sendDeferredMappings() {
	d.lock.Lock()
	defer d.lock.Unlock()
	for _, p := range d.processes.byID {
		if !p.Ended() {
			_ = p.Run(d.kernel.SendMappings) // It fails only for a process that has ended.
		}
	}
}

// takeUpdates puts the updates of the processes that answer in the outbox, and forgets those that have had their last.
func (d *drainer) takeUpdates(processes []*process, now uint64, detach bool) (described []record.Process) {
	var ended []*process
	for _, p := range processes {
		if detach {
			p.end(record.Detached, now)
			p.endedAt = min(p.endedAt, now)
		}
		if p.Tasks.Blocked() {
			described = append(described, atStart(p.describe()))
			continue
		}
		update := p.takeUpdate(now)
		described = append(described, atStart(update.Process))
		d.outbox.Add(update)
		if update.Process.Ending != "" {
			ended = append(ended, p)
		}
	}
	d.lastCosts = make(map[record.ProcessID]Cost)
	for _, p := range ended {
		d.lastCosts[p.ID] = p.cost
		delete(d.processes.byID, p.Key())
		if needsSweep := p.forget(); needsSweep {
			d.sweeper.Add(p.Key())
		}
	}
	return described
}

// atStart returns a description as of the process's start.
func atStart(p record.Process) record.Process {
	p.End, p.Ending = p.Start, ""
	return p
}

// setQuotas tells the kernel what each process may add to the shared tables until the next drain.
func (d *drainer) setQuotas(processes []*process) error {
	var used kernel.Footprint
	for _, p := range processes {
		used = used.Plus(p.footprint())
	}
	quota := d.kernel.Quota(used)
	for _, p := range processes {
		if p.torch.LiveBlocks() >= quota.Blocks {
			p.Note("it has had its share of the table of live tensors, so further ones are lost")
		}
		p.Stacks.Enforce(quota)
	}
	return d.kernel.EndDrain(quota)
}

// tidy lets go of what only ended processes have used, so that the tracer can run for weeks, and audits the probes of the others.
func (d *drainer) tidy() {
	used := make(map[probe.FileID]bool)
	for _, p := range d.processes.byID {
		p.Probes.MarkUsed(used)
		if !p.Tasks.Blocked() {
			p.Tasks.Do(0, func() { p.Probes.Audit(p.rescan) })
		}
	}
	d.libraries.CloseIdle(used)
	d.stacks.Tidy()
	d.tidiedAt = time.Now()
}
