// Package pickle writes Python's pickles of plain data, in protocol 4.
//
// PyTorch's viewer has an unpickler of its own, which knows only the opcodes that CPython uses for such data. The
// Go library og-rek writes integers of over 32 bits, and so every address, with an opcode that the viewer refuses.
package pickle

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
)

// A Dict has keys and values in turn.
type Dict []any

// A List and a Tuple have their items.
type (
	List  []any
	Tuple []any
)

// A Shared list is written once, however often its address occurs.
type Shared struct{ List List }

// The opcodes, under the names that pickletools gives them.
const (
	opProto, opStop, opMark           = 0x80, '.', '('
	opNewTrue, opNewFalse             = 0x88, 0x89
	opBinInt1, opBinInt, opLong1      = 'K', 'J', 0x8a
	opBinUnicode                      = 'X'
	opEmptyDict, opSetItems           = '}', 'u'
	opEmptyList, opAppends, opTuple   = ']', 'e', 't'
	opMemoize, opBinGet, opLongBinGet = 0x94, 'h', 'j'
)

// batch is how many values one opcode adds to a container. JavaScript limits the arguments of a call.
const batch = 1000

type encoder struct {
	data []byte
	// memo has the number of each string and *Shared that has been written.
	memo map[any]int
}

// Marshal returns the pickle of a bool, an int, an int64, a uint64, a string, or a container of those. It panics on any other type.
func Marshal(value any) []byte {
	const protocol = 4
	e := encoder{data: []byte{opProto, protocol}, memo: make(map[any]int)}
	e.value(value)
	return append(e.data, opStop)
}

func (e *encoder) value(value any) {
	switch v := value.(type) {
	case bool:
		if v {
			e.data = append(e.data, opNewTrue)
		} else {
			e.data = append(e.data, opNewFalse)
		}
	case int:
		e.integer(int64(v))
	case int64:
		e.integer(v)
	case uint64:
		if v <= math.MaxInt64 {
			e.integer(int64(v))
		} else {
			// One more byte keeps it positive.
			e.data = append(binary.LittleEndian.AppendUint64(append(e.data, opLong1, 9), v), 0)
		}
	case string:
		e.text(v)
	case Tuple:
		e.marked(v, opTuple)
	case List:
		e.container(opEmptyList, v, opAppends)
	case *Shared:
		e.once(v, func() { e.value(v.List) })
	case Dict:
		e.container(opEmptyDict, v, opSetItems)
	default:
		panic(fmt.Sprintf("cannot pickle a %T", value))
	}
}

func (e *encoder) integer(n int64) {
	switch {
	case 0 <= n && n <= math.MaxUint8:
		e.data = append(e.data, opBinInt1, byte(n))
	case math.MinInt32 <= n && n <= math.MaxInt32:
		e.data = binary.LittleEndian.AppendUint32(append(e.data, opBinInt), uint32(n))
	default:
		e.data = binary.LittleEndian.AppendUint64(append(e.data, opLong1, 8), uint64(n))
	}
}

func (e *encoder) text(s string) {
	e.once(s, func() {
		valid := strings.ToValidUTF8(s, "?")
		e.data = binary.LittleEndian.AppendUint32(append(e.data, opBinUnicode), uint32(len(valid)))
		e.data = append(e.data, valid...)
	})
}

// once writes a value the first time, and after that its number.
func (e *encoder) once(key any, write func()) {
	switch number, known := e.memo[key]; {
	case !known:
		write()
		e.memo[key] = len(e.memo)
		e.data = append(e.data, opMemoize)
	case number <= math.MaxUint8:
		e.data = append(e.data, opBinGet, byte(number))
	default:
		e.data = binary.LittleEndian.AppendUint32(append(e.data, opLongBinGet), uint32(number))
	}
}

func (e *encoder) container(empty byte, values []any, add byte) {
	e.data = append(e.data, empty)
	for some := range slices.Chunk(values, batch) {
		e.marked(some, add)
	}
}

func (e *encoder) marked(values []any, op byte) {
	e.data = append(e.data, opMark)
	for _, v := range values {
		e.value(v)
	}
	e.data = append(e.data, op)
}
