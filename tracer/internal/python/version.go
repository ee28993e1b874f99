// Package python reads the code objects of a running CPython from outside.
package python

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/memphase/memphase/internal/elfprobe"
	"github.com/memphase/memphase/tracer/internal/bpf"
)

// ErrNotPython is returned for a file that holds no interpreter.
var ErrNotPython = errors.New("not a Python interpreter")

// An Interpreter is a CPython build whose structures are known.
type Interpreter struct {
	Version string
	*release
}

// A release holds what differs between minor versions.
type release struct {
	// Layout is what the kernel needs to walk frames.
	Layout bpf.KernelPythonLayout
	// bytecode is the offset of co_code_adaptive in PyCodeObject.
	bytecode int
	// asciiData and wideData are the sizes of the two compact string headers.
	asciiData, wideData int

	// caches gives, for each opcode, the number of cache entries after it, in hex.
	caches        string
	extendedArg   []byte
	backwardJumps []byte
	// handlers start exception handlers, in releases that move those to the end.
	handlers []byte
}

// Offsets that all supported releases share.
const (
	objectSize     = 16 // ob_size, or a string's length
	bytesData      = 32
	stringState    = 32
	codeExceptions = 40
	codeFlags      = 48
	codeFilename   = 112
	codeQualname   = 128
	codeLineTable  = 136
)

var releases = map[int]*release{
	11: {
		Layout: bpf.KernelPythonLayout{
			Minor: 11, ThreadId: 152, Cframe: 56, CurrentFrame: 8,
			Code: 32, Previous: 48, Instruction: 56, Owner: 69,
			FirstLine: 72, File: 112, Name: 128, LineTable: 136,
		},
		bytecode: 184, asciiData: 48, wideData: 72,
		caches: "00011111100001101444444444222200000000044444000550000005aaaa10aa" +
			"1111000011001111110000000000100400000000004200000100500001100001" +
			"00000000000001010000000004400044a0000010111400000111100000000000" +
			"0000000000000000000000000000000000000000000000000000000000000000",
		extendedArg:   []byte{144, 34},
		backwardJumps: []byte{140, 38, 173, 174, 175, 176},
	},
	12: {
		Layout: bpf.KernelPythonLayout{
			Minor: 12, ThreadId: 136, Cframe: 56, CurrentFrame: 0,
			Code: 0, Previous: 8, Instruction: 56, Owner: 70,
			FirstLine: 68, File: 112, Name: 128, LineTable: 136,
		},
		bytecode: 192, asciiData: 40, wideData: 56,
		caches: "0000001110100110101111133100330000300033333333333000000031111011" +
			"1111009099009999999000000000110400000000009100044400400000110000" +
			"0000000000000100000040000400000111000011100300000000000000000000" +
			"0000000000000000000000000000000000000000000001000300000010000000",
		extendedArg:   []byte{144},
		backwardJumps: []byte{140, 246},
		handlers:      []byte{35, 55},
	},
	13: {
		Layout: bpf.KernelPythonLayout{
			Minor: 13, ThreadId: 152, CurrentFrame: 72,
			Code: 0, Previous: 8, Instruction: 56, Owner: 70,
			FirstLine: 68, File: 112, Name: 128, LineTable: 136,
		},
		bytecode: 200, asciiData: 40, wideData: 56,
		caches: "0001010000000000000000000000000000000001300001000000030000110000" +
			"0000000010000100009000000004010001111000100040000000010000000000" +
			"0000000000000000000000111111111111333333333333333333331111111119" +
			"9999999999944110144411333333111000000000000000000011300001111100",
		extendedArg:   []byte{71},
		backwardJumps: []byte{77, 249},
		handlers:      []byte{33, 8},
	},
}

// Identify tells which CPython a file holds. The error for one that is not
// supported says so in words for the user.
func Identify(file *elfprobe.File) (*Interpreter, error) {
	const supported = "memphase reads the stacks of CPython 3.11 to 3.13"
	if _, ok := file.Lookup("PyEval_EvalCode"); !ok {
		return nil, ErrNotPython
	}
	symbol, ok := file.Lookup("Py_Version")
	if !ok {
		return nil, fmt.Errorf("this Python is older than 3.11, and %s", supported)
	}
	raw, err := file.Contents(symbol, 4)
	if err != nil || len(raw) < 4 {
		return nil, fmt.Errorf("this Python's version cannot be read, and %s", supported)
	}
	hex := binary.LittleEndian.Uint32(raw)
	major, minor, micro := hex>>24, int(hex>>16&0xff), hex>>8&0xff
	version := fmt.Sprintf("%d.%d.%d", major, minor, micro)

	if _, ok := file.Lookup("_Py_DecRefShared"); ok {
		return nil, fmt.Errorf("this Python %s is free-threaded, and %s with the GIL", version, supported)
	}
	if major != 3 || releases[minor] == nil {
		return nil, fmt.Errorf("this is Python %s, and %s", version, supported)
	}
	return &Interpreter{version, releases[minor]}, nil
}
