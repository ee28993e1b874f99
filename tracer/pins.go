package tracer

import (
	"cmp"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/bpf"
)

// pins are the blocks that kept PyTorch's caches from being freed, at the last shortage for which they were sought.
type pins struct {
	byProcess map[uint32]stocks
	shortage  *shortage
	at        time.Time
}

type pinnedSegment struct {
	bpf.KernelSegment
	oldest *bpf.KernelBlock
}

// findPins blames the free bytes of each segment on the oldest block in it.
func (t *Tracer) findPins() map[uint32]stocks {
	found := make(map[uint32]stocks)
	for id, segments := range t.pinnedSegments() {
		p := t.processes[id]
		found[id] = make(stocks)
		for _, s := range segments {
			if p == nil || s.oldest == nil {
				continue
			}
			origin := record.Origin{Pool: record.Pool{Layer: record.CacheFragments, Device: int(s.Device)}, Stack: t.stack(p, s.oldest.Stack)}
			_, bornBy := p.calendar.bounds(s.oldest.Interval, monotonic())
			pin := found[id][origin]
			found[id][origin] = stock{bytes: pin.bytes + int64(s.Size-s.Used), blocks: pin.blocks + 1, since: min(cmp.Or(pin.since, bornBy), bornBy)}
		}
	}
	return found
}

// pinnedSegments returns those that are partly free, by process. What cannot be read is left out.
func (t *Tracer) pinnedSegments() map[uint32][]pinnedSegment {
	const granuleBits = 21
	all := make(map[uint32][]pinnedSegment)
	_ = eachEntry(t.kernel.Segments.BatchLookup, func(key bpf.KernelBlockKey, s bpf.KernelSegment) {
		if key.Address == s.Start>>granuleBits && 0 < s.Used && s.Used < s.Size && !s.Private {
			all[key.Process] = append(all[key.Process], pinnedSegment{KernelSegment: s})
		}
	})
	for _, segments := range all {
		slices.SortFunc(segments, func(a, b pinnedSegment) int { return cmp.Compare(a.Start, b.Start) })
	}
	_ = eachEntry(t.kernel.Blocks.BatchLookup, func(key bpf.KernelBlockKey, b bpf.KernelBlock) {
		segments := all[key.Process]
		i, _ := slices.BinarySearchFunc(segments, key.Address, func(s pinnedSegment, address uint64) int { return cmp.Compare(s.Start+s.Size-1, address) })
		if key.Pool >= bpf.HostPool || i == len(segments) || segments[i].Start > key.Address {
			return
		}
		if s := &segments[i]; s.oldest == nil || int32(b.Interval-s.oldest.Interval) < 0 {
			s.oldest = &b
		}
	})
	return all
}
