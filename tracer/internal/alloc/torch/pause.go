package torch

import (
	"errors"
	"fmt"

	"github.com/memphase/memphase/tracer/internal/attribution"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/kernel"
)

// A handover is what the kernel's tables have of a process whose pause has just begun.
type handover struct {
	tracker *Tracker
	// stored has the CUDA tensors that stay in the table, by GPU.
	stored map[int][]attribution.Block
	count  int64
	freed  []attribution.SizeCount
}

// BeginPauses deals with the tensors whose frees will not be seen, as a pause has begun. A [Follower] takes them over, or else they
// leave the kernel's tables. Call it after the tables of changes have been swapped, when no program is at those tensors any more.
func BeginPauses(k *kernel.Kernel, trackers []*Tracker) error {
	paused := make(map[uint32]*handover)
	for _, t := range trackers {
		if t.probes.stale {
			paused[t.process.Key()] = &handover{tracker: t, stored: make(map[int][]attribution.Block)}
		}
	}
	if len(paused) == 0 {
		return nil
	}
	err := errors.Join(
		kernel.DeleteFunc(k.Blocks, func(key bpf.KernelBlockKey, b bpf.KernelBlock) bool {
			h := paused[key.Process]
			return h != nil && !h.keep(key, b)
		}),
		kernel.DeleteFunc(k.TensorSizes, func(key bpf.KernelSizeKey, count uint32) bool {
			h := paused[key.Process]
			if h != nil {
				h.freed = append(h.freed, attribution.SizeCount{Size: key.Size, Stack: key.Stack, Count: int(count)})
			}
			return h != nil
		}),
		kernel.Purge[bpf.KernelSegment](k.Segments, func(process uint32) bool { return paused[process] != nil }),
	)
	if err != nil {
		return fmt.Errorf("forget unwatched tensors: %w", err)
	}
	for _, h := range paused {
		t := h.tracker
		_ = run(k.ForgetTensors, t.process.Process, uint64(h.count)) // It fails only for a process that has ended.
		t.Follower.pause(h.stored, h.freed)
		t.probes.stale, t.liveBlocks = false, h.count
	}
	return nil
}

// keep takes over a tensor if it can be followed, and reports whether it has.
func (h *handover) keep(key bpf.KernelBlockKey, b bpf.KernelBlock) bool {
	if key.Pool >= bpf.MaxDevices || !h.tracker.probes.keepsStacks {
		return false
	}
	block := attribution.Block{Address: key.Address, Size: b.Size, Birth: attribution.Birth{Stack: b.Stack, Interval: b.Interval}}
	h.stored[int(key.Pool)] = append(h.stored[int(key.Pool)], block)
	h.count++
	return true
}
