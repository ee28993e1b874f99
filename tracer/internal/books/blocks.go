package books

import "github.com/memphase/memphase/record"

// A Block is some addresses, and where their memory was born.
type Block struct {
	Range
	record.Origin
	Interval uint32
}

// Blocks lists the live memory that has addresses and a layer, but for Python's
// arenas and PyTorch's segments, which have many owners each.
func (a *Account) Blocks() (blocks []Block) {
	for _, p := range a.device.ranges {
		if b := p.of; !b.segment && len(b.entries) > 0 && b.kind != ImportedMemory {
			birth := b.entries[len(b.entries)-1]
			blocks = append(blocks, Block{p.Range, birth.Origin, birth.Interval})
		}
	}
	for _, p := range a.mappings {
		switch m := p.of; {
		case len(a.device.ranges.overlapping(p.Range)) > 0:
		case m.birth != nil && m.use != PythonArena:
			blocks = append(blocks, Block{p.Range, m.birth.Origin, m.birth.Interval})
		case m.segment != nil && m.segment.charged.account == a:
			blocks = append(blocks, Block{p.Range, origin(record.Shm, m.segment.charged.stack), m.interval})
		}
	}
	return blocks
}
