package python

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/elffile"
	"github.com/memphase/memphase/internal/testenv"
)

func open(t *testing.T, path string) *elffile.File {
	file, err := elffile.Open(path)
	check(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

// interpreterFile returns the program, or the library if the program only starts that.
func interpreterFile(t *testing.T, version string) string {
	path := testenv.Python(t, version)
	if _, ok := open(t, path).Lookup("PyEval_EvalCode"); !ok {
		return sharedLibrary(t, version)
	}
	return path
}

func TestDealloc(t *testing.T) {
	for _, version := range versions {
		for kind, find := range map[string]func(*testing.T, string) string{"static": interpreterFile, "shared": sharedLibrary} {
			t.Run(version+"/"+kind, func(t *testing.T) {
				path := find(t, version)
				file := open(t, path)
				in, err := Identify(file)
				check(t, err)
				want := localSymbol(t, path, "code_dealloc")
				if got := in.Dealloc; file.Address(got) != want.Value || got.Size != want.Size {
					t.Errorf("found %+v at %#x, want %+v", got, file.Address(got), want)
				}
			})
		}
	}
	t.Run("system", func(t *testing.T) {
		in, err := Identify(open(t, systemPython(t)))
		if err != nil && !errors.Is(err, ErrNotPython) || err == nil && in.Dealloc.Size == 0 {
			t.Errorf("found %+v (%v)", in, err)
		}
	})
}

func localSymbol(t *testing.T, path, name string) elf.Symbol {
	file, err := elf.Open(path)
	check(t, err)
	defer file.Close()
	symbols, err := file.Symbols()
	i := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return strings.TrimSuffix(s.Name, ".lto_priv.0") == name })
	if i < 0 {
		t.Skipf("%s has no symbol %s (%v)", path, name, err)
	}
	return symbols[i]
}

func TestFreeThreaded(t *testing.T) {
	_, err := Identify(open(t, interpreterFile(t, "3.14t")))
	if err == nil || !strings.Contains(err.Error(), "is free-threaded") {
		t.Errorf("the error is %v", err)
	}
}

// A patch changes a copy of a file.
type patch func(t *testing.T, file *elffile.File, image []byte)

func setWord(name string, offset int, word uint64) patch {
	return func(t *testing.T, file *elffile.File, image []byte) {
		symbol, ok := file.Lookup(name)
		if !ok {
			t.Fatalf("there is no %s", name)
		}
		binary.LittleEndian.PutUint64(image[int(symbol.Offset)+offset:], word)
	}
}

func moveMember(kind, name string) patch {
	return func(t *testing.T, file *elffile.File, image []byte) {
		member := file.Pointer(addressOf(file, kind) + typeMembers)
		for ; stringAt(file, file.Pointer(member)) != name; member += memberSize {
			if file.Pointer(member) == 0 {
				t.Fatalf("%s has no %s", kind, name)
			}
		}
		// The table is in the same segment as its type.
		setWord(kind, int(member+memberOffset-addressOf(file, kind)), 8)(t, file, image)
	}
}

// replace takes pairs of strings of the same length.
func replace(pairs ...string) patch {
	return func(_ *testing.T, _ *elffile.File, image []byte) {
		for pair := range slices.Chunk(pairs, 2) {
			copy(image, bytes.ReplaceAll(image, []byte(pair[0]), []byte(pair[1])))
		}
	}
}

func TestPatchedFiles(t *testing.T) {
	for _, test := range []struct {
		name, version string
		patch         patch
		// want is part of the error, or else the version.
		want string
	}{
		{"larger code", "3.12", setWord("PyCode_Type", typeSize, 208), "patched build (the size of Code objects is 208, not 192)"},
		{"larger frame", "3.11", setWord("PyFrame_Type", typeSize, 128), "the size of Frame objects is 128, not 120"},
		{"moved name", "3.11", moveMember("PyCode_Type", "co_qualname"), "the offset of co_qualname is 8, not 128"},
		{"moved caller", "3.10", moveMember("PyFrame_Type", "f_back"), "the offset of f_back is 8, not 24"},
		{"moved frame", "3.13", setWord("_PyRuntime", releases[13].debug.currentFrame, 80), "a thread's frame is 80, not 72"},
		{"moved owner", "3.14", setWord("_PyRuntime", releases[14].debug.owner, 78), "a frame's owner is 78, not 74"},
		{"no table", "3.14", setWord("_PyRuntime", 0, 0), "no table of offsets"},
		{"free-threaded flag", "3.13", setWord("_PyRuntime", debugFreeThreaded, 1), "is free-threaded"},
		{"newer", "3.14", setWord("Py_Version", 0, 0x031001f0), "this is Python 3.16.1, and memphase reads"},
		{"older", "3.10", replace("3.10.", "3.8.1"), "this is Python 3.8.1"},
		{"version by symbol", "3.10", replace("3.10.", "three"), "3.10"},
		{"older by symbol", "3.10", replace("3.10.", "three", "PyIter_Send", "PyIter_Lend", "PyCMethod_New", "PyCMethod_Old"), "older than 3.9"},
	} {
		t.Run(test.name, func(t *testing.T) {
			original := interpreterFile(t, test.version)
			image, err := os.ReadFile(original)
			check(t, err)
			test.patch(t, open(t, original), image)
			path := filepath.Join(t.TempDir(), "python")
			check(t, os.WriteFile(path, image, 0o600))

			if in, err := Identify(open(t, path)); err == nil && in.Version != test.want {
				t.Errorf("it is taken for %s, want %q", in.Version, test.want)
			} else if err != nil && (test.want == test.version || !strings.Contains(err.Error(), test.want)) {
				t.Errorf("the error is %q, want %q", err, test.want)
			}
		})
	}
}
