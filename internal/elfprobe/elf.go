// Package elfprobe finds symbols in ELF files, and the cheapest place to probe
// a function.
package elfprobe

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
)

// maxTable bounds what is read of a file that a job controls. PyTorch's largest
// dynamic string table is about 10 MiB.
const maxTable = 256 << 20

// A File is an open x86-64 executable or shared library.
type File struct {
	elf      *elf.File
	exported symbolTable
	// local is nil until it is needed.
	local *symbolTable
}

// A symbolTable stays undecoded: debug/elf would allocate for each of
// libtorch's 100,000 symbols, and a handful are wanted.
type symbolTable struct{ symbols, names []byte }

// A Symbol is a function or variable that a file exports.
type Symbol struct {
	Name string
	// Offset is where the symbol starts in the file.
	Offset uint64
	Size   uint64
}

// Open reads the exported symbols of a file.
func Open(path string) (*File, error) {
	ef, err := elf.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read ELF: %w", err)
	}
	f := &File{elf: ef}
	if err := f.load(); err != nil {
		return nil, errors.Join(fmt.Errorf("read ELF: %w", err), ef.Close())
	}
	return f, nil
}

func (f *File) load() (err error) {
	if f.elf.Class != elf.ELFCLASS64 || f.elf.Machine != elf.EM_X86_64 {
		return fmt.Errorf("built for %v, not x86-64", f.elf.Machine)
	}
	f.exported, err = f.readTable(elf.SHT_DYNSYM)
	return err
}

func (f *File) readTable(kind elf.SectionType) (table symbolTable, err error) {
	symbols := f.elf.SectionByType(kind)
	if symbols == nil {
		return table, nil
	}
	if int(symbols.Link) >= len(f.elf.Sections) {
		return table, errors.New("symbol table has no string table")
	}
	names := f.elf.Sections[symbols.Link]
	if symbols.Size > maxTable || names.Size > maxTable {
		return table, errors.New("symbol table is implausibly large")
	}
	if table.symbols, err = symbols.Data(); err == nil {
		table.names, err = names.Data()
	}
	return table, err
}

// Close releases the file.
func (f *File) Close() error {
	return f.elf.Close()
}

// Lookup returns the symbol with this very name.
func (f *File) Lookup(name string) (Symbol, bool) {
	return f.Find(name + "\x00")
}

// Find returns the first symbol whose name starts with prefix. The tail of a
// mangled C++ name spells the arguments, which change between releases.
func (f *File) Find(prefix string) (Symbol, bool) {
	return f.find(f.exported, prefix)
}

// FindLocal is Find among the symbols that are not exported, which a stripped file lacks.
func (f *File) FindLocal(prefix string) (Symbol, bool) {
	if f.local == nil {
		table, _ := f.readTable(elf.SHT_SYMTAB) // A broken table is as good as none.
		f.local = &table
	}
	return f.find(*f.local, prefix)
}

func (f *File) find(table symbolTable, prefix string) (Symbol, bool) {
	want := []byte(prefix)
	for rest := table.symbols; len(rest) >= elf.Sym64Size; rest = rest[elf.Sym64Size:] {
		name := uint64(binary.LittleEndian.Uint32(rest))
		section := elf.SectionIndex(binary.LittleEndian.Uint16(rest[6:]))
		if section == elf.SHN_UNDEF || name >= uint64(len(table.names)) || !bytes.HasPrefix(table.names[name:], want) {
			continue
		}
		offset, ok := f.fileOffset(binary.LittleEndian.Uint64(rest[8:]))
		whole, _, _ := bytes.Cut(table.names[name:], []byte{0})
		// A name with a dot is a part that the compiler has split off.
		if !ok || bytes.ContainsRune(whole, '.') {
			continue
		}
		return Symbol{string(whole), offset, binary.LittleEndian.Uint64(rest[16:])}, true
	}
	return Symbol{}, false
}

// Match is Find for a pattern that ends in *, and Lookup for any other.
func (f *File) Match(pattern string) (Symbol, bool) {
	if prefix, ok := strings.CutSuffix(pattern, "*"); ok {
		return f.Find(prefix)
	}
	return f.Lookup(pattern)
}

func (f *File) fileOffset(address uint64) (uint64, bool) {
	for _, p := range f.elf.Progs {
		if p.Type == elf.PT_LOAD && p.Vaddr <= address && address-p.Vaddr < p.Filesz {
			return address - p.Vaddr + p.Off, true
		}
	}
	return 0, false
}

// Contents returns the first bytes of a symbol, at most limit.
func (f *File) Contents(s Symbol, limit uint64) ([]byte, error) {
	for _, p := range f.elf.Progs {
		if p.Type == elf.PT_LOAD && p.Off <= s.Offset && s.Offset-p.Off < p.Filesz {
			data := make([]byte, min(s.Size, limit))
			if _, err := p.ReadAt(data, int64(s.Offset-p.Off)); err != nil {
				return nil, fmt.Errorf("read %s: %w", s.Name, err)
			}
			return data, nil
		}
	}
	return nil, fmt.Errorf("read %s: not in the file", s.Name)
}
