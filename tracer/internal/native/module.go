// Package native gives unwind rules and symbols for the ELF files that
// a job has mapped.
//
// The job controls these files, and can change them at any time. So they are read through
// package elffile, every size has a bound, and what is damaged counts as absent.
package native

import (
	"debug/elf"
	"io"
	"iter"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/memphase/memphase/internal/elffile"
)

// A Module is an executable or shared library. Its methods take offsets in the
// file, and may be called from any goroutine.
type Module struct {
	file File
	path string
	// anonymous is set if the file's names must not be told.
	anonymous bool

	// The unwinder and the symbolizer share nothing but the file, so a rule never waits for a symbol.
	unwinder   func() *unwinder
	symbolizer func() *symbolizer
	symbolized atomic.Bool

	// mu guards the debug file, so that Close does not wait for a symbol either.
	mu        sync.Mutex
	debugFile *os.File
	closed    bool
}

// A File is what a module is read from.
type File interface {
	io.ReaderAt
	io.Closer
}

// Open takes over a file, and reads nothing yet. The path is its name in the
// job's mount namespace, and need not exist any more.
func Open(file File, path string) *Module {
	m := &Module{file: file, path: path}
	m.unwinder = sync.OnceValue(func() *unwinder { return newUnwinder(elffile.NewReader(file)) })
	m.symbolizer = sync.OnceValue(func() *symbolizer { return newSymbolizer(elffile.NewReader(file), path, m.keep) })
	return m
}

// OpenAnonymous is [Open] for a file that the job's user may run, and not read.
// The module gives unwind rules, and no symbol, source file or line.
func OpenAnonymous(file File, path string) *Module {
	m := Open(file, path)
	m.anonymous = true
	return m
}

// Path returns the path that Open was given.
func (m *Module) Path() string {
	return m.path
}

// Exports yields the names of the module's dynamic symbols, each cut to a length.
func (m *Module) Exports(maxLength int) iter.Seq[string] {
	return func(yield func(string) bool) {
		table := elffile.NewReader(m.file).SymbolTable(elf.SHT_DYNSYM)
		var offsets []uint32
		for _, entry := range table.All() {
			offsets = append(offsets, entry.Name)
		}
		// In this order the string table is read once, from front to back.
		slices.Sort(offsets)
		names := table.Names(maxLength, 64<<10)
		for _, offset := range offsets {
			if !yield(names.Name(offset)) {
				return
			}
		}
	}
}

// Close releases the file, and its debug file.
func (m *Module) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	if m.debugFile != nil {
		m.debugFile.Close()
	}
	return m.file.Close()
}

func (m *Module) keep(debugFile *os.File) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.debugFile = debugFile
	if m.closed {
		debugFile.Close()
	}
}

// Rule returns how to find the caller of the code at an offset. For a return
// address, pass the byte before it: a call can be the last of its function.
func (m *Module) Rule(offset uint64) Rule {
	return m.unwinder().rule(offset)
}

// Symbolize returns the functions at an offset, inlined ones first, or nil if
// there is no symbol. The result is shared, and must not be changed.
//
// A separate debug file is looked for through open, unless that is nil.
func (m *Module) Symbolize(offset uint64, open Opener) []Symbol {
	if m.anonymous {
		return nil
	}
	m.symbolized.Store(true)
	return m.symbolizer().symbolize(offset, open)
}

// Name is [Module.Symbolize] without lines or inlined functions, for which it reads no debug information.
func (m *Module) Name(offset uint64, open Opener) []Symbol {
	if m.anonymous {
		return nil
	}
	if name := m.symbolizer().name(offset, open); name != "" {
		return []Symbol{{Name: name}}
	}
	return nil
}

// Shed lets go of the debug information, which can be tens of MiB, if no new offset
// has been asked for since the last call. It reports whether it did.
func (m *Module) Shed() bool {
	return m.symbolized.Load() && m.symbolizer().shedIfIdle()
}

// Functions returns, in order, the offsets of the entries of the functions
// whose demangled name matches. It demangles every name in the file's own
// symbol table, which takes many seconds for libtorch.
func (m *Module) Functions(match func(name string) bool) []uint64 {
	return m.FunctionsWith("", match)
}

// FunctionsWith is Functions among the symbols that contain a word, and
// demangles no others. Mangling keeps an identifier whole, but not a "::".
func (m *Module) FunctionsWith(word string, match func(name string) bool) []uint64 {
	if m.anonymous {
		return nil
	}
	return functions(elffile.NewReader(m.file), word, match)
}
