package holders

import (
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/objects"
)

// findRoles labels the blocks of some parameters and optimizers, whoever holds them besides.
func (s *search) findRoles(trainers []objects.Object) {
	for _, o := range trainers {
		o = s.runtime.Heap.Again(o.Address, o.Type)
		switch {
		case o.Type == nil:
		case o.Type.Traits&objects.Parameter != 0:
			s.label(o, record.Parameter, 0)
		default:
			s.label(s.runtime.Heap.Attribute(o, "state"), record.OptimizerState, 0)
		}
	}
}

func (s *search) label(o objects.Object, role record.Role, depth int) {
	// A dict of dicts of lists of sharded tensors.
	const deepest = 7
	if o.Type == nil || depth > deepest || s.ctx.Err() != nil {
		return
	}
	kind := o.Type.Kind
	if kind == objects.StorageImpl {
		s.runtime.Heap.Data(o, func(data objects.Data) {
			if data.Size == 0 || s.storageRoles[data] == record.Parameter {
				return
			}
			s.storageRoles[data] = role
			if id := s.blocks.at(data.Address); id != noBlock && !s.blocks.reused(id, data) && s.roles[id] != record.Parameter {
				s.roles[id] = role
			}
		})
		return
	}
	if kind != objects.Tensor && kind != objects.TensorImpl && (!kind.IsContainer() || role != record.OptimizerState) {
		return
	}
	if kind == objects.Tensor {
		// A DTensor has no storage of its own.
		s.label(s.runtime.Heap.Attribute(o, "_local_tensor"), role, depth+1)
	}
	s.runtime.Heap.References(o, func(r objects.Reference) {
		switch {
		case r.Via == objects.Gradient && role == record.Parameter:
			s.label(r.Object, record.Gradient, depth+1)
		case r.Via == objects.Inside || kind.IsContainer() && r.Via != objects.Key:
			s.label(r.Object, role, depth+1)
		}
	})
}
