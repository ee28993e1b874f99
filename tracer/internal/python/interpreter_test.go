package python

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/memphase/memphase/internal/elffile"
	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/tracer/internal/bpf"
)

// A subject is a running testdata/describe.py, and what it says of itself.
type subject struct {
	in     *Interpreter
	memory io.ReaderAt
	// known holds what has been read, by address.
	known map[uint64]*Code

	Version string
	// Thread is the address of the main thread's descriptor.
	Thread uint64
	// Stack holds the callers of the function that waits.
	Stack []place
	// Freed holds code objects that are gone.
	Freed []struct {
		Address uint64
		Header  []byte
	}
	// Others are the addresses of objects that are not code.
	Others     []uint64
	Caches     map[int]int
	Codes      []described
	Statements map[string][]*statement
	Assignings map[string][]assigning
}

type place struct {
	Name string
	Line int
}

type described struct {
	Address            uint64
	File, Name         string
	Wrapper, Resumable bool
	Length             int
	Lines              []struct{ Start, End, Line int }
	Jumps              []struct{ From, To int }
	// Steps holds pairs: an instruction, and the next one or its handler.
	Steps  []int
	Awaits []struct{ Start, End int }
	Calls  []int
}

// A statement is a loop in the source. Its head takes the lines from First to Head.
type statement struct {
	First, Head int
	// Many is set for a comprehension, and in a finally block, which is compiled more than once.
	Many bool
	// Certain is set if it can go round.
	Certain bool
}

var versions = testenv.AllPythonVersions()

func TestInterpreters(t *testing.T) {
	for _, version := range versions {
		t.Run(version, func(t *testing.T) {
			python := testenv.Python(t, version)
			testInterpreter(t, python, python)
		})
	}
	t.Run("system", func(t *testing.T) { testInterpreter(t, systemPython(t), systemPython(t)) })
	t.Run("shared", func(t *testing.T) {
		library := sharedLibrary(t, "3.10")
		program := testenv.CompileC(t, "testdata/shared.c", library, "-Wl,-rpath,"+filepath.Dir(library))
		testInterpreter(t, program, testenv.Python(t, "3.10"))
	})
}

// testInterpreter runs a program, which finds its standard library by its name.
func testInterpreter(t *testing.T, program, name string) {
	t.Parallel()
	s := startSubject(t, program, name)
	t.Run("names", s.testNames)
	t.Run("lines", s.testLines)
	t.Run("holds", s.testHolds)
	t.Run("caches", s.testCaches)
	t.Run("positions", s.testPositions)
	t.Run("jumps", s.testJumps)
	t.Run("loops", s.testLoops)
	t.Run("assignments", s.testAssignments)
	t.Run("stack", s.testStack)
	t.Run("damage", s.testDamage)
	t.Run("not code", s.testNotCode)
	t.Run("freed", s.testFreed)
	t.Run("noise", s.testNoise)
}

// systemPython returns the distribution's build. Debian's is stripped, and has a fixed address.
func systemPython(t *testing.T) string {
	const path = "/usr/bin/python3"
	const supported = "import sys; sys.exit(not (3, 9) <= sys.version_info < (3, 16))"
	if err := exec.CommandContext(t.Context(), path, "-I", "-S", "-c", supported).Run(); err != nil {
		testenv.Missing(t, "%s is not Python 3.9 to 3.15: %v", path, err)
	}
	return path
}

func sharedLibrary(t *testing.T, version string) string {
	path := filepath.Join(testenv.Python(t, version), "../../lib/libpython"+version+".so")
	if _, err := os.Stat(path); err != nil {
		t.Skipf("only an environment from conda has its own library: %v", err)
	}
	return path
}

func startSubject(t *testing.T, program, name string) *subject {
	cmd := exec.CommandContext(t.Context(), program, "-I", "-S", "-X", "frozen_modules=off", "testdata/describe.py")
	cmd.Args[0] = name
	cmd.Stderr = os.Stderr
	_, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The end of the test kills it.

	s := &subject{known: make(map[uint64]*Code)}
	check(t, json.NewDecoder(out).Decode(s))
	if len(s.Codes) < 500 {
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
		file, err := elffile.Open(m.Pathname)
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
	for _, offset := range []uint8{s.in.Layout.FirstLine, objectSize, s.in.Layout.File, s.in.Layout.Name, s.in.Layout.LineTable} {
		hash = hash*bpf.HashFactor + wordAt(t, memory, code+uint64(offset))
	}
	return hash
}

func (s *subject) read(t *testing.T, d described) *Code {
	if code, ok := s.known[d.Address]; ok {
		return code
	}
	code, err := s.in.ReadCode(s.memory, d.Address, s.fingerprint(t, s.memory, d.Address))
	if err != nil {
		t.Fatalf("%s in %s: %v", d.Name, d.File, err)
	}
	s.known[d.Address] = code
	return code
}

// instruction returns what a frame holds while it is at an index.
func (s *subject) instruction(d described, index int) uint64 {
	if s.in.Layout.Minor == 9 && index != -1 {
		index *= 2
	}
	if s.in.Layout.Minor < 11 {
		return uint64(uint32(index))
	}
	return d.Address + uint64(s.in.codeSize+2*index)
}

func (s *subject) position(code *Code, d described, index int) int {
	_, position := code.Locate(s.instruction(d, index))
	return position
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
