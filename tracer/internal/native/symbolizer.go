package native

import (
	"debug/elf"
	"sync"
)

// A Symbol is a function, and a place in it. File and Line are empty without debug information.
type Symbol struct {
	Name, File string
	Line       int
}

type symbolizer struct {
	mu      sync.Mutex
	image   *image
	symbols *symbolIndex
}

func newSymbolizer(im *image, _ string) *symbolizer {
	return &symbolizer{image: im, symbols: newSymbolIndex(im.symbolTable(elf.SHT_SYMTAB, elf.SHT_DYNSYM))}
}

func (s *symbolizer) symbolize(offset uint64, _ string) []Symbol {
	s.mu.Lock()
	defer s.mu.Unlock()
	if address, ok := s.image.addressOf(offset); ok {
		if name := s.symbols.name(address); name != "" {
			return []Symbol{{Name: name}}
		}
	}
	return nil
}
