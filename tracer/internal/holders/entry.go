package holders

import "github.com/memphase/memphase/tracer/internal/objects"

// One pointer leads from a tensor into the autograd graph, and decides about all
// that the graph holds. A cached page can show a new tensor with the pointer of an
// old one. So each such entry is read a second time: at once behind a variable,
// which the next step replaces, and behind a container when the graph's turn has come.

// checkedAtOnce bounds the entries of a walk that take reads of their own.
const checkedAtOnce = 256

// An entryChecker reads the entries a second time, for one walk.
type entryChecker struct {
	graph *graph
	// checked counts the entries that were checked at once.
	checked int
	// storages counts the calls of checkStorage that have read anew.
	storages int
	// cacheDropped is set once the pages that led to the deferred entries have been forgotten.
	cacheDropped bool
}

// checkFound checks an entry that has just been found, or else flags it for checkDeferred and returns true.
func (c *entryChecker) checkFound(n *node) bool {
	if n.flags&(inContainer|garbage) != 0 || c.checked == checkedAtOnce {
		n.flags |= unchecked
		return true
	}
	c.checked++
	c.graph.heap.Forget()
	return c.stillReached(n, true)
}

// checkStorage reports whether a variable still leads to a storage. A cached page can show the
// variable with a tensor that has died, and whose place another has taken in the same way at each step.
func (c *entryChecker) checkStorage(n *node) bool {
	if n.flags&(inContainer|frozen) != 0 || c.storages == checkedAtOnce {
		return true
	}
	c.storages++
	c.graph.heap.Forget()
	return c.stillReached(n, true)
}

// checkDeferred checks a flagged entry as it is expanded.
func (c *entryChecker) checkDeferred(n *node) bool {
	if !c.cacheDropped {
		c.graph.heap.Forget()
		c.cacheDropped = true
	}
	return c.stillReached(n, false)
}

// stillReached reads the references to a node again, from its tensor on, or from the variable that has the tensor.
func (c *entryChecker) stillReached(n *node, fromVariable bool) bool {
	const manyVariables = 4096
	if n.parent == none {
		return true
	}
	parent, o := &c.graph.nodes[n.parent], c.graph.object(n.parent)
	if o.Type == nil {
		return false
	}
	found := o.Type.Kind.IsContainer() && c.graph.heap.Length(o) > manyVariables
	if !found {
		c.graph.heap.References(o, func(r objects.Reference) {
			same := r.Name == n.name || n.via > objects.Position
			if r.Type != nil && r.Type.Kind == objects.GraphNode {
				same = objects.Name(r.Count) == n.name
			}
			found = found || same && r.Address == n.address && r.Type != nil && r.Type.Number == n.kind
		})
	}
	inTensor := o.Type.Kind == objects.TensorImpl || fromVariable && o.Type.Kind.WrapsTorch()
	return found && (!inTensor || c.stillReached(parent, fromVariable))
}
