package objects

// A node's fields follow what its smart pointer needs: a weak pointer to itself, or in later releases two counts.
const afterWeakPointer, afterCounts = 24, 16

const vectorSize = 24

// vectorAt returns the bounds of a std::vector's items and of its room, if one that is not empty is at an address.
func (h *Heap) vectorAt(address uint64) (begin, size, room uint64, ok bool) {
	const most = 1 << 23
	begin, end, capacity := h.word(address), h.word(address+8), h.word(address+16)
	ok = begin < end && end <= capacity && (begin|end|capacity)%8 == 0 && end-begin <= most && h.holds(begin, capacity-begin, 1)
	return begin, end - begin, capacity - begin, ok
}

// edgesOf returns the address of a node's edges, which are its first vector. Before them are some
// numbers, and a mutex whose size depends on the machine. If there are none, it returns the usual place.
func (h *Heap) edgesOf(node uint64) uint64 {
	const nearest, usual, furthest = 56, 72, 88
	first := node + h.classes.of(node).sequence
	for at := first + nearest; at <= first+furthest; at += 8 {
		if _, _, _, ok := h.vectorAt(at); ok {
			return at
		}
	}
	return first + usual
}

// node follows a node's edges. Each operator has a class of its own, so what it has saved is searched for.
func (l *lister) node(node uint64) {
	class := l.classes.of(node)
	if class.kind != GraphNode {
		return
	}
	edges := l.edgesOf(node)
	l.edges(edges)

	start := edges + vectorSize
	if class.accumulator {
		l.leafOf(node, start)
		return
	}
	end := l.endOfNode(node, start)
	l.savedLists(start, end-start)
	for at := start; at < end; at += 8 {
		if size := l.savedWithin(at, end); size > 0 {
			at += size - 8
		} else if class.operator != "" && l.classes.of(l.word(at)).kind == TensorImpl {
			l.recognition.note(savedPart, false)
		} else if o := l.At(l.word(at) &^ 1); o.Type != nil && o.Type.Kind == Context && l.pointsAt(o.Address, o.Type.size, node) {
			l.visit(Reference{Object: o, Via: Graph})
		}
	}
}

// edges visits the nodes in a vector of edges. Nothing else in an edge is a pointer to a node.
func (l *lister) edges(vector uint64) {
	if begin, size, _, ok := l.vectorAt(vector); ok {
		l.each(begin, 0, size/8, 8, func(_, at uint64) { l.native(l.word(at), GraphNode, Graph) })
	}
}

// Edges visits the nodes that a node of the graph passes gradients to.
func (h *Heap) Edges(node Object, visit func(next Object)) {
	if h.classes.of(node.Address).kind == GraphNode {
		l := lister{Heap: h, visit: func(r Reference) { visit(r.Object) }}
		l.edges(h.edgesOf(node.Address))
	}
}

// Leaf returns the address of the TensorImpl whose gradient a node accumulates, or zero if it is another kind of node.
func (h *Heap) Leaf(node Object) (leaf uint64) {
	if h.classes.of(node.Address).accumulator {
		l := lister{Heap: h, visit: func(r Reference) { leaf = r.Address }}
		l.node(node.Address)
	}
	return leaf
}

// endOfNode goes by glibc's header. Other allocators put blocks of one size side by side.
func (l *lister) endOfNode(node, from uint64) uint64 {
	const least, most = 256, 2048
	if size := l.word(node-8) &^ 7; least <= size && size <= most && size%16 == 0 {
		return node + size - 8
	}
	for from < node+most/2 && l.classes.of(from).kind != GraphNode {
		from += 8
	}
	return from
}

// leafOf finds the tensor whose gradient a node accumulates, which knows its node. So it needs no endOfNode,
// which for a node without a header of its own can stop early, at what an earlier node has left in its padding.
func (l *lister) leafOf(node, start uint64) {
	const autogradHead, mostSize = 80, 1024
	for at := start; at < node+mostSize; at += 8 {
		leaf := l.word(at)
		if l.classes.of(leaf).kind != TensorImpl {
			continue
		}
		if _, autograd := l.partsOf(leaf); l.pointsAt(autograd, autogradHead, node) {
			l.native(leaf, TensorImpl, Graph)
			return
		}
	}
}

func (l *lister) pointsAt(object, size, target uint64) bool {
	for at := object; at < object+size; at += 8 {
		if l.word(at) == target {
			return true
		}
	}
	return false
}

// A SavedVariable begins with its tensor and two null words. Its flags come at one of these offsets, and then its hooks.
const nearestFlags, furthestFlags = 32, 64

// The bounds of its size.
const leastSaved, mostSaved = 64, 160

// beginsSaved reports whether a SavedVariable may be at an address.
func (h *Heap) beginsSaved(address uint64) bool {
	if h.word(address+8) != 0 || h.word(address+16) != 0 {
		return false
	}
	class := h.classes.of(h.word(address))
	return class.kind == TensorImpl || class.nullType
}

// savedLists finds the vectors of SavedVariables in a part of an object.
func (l *lister) savedLists(start, size uint64) {
	for at := start; at+vectorSize <= start+size; at += 8 {
		begin, used, room, ok := l.vectorAt(at)
		if !ok || !l.beginsSaved(begin) {
			continue
		}
		// The end of one vector and the start of the next can pass for a third, which spans other nodes' memory.
		for stride := uint64(leastSaved); stride <= mostSaved; stride += 8 {
			if used%stride == 0 && room%stride == 0 && l.allBeginSaved(begin, used, stride) {
				l.each(begin, 0, used/stride, stride, func(_, item uint64) { l.savedWithin(item, item+stride) })
				break
			}
		}
	}
}

func (h *Heap) allBeginSaved(begin, size, stride uint64) bool {
	for at := begin; at < begin+size; at += stride {
		if !h.beginsSaved(at) {
			return false
		}
	}
	return true
}

// savedWithin visits what a SavedVariable keeps, if one is at an address and ends by another. It returns its
// size as far as its hooks, or else zero. A stale pointer in a node's padding lacks the flags.
func (l *lister) savedWithin(address, end uint64) (size uint64) {
	// Of five booleans, the first is false once anything has been saved. Without
	// hooks, the third or the last says how.
	const all, possible, how = 0xff_ff_ff_ff_ff, 0x01_01_01_01_00, 0x01_00_01_00_00
	if !l.beginsSaved(address) {
		return 0
	}
	data := l.word(address)
	for at := address + nearestFlags; at <= address+furthestFlags && at+16 <= end; at += 8 {
		switch flags, hooks := l.word(at)&all, l.word(at+8); {
		case flags&^possible != 0:
			continue
		case l.classes.of(data).nullType && l.classes.of(hooks).hooks:
			l.packed(hooks)
		// A backward pass leaves the flags, and the null tensor in place of what was saved.
		case hooks != 0 || flags&how == 0 || !l.classes.of(data).nullType && !l.native(data, TensorImpl, Graph):
			continue
		}
		l.recognition.note(savedPart, true)
		return at + 16 - address
	}
	return 0
}

// packed visits the two hooks of a saved tensor, and what the first has returned.
func (l *lister) packed(hooks uint64) {
	for at := hooks + 8; at <= hooks+24; at += 8 {
		if o := l.At(l.word(at)); o.Type != nil {
			l.visit(Reference{Object: o, Via: Graph})
		}
	}
}
