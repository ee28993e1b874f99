package probe

import (
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/internal/elfprobe"
	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/kernel"
)

// A codeMap has the executable mappings of one library in one process.
type codeMap []proc.Mapping

// at returns the mapping that holds an offset of the file, or nil.
func (c codeMap) at(offset uint64) *proc.Mapping {
	for i, m := range c {
		if offset-m.Offset < m.Size() {
			return &c[i]
		}
	}
	return nil
}

// loadedCode reads a process's copy of a library's code, by offset in the file.
type loadedCode struct {
	codeMap
	memory io.ReaderAt
}

func (c loadedCode) ReadAt(data []byte, offset int64) (int, error) {
	m := c.at(uint64(offset))
	if m == nil {
		return 0, io.EOF
	}
	return c.memory.ReadAt(data, int64(m.Start)+offset-int64(m.Offset))
}

// A Probe is a target, placed in one process.
type Probe struct {
	Target *Target
	elfprobe.Placement
}

// isSet reports whether the process's code has all the probe's breakpoints.
func (p Probe) isSet(code loadedCode) bool {
	return !slices.ContainsFunc(p.Sites(), func(s elfprobe.Site) bool { return !elfprobe.HasBreakpoint(code, s) })
}

// A Plan says which of some functions of a library get probes in one process.
type Plan struct {
	Probes []Probe
	// Omissions has the reason for each target that the library has, and that gets no probe.
	Omissions Omissions
}

var (
	errWritable    = errors.New("the kernel sets no breakpoint in its code, as happens where another library has left the code writable")
	errLacksEnding = errors.New("the function that undoes it cannot be probed")
)

// newPlan places functions in the code that a process has. known has the targets that cannot be probed whatever their code.
func newPlan(functions []Function, code loadedCode, pid int, known Omissions) Plan {
	p := Plan{Omissions: make(Omissions)}
	var placed []Probe
	endless := make(map[*Resource]bool)
	for _, f := range functions {
		t := f.Target
		placement, err := f.Place(code)
		switch {
		case known[t] != nil:
			err = known[t]
		case slices.ContainsFunc(placement.Exits, func(e elfprobe.Exit) bool { return e.TailCall }) && !kernel.ReturnProbesSafe(pid):
			err = errors.New(kernel.SeccompHazard())
		}
		if err != nil {
			p.Omissions[t] = err
			endless[t.Resource] = endless[t.Resource] || t.Ends
		} else {
			placed = append(placed, Probe{t, placement})
		}
	}

	for _, next := range placed {
		// A function can have several names, or jump to another at once.
		sameFunction := func(earlier Probe) bool { return earlier.Entries[0].Offset == next.Entries[0].Offset }
		switch t := next.Target; {
		// What is seen to begin, and could not be seen to end, would pass for a leak.
		case endless[t.Resource] && t.Begins:
			p.Omissions[t] = errLacksEnding
		case !slices.ContainsFunc(p.Probes, sameFunction):
			p.Probes = append(p.Probes, next)
		}
	}
	maps.DeleteFunc(p.Omissions, func(omitted *Target, _ error) bool {
		return omitted.Reaches != "" && slices.ContainsFunc(p.Probes, func(other Probe) bool { return other.Target.Symbol == omitted.Reaches })
	})
	return p
}

// Plans returns the probes that each library would get in a process, whose memory is given. It attaches nothing.
func (s *AddressSpace) Plans(pid int, memory io.ReaderAt) map[*Library]Plan {
	plans := make(map[*Library]Plan)
	for lib, mappings := range s.codeMaps {
		isWritable := func(site elfprobe.Site) bool {
			m := mappings.at(site.Offset)
			return m != nil && m.Perms.Write
		}
		code, writable := loadedCode{mappings, lib.file.Through(memory)}, make(Omissions)
		for _, p := range newPlan(lib.Functions, code, pid, nil).Probes {
			if slices.ContainsFunc(p.Sites(), isWritable) {
				writable[p.Target] = errWritable
			}
		}
		plans[lib] = newPlan(lib.Functions, code, pid, writable)
	}
	return plans
}

// Remark returns what is unusual about a plan's probes in the group of a hook, to follow the library's name.
func (c *Catalog) Remark(plan Plan, hook bpf.KernelHook) (remark string) {
	target := c.mainTarget(hook)
	group, hooked := target.group(), 0
	for _, p := range plan.Probes {
		if other := p.Target.group(); p.Hooked && (other == group || other == Wrappers && group == Steady) {
			hooked++
		}
		if p.Target == target && group != Steady && !p.Entries[0].Emulated {
			remark = ", on an instruction that is slow to probe"
		}
	}
	if hooked > 0 {
		remark += ", past another library's hooks on " + english.Plural(hooked, "function", "")
	}
	return remark
}
