package objects

// A nodeLayout holds the offsets in the autograd graph. They depend on the kind of
// smart pointer that holds its nodes together.
type nodeLayout struct {
	// In a node.
	sequence, edges uint64
	edgeSize        uint64
	// In a saved tensor.
	flags, hooks, savedSize uint64
}

var (
	sharedNodes    = nodeLayout{sequence: 24, edges: 96, edgeSize: 24, flags: 48, hooks: 56, savedSize: 104}
	intrusiveNodes = nodeLayout{sequence: 16, edges: 88, edgeSize: 16, flags: 40, hooks: 48, savedSize: 80}
)

const vectorSize = 24

// vector visits the items of a std::vector, if one with items of that size is at an address.
func (l *lister) vector(address, size uint64, visit func(item uint64)) {
	const most = 1 << 16
	begin, end, capacity := l.word(address), l.word(address+8), l.word(address+16)
	if begin < end && end <= capacity && (end-begin)%size == 0 && (capacity-begin)%size == 0 && (end-begin)/size <= most {
		l.each(begin, 0, (end-begin)/size, size, func(_, item uint64) { visit(item) })
	}
}

// node follows a node's edges. Each operator has a class of its own, so what it has saved is searched for.
func (l *lister) node(node uint64) {
	layout := l.classes.of(node).nodes
	if layout == nil {
		return
	}
	l.edges(node, layout)

	start := node + layout.edges + vectorSize
	end := l.endOfNode(node, start)
	if l.classes.of(node).accumulator {
		l.leafOf(node, start, end)
		return
	}
	l.savedLists(start, end-start, layout)
	for at := start; at < end; at += 8 {
		if at+layout.savedSize <= end && l.saved(at, layout) {
			at += layout.savedSize - 8
		} else if o := l.At(l.word(at) &^ 1); o.Type != nil && o.Type.Kind == Context && l.pointsAt(o.Address, o.Type.size, node) {
			l.visit(Reference{Object: o, Via: Graph})
		}
	}
}

func (l *lister) edges(node uint64, layout *nodeLayout) {
	l.vector(node+layout.edges, layout.edgeSize, func(edge uint64) { l.native(l.word(edge), GraphNode, Graph) })
}

// Edges visits the nodes that a node of the graph passes gradients to.
func (h *Heap) Edges(node Object, visit func(next Object)) {
	if layout := h.classes.of(node.Address).nodes; layout != nil {
		l := lister{Heap: h, visit: func(r Reference) { visit(r.Object) }}
		l.edges(node.Address, layout)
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

// leafOf finds the tensor whose gradient a node accumulates, which knows its node.
func (l *lister) leafOf(node, start, end uint64) {
	const autogradHead = 80
	for at := start; at < end; at += 8 {
		if leaf := l.word(at); l.classes.of(leaf).kind == TensorImpl && l.pointsAt(l.word(leaf+tensorAutograd), autogradHead, node) {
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

func (l *lister) savedLists(start, size uint64, layouts ...*nodeLayout) {
	for at := start; at+vectorSize <= start+size; at += 8 {
		// The end of one vector and the start of the next can pass for a third, which spans other nodes' memory.
		first := l.word(at)
		if class := l.classes.of(l.word(first)); class.kind != TensorImpl && !class.nullType || l.word(first+8) != 0 || l.word(first+16) != 0 {
			continue
		}
		for _, layout := range layouts {
			l.vector(at, layout.savedSize, func(item uint64) { l.saved(item, layout) })
		}
	}
}

// saved reports whether a SavedVariable is at an address. A stale pointer in a
// node's padding lacks the flags.
func (l *lister) saved(address uint64, layout *nodeLayout) bool {
	// Of five booleans, the first is false once anything has been saved. Without
	// hooks, the third or the last says how.
	const all, possible, how = 0xff_ff_ff_ff_ff, 0x01_01_01_01_00, 0x01_00_01_00_00
	data := l.word(address)
	if data == 0 || l.word(address+8) != 0 || l.word(address+16) != 0 {
		return false
	}
	flags, hooks := l.word(address+layout.flags)&all, l.word(address+layout.hooks)
	if flags&^possible != 0 {
		return false
	}
	if l.classes.of(data).nullType && l.classes.of(hooks).hooks {
		// The two hooks, and what the first has returned.
		for at := hooks + 8; at <= hooks+24; at += 8 {
			if o := l.At(l.word(at)); o.Type != nil {
				l.visit(Reference{Object: o, Via: Graph})
			}
		}
		return true
	}
	return hooks == 0 && flags&how != 0 && l.native(data, TensorImpl, Graph)
}
