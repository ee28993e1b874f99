package python

import (
	"strings"

	"github.com/memphase/memphase/tracer/internal/bpf"
)

// A release holds what differs between minor versions.
type release struct {
	// Layout is what the kernel needs to walk frames.
	Layout bpf.KernelPythonLayout
	// codeSize is the size of a PyCodeObject. From 3.11 its instructions follow.
	codeSize int
	// Offsets in PyCodeObject. Before 3.11 it has bytecode (co_code), and no exceptions.
	flags, bytecode, exceptions int
	// More offsets in it: co_consts, and the tuples of identifiers, of which co_names is the first.
	// The variables come next, and before 3.11 the free ones and the cells after them.
	constants int
	names     []int
	// tupleItems is the size of a tuple's header.
	tupleItems int
	// asciiData and wideData are the sizes of the two compact string headers.
	asciiData, wideData int
	// frameSize is the size of a PyFrameObject. It stands in for debug before 3.13.
	frameSize int
	debug     *debugOffsets

	// caches gives, for each opcode, the number of cache entries after it, in hex.
	caches      string
	extendedArg []byte
	// byteShift turns a jump's target or an f_lasti into an index. 3.9 counts them in bytes.
	byteShift int
	// The jumps that can close a loop.
	absoluteJumps, backwardJumps []byte
	// quietJumps go back to repeat an await, or to resume after a handler.
	quietJumps []byte
	// forIter heads a for loop, in releases where a while loop has two heads: its
	// test, and its body, to which a copy of the test leads back.
	forIter []byte
	// yieldFrom is the whole of an await before 3.11.
	yieldFrom []byte
	// handlers start exception handlers, in releases that move handlers to the code's end.
	// So does endAsyncFor, with all that follows the statement.
	handlers, endAsyncFor []byte
	// statementEnds return, raise or leave a handler, which no expression does. In 3.11, one enters a handler.
	statementEnds []byte
	// storeFast and storeCell set a variable. The other two have two variables in the halves of their argument.
	storeFast, storeAndLoad, storeTwo []byte
	storeCell                         byte
}

// debugOffsets says where _Py_DebugOffsets keeps each offset that is relied on.
type debugOffsets struct {
	currentFrame, threadID                     int
	previous, code, instruction, owner         int
	file, name, lineTable, firstLine, bytecode int
	stringState, asciiData                     int
}

// Offsets that all supported releases share.
const (
	objectType  = 8
	objectSize  = 16 // ob_size, or a string's length
	bytesData   = 32
	stringState = 32

	typeName    = 24
	typeSize    = 32
	typeDealloc = 48
	typeFlags   = 168
	typeMembers = 240

	memberOffset = 16
	memberSize   = 40

	debugFreeThreaded = 16
)

