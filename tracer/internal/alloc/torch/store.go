package torch

import (
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/attribution"
	"github.com/memphase/memphase/tracer/internal/bpf"
)

// A blockStore is the kernel's table of live tensors, for one GPU of a process. It keeps the live bytes of each stack in step.
type blockStore struct {
	process *alloc.Process
	device  int
	// interval is the one in which the changes count.
	interval uint32
}

func (s blockStore) Add(b attribution.Block) bool {
	added := addBlock(s.process, uint32(s.device), b)
	if added {
		s.attribute(b, 1)
	}
	return added
}

func (s blockStore) Drop(b attribution.Block) {
	if dropBlock(s.process, uint32(s.device), b) {
		s.attribute(b, -1)
	}
}

func (s blockStore) attribute(b attribution.Block, blocks int64) {
	origin := record.Origin{Pool: record.CUDATensor.On(s.device), Stack: s.process.Stacks.Lookup(b.Stack)}
	s.process.Intervals.Attribute(s.interval, record.Change{Origin: origin, Bytes: blocks * b.Size, Blocks: blocks}, b.Interval)
}

// A hostStore is the kernel's table of live tensors, for the host. The kernel side counts what it takes and drops as born and freed.
type hostStore struct{ process *alloc.Process }

func (s hostStore) Add(b attribution.Block) bool { return addBlock(s.process, bpf.HostPool, b) }
func (s hostStore) Drop(b attribution.Block)     { dropBlock(s.process, bpf.HostPool, b) }

func addBlock(p *alloc.Process, pool uint32, b attribution.Block) bool {
	return p.Run(p.Kernel.AddBlock, uint64(pool), b.Address, uint64(b.Interval), uint64(b.Size), uint64(b.Stack)) == nil
}

func dropBlock(p *alloc.Process, pool uint32, b attribution.Block) bool {
	return p.Run(p.Kernel.DropBlock, uint64(pool), b.Address, uint64(b.Interval)) == nil
}

func blockOf(key bpf.KernelBlockKey, b bpf.KernelBlock) attribution.Block {
	return attribution.Block{Address: key.Address, Size: b.Size, Birth: attribution.Birth{Stack: b.Stack, Interval: b.Interval}}
}
