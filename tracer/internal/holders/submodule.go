package holders

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/objects"
)

// A moduleFinder says in which of a model's modules the nodes of an autograd graph were made.
//
// A node does not know its module. But nodes are numbered in the order of the forward pass, and some use parameters, whose
// modules are known. Any other node ran within the innermost module that has both the parameter used last and the one used next.
type moduleFinder struct {
	*namer
	// uses has the sorted uses of parameters behind each entry to the graph.
	uses  map[index][]parameterUse
	names map[index]string
	// budget is how many more nodes may be read.
	budget int
	// took sums up the time of all the finders of a search.
	took *time.Duration
}

// A parameterUse is a node that takes parameters.
type parameterUse struct {
	sequence uint32
	// modules have them all, outermost first. It is empty if one is used twice, as a tied weight is, whose path may be the other use's.
	modules []index
}

func (a *attempt) newModuleFinder(names *namer) *moduleFinder {
	const mostNodes = 1 << 15
	return &moduleFinder{names, make(map[index][]parameterUse), make(map[index]string), mostNodes, &a.modulesTook}
}

// moduleOf returns the path of the module that has saved a storage for the backward pass, or "".
func (f *moduleFinder) moduleOf(storage index) string {
	saver, entry := none, none
	for i := storage; i != none && f.nodes[i].flags&inGraph != 0; i = f.nodes[i].parent {
		if f.typeOf(i).Kind != objects.GraphNode {
			continue
		}
		if entry = i; saver == none {
			saver = i
		}
	}
	if saver == none {
		return ""
	}
	uses, known := f.uses[entry]
	if !known {
		start := time.Now()
		uses = f.usesBehind(entry)
		f.uses[entry], *f.took = uses, *f.took+time.Since(start)
	}
	var modules []index
	switch i, isUse := slices.BinarySearchFunc(uses, uint32(f.nodes[saver].name), func(u parameterUse, n uint32) int { return cmp.Compare(u.sequence, n) }); {
	case isUse:
		modules = uses[i].modules
	case 0 < i && i < len(uses):
		modules = commonStart(uses[i-1].modules, uses[i].modules)
	}
	if len(modules) == 0 {
		return ""
	}
	return f.nameOf(modules[len(modules)-1])
}

func commonStart(a, b []index) []index {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return a[:n]
}

func (f *moduleFinder) nameOf(module index) string {
	if _, ok := f.names[module]; !ok {
		f.names[module] = ""
		if h, ok := f.holderOf(module, record.OtherRole); ok && h.Kind == record.ByReference {
			f.names[module] = h.Expression()
		}
	}
	return f.names[module]
}

// usesBehind reads the graph behind an entry. It returns nil if that is too large, or has not lasted.
func (f *moduleFinder) usesBehind(entry index) (uses []parameterUse) {
	// A node's edges do not change, and keep the nodes behind it alive.
	lasts := func() bool {
		f.heap.Forget()
		o := f.object(entry)
		return o.Type != nil && objects.Name(o.Count) == f.nodes[entry].name
	}
	// Those fresh reads cost as much as some nodes.
	const entryCost = 32
	if f.budget -= entryCost; f.budget <= 0 || !lasts() {
		return nil
	}
	taken, users := make(map[uint32][]index), make(map[index]int)
	seen := make(map[uint64]bool)
	for todo := []objects.Object{f.object(entry)}; len(todo) > 0; f.budget-- {
		if f.budget <= 0 {
			return nil
		}
		node := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		f.heap.Edges(node, func(next objects.Object) {
			if parameter := f.parameterBehind(next); parameter != none {
				taken[node.Count] = append(taken[node.Count], parameter)
				users[parameter]++
			} else if !seen[next.Address] {
				seen[next.Address], todo = true, append(todo, next)
			}
		})
	}
	if !lasts() {
		return nil
	}
	for sequence, parameters := range taken {
		modules := f.modulesAbove(parameters[0])
		for _, parameter := range parameters {
			if modules = commonStart(modules, f.modulesAbove(parameter)); users[parameter] > 1 {
				modules = nil
			}
		}
		uses = append(uses, parameterUse{sequence, modules})
	}
	slices.SortFunc(uses, func(a, b parameterUse) int { return cmp.Compare(a.sequence, b.sequence) })
	return uses
}

// parameterBehind returns the TensorImpl of the parameter that a node stands for, or none. A linear layer transposes its weight, and autocast casts it.
func (f *moduleFinder) parameterBehind(node objects.Object) index {
	const mostBetween = 2
	for range mostBetween {
		if name := f.heap.Operator(node.Address); strings.HasPrefix(name, "TBackward") || strings.HasPrefix(name, "ToCopyBackward") {
			f.heap.Edges(node, func(next objects.Object) { node = next })
		}
	}
	leaf := f.heap.Leaf(node)
	if leaf == 0 {
		return none
	}
	if i := f.find(leaf); i != none && f.nodes[i].parent != none && f.typeOf(f.nodes[i].parent).Traits&objects.Parameter != 0 && f.modulesAbove(i) != nil {
		return i
	}
	return none
}

// modulesAbove returns the modules on the path to a node, outermost first.
func (f *moduleFinder) modulesAbove(i index) (modules []index) {
	for ; i != none; i = f.nodes[i].parent {
		if f.typeOf(i).Traits&objects.TorchModule != 0 {
			modules = append(modules, i)
		}
	}
	slices.Reverse(modules)
	return modules
}
