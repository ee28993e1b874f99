package python

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/memphase/memphase/record"
)

func (s *subject) testNames(t *testing.T) {
	for _, d := range s.Codes {
		code := s.read(t, d)
		got := code.Function
		got.Loops, got.Assignments = nil, nil
		want := record.Function{
			File: d.File, Name: d.Name, Wrapper: d.Wrapper, Resumable: d.Resumable,
			Unqualified: strings.HasPrefix(s.Version, "3.9.") || strings.HasPrefix(s.Version, "3.10."),
		}
		if !reflect.DeepEqual(got, want) || code.Hidden {
			t.Errorf("%+v is read as %+v (hidden: %t)", want, got, code.Hidden)
		}
	}
}

func (s *subject) testHolds(t *testing.T) {
	for _, d := range s.Codes {
		code := s.read(t, d)
		for index, want := range map[int]bool{-2: false, -1: true, 0: true, d.Length - 1: true, d.Length: false} {
			if code.Holds(s.instruction(d, index)) != want {
				t.Fatalf("%s in %s, of length %d, holds %d: %t", d.Name, d.File, d.Length, index, !want)
			}
		}
		if code.Holds(d.Address) || s.in.Layout.Minor > 10 && code.Holds(s.instruction(d, 0)+1) {
			t.Fatalf("%s in %s holds what is no instruction", d.Name, d.File)
		}
	}
}

// testStack walks the frames by the layout, as the kernel does.
func (s *subject) testStack(t *testing.T) {
	const pthreadSlots, entryFrame = 0x310, 3
	layout := s.in.Layout
	field := func(object uint64, offset uint8) uint64 { return readWord(s.memory, object+uint64(offset)) }

	var holder uint64
	for key := range uint64(32) {
		slot := s.Thread + pthreadSlots + 16*key + 8
		if layout.Minor >= 15 {
			slot = s.Thread - 8 - 8*key
		}
		if state := readWord(s.memory, slot); field(state, layout.ThreadId) == s.Thread {
			holder = state
		}
	}
	if holder == 0 {
		t.Fatal("no pthread key or thread-local variable holds the thread's state")
	}
	if layout.Minor == 11 || layout.Minor == 12 {
		holder = field(holder, layout.Cframe)
	}

	var stack []place
	hidden := 0
	for frame := field(holder, layout.CurrentFrame); frame != 0; frame = field(frame, layout.Previous) {
		address, instruction := field(frame, layout.Code)&^3, field(frame, layout.Instruction)
		if layout.Minor < 11 {
			instruction = uint64(uint32(instruction))
		} else if uint8(field(frame, layout.Owner)) == entryFrame {
			continue
		}
		code := s.read(t, described{Address: address})
		if !code.Holds(instruction) {
			t.Errorf("%s does not hold its frame's instruction", code.Function.Name)
		}
		if line, _ := code.Locate(instruction); code.Hidden {
			hidden++
		} else {
			stack = append(stack, place{code.Function.Name, line})
		}
	}
	if len(stack) == 0 || stack[0].Name != "wait" || !slices.Equal(stack[1:], s.Stack) {
		t.Errorf("the stack is %v, want wait and %v", stack, s.Stack)
	}
	if (hidden == 1) != (layout.Minor >= 13) {
		t.Errorf("%d frames are hidden", hidden)
	}
}

func (s *subject) testNotCode(t *testing.T) {
	for _, object := range s.Others {
		if _, err := s.in.ReadCode(s.memory, object, s.fingerprint(t, s.memory, object)); !errors.Is(err, ErrNotCode) {
			t.Errorf("another kind of object gives %v", err)
		}
	}

	code, list := s.Codes[0].Address, s.Others[1]
	name, file := uint64(s.in.Layout.Name), uint64(s.in.Layout.File)
	for _, test := range []struct {
		name  string
		words map[uint64]uint64
		want  error
	}{
		{"no type", map[uint64]uint64{0: 1, objectType: 0}, ErrNotCode},
		{"list for a name", map[uint64]uint64{name: list}, ErrNotCode},
		{"no file name", map[uint64]uint64{file: 0}, ErrNotCode},
		{"freed last in its pool", map[uint64]uint64{0: 0, name: list}, errFreed},
		{"freed by pymalloc", map[uint64]uint64{0: 0x7f12_3456_7890, name: list}, errFreed},
		{"freed by glibc", map[uint64]uint64{0: 0x7f12_3456_7890, objectType: 0x7f12_3456_7890}, errFreed},
		{"freed by glibc in a low heap", map[uint64]uint64{0: 0x1234, objectType: 0x9e37_79b9_7f4a_7c15}, errFreed},
	} {
		memory := s.memory
		for offset, word := range test.words {
			memory = &damaged{ReaderAt: memory, address: code + offset, bytes: binary.LittleEndian.AppendUint64(nil, word)}
		}
		if _, err := s.in.ReadCode(memory, code, s.fingerprint(t, memory, code)); !errors.Is(err, test.want) {
			t.Errorf("%s: the error is %v, want %v", test.name, err, test.want)
		}
	}
}

