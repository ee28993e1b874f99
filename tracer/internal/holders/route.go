package holders

import (
	"strings"

	"github.com/memphase/memphase/tracer/internal/objects"
)

// The cheapest path is the one that is reported, so these say what reads best, and
// which references are likely to last.
var costs = [...]uint32{
	objects.Attribute: 1, objects.Field: 1, objects.Local: 1, objects.Entry: 1, objects.Position: 1, objects.Element: 1, objects.Gradient: 1,
	objects.Closure: 2, objects.Key: 4, objects.Guess: 6, objects.Graph: 1,
}

const (
	dunderCost = 3
	// A deque with a maxlen is not what makes memory grow.
	boundedCost = 6
	// A container of more than bulk entries waits, so that it cannot use up the time.
	bulk, bulkCost = 100_000, 40
	// The graph is to blame only for what nothing else holds.
	graphCost = 1000

	maxDepth = 40
)

// reach returns the node that a reference would make.
func (g *graph) reach(from index, r objects.Reference) node {
	parent := &g.nodes[from]
	n := node{
		address: r.Address, name: r.Name, parent: from, route: parent.route, cost: parent.cost + costs[r.Via],
		kind: r.Type.Number, flags: parent.flags & (frozen | inContainer), via: r.Via, depth: parent.depth,
	}
	switch {
	case parent.flags&registry != 0:
		// However deep a parameter lies, its model is the best name for it.
		n.cost = parent.cost
	case r.Via == objects.Field:
		if name := g.heap.Text(r.Name); name == "__globals__" {
			n.flags, n.cost = n.flags|namespace, n.cost+dunderCost
		} else if strings.HasPrefix(name, "__") {
			n.cost += dunderCost
		} else if name == "f_back" {
			n.cost += libraryCall
		}
	case r.Via == objects.Attribute && parent.flags&ofTorchModule != 0 && r.Type.Kind == objects.Dict:
		if name := g.heap.Text(r.Name); name == "_modules" || name == "_parameters" || name == "_buffers" {
			n.via, n.cost, n.flags = objects.Inside, parent.cost, n.flags|namespace|registry
		}
	case r.Via == objects.Element:
		n.flags |= inContainer
	case r.Via == objects.Namespace:
		n.flags |= namespace | parent.flags&ofTorchModule
	}
	if r.Type.Traits&objects.TorchModule != 0 {
		n.flags |= ofTorchModule
	}
	if r.Type.Kind == objects.GraphNode {
		n.name = objects.Name(r.Count)
	}

	switch {
	case r.Via == objects.Graph && n.flags&inGraph == 0:
		if n.flags&frozen == 0 {
			n.route = mix(n.route, uint64(objects.Graph))
		}
		n.flags, n.cost = n.flags|inGraph, n.cost+graphCost
	case n.flags&frozen != 0 || hidden(n.via):
	case n.depth == maxDepth:
		n.flags, n.route = n.flags|tooDeep, mix(n.route, maxDepth)
	case g.repeats(&n):
		n.flags |= repeat
	default:
		n.route, n.depth = mix(n.route, g.linkHash(&n)), n.depth+1
	}
	return n
}

// hidden reports whether a way adds nothing to a path.
func hidden(via objects.Via) bool { return via == objects.Namespace || via == objects.Inside }

// linkHash takes in all that the name of a link can depend on. A path may start anew at a class, or at a function.
func (g *graph) linkHash(n *node) uint64 {
	var name, to uint64
	switch {
	case n.via <= objects.Entry:
		name = g.heap.Hash(n.name)
	case n.via == objects.Position:
		name = uint64(n.name)
	}
	switch t := g.heap.Numbered(n.kind); {
	case t.Kind == objects.Generator || t.Kind == objects.Frame:
		to = g.heap.Frames.CodeIn(objects.Object{Address: n.address, Type: t})
	case t.Module != "" && t.Kind == objects.Plain || n.via == objects.Guess:
		to = uint64(n.kind)
	}
	return (name*31+to)<<4 + uint64(n.via)
}

func (g *graph) repeats(n *node) bool {
	owner := &g.nodes[n.parent]
	if owner.via == objects.Namespace && owner.parent != none {
		owner = &g.nodes[owner.parent]
	}
	return owner.kind == n.kind && owner.parent != none && owner.via == n.via && n.via != objects.Element && g.linkHash(owner) == g.linkHash(n)
}

func mix(route uint32, value uint64) uint32 {
	value = (value ^ uint64(route)<<32 ^ uint64(route)) * 0x9e3779b97f4a7c15
	return uint32((value ^ value>>29) * 0xbf58476d1ce4e5b9 >> 32)
}
