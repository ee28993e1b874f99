package rss

import (
	"maps"
	"math"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/resident"
)

// A scan is what was resident, and what the allocation table said at that moment.
type scan struct {
	*resident.Scan
	at                   uint64
	mapped, mappedBlocks int64
}

func (c *scan) unexplained() int64 {
	rest := c.Anon + c.File + c.Shmem
	for _, bytes := range c.Lines {
		rest -= bytes
	}
	return rest
}

// confirmed takes a scan, and takes it again if what it cannot explain is far from what
// was unexplained before. Pages that came and went during the scan will not do so every time,
// while a real change is the same in every try.
func confirmed(before int64, take func() (*scan, error)) (*scan, error) {
	// A jump is tolerated up to 1 MiB, or a five-hundredth of the anonymous memory.
	const tries, tolerance, toleranceDivisor = 4, 1 << 20, 500
	var best *scan
	lowest, highest := int64(math.MaxInt64), int64(math.MinInt64)
	jump := func(c *scan) int64 { return max(c.unexplained()-before, before-c.unexplained()) }
	for range tries {
		c, err := take()
		if err != nil {
			return nil, err
		}
		if jump(c) <= max(tolerance, c.Anon/toleranceDivisor) {
			return c, nil
		}
		if best == nil || jump(c) < jump(best) {
			best = c
		}
		lowest, highest = min(lowest, c.unexplained()), max(highest, c.unexplained())
	}
	// No byte counts twice, so less than nothing is never a real change.
	slack := max(tolerance, best.Anon/toleranceDivisor)
	best.Unsteady = best.Unsteady || highest-lowest > slack || best.unexplained() < -slack
	return best, nil
}

var lineNames = [resident.NumLines]string{
	resident.Tensor: string(record.CPUTensor), resident.Pinned: string(record.Pinned), resident.Heap: string(record.Heap),
	resident.Python: string(record.Python), resident.Mmap: string(record.Mmap), resident.Shm: string(record.Shm),
	resident.HeapKept: record.HeapKept, resident.Stacks: record.Stacks, resident.ProgramData: record.ProgramData,
	resident.Files: record.Files, resident.BeforeAttach: record.BeforeAttach,
	resident.Inherited: record.Inherited, resident.CopiedSinceFork: record.CopiedSinceFork, resident.Managed: record.ManagedPages,
}

func hostReading(c *resident.Scan) record.Reading {
	r := record.Reading{
		Scope: record.HostScope, Device: record.NoDevice, Total: c.Anon + c.File + c.Shmem, Lines: make(record.Amounts),
		Figures: record.Amounts{
			record.Anonymous: c.Anon, record.Shared: c.Shmem, record.Swapped: c.Swap, record.Untouched: c.UntouchedHeap, record.Unfilled: c.Unfilled,
			record.Threads: int64(c.Threads), record.Descriptors: int64(c.Descriptors),
		},
	}
	for line, bytes := range c.Lines {
		r.Lines[lineNames[line]] = bytes
	}
	maps.DeleteFunc(r.Lines, func(_ string, bytes int64) bool { return bytes == 0 })
	if c.Unsteady {
		r.Note = "memory came and went while it was counted"
	}
	return r
}
