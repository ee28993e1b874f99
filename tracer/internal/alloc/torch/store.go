package torch

import (
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/attribution"
)

// A blockStore is the kernel's table of live tensors, for one GPU of a process. It keeps the live bytes of each stack in step.
type blockStore struct {
	process *alloc.Process
	device  int
	// interval is the one in which the changes count.
	interval uint32
}

func (s blockStore) Add(b attribution.Block) bool {
	p := s.process
	added := run(p.Kernel.AddBlock, p.Process, uint64(s.device), b.Address, uint64(b.Interval), uint64(b.Size), uint64(b.Stack)) == nil
	if added {
		s.attribute(b, 1)
	}
	return added
}

func (s blockStore) Drop(b attribution.Block) {
	if p := s.process; run(p.Kernel.DropBlock, p.Process, uint64(s.device), b.Address, uint64(b.Interval)) == nil {
		s.attribute(b, -1)
	}
}

func (s blockStore) attribute(b attribution.Block, blocks int64) {
	origin := record.Origin{Pool: record.CUDATensor.On(s.device), Stack: s.process.Stacks.Lookup(b.Stack)}
	s.process.Intervals.Attribute(s.interval, record.Change{Origin: origin, Bytes: blocks * b.Size, Blocks: blocks}, b.Interval)
}