// testFreed checks that what the real allocators leave is not taken for a wrong layout.
func (s *subject) testFreed(t *testing.T) {
	noticed := 0
	for _, code := range s.Freed {
		_, err := s.in.ReadCode(s.memory, code.Address, s.fingerprint(t, bytes.NewReader(code.Header), 0))
		if errors.Is(err, ErrNotCode) {
			t.Error(err)
		} else if err != nil {
			noticed++
		}
	}
	if noticed == 0 {
		t.Errorf("all %d freed objects are read", len(s.Freed))
	}
}

// A damaged memory has other bytes at one address, and notes its largest read.
type damaged struct {
	io.ReaderAt
	address uint64
	bytes   []byte
	largest int
}

func (m *damaged) ReadAt(data []byte, address int64) (int, error) {
	m.largest = max(m.largest, len(data))
	n, err := m.ReaderAt.ReadAt(data, address)
	for i, b := range m.bytes {
		if at := m.address + uint64(i) - uint64(address); at < uint64(n) {
			data[at] = b
		}
	}
	return n, err
}

func (s *subject) testDamage(t *testing.T) {
	code := s.Codes[0].Address
	bytecode := code
	if s.in.Layout.Minor < 11 {
		bytecode = wordAt(t, s.memory, code+uint64(s.in.bytecode))
	}
	name, lines := wordAt(t, s.memory, code+uint64(s.in.Layout.Name)), wordAt(t, s.memory, code+uint64(s.in.Layout.LineTable))
	for _, test := range []struct {
		name          string
		address, word uint64
	}{
		{"huge bytecode", bytecode + objectSize, 1 << 40},
		{"negative bytecode", bytecode + objectSize, ^uint64(0)},
		{"bytecode whose size overflows", bytecode + objectSize, 1<<63 + 1},
		{"no file name", code + uint64(s.in.Layout.File), 0},
		{"name in the kernel", code + uint64(s.in.Layout.Name), 0xffff_8000_0000_0000},
		{"name with no width", name + stringState, 1 << 5},
		{"name that is not compact", name + stringState, 1 << 2},
		{"no line table", code + uint64(s.in.Layout.LineTable), 0},
		{"huge line table", lines + objectSize, 1 << 40},
	} {
		memory := &damaged{ReaderAt: s.memory, address: test.address, bytes: binary.LittleEndian.AppendUint64(nil, test.word)}
		if _, err := s.in.ReadCode(memory, code, s.fingerprint(t, memory, code)); err == nil {
			t.Errorf("%s: no error", test.name)
		}
		if memory.largest > maxBytecode {
			t.Errorf("%s: %d bytes were read at once", test.name, memory.largest)
		}
	}

	if _, err := s.in.ReadCode(s.memory, code, s.fingerprint(t, s.memory, s.Codes[1].Address)); !errors.Is(err, errFreed) {
		t.Errorf("the fingerprint of another code object gives %v", err)
	}
	if _, err := s.in.ReadCode(s.memory, 0, 0); err == nil {
		t.Error("no error for address zero")
	}
}

// testNoise writes random bytes over code objects and what they point to. Not all
// such damage can be noticed, but what is returned must be safe to use.
func (s *subject) testNoise(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, d := range s.Codes {
		objects := []uint64{d.Address, wordAt(t, s.memory, d.Address+uint64(s.in.Layout.Name)), wordAt(t, s.memory, d.Address+uint64(s.in.Layout.LineTable))}
		for _, object := range objects {
			memory := &damaged{ReaderAt: s.memory, address: object + random.Uint64N(256), bytes: make([]byte, 1+random.IntN(64))}
			for i := range memory.bytes {
				memory.bytes[i] = byte(random.Uint32())
			}
			code, err := s.in.ReadCode(memory, d.Address, s.fingerprint(t, memory, d.Address))
			if memory.largest > maxBytecode {
				t.Fatalf("%s: %d bytes were read at once", d.Name, memory.largest)
			}
			if err != nil {
				continue
			}
			for _, instruction := range []uint64{0, code.start, code.start + 2*random.Uint64N(100), random.Uint64()} {
				if _, position := code.Locate(instruction); position < 0 {
					t.Fatalf("%s: %#x is at position %d", d.Name, instruction, position)
				}
			}
			for _, loop := range code.Function.Loops {
				if loop.First < 0 {
					t.Fatalf("%s has the loop %+v", d.Name, loop)
				}
			}
		}
	}
}
