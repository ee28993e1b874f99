package torch

import (
	"slices"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/attribution"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/caching"
)

// A poolLister finds the addresses of one GPU's private pools, which an engine unmaps as it goes to sleep.
type poolLister struct {
	// live is the bytes of their allocated blocks at the last survey.
	live int64
	// tries is how many more surveys are to seek their free blocks, which only a job that holds still shows.
	tries int
}

// poolListers has one for each GPU.
type poolListers [bpf.MaxDevices]poolLister

// unfinished reports whether another survey may find more.
func (all *poolListers) unfinished() bool {
	return slices.ContainsFunc(all[:], func(l poolLister) bool { return l.tries > 0 })
}

// list returns the ranges of the pools by address, or nil if there is no news of them. live are the GPU's allocated blocks.
func (l *poolLister) list(a *caching.Allocator, device int, live []caching.Block) []alloctable.Range {
	const tries = 20
	ranges, bytes := privateRanges(live)
	if bytes != l.live {
		l.live, l.tries = bytes, tries
	}
	if l.tries == 0 {
		return nil
	}
	l.tries--
	if s, err := a.Snapshot(device); err == nil {
		ranges, _ = privateRanges(s.Blocks)
		l.tries = 0
	}
	return ranges
}

// privateRanges joins the blocks of private pools that are neighbours in a segment.
func privateRanges(blocks []caching.Block) (ranges []alloctable.Range, bytes int64) {
	var end uint64
	for _, b := range blocks {
		switch {
		case !b.Private:
			continue
		case b.Address == end && !b.First:
			ranges[len(ranges)-1].Size += uint64(b.Size)
		default:
			ranges = append(ranges, alloctable.Range{Start: b.Address, Size: uint64(b.Size)})
		}
		end, bytes = b.End(), bytes+b.Size
	}
	return ranges, bytes
}

// unmapped returns the bytes of a GPU that PyTorch counts, and a sleeping engine has given back.
func (t *Tracker) unmapped(device int) int64 {
	return t.process.Table.Level(record.Unmapped.On(device))
}

// mappedBlocks leaves out the blocks of a sleeping engine, which hold no memory. It reuses the slices.
func (t *Tracker) mappedBlocks(blocks []caching.Block, births []attribution.Birth) ([]caching.Block, []attribution.Birth) {
	n := 0
	for i, b := range blocks {
		if !t.process.Table.Cache.Unmapped(b.Address) {
			blocks[n], births[n] = b, births[i]
			n++
		}
	}
	return blocks[:n], births[:n]
}
