package tracer

import (
	"errors"
	"os"
	"slices"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/probe"
	"github.com/memphase/memphase/tracer/internal/stack"
	"github.com/memphase/memphase/tracer/internal/stall"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// These methods tell the parts of a process which code it has loaded. They run as tasks of the process.

func (p *process) onLibrary(event *bpf.KernelFileEvent) {
	name := bpf.String(event.Name[:])
	p.noteXLA(name)
	module := p.Stacks.MapCode(alloctable.Range{Start: event.Address, Size: event.Size}, event.Inode, event.Offset, probe.RoleOf(name))
	// There is no module if the loader has cut the mapping up already.
	if catalog.Searches(name) || module == nil {
		p.rescan()
	}
}

// rescan probes the libraries that the process has mapped since the last scan.
func (p *process) rescan() { p.scan(false) }

// scan reads the process's mappings. The first scan after an attach also notes all that is mapped already.
func (p *process) scan(first bool) {
	pid, cache := p.PID, p.parts.libraries
	space, err := stall.Wait(p.Tasks, func() (probe.AddressSpace, error) { return cache.MappedBy(pid) })
	if err != nil && !tracee.Gone(err) {
		p.Note("cannot read what the process has mapped: %v", err)
	}
	if isRefusal(pid, err) && !slices.Contains(p.Unseen, record.RefusedLibraries) {
		p.Unseen = append(p.Unseen, record.RefusedLibraries)
	}
	p.Probes.NeedsScan = false
	if space.Mappings == nil {
		return
	}

	// program is set if the scan is the first to see the program's code.
	var program *stack.Module
	for _, m := range space.Mappings {
		if first {
			p.Table.MapPrior(alloctable.Range{Start: m.Start, Size: m.Size()})
		}
		if !m.Perms.Execute {
			continue
		}
		p.noteXLA(m.Path)
		isProgram := m.Path == space.Executable
		if module := p.Stacks.NoteCode(m, isProgram); module != nil && isProgram {
			program = module
		}
	}
	p.Probes.Locate(&space)
	p.adopt(space.Libraries)
	if step := p.parts.opts.Step; step.Match != nil && program != nil && p.Python == "" && p.wantsProbes() {
		p.Probes.LinkSteps(program.File(), &space, func() []uint64 { return program.FunctionsWith(step.Word, step.Match) })
	}
}

// isRefusal reports whether an error says that a library may not be read. The files of a process that is ending become root's.
func isRefusal(pid int, err error) bool {
	return errors.Is(err, os.ErrPermission) && !tracee.Exiting(pid)
}

func (p *process) wantsProbes() bool { return !p.parts.opts.NoUprobes && !p.Light }

// adopt probes the process's libraries, and learns its interpreter.
func (p *process) adopt(libs []*probe.Library) {
	probes := p.Probes
	if p.Light && slices.ContainsFunc(libs, isFramework) {
		// All its libraries are in libs, and get their probes now.
		p.Light, probes.Libraries = false, nil
	}
	for _, lib := range libs {
		if slices.Contains(probes.Libraries, lib) || p.cuda.CannotUse(lib) {
			continue
		}
		p.Stacks.Python.Adopt(lib)
		if err := p.link(lib); err != nil {
			if !tracee.Gone(err) {
				p.Note("cannot probe %s: %v", lib.Name, err)
			}
			probes.NeedsScan = probes.NeedsScan || errors.Is(err, ErrBusy)
			continue
		}
		probes.Libraries = append(probes.Libraries, lib)
	}
}

// link gives a library the probes that are wanted now.
func (p *process) link(lib *probe.Library) error {
	if !p.wantsProbes() {
		return nil
	}
	if err := p.Probes.Link(lib, probe.Steady); err != nil {
		return err
	}
	for _, tracker := range p.trackers {
		if linker, ok := tracker.(alloc.Linker); ok {
			if err := linker.Link(lib); err != nil {
				return err
			}
		}
	}
	return nil
}
