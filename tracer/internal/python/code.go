package python

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/redact"
)

// Bounds on what is read from memory that the job controls.
const (
	maxName      = 4096
	maxBytecode  = 4 << 20
	maxLineTable = 4 << 20
)

// Bits of co_flags.
const (
	varargs        = 0x004
	varkeywords    = 0x008
	nested         = 0x010
	generator      = 0x020
	coroutine      = 0x080
	asyncGenerator = 0x200
)

// ErrNotCode means that a frame has led to something other than a code object:
// the interpreter is not laid out as was thought.
var ErrNotCode = errors.New("not a code object")

var errFreed = errors.New("code object was freed")

// Code is what is kept of a code object.
type Code struct {
	Function record.Function
	// Hidden is set for code of the interpreter's own, which no traceback shows.
	Hidden bool
	// start is the address of the first instruction. It is zero before 3.11, whose
	// frames hold an index.
	start     uint64
	byteShift int
	// length counts units of two bytes, as an index does.
	length int
	lines  lineTable
	order  order

	// address and fingerprint find the object again, for its phrases.
	address, fingerprint uint64
	phrases              redact.Phrases
}

// A codeHeader is the fixed part of a code object.
type codeHeader []byte

func (h codeHeader) word(offset int) uint64 { return binary.LittleEndian.Uint64(h[offset:]) }

// ReadCode reads the code object at an address, provided that it is still the
// one whose fingerprint the kernel took.
func (in *Interpreter) ReadCode(memory io.ReaderAt, address, fingerprint uint64) (*Code, error) {
	header, err := in.readHeader(memory, address, fingerprint)
	if err != nil {
		return nil, err
	}
	fileAt, nameAt := header.word(int(in.Layout.File)), header.word(int(in.Layout.Name))
	if !isCodeType(memory, header.word(objectType)) {
		return nil, in.reject(memory, address, fingerprint, "it is of another type")
	}
	if !isString(memory, fileAt) || !isString(memory, nameAt) {
		return nil, in.reject(memory, address, fingerprint, "its names are no strings")
	}

	file, err1 := in.ReadString(memory, fileAt)
	name, err2 := in.ReadString(memory, nameAt)
	locations, err3 := readBytes(memory, header.word(int(in.Layout.LineTable)))
	bytecode, exceptions, err4 := in.readBytecode(memory, address, header)
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return nil, err
	}

	const wrapper = varargs | varkeywords | nested
	flags, firstLine := header.word(in.flags), int(int32(header.word(int(in.Layout.FirstLine))))
	code := &Code{
		Function: record.Function{
			File:        redact.FileName(file),
			Name:        redact.FunctionName(name),
			Unqualified: in.Layout.Minor < 11,
			Wrapper:     flags&wrapper == wrapper,
			Resumable:   flags&(generator|coroutine|asyncGenerator) != 0,
		},
		// From 3.13, a class that has been called often runs its __init__ under such a frame.
		Hidden:  in.Layout.Minor >= 13 && file == "__init__" && firstLine == 0,
		length:  len(bytecode) / 2,
		address: address, fingerprint: fingerprint,
	}
	switch in.Layout.Minor {
	case 9:
		code.byteShift, code.lines = in.byteShift, parseLineStarts(locations, firstLine)
	case 10:
		code.lines = parseLineDeltas(locations, firstLine)
	default:
		code.start, code.lines = address+uint64(in.codeSize), parseLineTable(locations, firstLine)
	}
	flow := in.readFlow(bytecode, parseExceptionTable(exceptions))
	code.order = flow.order()
	code.Function.Loops = flow.loops(code.order, code.lines)
	code.Function.Assignments = flow.assignments(code.order, code.lines, in.variableNames(memory, header))
	return code, nil
}

func (in *Interpreter) readHeader(memory io.ReaderAt, address, fingerprint uint64) (codeHeader, error) {
	data, err := read(memory, address, uint64(in.codeSize), maxName)
	if err != nil {
		return nil, err
	}
	header := codeHeader(data)
	var found uint64
	for _, offset := range []uint8{in.Layout.FirstLine, objectSize, in.Layout.File, in.Layout.Name, in.Layout.LineTable} {
		found = found*bpf.HashFactor + header.word(int(offset))
	}
	if found != fingerprint {
		return nil, errFreed
	}
	return header, nil
}

// reject returns the error for an object that does not look like code. Freeing
// one spares its fingerprint, and the job may have freed it, or ended, just now.
func (in *Interpreter) reject(memory io.ReaderAt, address, fingerprint uint64, reason string) error {
	header, err := in.readHeader(memory, address, fingerprint)
	if err != nil {
		return err
	}
	if looksFreed(memory, header.word(0), header.word(objectType)) {
		return errFreed
	}
	return fmt.Errorf("%#x is %w: %s", address, ErrNotCode, reason)
}

func (in *Interpreter) readBytecode(memory io.ReaderAt, address uint64, header codeHeader) (bytecode, exceptions []byte, err error) {
	if in.Layout.Minor < 11 {
		bytecode, err = readBytes(memory, header.word(in.bytecode))
		return bytecode, nil, err
	}
	bytecode, err1 := read(memory, address+uint64(in.codeSize), 2*min(header.word(objectSize), maxBytecode), maxBytecode)
	exceptions, err2 := readBytes(memory, header.word(in.exceptions))
	return bytecode, exceptions, errors.Join(err1, err2)
}

// index returns which unit of the code a frame's instruction stands for. It is
// -1 for a frame that has not started.
func (c *Code) index(instruction uint64) int {
	switch {
	case c.start != 0:
		return int(int64(instruction-c.start) >> 1)
	case instruction == math.MaxUint32:
		return -1
	default:
		return int(min(instruction, math.MaxInt32)) >> c.byteShift
	}
}

// Holds reports whether a frame's instruction lies in this code, or just before
// it, as it does until the frame starts.
func (c *Code) Holds(instruction uint64) bool {
	index := c.index(instruction)
	return -1 <= index && index < c.length && (c.start == 0 || (instruction-c.start)%2 == 0)
}

// Locate returns the line and position of a frame's instruction: a pointer, or
// before 3.11 its f_lasti.
func (c *Code) Locate(instruction uint64) (line, position int) {
	index := max(0, min(c.index(instruction), c.length-1))
	if c.start == 0 && c.index(instruction) < 0 {
		// Later releases begin with an instruction on the line of the def.
		return c.lines.at(-1), 0
	}
	return c.lines.at(index), c.order.position(index)
}
