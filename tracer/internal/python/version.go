// Package python identifies a CPython, and reads its code objects from outside.
package python

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"

	"golang.org/x/arch/x86/x86asm"

	"github.com/memphase/memphase/internal/elffile"
)

// ErrNotPython is returned for a file that holds no interpreter.
var ErrNotPython = errors.New("not a Python interpreter")

// An Interpreter is a CPython build whose structures are known.
type Interpreter struct {
	Version string
	// Dealloc is the function that frees a code object, its one argument. It is
	// zero if it was not found.
	Dealloc elffile.Symbol
	// Evaluator is the function of which each call runs one frame. It is only set for 3.9, whose
	// frames do not say where on the native stack they run.
	Evaluator elffile.Symbol
	// Runtime is how far _PyRuntime lies from the start of the loaded file, or zero.
	Runtime uint64
	*release
}

// Identify tells which CPython a file holds. The error for one that is not
// supported says so in words for the user.
func Identify(file *elffile.File) (*Interpreter, error) {
	const supported = "memphase reads the stacks of CPython 3.9 to 3.15"
	if _, ok := file.Lookup("PyEval_EvalCode"); !ok {
		return nil, ErrNotPython
	}
	version, err := readVersion(file)
	if err != nil {
		return nil, fmt.Errorf("%w, and %s", err, supported)
	}
	var minor int
	if _, err := fmt.Sscanf(version, "3.%d", &minor); err != nil || releases[minor] == nil {
		return nil, fmt.Errorf("this is Python %s, and %s", version, supported)
	}

	in := &Interpreter{Version: version, Runtime: file.Variable("_PyRuntime"), release: releases[minor]}
	if in.freeThreaded(file) {
		return nil, fmt.Errorf("this Python %s is free-threaded, and %s with the GIL", version, supported)
	}
	if err := in.confirm(file); err != nil {
		return nil, fmt.Errorf("this Python %s is a debug or patched build (%w), and %s as released", version, err, supported)
	}
	if minor == 9 {
		in.Evaluator, _ = file.Lookup("_PyEval_EvalFrameDefault")
	}
	in.Dealloc, _ = file.FunctionAt("code_dealloc", file.Pointer(addressOf(file, "PyCode_Type")+typeDealloc))
	return in, nil
}

func readVersion(file *elffile.File) (string, error) {
	if symbol, ok := file.Lookup("Py_Version"); ok {
		hex, err := file.Contents(symbol, 4)
		if err != nil || len(hex) < 4 {
			return "", errors.New("this Python's version cannot be read")
		}
		return fmt.Sprintf("%d.%d.%d", hex[3], hex[2], hex[1]), nil
	}
	if version := formattedVersion(file); version != "" {
		return version, nil
	}
	// These came with 3.10 and 3.9, as Py_Version did with 3.11.
	if _, ok := file.Lookup("PyIter_Send"); ok {
		return "3.10", nil
	}
	if _, ok := file.Lookup("PyCMethod_New"); ok {
		return "3.9", nil
	}
	return "", errors.New("this Python is older than 3.9")
}

var versionPattern = regexp.MustCompile(`^[23]\.\d+\.\d+`)

// formattedVersion finds the string from which Py_GetVersion makes sys.version.
// A search of all strings could find the version of a library that is linked in.
func formattedVersion(file *elffile.File) string {
	symbol, ok := file.Lookup("Py_GetVersion")
	if !ok || elffile.Machine != elf.EM_X86_64 {
		return ""
	}
	next := file.Address(symbol)
	code := file.Bytes(next, min(symbol.Size, 1024))
	// x86asm does not know this one.
	if rest, ok := bytes.CutPrefix(code, []byte{0xf3, 0x0f, 0x1e, 0xfa}); ok {
		code, next = rest, next+4
	}
	for len(code) > 0 {
		inst, err := x86asm.Decode(code, 64)
		if err != nil {
			break
		}
		code, next = code[inst.Len:], next+uint64(inst.Len)
		var address uint64
		switch source := inst.Args[1].(type) {
		case x86asm.Imm:
			address = uint64(source)
		case x86asm.Mem:
			if source.Base == x86asm.RIP {
				address = next + uint64(int32(source.Disp))
			}
		}
		if version := versionPattern.FindString(stringAt(file, address)); version != "" {
			return version
		}
	}
	return ""
}

// addressOf returns the address of an exported symbol, or zero.
func addressOf(file *elffile.File, name string) uint64 {
	symbol, ok := file.Lookup(name)
	if !ok {
		return 0
	}
	return file.Address(symbol)
}

// stringAt returns the start of a C string.
func stringAt(file *elffile.File, address uint64) string {
	text, _, _ := bytes.Cut(file.Bytes(address, 32), []byte{0})
	return string(text)
}

// numberAt returns a 64-bit number, or -1 if the file has none there.
func numberAt(file *elffile.File, address uint64) int {
	word := file.Bytes(address, 8)
	if len(word) < 8 {
		return -1
	}
	return int(binary.LittleEndian.Uint64(word))
}
