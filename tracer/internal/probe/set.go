package probe

import (
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/memphase/memphase/internal/elffile"
	"github.com/memphase/memphase/internal/elfprobe"
	"github.com/memphase/memphase/tracer/internal/asuser"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/stall"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// An Owner decides when the probes of a group that is not always on are there.
type Owner interface {
	// Wanted is asked once probes have been attached, as they may have ceased to be wanted while that took its time.
	Wanted() bool
	// Expired is called when the watchdog has removed probes of the group. The owner has to unlink the group.
	Expired()
}

// A Set holds the probes of one process. Its methods need the lock of the event loop, and
// those that attach or read the process must be called from one of the process's tasks.
type Set struct {
	// Libraries are those of the process that have their probes, or are to have none for now.
	Libraries []*Library
	// Omissions has the functions that lack a probe, except in windowed groups.
	Omissions Omissions
	// NeedsScan is set if a library could not be probed just then. The next audit tries again.
	NeedsScan bool

	linker   *Linker
	process  *tracee.Process
	codeMaps map[*Library]codeMap
	links    map[linkKey]*attachment
	owners   map[*Group]Owner
	// audited are the groups whose probes stay for long enough to be worth an audit.
	audited []*Group
	// steps is on the functions that the user takes for a native program's steps, or nil.
	steps *attachment
}

type linkKey struct {
	file  FileID
	group *Group
}

// NewSet returns the empty set of a process. It must be closed.
func (l *Linker) NewSet(p *tracee.Process) *Set {
	return &Set{
		Omissions: make(Omissions), linker: l, process: p,
		links: make(map[linkKey]*attachment), owners: make(map[*Group]Owner), audited: []*Group{Steady},
	}
}

// Own names the owner of some groups. Every group but Steady needs one before it is linked.
func (s *Set) Own(owner Owner, groups ...*Group) {
	for _, group := range groups {
		s.owners[group] = owner
		if group.Duty != Windowed {
			s.audited = append(s.audited, group)
		}
	}
}

// Locate notes where the process has the code of its libraries.
func (s *Set) Locate(space *AddressSpace) { s.codeMaps = space.codeMaps }

// InheritMappings is for a fork, which has its parent's code in the same places, but needs links of its own.
func (s *Set) InheritMappings(parent *Set) { s.codeMaps = parent.codeMaps }

// InheritLinks takes over the links of the program that ran before an exec. They outlive it, for they belong to the PID.
func (s *Set) InheritLinks(old *Set) {
	maps.Copy(s.links, old.links)
	clear(old.links)
}

// Has reports whether any of the libraries has a function with a hook.
func (s *Set) Has(hook bpf.KernelHook) bool {
	return slices.ContainsFunc(s.Libraries, func(lib *Library) bool { return lib.Has(hook) })
}

// Interpreter returns the first of the libraries that holds a supported Python, or nil.
func (s *Set) Interpreter() *Library {
	if i := slices.IndexFunc(s.Libraries, func(lib *Library) bool { return lib.Python != nil }); i >= 0 {
		return s.Libraries[i]
	}
	return nil
}

func (s *Set) request(lib *Library, group *Group) *request {
	return s.linker.request(s.process.PID, lib, s.codeMaps[lib], group)
}

// Link attaches a group of a library's probes, unless they are there.
func (s *Set) Link(lib *Library, group *Group) error {
	key := linkKey{lib.ID, group}
	if s.links[key] == nil {
		request := s.request(lib, group)
		if request.functions == nil {
			return nil
		}
		made, err := stall.Wait(s.process.Tasks, request.attach)
		if err != nil {
			slog.Debug("probes not placed", "pid", s.process.PID, "library", lib.Name, "group", group.Name, "error", err)
			return err
		}
		if s.process.Ended() || group != Steady && !s.owners[group].Wanted() {
			s.linker.release(made)
			return nil
		}
		s.links[key] = made
	}
	if group.Duty != Windowed {
		maps.Copy(s.Omissions, s.links[key].Omissions)
	}
	return nil
}

// Linked returns how many libraries have probes of a group.
func (s *Set) Linked(group *Group) (libraries int) {
	for key := range s.links {
		if key.group == group {
			libraries++
		}
	}
	return libraries
}

// OmissionsOf returns the functions that the present links of a group lack.
func (s *Set) OmissionsOf(group *Group) Omissions {
	omitted := make(Omissions)
	for key, a := range s.links {
		if key.group == group {
			maps.Copy(omitted, a.Omissions)
		}
	}
	return omitted
}

// Unlink removes the probes of some groups in the background. closing, unless it is nil, counts the links that have yet to go.
func (s *Set) Unlink(closing *atomic.Int32, groups ...*Group) {
	if closing == nil {
		closing = new(atomic.Int32)
	}
	for key, a := range s.links {
		if !slices.Contains(groups, key.group) {
			continue
		}
		delete(s.links, key)
		closing.Add(1)
		closeLinks := s.linker.closer(a)
		s.linker.Kernel.CloseLater(func() {
			closeLinks()
			closing.Add(-1)
		})
	}
}

// ClearInherited rids a fork of the breakpoints of a group that its parent had on.
// Under uprobe_multi they stay until some link on them is closed, so it makes one and closes it.
func (s *Set) ClearInherited(group *Group) {
	if !s.linker.Kernel.Multi {
		return
	}
	for _, lib := range s.Libraries {
		if request := s.request(lib, group); request.functions != nil {
			// If this fails, they go when the parent's probes do.
			if made, err := stall.Wait(s.process.Tasks, request.attach); err == nil {
				s.linker.release(made)
			}
		}
	}
}

// NoticeExpiry tells the owners which of their probes the watchdog has removed.
func (s *Set) NoticeExpiry() {
	for key, a := range s.links {
		if a.expired() {
			s.owners[key.group].Expired()
		}
	}
}

// MarkUsed adds the files that the set needs to those in use, for [Cache.CloseIdle].
func (s *Set) MarkUsed(used map[FileID]bool) {
	for _, lib := range s.Libraries {
		used[lib.ID] = true
	}
	for key := range s.links {
		used[key.file] = true
	}
}

// Close removes all probes in the background.
func (s *Set) Close() {
	s.linker.release(slices.Collect(maps.Values(s.links))...)
	clear(s.links)
	if s.steps != nil {
		s.linker.release(s.steps)
		s.steps = nil
	}
}

// LinkSteps probes the functions of a native program whose calls are its steps, unless that has been
// done. find returns their offsets in the program's file, and is called without the lock.
func (s *Set) LinkSteps(program *asuser.Mapped, space *AddressSpace, find func() []uint64) {
	if s.steps != nil {
		return
	}
	p, catalog := s.process, s.linker.Catalog
	request := s.linker.request(p.PID, &Library{file: program}, space.program(), Steady)
	steps, err := stall.Wait(p.Tasks, func() (_ *attachment, err error) {
		request.functions, err = catalog.stepFunctions(program, find())
		if err != nil {
			return nil, err
		}
		return request.attach()
	})
	switch {
	case err != nil && !tracee.Gone(err):
		p.Note("cannot probe the function of the steps: %v", err)
	case err != nil:
	case p.Ended():
		s.linker.release(steps)
	default:
		s.steps = steps
		maps.Copy(s.Omissions, steps.Omissions)
	}
}

func (c *Catalog) stepFunctions(program *asuser.Mapped, offsets []uint64) (functions []Function, err error) {
	// A pattern that matches more is not meant for this program.
	const most = 16
	if len(offsets) == 0 || len(offsets) > most {
		return nil, nil
	}
	file, err := elffile.New(program)
	if err != nil {
		return nil, err
	}
	target := c.mainTarget(bpf.KernelHookHOOK_STEP)
	for _, offset := range offsets {
		if symbol, ok := file.FunctionAt("", file.Address(elffile.Symbol{Offset: offset})); ok {
			functions = append(functions, Function{target, elfprobe.ReadFunction(file, symbol, target.Signature)})
		}
	}
	return functions, nil
}
