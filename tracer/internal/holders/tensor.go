package holders

import (
	"slices"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/objects"
)

// A form is what PyTorch's own objects say of a tensor. Either part may be unknown.
type form struct {
	shape   *record.Shape
	savedBy string
}

// A description is a tensor's form, its holder with the path in full, and the module that has saved it, if any.
type description struct {
	path *record.Holder
	form
	module string
}

func (d description) tensor(role record.Role) record.Tensor {
	t := record.Tensor{Holder: *d.path, Role: role, SavedBy: d.savedBy, Module: d.module}
	if d.shape != nil {
		t.Shape = *d.shape
	}
	return t
}

// formOf reads the tensor through which a storage was reached.
func (g *graph) formOf(storage index, data objects.Data) (f form) {
	tensor := g.nodes[storage].parent
	if tensor == none || g.typeOf(tensor).Kind != objects.TensorImpl {
		return f
	}
	f.shape = g.heap.Shape(g.nodes[tensor].address, data.Address)
	// The job may have made another node in its place.
	if node := g.nodes[tensor].parent; node != none && g.typeOf(node).Kind == objects.GraphNode {
		if o := g.object(node); o.Type != nil && objects.Name(o.Count) == g.nodes[node].name {
			f.savedBy = g.heap.Operator(o.Address)
		}
	}
	return f
}

// wholePath returns the holder of a node with a path that goes on into a model or an optimizer. It
// returns short, the holder whose path ends there, if that is the whole path or if a name has changed.
func (nm *namer) wholePath(end index, role record.Role, short *record.Holder) *record.Holder {
	if role != record.OtherRole {
		if h, ok := nm.holderOf(end, record.OtherRole); ok {
			return &h
		}
	}
	return short
}

// gradientOf returns the whole path of a parameter's gradient.
func gradientOf(parameter record.Holder) *record.Holder {
	parameter.Path = append(slices.Clip(parameter.Path), record.Link{Text: ".grad"})
	return &parameter
}

// A tensorSums adds up the blocks that have the same description, before they are compared by their text.
type tensorSums struct {
	groups []record.TensorGroup
	places map[tensorKey]int
}

type tensorKey struct {
	description
	role record.Role
	pool record.Pool
}

func (s *tensorSums) add(k tensorKey, bytes int64) {
	if k.shape == nil {
		return
	}
	if s.places == nil {
		s.places = make(map[tensorKey]int)
	}
	if _, ok := s.places[k]; !ok {
		s.places[k], s.groups = len(s.groups), append(s.groups, record.TensorGroup{Tensor: k.tensor(k.role), Pool: k.pool})
	}
	g := &s.groups[s.places[k]]
	g.Bytes, g.Blocks = g.Bytes+bytes, g.Blocks+1
}

func tensorsOf(awards []award) []record.TensorGroup {
	var sums tensorSums
	for _, a := range awards {
		if !a.foreign {
			sums.add(tensorKey{a.description, a.role, a.data.Pool}, a.bytes)
		}
	}
	return sums.groups
}

// lastingTensors returns the tensors that have outlived the search, in the pools that have no breakdown.
func (a *attempt) lastingTensors(survivors []bool, breakdowns []record.Breakdown) []record.TensorGroup {
	var sums tensorSums
	for id, d := range a.tensors {
		b := &a.blocks.all[id]
		if survivors[id] && b.Pool.Layer.IsTensors() && !slices.ContainsFunc(breakdowns, func(d record.Breakdown) bool { return d.Pool == b.Pool }) {
			sums.add(tensorKey{d, a.roleOf(id), b.Pool}, b.Bytes)
		}
	}
	return sums.groups
}

// labelBlocks gives the blocks of a map their holders.
func labelBlocks(m *record.GPUMap, awards []award) {
	byAddress := make(map[uint64]*award, len(awards))
	for i := range awards {
		byAddress[awards[i].data.Address] = &awards[i]
	}
	tensors := make(map[tensorKey]*record.Tensor)
	for b := range m.AllocatedBlocks {
		a := byAddress[b.Address]
		if a == nil {
			continue
		}
		k := tensorKey{a.description, a.role, a.data.Pool}
		if k.role == record.OtherRole && k.path.Kind == record.ByGraph {
			k.role = record.Activation
		}
		if tensors[k] == nil {
			tensors[k] = new(k.tensor(k.role))
		}
		b.Tensor, b.Owner = tensors[k], a.holder
	}
}
