package probe

import (
	"cmp"
	"errors"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/memphase/memphase/internal/elffile"
	"github.com/memphase/memphase/internal/elfprobe"
	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/tracer/internal/asuser"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/python"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// A FileID identifies a file.
type FileID struct{ Device, Inode uint64 }

func fileOf(m proc.Mapping) FileID { return FileID{m.Device, m.Inode} }

// An edition tells apart the contents of a file that is written anew in place.
type edition struct{ size, written int64 }

// editionOf returns the zero edition if the file cannot be asked.
func editionOf(file *asuser.Mapped) edition {
	stat, _ := file.Stat()
	return edition{stat.Size, stat.Written}
}

// A Library is an executable or shared library that some traced process has mapped.
type Library struct {
	ID        FileID
	Name      string
	Functions []Function
	// Variables has the offsets of the catalog's variables from the start of the loaded file.
	Variables map[string]uint64
	// Python is set if the library holds an interpreter, unless PythonErr says why that is not supported.
	Python    *python.Interpreter
	PythonErr error

	// file keeps the library at hand, wherever it is mounted and even if it is deleted.
	file    *asuser.Mapped
	edition edition
	// idle is set if no process has been seen with the library since the last CloseIdle.
	idle bool
}

// A Function is a target, found in a library.
type Function struct {
	Target *Target
	*elfprobe.Function
}

// path names the library to the kernel.
func (l *Library) path() string { return proc.PathOf(l.file.File()) }

// Has reports whether any function of the library has a hook.
func (l *Library) Has(hook bpf.KernelHook) bool {
	return slices.ContainsFunc(l.Functions, func(f Function) bool { return f.Target.Hook == hook })
}

// readMapped reads the file that a process has mapped.
func (c *Catalog) readMapped(pid int, m proc.Mapping, name string) (*Library, error) {
	file, err := asuser.OpenMapped(pid, m.Start, m.End)
	if err != nil {
		return nil, err
	}
	return c.inspect(file, name)
}

// inspect finds what there is to probe in a file, which it keeps or closes.
func (c *Catalog) inspect(file *asuser.Mapped, name string) (*Library, error) {
	lib := &Library{file: file, edition: editionOf(file), Name: name}
	elf, err := elffile.New(file)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}

	ended := make(map[*Resource]bool)
	for _, t := range c.targets {
		// The functions that end a resource come before those that begin it.
		if found := t.find(elf, name); found != nil && (!t.Begins || ended[t.Resource]) {
			lib.Functions = append(lib.Functions, Function{t, found})
			ended[t.Resource] = ended[t.Resource] || t.Ends
		}
	}
	lib.Variables = make(map[string]uint64)
	for _, variable := range c.variables {
		if offset := elf.Variable(variable); offset != 0 {
			lib.Variables[variable] = offset
		}
	}
	lib.Python, err = python.Identify(elf)
	if !errors.Is(err, python.ErrNotPython) {
		lib.PythonErr = err
	}
	if t := c.mainTarget(bpf.KernelHookHOOK_CODE_FREE); t != nil && lib.Python != nil && lib.Python.Dealloc.Offset != 0 {
		lib.Functions = append(lib.Functions, Function{t, elfprobe.ReadFunction(elf, lib.Python.Dealloc, t.Signature)})
	}
	return lib, nil
}

// FindInterpreter returns the library that holds a process's Python, or nil. Its file is closed, so it cannot be probed.
func (c *Catalog) FindInterpreter(pid int) (*Library, error) {
	mayHold := func(name string, isProgram bool) bool { return isProgram || strings.HasPrefix(name, "libpython") }
	return c.findMapped(pid, mayHold, func(lib *Library) (bool, error) { return lib.Python != nil, lib.PythonErr })
}

// FindVariable returns the library of a process that has one of the catalog's variables, or nil. Its file is closed.
func (c *Catalog) FindVariable(pid int, stem, variable string) (*Library, error) {
	mayHold := func(name string, _ bool) bool { return Stem(name) == stem }
	return c.findMapped(pid, mayHold, func(lib *Library) (bool, error) { return lib.Variables[variable] != 0, nil })
}

// findMapped needs no privileges for a process of the same user.
func (c *Catalog) findMapped(pid int, mayHold func(name string, isProgram bool) bool, holds func(*Library) (bool, error)) (*Library, error) {
	mappings, executable, err := tracee.Mappings(pid)
	if err != nil {
		return nil, err
	}
	for _, m := range mappings {
		name := path.Base(m.Path)
		if !m.Perms.Execute || !mayHold(name, m.Path == executable) {
			continue
		}
		file, err := asuser.OpenMapped(pid, m.Start, m.End)
		if errors.Is(err, os.ErrPermission) {
			file, err = openByPath(pid, m)
		}
		if err != nil {
			return nil, err
		}
		lib, err := c.inspect(file, name)
		if err != nil {
			return nil, err
		}
		lib.ID = fileOf(m)
		found, err := holds(lib)
		if err := cmp.Or(lib.file.Close(), err); err != nil || found {
			return lib, err
		}
	}
	return nil, nil
}

// PythonRuntime returns where a process has the _PyRuntime of the library's interpreter. l may be nil. It can hang.
func (l *Library) PythonRuntime(pid int) (uint64, error) {
	if l == nil || l.Python.Runtime == 0 {
		return 0, errors.New("this Python does not export _PyRuntime")
	}
	return l.AddressOf(pid, l.Python.Runtime)
}

// AddressOf returns where a process has what lies at an offset from the start of the loaded library. It can hang.
func (l *Library) AddressOf(pid int, offset uint64) (uint64, error) {
	mappings, err := proc.Of(pid).Mappings()
	if err != nil {
		return 0, err
	}
	// The file may be mapped as data as well, so its base is the last start of the file that comes before its code.
	var base uint64
	for _, m := range mappings {
		if fileOf(m) != l.ID {
			continue
		}
		if m.Offset == 0 {
			base = m.Start
		}
		if m.Perms.Execute {
			return base + offset, nil
		}
	}
	return 0, os.ErrProcessDone
}
