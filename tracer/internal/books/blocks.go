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
		if b, ok := a.blockOf(p); ok {
			blocks = append(blocks, b)
		}
	}
	return blocks
}

// MappingAt returns the one of Blocks that is a mapping around an address.
func (a *Account) MappingAt(address uint64) (Block, bool) {
	if p, ok := a.mappings.at(address); ok {
		return a.blockOf(p)
	}
	return Block{}, false
}

func (a *Account) blockOf(p piece[*mapping]) (Block, bool) {
	switch m := p.of; {
	case len(a.device.ranges.overlapping(p.Range)) > 0:
	case m.birth != nil && m.use != PythonArena:
		return Block{p.Range, m.birth.Origin, m.birth.Interval}, true
	case m.segment != nil && m.segment.charged.account == a:
		return Block{p.Range, origin(record.Shm, m.segment.charged.stack), m.interval}, true
	}
	return Block{}, false
}
