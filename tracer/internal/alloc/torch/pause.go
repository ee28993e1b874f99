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
	// stored has the tensors that stay in the table, by the kernel's pool.
	stored map[int][]attribution.Block
	count  int64
	freed  []attribution.SizeCount
}

// BeginPauses deals with the tensors whose frees will not be seen, as a pause has begun. The followers take them over, or else they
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
		t, forgetsHost := h.tracker, uint64(1)
		if t.probes.keeps.OnHost {
			forgetsHost = 0
		}
		_ = t.process.Run(k.ForgetTensors, uint64(h.count), forgetsHost) // It fails only for a process that has ended.
		t.Follower.pause(h.stored, h.freed)
		t.Host.pause(h.stored[int(bpf.HostPool)], t.probes.isSteady)
		t.probes.stale, t.liveBlocks = false, h.count
	}
	return nil
}

// keep takes over a tensor if it can be followed, and reports whether it has.
func (h *handover) keep(key bpf.KernelBlockKey, b bpf.KernelBlock) bool {
	kept := h.tracker.probes.keeps.OnGPUs
	if key.Pool == bpf.HostPool {
		kept = h.tracker.probes.keeps.OnHost
	}
	if !kept {
		return false
	}
	h.stored[int(key.Pool)] = append(h.stored[int(key.Pool)], blockOf(key, b))
	h.count++
	return true
}
