package tracer

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/bpf"
)

var detailPool = record.Pool{Layer: record.TensorDetail, Device: record.NoDevice}

// A tensorWatch says how closely the tensors of a process are watched.
type tensorWatch struct {
	// detail is what has been set, told what the events so far were sent under, and least the lowest ever.
	detail, told, least record.Detail
	// stale is set while the kernel's tables have tensors from before a pause.
	stale bool
	// closing counts the links that are on their way out. Beside a new one, they would count each tensor twice.
	closing   atomic.Int32
	resumedAt time.Time
}

// SetDetail says how closely to watch a process's tensors from now on. It must not run
// beside Drain. A pause lasts until the next Drain at least, and until its probes are
// gone: an earlier call to end it fails, and can be made again.
func (t *Tracer) SetDetail(id record.ProcessID, detail record.Detail) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.processes[uint32(id)]
	if p == nil || p.Ending != "" {
		return errors.New("the process has ended")
	}
	w := &p.tensors
	switch {
	case detail == w.detail:
		return nil
	case w.stale || w.closing.Load() > 0:
		return errors.New("the pause has only just begun")
	}

	var err error
	for _, lib := range p.libraries {
		if err == nil && w.detail == record.Paused {
			err = t.linkTensors(p, lib)
		}
	}
	if err != nil && !gone(err) {
		p.note("the probes on tensors could not be put back after a pause: %v", err)
	}
	if err == nil {
		err = p.run(t.kernel.SetDetail, uint64(detail))
	}
	if err == nil {
		if w.detail == record.Paused {
			w.resumedAt = time.Now()
		}
		w.detail, w.least, w.stale = detail, max(w.least, detail), detail == record.Paused
	}
	if w.detail == record.Paused {
		t.unlinkTensors(p)
	}
	return err
}

// run runs a program of bpf/detail.h on the process.
func (p *process) run(program *ebpf.Program, argument uint64) error {
	failed, err := program.Run(&ebpf.RunOptions{Context: [3]uint64{uint64(p.PID), uint64(p.id()), argument}})
	if err == nil && failed != 0 {
		err = errors.New("the process has ended, or the kernel's buffer is full")
	}
	return err
}

func (t *Tracer) unlinkTensors(p *process) {
	for key, links := range p.links {
		if key.group == steadyProbes {
			continue
		}
		delete(p.links, key)
		for _, l := range links {
			p.tensors.closing.Add(1)
			t.kernel.closing.Go(func() {
				_ = l.Close() // Closing a descriptor ends the probe whatever it returns.
				p.tensors.closing.Add(-1)
			})
		}
	}
}

func (p *process) onDetail(detail record.Detail) {
	p.account.Note(record.Change{Origin: record.Origin{Pool: detailPool}, Bytes: int64(detail - p.tensors.told)})
	p.tensors.told = detail
}

// forgetPaused takes out of the kernel's tables the tensors whose frees will not be seen.
// No program is at them any more, once the tables of changes have been swapped.
func (t *Tracer) forgetPaused(processes []*process) error {
	paused := slices.DeleteFunc(slices.Clone(processes), func(p *process) bool { return !p.tensors.stale })
	if len(paused) == 0 {
		return nil
	}
	unwanted := func(id uint32) bool { return t.processes[id] != nil && t.processes[id].tensors.stale }
	if err := errors.Join(purge[bpf.KernelBlock](t.kernel.Blocks, unwanted), purge[bpf.KernelSegment](t.kernel.Segments, unwanted)); err != nil {
		return fmt.Errorf("forget unwatched tensors: %w", err)
	}
	for _, p := range paused {
		_ = p.run(t.kernel.ForgetTensors, 0) // It fails only for a process that has ended.
		p.tensors.stale, p.blocks = false, 0
	}
	return nil
}

func (w *tensorWatch) coverage() record.Coverage {
	return [...]record.Coverage{record.Full: record.Exact, record.Thinned: record.Sampled, record.Paused: record.Windows}[w.least]
}

func (w *tensorWatch) justResumed() bool {
	return w.detail != record.Paused && time.Since(w.resumedAt) < 4*minCensusPeriod
}

// figures are those that a census needs to be understood.
func (w *tensorWatch) figures() record.Amounts {
	switch {
	case w.detail == record.Paused:
		return record.Amounts{record.AfterPause: 1, record.InPause: 1}
	case w.least == record.Paused:
		return record.Amounts{record.AfterPause: 1}
	}
	return nil
}
