// Package probe finds functions in the libraries that a process has mapped, and keeps uprobes on them.
//
// Other packages say which functions they want as [Symbols]. A [Cache] reads each file once for all
// processes, and a [Set] holds the probes of one process.
package probe

import (
	"cmp"
	"slices"

	"github.com/memphase/memphase/internal/elffile"
	"github.com/memphase/memphase/internal/elfprobe"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/bpf"
)

// A Target is a function worth probing.
type Target struct {
	// Symbol is a name, or a prefix and *. It is empty for a function that is found in another way.
	Symbol string
	// Title, if set, is how people know a symbol that is mangled, or that has none.
	Title string
	// LocalTo, if set, names the library that has the symbol but does not export it.
	LocalTo string
	// Hook tells the kernel side what to do with a call.
	Hook bpf.KernelHook
	// Tag is for the target's owner, who gets it back from an event's cookie with [TagOf].
	Tag uint8
	elfprobe.Signature

	// Resource, if set, is what the function begins or ends. Unless every function that ends a resource
	// can be probed, none that begins it is. Among a catalog's targets, those that end it must come first.
	Resource     *Resource
	Begins, Ends bool
	// Essential is set if the resource's layer is not seen at all without this function.
	Essential bool
	// Reaches, if set, is the symbol of a target that sees this one's calls, in a library where this one is too short to probe.
	Reaches string
	// Wrapper is set if the function always goes on to call another target, so that no call is lost without its probe.
	Wrapper bool
	// MultiOnly leaves the function out where perf uprobes are used, each of which takes a tenth of a second to close.
	MultiOnly bool

	// index is the target's place in its catalog. main is set if no earlier target there has its hook.
	index int
	main  bool
}

// Args has the size of each argument that a hook reads, and zero for the others.
type Args = [elfprobe.MaxArgs]uint8

// A Resource is something that some functions begin and others end, such as a block of memory or a range.
type Resource struct {
	// Layer, if set, is seen through the resource's functions.
	Layer record.Layer
	// Group is that of the functions' probes. Nil stands for [Steady].
	Group *Group
}

// A Group is some probes that are attached and removed together.
type Group struct {
	Name string
	Duty Duty
	// Category is where the kernel sums up the cost of the probes, unless they are always on.
	Category bpf.KernelCost
}

// A Duty says for how much of the time a group's probes are on.
type Duty int

const (
	// AlwaysOn is for cheap probes.
	AlwaysOn Duty = iota
	// Budgeted is for hot probes that are on unless they cost more than the budget.
	Budgeted
	// Windowed is for probes so hot that they are only ever on for a short time.
	Windowed
)

// Steady is the group of the probes that stay for as long as the process does.
var Steady = &Group{Name: "steady"}

// Wrappers is the group of the targets that are a Wrapper, and begin or end a resource.
var Wrappers = &Group{Name: "wrappers"}

// Name returns how messages refer to the function.
func (t *Target) Name() string { return cmp.Or(t.Title, t.Symbol) }

func (t *Target) layer() record.Layer {
	if t.Resource == nil {
		return ""
	}
	return t.Resource.Layer
}

func (t *Target) group() *Group {
	switch {
	case t.Resource == nil:
		return Steady
	case t.Wrapper:
		return Wrappers
	}
	return cmp.Or(t.Resource.Group, Steady)
}

// find returns the target's function in the file of a library, or nil.
func (t *Target) find(file *elffile.File, library string) *elfprobe.Function {
	signature, lookUp := t.Signature, file.Match
	if t.LocalTo != "" && t.LocalTo == Stem(library) {
		signature.Hidden, lookUp = true, file.FindLocal
	}
	if symbol, ok := lookUp(t.Symbol); ok && t.Symbol != "" {
		return elfprobe.ReadFunction(file, symbol, signature)
	}
	return nil
}

// Symbols are the functions that one part of the tracer wants probed.
type Symbols struct {
	// Libraries are the stems of the files to search. The program and the libraries that have a [Role] are always searched.
	Libraries []string
	Targets   []Target
	// Variables are exported ones, whose places a [Library] is to note.
	Variables []string
}

// A Catalog has all the targets. Their probes are attached in its order.
type Catalog struct {
	libraries []string
	targets   []*Target
	variables []string
}

// NewCatalog joins the symbols of some parts.
func NewCatalog(parts ...Symbols) *Catalog {
	c := new(Catalog)
	for _, part := range parts {
		c.libraries = append(c.libraries, part.Libraries...)
		c.variables = append(c.variables, part.Variables...)
		for _, t := range part.Targets {
			t.index, t.main = len(c.targets), c.mainTarget(t.Hook) == nil
			c.targets = append(c.targets, &t)
		}
	}
	return c
}

// mainTarget returns the first target that has a hook, or nil.
func (c *Catalog) mainTarget(hook bpf.KernelHook) *Target {
	if i := slices.IndexFunc(c.targets, func(t *Target) bool { return t.Hook == hook }); i >= 0 {
		return c.targets[i]
	}
	return nil
}

// Searches reports whether a library of some name may hold targets or an interpreter.
func (c *Catalog) Searches(name string) bool {
	return RoleOf(name) != AnyCode || slices.Contains(c.libraries, Stem(name))
}
