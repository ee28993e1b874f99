package python

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/memphase/memphase/internal/elfprobe"
	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/tracer/internal/bpf"
)

// A subject is a running testdata/describe.py, and what it says of itself.
type subject struct {
	in     *Interpreter
	memory io.ReaderAt

	Version    string
	Caches     map[int]int
	Codes      []described
	Statements map[string][]*statement
}

type described struct {
	Address    uint64
	File, Name string
	Wrapper    bool
	Lines      []struct{ Start, End, Line int }
	Jumps      []struct{ From, To int }
}

// A statement is a loop in the source. Its head takes the lines from First to Head.
type statement struct {
	First, Head int
	// Many is set for a comprehension, and in a finally block, which is compiled more than once.
	Many bool
	// Certain is set if it can go round with no exception raised.
	Certain bool
}

func TestInterpreters(t *testing.T) {
	for _, version := range []string{"3.11", "3.12", "3.13"} {
		t.Run(version, func(t *testing.T) {
			s := startSubject(t, version)
			t.Run("names", s.testNames)
			t.Run("lines", s.testLines)
			t.Run("caches", s.testCaches)
			t.Run("jumps", s.testJumps)
			t.Run("loops", s.testLoops)
			t.Run("damage", s.testDamage)
			t.Run("noise", s.testNoise)
		})
	}
}

func startSubject(t *testing.T, version string) *subject {
	cmd := exec.CommandContext(t.Context(), testenv.Python(t, version), "-I", "-S", "-X", "frozen_modules=off", "testdata/describe.py")
	cmd.Stderr = os.Stderr
	_, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The end of the test kills it.

	s := new(subject)
	check(t, json.NewDecoder(out).Decode(s))
	if len(s.Codes) < 1000 {
		t.Fatalf("only %d code objects are described", len(s.Codes))
	}
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", cmd.Process.Pid))
	check(t, err)
	t.Cleanup(func() { memory.Close() })
	s.memory, s.in = memory, identifyProcess(t, cmd.Process.Pid)
	if s.in.Version != s.Version {
		t.Errorf("Python %s is taken for %s", s.Version, s.in.Version)
	}
	return s
}

// identifyProcess finds the interpreter, which is in the program or in a library.
func identifyProcess(t *testing.T, pid int) *Interpreter {
	proc, err := procfs.NewProc(pid)
	check(t, err)
	mappings, err := proc.ProcMaps()
	check(t, err)
	for _, m := range mappings {
		if !m.Perms.Execute || !strings.HasPrefix(m.Pathname, "/") {
			continue
		}
		file, err := elfprobe.Open(m.Pathname)
		check(t, err)
		in, err := Identify(file)
		file.Close()
		if !errors.Is(err, ErrNotPython) {
			check(t, err)
			return in
		}
	}
	t.Fatal("no interpreter is mapped")
	return nil
}

func wordAt(t *testing.T, memory io.ReaderAt, address uint64) uint64 {
	var word [8]byte
	_, err := memory.ReadAt(word[:], int64(address))
	check(t, err)
	return binary.LittleEndian.Uint64(word[:])
}

// fingerprint does as the kernel does.
func (s *subject) fingerprint(t *testing.T, memory io.ReaderAt, code uint64) (hash uint64) {
	for _, offset := range []uint64{uint64(s.in.Layout.FirstLine), objectSize, codeFilename, codeQualname, codeLineTable} {
		hash = hash*bpf.HashFactor + wordAt(t, memory, code+offset)
	}
	return hash
}

func (s *subject) read(t *testing.T, d described) *Code {
	code, err := s.in.ReadCode(s.memory, d.Address, s.fingerprint(t, s.memory, d.Address))
	if err != nil {
		t.Fatalf("%s in %s: %v", d.Name, d.File, err)
	}
	return code
}

// locate is Locate for the instruction at a position.
func (s *subject) locate(code *Code, d described, at int) (line, position int) {
	return code.Locate(d.Address + uint64(s.in.bytecode+2*at))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
