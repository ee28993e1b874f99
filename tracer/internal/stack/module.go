package stack

import (
	"cmp"
	"errors"
	"log/slog"
	"maps"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/asuser"
	"github.com/memphase/memphase/tracer/internal/native"
	"github.com/memphase/memphase/tracer/internal/probe"
)

// A Module is any file of code that a process has mapped. It is opened at once
// and read only when a stack needs it, so it may be deleted, or outlive the process.
type Module struct {
	*native.Module
	file  *asuser.Mapped
	inode uint64
	// role is what the module's exports say that it is.
	role func() probe.Role
	// mu guards frames and functions.
	mu        sync.Mutex
	frames    map[place][]record.Frame
	functions map[native.Symbol]*record.Function
}

// A place is an offset in a module. nameOnly is set if its line is not wanted.
type place struct {
	offset   uint64
	nameOnly bool
}

// File returns the module's file, which stays open for as long as the module is in use.
func (m *Module) File() *asuser.Mapped { return m.file }

// Users share no module, as it may have names from a debug file that only one of them can read.
type moduleID struct {
	asuser.Stat
	user int
	// readable is set if the user may read the file, and so be told its symbols.
	readable bool
}

// Modules lets processes share each module. The garbage collector closes the modules that no process has any more.
// It is safe for concurrent use.
type Modules struct {
	// mu is never held during a call to a file system.
	mu   sync.Mutex
	byID map[moduleID]weak.Pointer[Module]
	// shedding is set while Shed runs, which waits for whoever is reading a module.
	shedding atomic.Bool
}

func newModules() *Modules { return &Modules{byID: make(map[moduleID]weak.Pointer[Module])} }

// open returns the file that a process has mapped at exactly some range, or nil.
func (ms *Modules) open(owner asuser.Process, r alloctable.Range) *Module {
	file, err := asuser.OpenMapped(owner.PID, r.Start, r.Start+r.Size)
	if err != nil {
		slog.Debug("mapped code cannot be opened", "pid", owner.PID, "error", err)
		return nil
	}
	stat, statErr := file.Stat()
	path, err := proc.Self().Descriptor(int(file.File().Fd())).Target()
	if err := errors.Join(err, statErr); err != nil {
		file.Close()
		return nil
	}
	id := moduleID{stat, owner.UID, file.ReadableBy(owner.PID)}
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if m := ms.byID[id].Value(); m != nil {
		go file.Close()
		return m
	}

	maps.DeleteFunc(ms.byID, func(_ moduleID, m weak.Pointer[Module]) bool { return m.Value() == nil })
	open := native.OpenAnonymous
	if id.readable {
		open = native.Open
	}
	m := &Module{
		Module: open(file, strings.TrimSuffix(path, proc.DeletedSuffix)), file: file, inode: stat.Inode,
		frames: make(map[place][]record.Frame), functions: make(map[native.Symbol]*record.Function),
	}
	m.role = roleByExports(m.Module)
	ms.byID[id] = weak.Make(m)
	return m
}

// roleByExports reads the symbols at the first call of its result. An allocator may wrap mmap too, as tcmalloc does.
func roleByExports(m *native.Module) func() probe.Role {
	return sync.OnceValue(func() (role probe.Role) {
		const longestName = 16
		for symbol := range m.Exports(longestName) {
			if role = cmp.Or(probe.RoleByExports(symbol), role); role == probe.Malloc {
				break
			}
		}
		return role
	})
}

func (ms *Modules) all() (all []*Module) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for _, pointer := range ms.byID {
		if m := pointer.Value(); m != nil {
			all = append(all, m)
		}
	}
	return all
}

// Shed lets go of the debug information that has not been needed lately.
func (ms *Modules) Shed() {
	if ms.shedding.Swap(true) {
		return
	}
	defer ms.shedding.Store(false)
	freed := false
	for _, m := range ms.all() {
		freed = m.Shed() || freed
	}
	if freed {
		// Else the next collection may be minutes away.
		debug.FreeOSMemory()
	}
}

// Shedding reports whether Shed is running.
func (ms *Modules) Shedding() bool { return ms.shedding.Load() }

// Close closes all modules.
func (ms *Modules) Close() error {
	var errs []error
	for _, m := range ms.all() {
		errs = append(errs, m.Close())
	}
	return errors.Join(errs...)
}

var unknownCode = []record.Frame{{Function: &record.Function{Kind: record.NativeCode, Name: record.UnknownFunction}}}

// framesAt returns the frames at a place, inlined ones first.
func (m *Module) framesAt(at place, open native.Opener) []record.Frame {
	if m == nil {
		return unknownCode
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.frames[at] != nil {
		return m.frames[at]
	}
	symbolize := m.Symbolize
	if at.nameOnly {
		symbolize = m.Name
	}
	symbols := symbolize(at.offset, open)
	if symbols == nil {
		symbols = []native.Symbol{{Name: record.UnknownFunction}}
	}
	for _, s := range symbols {
		key := native.Symbol{Name: s.Name, File: s.File}
		if m.functions[key] == nil {
			m.functions[key] = &record.Function{Kind: record.NativeCode, File: s.File, Name: s.Name, Module: m.Path()}
		}
		m.frames[at] = append(m.frames[at], record.Frame{Function: m.functions[key], Line: s.Line, Position: int(at.offset)})
	}
	return m.frames[at]
}
