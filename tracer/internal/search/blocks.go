package search

import (
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/holders"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/poll"
)

// A blockSource tells a search about the blocks of one process. Its methods must be called without the lock of the event loop.
type blockSource struct {
	loop    poll.Loop[*Process]
	process *Process
}

// each lists the tensors, the samples of the heap, and what the allocation table holds. A block that is missed has no holder.
func (s blockSource) each(visit func(holders.Block)) {
	p := s.process
	s.loop.CatchUp()
	stacks := make(map[uint32]*record.Stack)
	add := func(key bpf.KernelBlockKey, stack uint32, block holders.Block) {
		if key.Process != p.Key() {
			return
		}
		if _, ok := stacks[stack]; !ok {
			stacks[stack] = s.stack(stack)
		}
		block.Address, block.Origin = key.Address, record.Origin{Pool: kernel.PoolOf(key.Pool), Stack: stacks[stack]}
		visit(block)
	}
	_ = kernel.EachEntry(p.Kernel.Blocks.BatchLookup, func(key bpf.KernelBlockKey, b bpf.KernelBlock) {
		add(key, b.Stack, holders.Block{Bytes: b.Size, Count: 1, Born: b.Interval})
	})
	_ = kernel.EachEntry(p.Kernel.Samples.BatchLookup, func(key bpf.KernelBlockKey, sample bpf.KernelSample) {
		if sample.Size > 0 {
			add(key, sample.Stack, holders.Block{Bytes: sample.Size, Count: int32(sample.Count)})
		}
	})

	s.loop.Lock.Lock()
	inTable := p.Table.Blocks()
	s.loop.Lock.Unlock()
	for _, b := range inTable {
		visit(fromTable(b))
	}
}

// inferredBlocks returns those of a failure that has just happened. It needs the lock of the event loop.
func (p *Process) inferredBlocks() (blocks []holders.Block) {
	if p.InferredAtFailure == nil {
		return nil
	}
	failed := p.InferredAtFailure()
	for _, b := range failed.Blocks {
		origin := record.Origin{Pool: record.CUDATensor.On(failed.Device), Stack: p.Stacks.Lookup(b.Stack)}
		blocks = append(blocks, holders.Block{Address: b.Address, Origin: origin, Bytes: b.Size, Count: 1, Born: b.Interval})
	}
	return blocks
}

func fromTable(b alloctable.Block) holders.Block {
	return holders.Block{Address: b.Start, Reach: b.Size, Origin: b.Origin, Bytes: int64(b.Size), Count: 1, Born: b.Interval}
}

// at returns the tensor that starts at an address, or the mapping around it.
func (s blockSource) at(address uint64, pool record.Pool) (holders.Block, bool) {
	p := s.process
	if !pool.Layer.IsTensors() {
		s.loop.CatchUp()
		s.loop.Lock.Lock()
		defer s.loop.Lock.Unlock()
		b, ok := p.Table.MappingAt(address)
		return fromTable(b), ok
	}
	key := bpf.KernelBlockKey{Address: address, Process: p.Key(), Pool: bpf.HostPool}
	if pool.Layer == record.CUDATensor {
		key.Pool = uint32(pool.Device)
	}
	var b bpf.KernelBlock
	if p.Kernel.Blocks.Lookup(key, &b) != nil {
		return holders.Block{}, false
	}
	origin := record.Origin{Pool: kernel.PoolOf(key.Pool), Stack: s.stack(b.Stack)}
	return holders.Block{Address: address, Origin: origin, Bytes: b.Size, Count: 1, Born: b.Interval}, true
}

func (s blockSource) stack(id uint32) *record.Stack {
	s.loop.Lock.Lock()
	defer s.loop.Lock.Unlock()
	return s.process.Stacks.Lookup(id)
}

// dates returns the time by which one interval had ended, and the time after which another began.
func (s blockSource) dates(first, last uint32) (time.Time, time.Time) {
	s.loop.Lock.Lock()
	defer s.loop.Lock.Unlock()
	_, firstBy := s.process.Intervals.Bounds(first, kernel.Now())
	lastAfter, _ := s.process.Intervals.Bounds(last, 0)
	return s.loop.Clock.Wall(firstBy), s.loop.Clock.Wall(lastAfter)
}
