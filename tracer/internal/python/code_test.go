package python

import (
	"encoding/binary"
	"io"
	"math/rand/v2"
	"testing"
)

func (s *subject) testNames(t *testing.T) {
	for _, d := range s.Codes {
		code := s.read(t, d)
		if f := code.Function; f.File != d.File || f.Name != d.Name || f.Wrapper != d.Wrapper || code.Hidden {
			t.Errorf("%s in %s (wrapper: %t) is read as %+v (hidden: %t)", d.Name, d.File, d.Wrapper, f, code.Hidden)
		}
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
	name, lines := wordAt(t, s.memory, code+codeQualname), wordAt(t, s.memory, code+codeLineTable)
	for _, test := range []struct {
		name          string
		address, word uint64
	}{
		{"huge bytecode", code + objectSize, 1 << 40},
		{"negative bytecode", code + objectSize, ^uint64(0)},
		{"bytecode whose size overflows", code + objectSize, 1<<63 + 1},
		{"no file name", code + codeFilename, 0},
		{"name in the kernel", code + codeQualname, 0xffff_8000_0000_0000},
		{"name with no width", name + stringState, 1 << 5},
		{"name that is not compact", name + stringState, 1 << 2},
		{"no line table", code + codeLineTable, 0},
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

	if _, err := s.in.ReadCode(s.memory, code, s.fingerprint(t, s.memory, s.Codes[1].Address)); err == nil {
		t.Error("no error for the fingerprint of another code object")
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
		objects := []uint64{d.Address, wordAt(t, s.memory, d.Address+codeQualname), wordAt(t, s.memory, d.Address+codeLineTable)}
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
