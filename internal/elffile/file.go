package elffile

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
)

// A File is an open executable or shared library for this machine. It is not safe for concurrent use.
type File struct {
	// file is nil unless Open has opened it.
	file     *os.File
	r        *Reader
	exported nameSearch
	// relocations is nil until it is needed.
	relocations []byte
}

// A Symbol is a function or variable of a file.
type Symbol struct {
	Name string
	// Offset is where the symbol starts in the file.
	Offset uint64
	Size   uint64
}

// Open reads the exported symbols of a file.
func Open(path string) (*File, error) {
	// Neither a FIFO nor a lease on the file may hold this up.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("read ELF: %w", err)
	}
	f, err := New(file)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	f.file = file
	return f, nil
}

// New is Open for a file that the caller keeps open. The result needs no Close.
func New(file io.ReaderAt) (*File, error) {
	r, err := readHeaders(file)
	f := &File{r: r}
	if err == nil {
		f.exported, err = newNameSearch(r, elf.SHT_DYNSYM)
	}
	if err != nil {
		return nil, fmt.Errorf("read ELF: %w", err)
	}
	return f, nil
}

// Close releases the file that Open has opened.
func (f *File) Close() error {
	return f.file.Close()
}

// Lookup returns the exported symbol with this very name.
func (f *File) Lookup(name string) (Symbol, bool) {
	return f.Find(name + "\x00")
}

// Find returns the first exported symbol whose name starts with prefix. The tail of a
// mangled C++ name spells the arguments, which change between releases.
func (f *File) Find(prefix string) (Symbol, bool) {
	return f.find(f.exported, prefix)
}

// FindLocal is Find among the symbols that are not exported, which a stripped file lacks.
func (f *File) FindLocal(prefix string) (Symbol, bool) {
	local, _ := newNameSearch(f.r, elf.SHT_SYMTAB) // A broken table is as good as none.
	return f.find(local, prefix)
}

// Match is Find for a pattern that ends in *, and Lookup for any other.
func (f *File) Match(pattern string) (Symbol, bool) {
	if prefix, ok := strings.CutSuffix(pattern, "*"); ok {
		return f.Find(prefix)
	}
	return f.Lookup(pattern)
}

func (f *File) find(search nameSearch, prefix string) (Symbol, bool) {
	for name, entry := range search.matching(prefix) {
		if offset, ok := f.r.OffsetOf(entry.Address); ok {
			return Symbol{name, offset, entry.Size}, true
		}
	}
	return Symbol{}, false
}

// Variable returns how far an exported variable lies from the start of the loaded file, or zero.
// Unlike Lookup, it also finds a variable that starts as zeroes, and so has no offset in the file.
func (f *File) Variable(name string) uint64 {
	for _, entry := range f.exported.matching(name + "\x00") {
		start, _ := f.r.AddressOf(0)
		return entry.Address - start
	}
	return 0
}

// Contents returns the first bytes of a symbol, at most limit.
func (f *File) Contents(s Symbol, limit uint64) ([]byte, error) {
	at, ok := f.r.atOffset(s.Offset)
	if !ok {
		return nil, fmt.Errorf("read %s: not in the file", s.Name)
	}
	size := min(s.Size, limit)
	data := f.r.Bytes(at.address, size)
	if uint64(len(data)) < size {
		return nil, fmt.Errorf("read %s: %w", s.Name, io.ErrUnexpectedEOF)
	}
	return data, nil
}

// Address returns where a symbol lies if the file is loaded as it was linked, or zero.
func (f *File) Address(s Symbol) uint64 {
	address, _ := f.r.AddressOf(s.Offset)
	return address
}

// Bytes returns what the file holds at an address: size bytes, or fewer where its segment ends, or none.
func (f *File) Bytes(address, size uint64) []byte {
	return f.r.Bytes(address, size)
}

// Pointer returns the address that is stored at an address. It is zero if it
// cannot be read, or is left for the loader to find by name.
func (f *File) Pointer(address uint64) uint64 {
	if f.relocations == nil {
		f.relocations = f.readRelocations()
	}
	const size = 24 // of an entry: address, kind and addend
	for rest := f.relocations; len(rest) >= size; rest = rest[size:] {
		if le.Uint64(rest) != address {
			continue
		}
		if le.Uint32(rest[8:]) != relativeRelocation {
			return 0
		}
		return le.Uint64(rest[16:])
	}
	// A file with a fixed address has the pointer in place, and so has one with packed (RELR) relocations.
	if word := f.Bytes(address, 8); len(word) == 8 {
		return le.Uint64(word)
	}
	return 0
}

func (f *File) readRelocations() []byte {
	all, left := []byte{}, uint64(maxTable)
	for _, s := range f.r.sections {
		loaded := elf.SectionFlag(s.Flags)&elf.SHF_ALLOC != 0
		if elf.SectionType(s.Type) == elf.SHT_RELA && loaded && s.Size <= left { //nolint:misspell // ELF's name
			// A broken table is as good as none.
			all, left = append(all, f.r.SectionData(s, s.Size)...), left-s.Size
		}
	}
	return all
}

// FunctionAt makes a symbol for the function that starts at an address. The size comes from
// UnwoundSize. Without unwind tables it is a guess on the large side, so no code is left out.
func (f *File) FunctionAt(name string, address uint64) (Symbol, bool) {
	const guess = 16 << 10
	at, ok := f.r.atAddress(address)
	if !ok || !at.executable || address == 0 {
		return Symbol{}, false
	}
	size := cmp.Or(f.UnwoundSize(address), guess)
	return Symbol{name, at.offset, min(size, at.left)}, true
}

// UnwoundSize returns the size of the function that starts at an address, as .eh_frame has it, or zero.
// A stripped file keeps that section. Only the 32-bit relative encodings are known, which all linkers use.
func (f *File) UnwoundSize(address uint64) uint64 {
	header, ok := f.r.Segment(elf.PT_GNU_EH_FRAME)
	if !ok {
		return 0
	}
	base := header.Vaddr
	index := f.Bytes(base, header.Filesz)
	if len(index) < 12 || !bytes.HasPrefix(index, []byte{1, 0x1b, 0x03, 0x3b}) {
		return 0
	}
	relative := func(base uint64, data []byte) uint64 { return base + uint64(int32(le.Uint32(data))) }
	for rest := index[12:]; len(rest) >= 8; rest = rest[8:] {
		if relative(base, rest) != address {
			continue
		}
		// The range follows the entry's length and its link to the common part.
		at := relative(base, rest[4:]) + 8
		if span := f.Bytes(at, 8); len(span) == 8 && relative(at, span) == address {
			return uint64(le.Uint32(span[4:]))
		}
		break
	}
	return 0
}
