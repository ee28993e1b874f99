package tracer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc/torch"
	"github.com/memphase/memphase/tracer/internal/caching"
	"github.com/memphase/memphase/tracer/internal/holders"
	"github.com/memphase/memphase/tracer/internal/search"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// Snapshot reads what PyTorch's CUDA allocator holds in a process that need not be traced, and finds the blocks' holders. isOwn is as in [Options].
func Snapshot(ctx context.Context, pid int, isOwn func(file string) bool) (*record.AllocatorSnapshot, error) {
	pid, err := resolveReadable(pid)
	if err != nil {
		return nil, err
	}
	s := &record.AllocatorSnapshot{PID: pid, Name: Name(pid)}
	lib, err := torch.FindAllocator(catalog, pid)
	if err != nil || !tracee.WillExit(pid) {
		return nil, unreadable(pid, err)
	} else if lib == nil {
		return nil, fmt.Errorf("process %d (%s) has not loaded PyTorch's CUDA allocator: name a process that uses a GPU, as nvidia-smi lists them", pid, s.Name)
	}
	allocator := search.AllocatorIn(pid, lib)
	symbol, err := allocator()
	if err == nil {
		s.GPUs, err = search.ReadMaps(ctx, pid, symbol)
	}
	if err != nil {
		return nil, whyNoMaps(s, err)
	}
	if parent := forkedFrom(ctx, s, symbol); parent != 0 {
		s.Notes = append(s.Notes, fmt.Sprintf("this looks like the copy that a fork has of the allocator of pid %d, which owns the memory: take a snapshot of that", parent))
	}
	if cause := addHolders(ctx, s, holders.Target{PID: pid, Late: true, IsOwn: isOwn, Allocator: allocator}); cause != "" {
		s.Notes = append(s.Notes, "holders are missing: "+cause)
	}
	return s, nil
}

func whyNoMaps(s *record.AllocatorSnapshot, err error) error {
	var problem string
	switch {
	case !tracee.WillExit(s.PID):
	case errors.Is(err, caching.ErrUnused):
		problem = "has no GPU memory from PyTorch's own allocator: try again once it has a CUDA tensor, name a worker, or run it without backend:cudaMallocAsync"
	case errors.Is(err, caching.ErrChanged):
		problem = "kept reserving and releasing GPU memory while it was read: try again"
	case errors.Is(err, caching.ErrTooMany):
		problem = "has over a million blocks on a GPU, which is too many to list: memphase holders says who has most of them"
	case errors.Is(err, caching.ErrUnknownLayout), errors.Is(err, caching.ErrDamaged):
		problem = "has a PyTorch whose allocator memphase cannot read: call torch.cuda.memory._dump_snapshot in the job instead"
	}
	if problem == "" {
		return unreadable(s.PID, err)
	}
	return fmt.Errorf("process %d (%s) %s", s.PID, s.Name, problem)
}

// forkedFrom returns the parent of a process if the two share a segment, as a DataLoader's worker does, and otherwise zero.
func forkedFrom(ctx context.Context, s *record.AllocatorSnapshot, symbol uint64) int {
	stat, err := proc.Of(s.PID).Stat()
	if err != nil || !stat.Forked() {
		return 0
	}
	starts := make(map[[2]uint64]bool)
	for _, m := range s.GPUs {
		for _, segment := range m.Segments {
			starts[[2]uint64{uint64(m.Device), segment.Address}] = true
		}
	}
	theirs, _ := search.ReadMaps(ctx, stat.Parent, symbol) // Most parents have no allocator.
	for _, m := range theirs {
		if slices.ContainsFunc(m.Segments, func(segment record.Segment) bool { return starts[[2]uint64{uint64(m.Device), segment.Address}] }) {
			return stat.Parent
		}
	}
	return 0
}

// addHolders replaces the maps of a snapshot with later ones, whose blocks have holders. It says why some are missing, if it knows.
func addHolders(ctx context.Context, s *record.AllocatorSnapshot, target holders.Target) (cause string) {
	lib, err := catalog.FindInterpreter(s.PID)
	if err != nil {
		return err.Error()
	} else if lib == nil {
		return "the process does not run Python"
	}
	searched := make(map[int]bool)
	target.Map = func(m record.GPUMap) {
		if i := slices.IndexFunc(s.GPUs, func(old record.GPUMap) bool { return old.Device == m.Device }); i >= 0 {
			s.GPUs[i], searched[m.Device] = m, true
		}
	}
	result := search.Run(ctx, lib, target)
	if result.Failure == "" && !result.Thorough && slices.ContainsFunc(s.GPUs, isMostlyUnknown) {
		target.Thorough = true
		result = search.Run(ctx, lib, target)
	}
	if len(searched) < len(s.GPUs) {
		return cmp.Or(result.Failure, result.Note, "the allocator could not be read again during the search")
	}
	return cmp.Or(result.Failure, result.Note)
}

// isMostlyUnknown reports whether a search is worth the seconds that libraries' globals take. Once a model has been
// found it is not, for most of the rest is then the step under way.
func isMostlyUnknown(m record.GPUMap) bool {
	var balance int64
	for b := range m.AllocatedBlocks {
		switch {
		case b.Tensor == nil:
			balance += b.Size
		case b.Tensor.Role == record.Parameter:
			return false
		default:
			balance -= b.Size
		}
	}
	return balance > 0
}
