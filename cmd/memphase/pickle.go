package main

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/exporter/pprof"
	"github.com/memphase/memphase/exporter/torch"
	"github.com/memphase/memphase/internal/recordings"
	"github.com/memphase/memphase/record"
)

// writePickle writes PyTorch's snapshot of the one process that has CUDA tensors.
func (f *reportFlags) writePickle(w io.Writer, set *recordings.Set, report *diagnose.Report) error {
	p, err := onlyGPUProcess(report)
	if err != nil {
		return err
	}
	if set.PredatesMaps(p) {
		return errors.New("the recording is from an older memphase, which kept no list of a GPU's blocks: trace the job again")
	}
	charts, err := set.Charts(f.rulesFor, report, []*diagnose.Process{p}, pprof.Size)
	if err != nil {
		return err
	}
	if c := charts[p.ID]; c == nil || c.Maps == nil {
		return f.whyNoMap(p)
	}
	moments, err := torch.WriteRecorded(w, p, charts[p.ID].Maps)
	for _, moment := range moments {
		sayTo(f.status, moment)
	}
	return err
}

func onlyGPUProcess(report *diagnose.Report) (*diagnose.Process, error) {
	var found *diagnose.Process
	var names []string
	for i := range report.Processes {
		p := &report.Processes[i]
		// A loader's worker has only a copy of its parent's allocator.
		if p.Identity.Worker || !slices.ContainsFunc(p.Layers, func(l diagnose.Layer) bool { return l.Pool.Layer == record.CUDATensor && l.Peak > 0 }) {
			continue
		}
		name := fmt.Sprint("pid ", p.PID)
		if p.Rank != record.NoRank {
			name += fmt.Sprintf(" (rank %d)", p.Rank)
		}
		found, names = p, append(names, name)
	}
	switch len(names) {
	case 0:
		return nil, errors.New("PyTorch's snapshot is of CUDA tensors, and this report has none: use --format html or pprof")
	case 1:
		return found, nil
	}
	return nil, fmt.Errorf("a snapshot is of one process, and %s have CUDA tensors: choose one with --pid or --rank", some(names))
}

func (f *reportFlags) whyNoMap(p *diagnose.Process) error {
	switch {
	case f.steps.Limited:
		return fmt.Errorf("the recording has no list of a GPU's blocks from --steps %s: leave out --steps", f.stepRange)
	case !p.AllocatorRead:
		return fmt.Errorf("the allocator of pid %d was not read, so its blocks were never listed: trace it for longer, or call torch.cuda.memory._dump_snapshot in the job", p.PID)
	}
	return fmt.Errorf("the blocks of pid %d were not listed at a failure or a peak, as too few steps were seen or it has over 65,000: use memphase snapshot while it runs", p.PID)
}