var releases = map[int]*release{
	9: {
		Layout: bpf.KernelPythonLayout{
			Minor: 9, ThreadId: 176, CurrentFrame: 24,
			Code: 32, Previous: 24, Instruction: 104,
			FirstLine: 40, File: 104, Name: 112, LineTable: 120,
		},
		codeSize: 176, flags: 36, bytecode: 48, frameSize: 368, asciiData: 48, wideData: 72,
		constants: 56, names: []int{64, 72, 80, 88}, tupleItems: 24,
		caches:    strings.Repeat("0", 256),
		storeFast: []byte{125}, storeCell: 137,
		statementEnds: []byte{83, 130, 89},
		extendedArg:   []byte{144},
		absoluteJumps: []byte{111, 112, 113, 114, 115, 121},
		yieldFrom:     []byte{72},
		byteShift:     1,
	},
	10: {
		Layout: bpf.KernelPythonLayout{
			Minor: 10, ThreadId: 176, Cframe: 48, CurrentFrame: 24,
			Code: 32, Previous: 24, Instruction: 96,
			FirstLine: 40, File: 104, Name: 112, LineTable: 120,
		},
		codeSize: 176, flags: 36, bytecode: 48, frameSize: 360, asciiData: 48, wideData: 72,
		constants: 56, names: []int{64, 72, 80, 88}, tupleItems: 24,
		caches:    strings.Repeat("0", 256),
		forIter:   []byte{93},
		storeFast: []byte{125}, storeCell: 137,
		statementEnds: []byte{83, 130, 89},
		extendedArg:   []byte{144},
		absoluteJumps: []byte{111, 112, 113, 114, 115, 121},
		yieldFrom:     []byte{72},
	},
	11: {
		Layout: bpf.KernelPythonLayout{
			Minor: 11, ThreadId: 152, Cframe: 56, CurrentFrame: 8,
			Code: 32, Previous: 48, Instruction: 56, Owner: 69,
			FirstLine: 72, File: 112, Name: 128, LineTable: 136,
		},
		codeSize: 184, flags: 48, exceptions: 40, frameSize: 120, asciiData: 48, wideData: 72,
		constants: 24, names: []int{32, 96}, tupleItems: 24,
		caches: "00011111100001101444444444222200000000044444000550000005aaaa10aa" +
			"1111000011001111110000000000100400000000004200000100500001100001" +
			"00000000000001010000000004400044a0000010111400000111100000000000" +
			"0000000000000000000000000000000000000000000000000000000000000000",
		forIter:   []byte{93},
		storeFast: []byte{125, 161, 167}, storeCell: 138,
		statementEnds: []byte{83, 130, 89, 35},
		extendedArg:   []byte{144, 34},
		backwardJumps: []byte{140, 38, 173, 174, 175, 176},
		quietJumps:    []byte{134},
	},
	12: {
		Layout: bpf.KernelPythonLayout{
			Minor: 12, ThreadId: 136, Cframe: 56, CurrentFrame: 0,
			Code: 0, Previous: 8, Instruction: 56, Owner: 70,
			FirstLine: 68, File: 112, Name: 128, LineTable: 136,
		},
		codeSize: 192, flags: 48, exceptions: 40, frameSize: 120, asciiData: 40, wideData: 56,
		constants: 24, names: []int{32, 96}, tupleItems: 24,
		caches: "0000001110100110101111133100330000300033333333333000000031111011" +
			"1111009099009999999000000000110400000000009100044400400000110000" +
			"0000000000000100000040000400000111000011100300000000000000000000" +
			"0000000000000000000000000000000000000000000001000300000010000000",
		forIter:   []byte{93, 62, 63, 64, 65, 248},
		storeFast: []byte{125, 154, 158}, storeCell: 138,
		statementEnds: []byte{83, 121, 130, 89},
		extendedArg:   []byte{144},
		backwardJumps: []byte{140, 246},
		quietJumps:    []byte{134},
		handlers:      []byte{35, 55},
		endAsyncFor:   []byte{54},
	},
	13: {
		Layout: bpf.KernelPythonLayout{
			Minor: 13, ThreadId: 152, CurrentFrame: 72,
			Code: 0, Previous: 8, Instruction: 56, Owner: 70,
			FirstLine: 68, File: 112, Name: 128, LineTable: 136,
		},
		codeSize: 200, flags: 48, exceptions: 40, asciiData: 40, wideData: 56,
		constants: 24, names: []int{32, 96}, tupleItems: 24,
		caches: "0001010000000000000000000000000000000001300001000000030000110000" +
			"0000000010000100009000000004010001111000100040000000010000000000" +
			"0000000000000000000000111111111111333333333333333333331111111119" +
			"9999999999944110144411333333111000000000000000000011300001111100",
		forIter:   []byte{72, 187, 188, 189, 190, 243},
		storeFast: []byte{110}, storeAndLoad: []byte{111}, storeTwo: []byte{112}, storeCell: 109,
		statementEnds: []byte{36, 103, 101, 31},
		extendedArg:   []byte{71},
		backwardJumps: []byte{77, 249},
		quietJumps:    []byte{78},
		handlers:      []byte{33, 8},
		endAsyncFor:   []byte{10},
		debug: &debugOffsets{
			currentFrame: 184, threadID: 192, previous: 232, code: 240, instruction: 248, owner: 264,
			file: 280, name: 296, lineTable: 304, firstLine: 312, bytecode: 344, stringState: 544, asciiData: 560,
		},
	},
	14: {
		Layout: bpf.KernelPythonLayout{
			Minor: 14, ThreadId: 152, CurrentFrame: 72,
			Code: 0, Previous: 8, Instruction: 56, Owner: 74,
			FirstLine: 68, File: 112, Name: 128, LineTable: 136,
		},
		codeSize: 208, flags: 48, exceptions: 40, asciiData: 40, wideData: 56,
		constants: 24, names: []int{32, 96}, tupleItems: 32,
		caches: "0005000000000000000000000000000000000013000050000000300311000000" +
			"0000001000010000900000000000400010001111001000400000000100000000" +
			"0555555555555553333333333333333333333311111111111999999999999900" +
			"4411014441133333311100000000000000000000000001000111100001330100",
		storeFast: []byte{112}, storeAndLoad: []byte{113}, storeTwo: []byte{114}, storeCell: 111,
		statementEnds: []byte{35, 104, 29},
		extendedArg:   []byte{69},
		backwardJumps: []byte{75, 175, 176, 253},
		quietJumps:    []byte{76},
		handlers:      []byte{32, 7},
		endAsyncFor:   []byte{68, 248},
		debug: &debugOffsets{
			currentFrame: 208, threadID: 216, previous: 256, code: 264, instruction: 272, owner: 288,
			file: 320, name: 336, lineTable: 344, firstLine: 352, bytecode: 384, stringState: 624, asciiData: 640,
		},
	},
	15: {
		Layout: bpf.KernelPythonLayout{
			Minor: 15, ThreadId: 176, CurrentFrame: 72,
			Code: 0, Previous: 8, Instruction: 56, Owner: 74,
			FirstLine: 68, File: 112, Name: 128, LineTable: 136,
		},
		codeSize: 208, flags: 48, exceptions: 40, asciiData: 40, wideData: 56,
		constants: 24, names: []int{32, 96}, tupleItems: 32,
		caches: "0005100000000000000000000000000000001300005000000030031100000000" +
			"0000101000100009000000000004000100011110010004000000001000000000" +
			"1555555555555555333333311333333333333333311111111111111999999999" +
			"9999441111111444113333331110000000000000000010001111100013311000",
		storeFast: []byte{111}, storeAndLoad: []byte{112}, storeTwo: []byte{113}, storeCell: 110,
		statementEnds: []byte{33, 103, 27},
		extendedArg:   []byte{67},
		backwardJumps: []byte{74, 181, 182, 252},
		quietJumps:    []byte{75},
		handlers:      []byte{30, 7},
		endAsyncFor:   []byte{66, 247},
		debug: &debugOffsets{
			currentFrame: 208, threadID: 240, previous: 320, code: 328, instruction: 336, owner: 352,
			file: 384, name: 400, lineTable: 408, firstLine: 416, bytecode: 448, stringState: 720, asciiData: 736,
		},
	},
}
