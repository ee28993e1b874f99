package record

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// A Shape is the sizes of a tensor, and the type of its elements.
type Shape struct {
	Sizes []int64
	// DType is PyTorch's name without its module, such as "float32". It is empty if the shape is unknown.
	DType string
}

// Known is false for the zero Shape.
func (s Shape) Known() bool { return s.DType != "" }

// String returns such as "[8, 4096] float32", or "" if the shape is unknown.
func (s Shape) String() string {
	if !s.Known() {
		return ""
	}
	sizes := make([]string, len(s.Sizes))
	for i, size := range s.Sizes {
		sizes[i] = strconv.FormatInt(size, 10)
	}
	return "[" + strings.Join(sizes, ", ") + "] " + s.DType
}

// A Tensor is what a search has found out about one block.
type Tensor struct {
	// Holder has the whole path, such as model.layers[*].mlp.weight.grad.
	Holder Holder
	Role   Role
	// Shape is known only of a tensor that fills the block, and so not of a slice.
	Shape Shape
	// SavedBy is the node of the autograd graph that has saved it, such as "SoftmaxBackward0", if the graph is its holder.
	SavedBy string
	// Module is the path of a module within which that node ran, such as model.layers[*].mlp, if the graph shows it.
	Module string
}

// A TensorGroup is the tensors of one pool that have the same description.
type TensorGroup struct {
	Tensor
	Pool          Pool
	Bytes, Blocks int64
}

// LargestTensors merges the groups that are alike, and returns up to n, the largest first. It leaves out those with no shape.
func LargestTensors(groups []TensorGroup, n int) (largest []TensorGroup) {
	type key struct {
		holder, shape, savedBy, module string
		role                           Role
		pool                           Pool
	}
	places := make(map[key]int)
	for _, g := range groups {
		if !g.Shape.Known() {
			continue
		}
		k := key{g.Holder.Key(), g.Shape.String(), g.SavedBy, g.Module, g.Role, g.Pool}
		if i, ok := places[k]; ok {
			largest[i].Bytes, largest[i].Blocks = largest[i].Bytes+g.Bytes, largest[i].Blocks+g.Blocks
		} else {
			places[k], largest = len(largest), append(largest, g)
		}
	}
	slices.SortFunc(largest, func(a, b TensorGroup) int {
		if a.Bytes != b.Bytes {
			return cmp.Compare(b.Bytes, a.Bytes)
		}
		return cmp.Or(
			a.Pool.Compare(b.Pool), cmp.Compare(a.Holder.Key(), b.Holder.Key()), cmp.Compare(a.Shape.String(), b.Shape.String()),
			cmp.Compare(a.Module, b.Module), cmp.Compare(a.SavedBy, b.SavedBy),
		)
	})
	return slices.Clone(largest[:min(len(largest), n)])
}
