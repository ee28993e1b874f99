package holders

import (
	"slices"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/objects"
)

// A variable is a path of names alone that leads to a tensor. It can be read again
// in microseconds, without a walk, whatever tensor it has by then.
type variable struct {
	root objects.Object
	// code is that of the root, if the root is a running frame.
	code  uint64
	links []link
	cost  uint32

	holder *record.Holder
	role   record.Role
	// gradient is the holder of the tensor's .grad, if the tensor is a parameter.
	gradient *record.Holder
	// whole and wholeGradient are the same two, with their paths in full.
	whole, wholeGradient *record.Holder
}

// A link leads to an object of some type, by a name or a position.
type link struct {
	name       objects.Name
	kind       uint32
	isPosition bool
}

// A variableKey tells apart the same local in two calls.
type variableKey struct {
	root  uint64
	route uint32
}

// tensorOf returns the Python tensor that has a storage as its own or as its gradient's, or none.
func (g *graph) tensorOf(i index) (tensor index, isGradient bool) {
	for ; i != none && g.typeOf(i).Kind != objects.Tensor; i = g.nodes[i].parent {
		via := g.nodes[i].via
		if via != objects.Inside && via != objects.Gradient {
			return none, false
		}
		isGradient = isGradient || via == objects.Gradient
	}
	return i, isGradient
}

// variableAt returns the key of the variable that a tensor's path is, if it is one.
func (w *walk) variableAt(tensor index) (key variableKey, ok bool) {
	if tensor == none || w.nodes[tensor].flags&(inContainer|frozen) != 0 {
		return key, false
	}
	i := tensor
	for ; w.nodes[i].parent != none; i = w.nodes[i].parent {
		n := &w.nodes[i]
		// The names of a frame go with its code, which a link does not have.
		if kind := w.typeOf(i).Kind; !isNamed(n.via) || n.flags&repeat != 0 || kind == objects.Generator || kind == objects.Frame {
			return key, false
		}
	}
	kind := w.roots[w.nodes[i].name].kind
	return variableKey{w.nodes[i].address, w.nodes[tensor].route}, kind == globals || kind == call
}

func isNamed(via objects.Via) bool { return via <= objects.Position || hidden(via) }

// newVariable returns nil if the path has changed since the walk.
func (w *walk) newVariable(tensor index, role record.Role, names *namer) *variable {
	isParameter := w.typeOf(tensor).Traits&objects.Parameter != 0
	if isParameter {
		role = record.Parameter
	}
	h, ok := names.holderOf(tensor, role)
	if !ok {
		return nil
	}
	v := &variable{cost: w.nodes[tensor].cost, holder: w.intern(h), role: role}
	v.whole = names.wholePath(tensor, role, v.holder)
	if isParameter {
		h.Kind = record.ByGradient
		v.gradient = w.intern(h)
		if v.wholeGradient = v.gradient; v.whole != v.holder {
			v.wholeGradient = gradientOf(*v.whole)
		}
	}
	i := tensor
	for ; w.nodes[i].parent != none; i = w.nodes[i].parent {
		n := &w.nodes[i]
		v.links = append(v.links, link{n.name, n.kind, n.via == objects.Position})
	}
	slices.Reverse(v.links)
	if v.root = w.object(i); v.root.Type == nil {
		return nil
	}
	if r := w.roots[w.nodes[i].name]; r.kind == call {
		if _, name := w.heap.Frames.FunctionOf(v.root); name != r.name {
			return nil
		}
		v.code = w.heap.Frames.CodeIn(v.root)
	}
	return v
}

// A value is the memory that a variable has on a GPU. Either part may be zero.
type value struct{ own, gradient content }

// A content is the memory of one tensor. Its shape may be nil.
type content struct {
	data  objects.Data
	shape *record.Shape
}

// readVariables reads the present values of some variables.
func readVariables(runtime *objects.Runtime, variables []*variable) []value {
	r := variableReader{heap: runtime.Heap, running: make(map[uint64]uint64), links: make(map[uint64]map[link]objects.Object)}
	// A frame that has returned still shows its last values.
	if slices.ContainsFunc(variables, func(v *variable) bool { return v.code != 0 }) {
		for _, call := range slices.Concat(runtime.Stacks()...) {
			r.running[call.Frame.Address] = r.heap.Frames.CodeIn(call.Frame)
		}
	}
	r.heap.Forget()
	values := make([]value, len(variables))
	for i, v := range variables {
		if tensor := r.follow(v); tensor.Type != nil {
			values[i].own = r.contentOf(tensor)
			if v.gradient != nil {
				values[i].gradient = r.contentOf(r.part(r.part(tensor, objects.Inside), objects.Gradient))
			}
		}
	}
	return values
}

// A variableReader lists the references of each object once, for variables share most of their paths.
type variableReader struct {
	heap *objects.Heap
	// running has the code of each running frame.
	running map[uint64]uint64
	links   map[uint64]map[link]objects.Object
}

func (r *variableReader) follow(v *variable) objects.Object {
	if v.code != 0 && r.running[v.root.Address] != v.code {
		return objects.Object{}
	}
	o := r.heap.Again(v.root.Address, v.root.Type)
	for _, l := range v.links {
		if o.Type == nil {
			break
		}
		o = r.linksOf(o)[l]
	}
	return o
}

func (r *variableReader) linksOf(o objects.Object) map[link]objects.Object {
	links := r.links[o.Address]
	if links == nil {
		links = make(map[link]objects.Object)
		r.heap.References(o, func(ref objects.Reference) {
			if ref.Type != nil && !ref.Type.Leaf && isNamed(ref.Via) {
				links[link{ref.Name, ref.Type.Number, ref.Via == objects.Position}] = ref.Object
			}
		})
		r.links[o.Address] = links
	}
	return links
}

// part returns the C++ object that one of PyTorch's objects leads to in some way.
func (r *variableReader) part(o objects.Object, via objects.Via) (part objects.Object) {
	if o.Type != nil {
		r.heap.References(o, func(ref objects.Reference) {
			if ref.Via == via && ref.Type != nil && !ref.Type.Kind.IsPython() {
				part = ref.Object
			}
		})
	}
	return part
}

// contentOf returns the memory of a tensor, or zero unless that is on a GPU.
func (r *variableReader) contentOf(o objects.Object) (found content) {
	if o.Type != nil && o.Type.Kind == objects.Tensor {
		o = r.part(o, objects.Inside)
	}
	if storage := r.part(o, objects.Inside); storage.Type != nil && storage.Type.Kind == objects.StorageImpl {
		r.heap.Data(storage, func(data objects.Data) {
			if data.Pool.Layer == record.CUDATensor {
				found = content{data, r.heap.Shape(o.Address, data.Address)}
			}
		})
	}
	return found
}
