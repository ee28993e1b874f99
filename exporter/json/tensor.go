package json

import (
	"github.com/memphase/memphase/exporter/internal/prose"
	"github.com/memphase/memphase/record"
)

// tensorFields are all null for a block whose holder is unknown.
type tensorFields struct {
	Holder  *string      `json:"holder"`
	Kind    *record.Hold `json:"holder_kind"`
	Path    *string      `json:"path"`
	Role    *record.Role `json:"role"`
	Shape   []int64      `json:"shape"`
	DType   *string      `json:"dtype"`
	SavedBy *string      `json:"saved_by"`
	Module  *string      `json:"module"`
}

func newTensorFields(t *record.Tensor) (out tensorFields) {
	if t == nil {
		return out
	}
	out = tensorFields{Holder: new(prose.TensorHolder(t)), Kind: &t.Holder.Kind, Path: new(t.Holder.Expression()), Role: &t.Role}
	if t.Shape.Known() {
		// A scalar's is empty, and not null.
		out.Shape, out.DType = append([]int64{}, t.Shape.Sizes...), &t.Shape.DType
	}
	if t.SavedBy != "" {
		out.SavedBy = &t.SavedBy
	}
	if t.Module != "" {
		out.Module = &t.Module
	}
	return out
}

type tensorGroup struct {
	tensorFields
	Layer  record.Layer `json:"layer"`
	Device *int         `json:"device"`
	Bytes  int64        `json:"bytes"`
	Blocks int64        `json:"blocks"`
}

func newTensorGroup(g record.TensorGroup) tensorGroup {
	return tensorGroup{newTensorFields(&g.Tensor), g.Pool.Layer, known(g.Pool.Device), g.Bytes, g.Blocks}
}
