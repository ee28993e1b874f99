package native

import (
	"debug/elf"
	"os"
	"sync"

	"github.com/memphase/memphase/internal/elffile"
)

// maxCached bounds the offsets whose symbols are remembered.
const maxCached = 1 << 16

// A Symbol is a function, and a place in it. File and Line are empty without debug information.
type Symbol struct {
	Name, File string
	Line       int
}

// A symbolizer joins the names from a symbol table with the places from DWARF.
type symbolizer struct {
	mu      sync.Mutex
	image   *elffile.Reader
	path    string
	symbols *symbolIndex
	debug   *debugInfo // nil if there is none
	cache   map[uint64][]Symbol

	// source has the debug information. If unread is set, that has not been needed yet, or has been dropped.
	source *elffile.Reader
	unread bool
	// idle counts the calls of shedIfIdle since a lookup, and sheddings the calls that dropped the debug information.
	idle, sheddings int

	// searched is set once a debug file has been looked for, or if none is needed.
	searched bool
	// keep makes a debug file stay open for as long as the module.
	keep func(*os.File)
}

func newSymbolizer(image *elffile.Reader, path string, keep func(*os.File)) *symbolizer {
	return &symbolizer{
		image:    image,
		path:     path,
		symbols:  newSymbolIndex(image.SymbolTable(elf.SHT_SYMTAB, elf.SHT_DYNSYM)),
		unread:   true,
		source:   image,
		cache:    map[uint64][]Symbol{},
		searched: image.Section(".debug_info").Size > 0,
		keep:     keep,
	}
}

func (s *symbolizer) symbolize(offset uint64, open Opener) []Symbol {
	s.mu.Lock()
	defer s.mu.Unlock()

	if !s.searched && open != nil {
		s.search(open)
	}
	symbols, ok := s.cache[offset]
	if !ok {
		if len(s.cache) == maxCached {
			clear(s.cache)
		}
		symbols = s.lookup(offset)
		s.cache[offset] = symbols
	}
	return symbols
}

// name goes by the symbol table alone.
func (s *symbolizer) name(offset uint64, open Opener) string {
	s.mu.Lock()
	defer s.mu.Unlock()

	if !s.searched && open != nil {
		s.search(open)
	}
	address, ok := s.image.AddressOf(offset)
	if !ok {
		return ""
	}
	return s.symbols.name(address)
}

func (s *symbolizer) search(open Opener) {
	// If this process is gone, another may map the same file.
	file, searched := findDebugFile(open, s.image, s.path)
	s.searched = searched
	if file == nil {
		return
	}
	s.keep(file)
	image := elffile.NewReader(file)
	if table := image.SymbolTable(elf.SHT_SYMTAB); !table.Empty() {
		s.symbols = newSymbolIndex(table)
	}
	s.debug, s.source, s.unread = nil, image, true
	clear(s.cache)
}

func (s *symbolizer) lookup(offset uint64) []Symbol {
	address, ok := s.image.AddressOf(offset)
	if !ok {
		return nil
	}
	s.idle = 0
	if s.unread {
		s.debug, s.unread = readDebugInfo(s.source), false
	}
	symbols := []Symbol{{}}
	if s.debug != nil {
		if found, ok := s.debug.lookup(address); ok {
			symbols = found
		} else {
			s.debug = nil
		}
	}
	// The table knows the public name, where DWARF has the one in the source.
	outermost := &symbols[len(symbols)-1]
	if name := s.symbols.name(address); name != "" {
		outermost.Name = name
	}
	if outermost.Name == "" {
		return nil
	}
	return symbols
}

// shedIfIdle waits twice as long each time, since to read it all again takes a second.
func (s *symbolizer) shedIfIdle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle++
	if s.debug == nil || s.idle <= 1<<s.sheddings && debugRoom() >= 0 {
		return false
	}
	s.debug, s.unread = nil, true
	s.sheddings++
	return true
}
