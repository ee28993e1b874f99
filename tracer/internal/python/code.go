package python

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/bpf"
)

// Bounds on what is read from memory that the job controls.
const (
	maxName      = 4096
	maxBytecode  = 4 << 20
	maxLineTable = 4 << 20
)

// Code is what is kept of a code object.
type Code struct {
	Function record.Function
	// Hidden is set for code of the interpreter's own, which no traceback shows.
	Hidden bool
	// start is the address of the first instruction.
	start  uint64
	lines  lineTable
	guards []guard
}

// ReadCode reads the code object at an address, provided that it is still the
// one whose fingerprint the kernel took.
func (in *Interpreter) ReadCode(memory io.ReaderAt, address, fingerprint uint64) (*Code, error) {
	header, err := read(memory, address, uint64(in.bytecode), maxName)
	if err != nil {
		return nil, err
	}
	word := func(offset int) uint64 { return binary.LittleEndian.Uint64(header[offset:]) }
	var found uint64
	for _, offset := range []int{int(in.Layout.FirstLine), objectSize, codeFilename, codeQualname, codeLineTable} {
		found = found*bpf.HashFactor + word(offset)
	}
	if found != fingerprint {
		return nil, errors.New("code object was freed")
	}

	code := &Code{start: address + uint64(in.bytecode)}
	file, err1 := in.readString(memory, word(codeFilename))
	name, err2 := in.readString(memory, word(codeQualname))
	locations, err3 := readBytes(memory, word(codeLineTable))
	bytecode, err4 := read(memory, code.start, 2*min(word(objectSize), maxBytecode), maxBytecode)
	exceptions, err5 := readBytes(memory, word(codeExceptions))
	if err := errors.Join(err1, err2, err3, err4, err5); err != nil {
		return nil, err
	}

	const varargs, varkeywords, nested = 0x04, 0x08, 0x10
	const wrapper = varargs | varkeywords | nested
	firstLine := int(int32(word(int(in.Layout.FirstLine))))
	code.lines = parseLineTable(locations, firstLine)
	// Once a class has been called often, 3.13 runs its __init__ under such a frame.
	code.Hidden = file == "__init__" && firstLine == 0
	code.Function = record.Function{File: file, Name: name, Wrapper: word(codeFlags)&wrapper == wrapper}
	loops, handlers := in.findLoops(bytecode, code.lines)
	code.Function.Loops, code.guards = loops, parseExceptionTable(exceptions, handlers)
	return code, nil
}

// Locate returns the line and position of a frame's instruction pointer.
func (c *Code) Locate(instruction uint64) (line, position int) {
	// A frame that has not started points just before its code.
	position = max(0, int(int64(instruction-c.start)/2))
	line = c.lines.at(position)
	// Put a handler back where it was written: after the code that it guards.
	for _, g := range slices.Backward(c.guards) {
		if g.handler <= position {
			return line, g.end
		}
	}
	return line, position
}

func read(memory io.ReaderAt, address, size, limit uint64) ([]byte, error) {
	if size > limit {
		return nil, fmt.Errorf("object at %#x claims %d bytes", address, size)
	}
	data := make([]byte, size)
	if _, err := memory.ReadAt(data, int64(address)); err != nil {
		return nil, fmt.Errorf("read %#x: %w", address, err)
	}
	return data, nil
}

func readBytes(memory io.ReaderAt, address uint64) ([]byte, error) {
	header, err := read(memory, address, bytesData, bytesData)
	if err != nil {
		return nil, err
	}
	return read(memory, address+bytesData, binary.LittleEndian.Uint64(header[objectSize:]), maxLineTable)
}

func (in *Interpreter) readString(memory io.ReaderAt, address uint64) (string, error) {
	header, err := read(memory, address, stringState+1, maxName)
	if err != nil {
		return "", err
	}
	const compact, ascii = 1 << 5, 1 << 6
	length := min(binary.LittleEndian.Uint64(header[objectSize:]), maxName)
	state := header[stringState]
	width := uint64(state >> 2 & 7)
	if state&compact == 0 || width != 1 && width != 2 && width != 4 {
		return "", fmt.Errorf("no string at %#x", address)
	}
	if state&ascii != 0 {
		data, err := read(memory, address+uint64(in.asciiData), length, maxName)
		return string(data), err
	}

	data, err := read(memory, address+uint64(in.wideData), length*width, 4*maxName)
	if err != nil {
		return "", err
	}
	runes := make([]rune, length)
	for i, b := range data {
		runes[uint64(i)/width] |= rune(b) << (uint64(i) % width * 8)
	}
	return string(runes), nil
}
