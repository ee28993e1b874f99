package torch

import (
	"cmp"
	"slices"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/attribution"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/caching"
)

// TakeMaps returns the maps that are new.
func (t *Tracker) TakeMaps() []record.RecordedMap {
	maps := t.maps
	t.maps = nil
	return maps
}

// onMap takes a list that was made only for the map of a peak.
func (t *Tracker) onMap(event *bpf.KernelPeakEvent) {
	h := &event.Header
	if blocks, births, ok := t.lists.take(h.Thread, &event.List); ok {
		t.Follower.tables[event.List.Device].Explain(blocks, births, attribution.Request{Birth: attribution.Birth{Interval: h.Interval}})
		t.addPeakMap(event, blocks, births)
	}
}

// addPeakMap reuses the slices.
func (t *Tracker) addPeakMap(event *bpf.KernelPeakEvent, blocks []caching.Block, births []attribution.Birth) {
	device := int(event.List.Device)
	blocks, births = t.mappedBlocks(blocks, births)
	m, ok := t.newMap(device, event.Header.Time, blocks, births, t.process.Table.Level(record.CUDACache.On(device)))
	if allocated, _ := m.Sum(record.BlockAllocated); ok && allocated > t.highestMap[device] {
		m.Trigger, t.highestMap[device] = record.AtPeak, allocated
		t.maps = record.AddMaps(t.maps, m)
	}
}

func (t *Tracker) addFailureMap(event *bpf.KernelFailureEvent, blocks []caching.Block, births []attribution.Birth) {
	if m, ok := t.newMap(int(event.List.Device), event.Header.Time, blocks, births, event.Reserved); ok {
		m.Trigger, m.Wanted = record.AtFailure, int64(event.Wanted)
		t.maps = record.AddMaps(t.maps, m)
	}
}

func (t *Tracker) newMap(device int, time uint64, blocks []caching.Block, births []attribution.Birth, reserved int64) (m record.RecordedMap, ok bool) {
	p := t.process
	expandable := t.Follower.expandable
	m.Segments, ok = segmentsOf(blocks, func(i int) *record.Stack { return p.Stacks.Lookup(births[i].Stack) })
	m.Device, m.Time, m.Exact = device, p.Intervals.Wall(time), true
	m.Missing = max(0, reserved-t.unmapped(device)-m.Reserved())
	free := freeSegments(m.Segments, p.Table.Cache.Segments(device), expandable)
	// The table may lag behind PyTorch, and then it is not known which of them are gone.
	if bytes := (&record.GPUMap{Segments: free}).Reserved(); bytes <= m.Missing {
		m.Segments, m.Missing = append(m.Segments, free...), m.Missing-bytes
		slices.SortFunc(m.Segments, func(a, b record.Segment) int { return cmp.Compare(a.Address, b.Address) })
	}
	for i := range m.Segments {
		m.Segments[i].Expandable = expandable
	}
	return m, ok
}

// The small pool serves requests of up to smallRequest, from segments of smallSegment.
const smallRequest, smallSegment = 1 << 20, 2 << 20

// segmentsOf joins blocks, which are ordered by address. It fails if they overlap, as another thread has changed them during the list.
func segmentsOf(blocks []caching.Block, stackOf func(index int) *record.Stack) (segments []record.Segment, ok bool) {
	var end uint64
	for i, b := range blocks {
		if b.Address < end || b.Size <= 0 || b.Size > record.LargestBlock {
			return nil, false
		}
		if i == 0 || b.First || b.Address != end {
			segments = append(segments, record.Segment{Address: b.Address})
		}
		s, block := &segments[len(segments)-1], record.Block{Size: b.Size, State: b.State.Recorded()}
		if b.State != caching.Free {
			s.Stream, s.Small = b.Stream, b.Size <= smallRequest
		}
		if b.State == caching.Allocated {
			block.Requested, block.Stack = b.Requested, stackOf(i)
		}
		if b.Private {
			s.Pool = record.SomePrivatePool
		}
		s.Append(block)
		end = b.End()
	}
	return segments, true
}

// freeSegments returns the driver's blocks that no listed segment touches, as a list has only what lies next to a block in use. Both are by address.
func freeSegments(listed []record.Segment, driver []alloctable.Range, expandable bool) (free []record.Segment) {
	for _, r := range driver {
		for len(listed) > 0 && listed[0].End() <= r.Start {
			listed = listed[1:]
		}
		switch n := len(free) - 1; {
		case len(listed) > 0 && listed[0].Address < r.Start+r.Size:
		case expandable && n >= 0 && free[n].End() == r.Start:
			free[n].Size += int64(r.Size)
		default:
			free = append(free, record.Segment{Address: r.Start, Size: int64(r.Size), Small: r.Size == smallSegment})
		}
	}
	for i, s := range free {
		free[i].Blocks = []record.Block{{Address: s.Address, Size: s.Size, State: record.BlockFree}}
	}
	return free
}
