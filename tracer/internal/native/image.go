package native

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"io"
	"slices"

	"github.com/memphase/memphase/internal/elfprobe"
)

const (
	// A linked file has a dozen segments, and a few dozen sections.
	maxSegments     = 256
	maxSections     = 4096
	maxSectionNames = 1 << 20
	maxNote         = 4096
)

// An image holds the headers of an ELF file, or none if it is not one for
// this machine. debug/elf would allocate what the headers ask for, and refuse a file
// that the loader accepts, with broken section headers.
type image struct {
	file     io.ReaderAt
	segments []elf.Prog64
	sections []elf.Section64
	names    []byte
}

func readImage(file io.ReaderAt) *image {
	im := &image{file: file}
	headers := readArray[elf.Header64](im, 0, 1)
	if headers == nil {
		return im
	}
	h := headers[0]
	if string(h.Ident[:4]) != elf.ELFMAG || elf.Class(h.Ident[elf.EI_CLASS]) != elf.ELFCLASS64 ||
		elf.Machine(h.Machine) != elfprobe.Machine {
		return im
	}
	im.segments = readArray[elf.Prog64](im, h.Phoff, min(h.Phnum, maxSegments))
	im.sections = readArray[elf.Section64](im, h.Shoff, min(h.Shnum, maxSections))
	if int(h.Shstrndx) < len(im.sections) {
		im.names = im.contents(im.sections[h.Shstrndx], maxSectionNames)
	}
	return im
}

func readArray[T any](im *image, offset uint64, count uint16) []T {
	array := make([]T, count)
	data := im.read(offset, uint64(binary.Size(array)))
	if _, err := binary.Decode(data, binary.LittleEndian, array); err != nil {
		return nil
	}
	return array
}

// read returns size bytes, or fewer if the file ends before.
func (im *image) read(offset, size uint64) []byte {
	return im.readInto(make([]byte, size), offset)
}

func (im *image) readInto(buffer []byte, offset uint64) []byte {
	n, _ := im.file.ReadAt(buffer, int64(offset)) // The length tells of a failure.
	return buffer[:n]
}

// load reads from an address, up to the end of its segment at most.
func (im *image) load(address, size uint64) cursor {
	offset, left := im.offsetOf(address)
	return cursor{data: im.read(offset, min(size, left)), address: address}
}

// offsetOf also returns how much of the segment is left, or 0 if the address is in none.
func (im *image) offsetOf(address uint64) (offset, left uint64) {
	for _, s := range im.segments {
		if into := address - s.Vaddr; elf.ProgType(s.Type) == elf.PT_LOAD && into < s.Filesz {
			return s.Off + into, s.Filesz - into
		}
	}
	return 0, 0
}

func (im *image) addressOf(offset uint64) (uint64, bool) {
	for _, s := range im.segments {
		if into := offset - s.Off; elf.ProgType(s.Type) == elf.PT_LOAD && into < s.Filesz {
			return s.Vaddr + into, true
		}
	}
	return 0, false
}

// section returns an empty header if the file holds no contents by that name.
func (im *image) section(name string) elf.Section64 {
	want := []byte(name + "\x00")
	for _, s := range im.sections {
		if elf.SectionType(s.Type) != elf.SHT_NOBITS && bytes.HasPrefix(from(im.names, uint64(s.Name)).data, want) {
			return s
		}
	}
	return elf.Section64{}
}

// size returns how long a section is once it is inflated.
func (im *image) size(s elf.Section64) uint64 {
	if elf.SectionFlag(s.Flags)&elf.SHF_COMPRESSED == 0 {
		return s.Size
	}
	if header := readArray[elf.Chdr64](im, s.Off, 1); header != nil {
		return header[0].Size
	}
	return 0
}

// contents returns all of a section, or nil if it is damaged or above the limit.
func (im *image) contents(s elf.Section64, limit uint64) []byte {
	// The last byte shows that the file is as long as it claims, before memory is spent.
	if s.Size == 0 || s.Size > limit || len(im.read(s.Off+s.Size-1, 1)) == 0 {
		return nil
	}
	data := im.read(s.Off, s.Size)
	if elf.SectionFlag(s.Flags)&elf.SHF_COMPRESSED != 0 {
		return inflate(data, limit)
	}
	return data
}

// inflate unpacks a compressed section. The standard library offers its zstd
// only through debug/elf, so that is shown a file with nothing else in it.
func inflate(packed []byte, limit uint64) []byte {
	var front struct {
		Header   elf.Header64
		Sections [2]elf.Section64
	}
	front.Header = elf.Header64{
		Ident:     [16]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
		Version:   uint32(elf.EV_CURRENT),
		Shoff:     uint64(binary.Size(front.Header)),
		Shentsize: uint16(binary.Size(front.Sections[0])),
		Shnum:     uint16(len(front.Sections)),
	}
	front.Sections[1] = elf.Section64{
		Type:  uint32(elf.SHT_PROGBITS),
		Flags: uint64(elf.SHF_COMPRESSED),
		Off:   uint64(binary.Size(front)),
		Size:  uint64(len(packed)),
	}
	headers, err := binary.Append(nil, binary.LittleEndian, front)
	if err != nil {
		return nil
	}
	file, err := elf.NewFile(bytes.NewReader(slices.Concat(headers, packed)))
	if err != nil || file.Sections[1].Size > limit {
		return nil
	}
	data := make([]byte, file.Sections[1].Size)
	if _, err := io.ReadFull(file.Sections[1].Open(), data); err != nil {
		return nil
	}
	return data
}

// buildID returns nil if the linker wrote none.
func (im *image) buildID() []byte {
	const typeBuildID = 3
	padded := func(size uint64) uint64 { return (size + 3) &^ 3 }

	// A debug file's segments need not match its contents, so the section comes first.
	places := []elf.Section64{im.section(".note.gnu.build-id")}
	for _, s := range im.segments {
		if elf.ProgType(s.Type) == elf.PT_NOTE {
			places = append(places, elf.Section64{Off: s.Off, Size: s.Filesz})
		}
	}
	for _, place := range places {
		for c := (cursor{data: im.contents(place, maxNote)}); c.more(); {
			ownerSize, size, kind := c.fixed(4), c.fixed(4), c.fixed(4)
			owner, id := c.bytes(padded(ownerSize)), c.bytes(padded(size))
			if !c.failed && kind == typeBuildID && string(owner) == "GNU\x00" && size > 1 {
				return id[:size]
			}
		}
	}
	return nil
}
