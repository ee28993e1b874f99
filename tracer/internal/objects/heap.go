// Package objects reads the objects of a running CPython from outside, and the
// C and C++ objects of PyTorch, NumPy and JAX behind them.
//
// The job does not stop meanwhile. So any answer can be stale or torn, but none
// takes unbounded time or memory.
package objects

import (
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/python"
)

// A Heap reads the objects of one process: what they are, what they refer to, and what memory they own.
type Heap struct {
	rawReader
	Frames *Frames

	names   *fieldNames
	types   *typeTable
	classes *classTable
	shapes  map[string]*record.Shape

	recognition recognition
}

func newHeap(memory *Memory, in *python.Interpreter) *Heap {
	raw, names := rawReader{memory, in, layouts[int(in.Layout.Minor)]}, newFieldNames()
	types := newTypeTable(raw, names)
	return &Heap{rawReader: raw, Frames: &Frames{raw, types}, names: names, types: types, classes: newClassTable(memory), shapes: make(map[string]*record.Shape)}
}

// An Object is a Python object, a running frame, or a C++ object of PyTorch's.
type Object struct {
	Address uint64
	// Type is nil if no live object is there.
	Type *Type
	// Count is the count of references. For a [GraphNode] it tells the node from a
	// later one at the same address.
	Count uint32
}

// Offsets that all supported releases share.
const (
	objectType = 8
	objectSize = 16
	stringHash = 24
)

// At returns the Python object at an address.
func (h *Heap) At(address uint64) Object { return h.types.objectAt(address) }

// Numbered returns the type that has a Number.
func (h *Heap) Numbered(number uint32) *Type { return h.types.numbered[number] }

// ClassOf returns the type that an object is, or nil unless it is a class.
func (h *Heap) ClassOf(o Object) *Type { return h.types.typeAt(o.Address) }

// Again reads an object anew. Its Type is nil if it has given way to one of another type.
func (h *Heap) Again(address uint64, t *Type) Object {
	var o Object
	switch t.Kind {
	case RunningFrame:
		return Object{Address: address, Type: t}
	case TensorImpl, StorageImpl, GraphNode:
		o = h.nativeAt(address)
	default:
		o = h.At(address)
	}
	if o.Type != t {
		o.Type = nil
	}
	return o
}

// IsSlot reports whether a field has its name from a __slots__, which data can fill, and not from C.
func (h *Heap) IsSlot(name Name) bool { return h.names.slots[name] }

// Text returns a name, or "" if it is gone.
func (h *Heap) Text(name Name) string {
	if text, ok := h.names.text(name); ok {
		return text
	}
	return h.types.stringAt(uint64(name))
}

// Hash is the same for equal names, and cheaper than Text.
func (h *Heap) Hash(name Name) uint64 {
	if name&fieldName != 0 {
		return uint64(name)
	}
	return h.word(uint64(name) + stringHash)
}

// Size returns about how many bytes an object takes, with the tables that only it has.
func (h *Heap) Size(o Object) int64 {
	t := o.Type
	size, length := t.size, h.word(o.Address+objectSize)
	if t.flags&collected != 0 {
		size += collectorHeader
	}
	if t.flags&managedDict != 0 {
		size += 48
	}
	switch t.Kind {
	case String:
		// Most have the short header of ASCII.
		size += length - 24
	case Bytes, Tuple:
		size += length * t.itemSize
	case List, Deque:
		size += length * 8
	case Dict, Set:
		size += 64 + uint64(h.Length(o))*32
	default:
	}
	return int64(min(size, 1<<40)+15) &^ 15
}
