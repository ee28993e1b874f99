package holders

import "github.com/memphase/memphase/tracer/internal/objects"

// One pointer leads from a tensor into the autograd graph, and decides about all
// that the graph holds. A cached page can show a new tensor with the pointer of an
// old one. So each such entry is read a second time: at once behind a variable,
// which the next step replaces, and behind a container when the graph's turn has come.

// checkedAtOnce bounds the entries of a walk that take reads of their own.
const checkedAtOnce = 256

// admitsEntry is called as an entry is found.
func (w *walk) admitsEntry(n *node) bool {
	if n.flags&(inContainer|garbage) != 0 || w.entriesChecked == checkedAtOnce {
		n.flags |= unchecked
		return true
	}
	w.entriesChecked++
	w.heap.Forget()
	return w.stillReached(n, true)
}

// checkEntry is called as one is expanded, when all pages that led to it have been forgotten.
func (w *walk) checkEntry(n *node) bool {
	if !w.forgotForGraph {
		w.heap.Forget()
		w.forgotForGraph = true
	}
	return w.stillReached(n, false)
}

// stillReached reads the references to a node again, from its tensor on, or from the variable that has that.
func (w *walk) stillReached(n *node, fromVariable bool) bool {
	const manyVariables = 4096
	if n.parent == none {
		return true
	}
	parent, o := &w.nodes[n.parent], w.object(n.parent)
	if o.Type == nil {
		return false
	}
	found := o.Type.Kind.IsContainer() && w.heap.Length(o) > manyVariables
	if !found {
		w.heap.References(o, func(r objects.Reference) {
			same := r.Name == n.name || n.via > objects.Position
			if r.Type != nil && r.Type.Kind == objects.GraphNode {
				same = objects.Name(r.Count) == n.name
			}
			found = found || same && r.Address == n.address && r.Type != nil && r.Type.Number == n.kind
		})
	}
	inTensor := o.Type.Kind == objects.TensorImpl || fromVariable && o.Type.Kind.WrapsTorch()
	return found && (!inTensor || w.stillReached(parent, fromVariable))
}
