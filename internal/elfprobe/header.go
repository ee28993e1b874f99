package elfprobe

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
)

// nameless shows a file as if its sections had no names. None is needed, and
// debug/elf would copy a name of any length for each of them.
type nameless struct{ io.ReaderAt }

func (n nameless) ReadAt(data []byte, offset int64) (int, error) {
	const namesIndex = 62
	read, err := n.ReaderAt.ReadAt(data, offset)
	for at := max(offset, namesIndex); at < min(offset+int64(read), namesIndex+2); at++ {
		data[at-offset] = 0
	}
	return read, err
}

func (f *File) load() (err error) {
	var header elf.Header64
	switch err := binary.Read(io.NewSectionReader(f.file, 0, math.MaxInt64), binary.LittleEndian, &header); {
	case err != nil || !bytes.HasPrefix(header.Ident[:], []byte(elf.ELFMAG)):
		return errors.New("it is no ELF file")
	case elf.Class(header.Ident[elf.EI_CLASS]) != elf.ELFCLASS64 || elf.Data(header.Ident[elf.EI_DATA]) != elf.ELFDATA2LSB || elf.Machine(header.Machine) != Machine:
		return fmt.Errorf("built for %v, not %v", elf.Machine(header.Machine), Machine)
	// A count of zero says that there are too many to fit the header.
	case header.Shnum == 0 && header.Shoff != 0 || header.Phnum > maxSegments || header.Shentsize > maxEntry || header.Phentsize > maxEntry:
		return errors.New("it has implausibly many sections or segments")
	}
	if f.elf, err = elf.NewFile(nameless{f.file}); err != nil {
		return err
	}
	f.exported, err = f.readTable(elf.SHT_DYNSYM)
	return err
}
