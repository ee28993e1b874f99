package stack

import (
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/asuser"
	"github.com/memphase/memphase/tracer/internal/probe"
	"github.com/memphase/memphase/tracer/internal/stall"
)

// A text is a mapping of code.
type text struct {
	role probe.Role
	// module is nil if the file could not be opened.
	module *Module
	// base is the address at which the start of the file would be.
	base uint64
}

// openedModule is no io.Closer, for other processes may have the module too.
type openedModule struct{ found *Module }

// MapCode notes a mapping of code, from some offset in its file on. It returns the file, or nil if that cannot be opened.
func (t *Table) MapCode(r alloctable.Range, inode, offset uint64, role probe.Role) *Module {
	p, modules := t.process, t.store.Modules
	owner := asuser.Process{PID: p.PID, UID: p.Identity.UID}
	// While the process is stuck, the code has no module until the next scan.
	opened, _ := stall.Wait(p.Tasks, func() (openedModule, error) { return openedModule{modules.open(owner, r)}, nil })
	mapped := text{role, opened.found, r.Start - offset}
	old, _ := t.unwinder.text.At(r.Start)
	// The mapping may be gone, or cut up, after a scan has seen it.
	if mapped.module == nil && old.module != nil && old.module.inode == inode && old.base == mapped.base {
		mapped.module = old.module
	}
	if old.module != mapped.module || old.base != mapped.base {
		t.forgetCode(r)
	}
	t.unwinder.text.Set(r, mapped)
	return mapped.module
}

// NoteCode is MapCode for an executable mapping that a scan has found. It returns nil if the mapping was known.
func (t *Table) NoteCode(m probe.Mapping, isProgram bool) *Module {
	if isProgram {
		t.Python.programInode = m.Inode
	}
	role := m.Library.Role()
	if known, _ := t.unwinder.text.At(m.Start); known.module != nil && known.base == m.Start-m.Offset && known.role == role {
		return nil
	}
	return t.MapCode(alloctable.Range{Start: m.Start, Size: m.Size()}, m.Inode, m.Offset, role)
}

// forgetCode drops what was known of the code in a range, which other code has replaced.
func (t *Table) forgetCode(r alloctable.Range) {
	if hadRules := t.unwinder.forgetRules(r); !hadRules {
		return
	}
	for _, known := range t.byID {
		if known.native {
			t.drop(known.hash)
		}
	}
}

// RoleAt returns the role of the code at an address, and whether any code is known there.
func (t *Table) RoleAt(address uint64) (probe.Role, bool) {
	code, ok := t.unwinder.text.At(address)
	if code.role == probe.AnyCode && code.module != nil {
		return code.module.role(), ok
	}
	return code.role, ok
}

// BehindWrapper returns the role and the address of the code that has called a [probe.Wrapper] in a stack.
func (t *Table) BehindWrapper(id uint32) (probe.Role, uint64) {
	wrapped := false
	for _, address := range t.byID[id].returns {
		role, _ := t.RoleAt(address)
		if wrapped && role != probe.Wrapper {
			return role, address
		}
		wrapped = wrapped || role == probe.Wrapper
	}
	return probe.AnyCode, 0
}
