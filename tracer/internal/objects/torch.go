package objects

import (
	"regexp"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/storage"
)

// PyTorch's offsets are no interface. So its objects are searched for what has the right shape, and a pointer
// is followed only if the type information of C++ names the class that is expected there.

// A class is what the type information of a C++ object says.
type class struct {
	// kind is Plain if the class is of no interest as an object.
	kind                                   Kind
	autograd, hooks, nullType, accumulator bool
	// sequence is the offset of a node's number, which is its first field.
	sequence uint64
	// operator is the name of a node's class, if that is one of PyTorch's own operators.
	operator string
	xla      xlaPart
}

var operatorClass = regexp.MustCompile(`^N5torch8autograd9generated\d+(\w+Backward\w*)E$`)

// A classTable reads the type information of each C++ class once.
type classTable struct {
	memory   *Memory
	byVtable map[uint64]*class
}

func newClassTable(memory *Memory) *classTable {
	return &classTable{memory, make(map[uint64]*class)}
}

// of returns the class of an object. It never returns nil.
func (ct *classTable) of(object uint64) *class { return ct.withVtable(ct.memory.word(object)) }

var noClass = new(class)

func (ct *classTable) withVtable(vtable uint64) *class {
	const maxClasses, maxDepth, infoName, infoBase, infoFirstOfMany = 1 << 16, 12, 8, 16, 24
	if vtable < pageSize || vtable%8 != 0 {
		return noClass
	}
	c, known := ct.byVtable[vtable]
	if known {
		return c
	}
	// A primary vtable follows a zero, and the type information.
	info := ct.memory.word(vtable - 8)
	if info == 0 || ct.memory.word(vtable-16) != 0 || len(ct.byVtable) > maxClasses {
		return noClass
	}
	ownName := ct.memory.cString(ct.memory.word(info + infoName))
	c = &class{xla: xlaPartNamed(ownName)}
	if match := operatorClass.FindStringSubmatch(ownName); match != nil {
		c.operator = match[1]
	}
	for range maxDepth {
		name := ct.memory.cString(ct.memory.word(info + infoName))
		switch name {
		case "N3c1019UndefinedTensorImplE":
			c.nullType = true
		case "N3c1010TensorImplE":
			if !c.nullType {
				c.kind = TensorImpl
			}
		case "N3c1011StorageImplE":
			c.kind = StorageImpl
		case "N5torch8autograd12AutogradMetaE":
			c.autograd = true
		case "N5torch8autograd20PySavedVariableHooksE":
			c.hooks = true
		case "N5torch8autograd14AccumulateGradE":
			c.accumulator = true
		case "N5torch8autograd4NodeE":
			c.kind, c.sequence = GraphNode, afterWeakPointer
		case "N3c1020intrusive_ptr_targetE":
			if c.kind == GraphNode {
				c.sequence = afterCounts
			}
		}
		if name == "" {
			break
		}
		if base := ct.memory.word(info + infoBase); ct.memory.word(base) != 0 {
			info = base
		} else {
			info = ct.memory.word(info + infoFirstOfMany)
		}
	}
	ct.byVtable[vtable] = c
	return c
}

func (h *Heap) nativeAt(address uint64) Object {
	c := h.classes.of(address)
	if c.kind == Plain {
		return Object{Address: address}
	}
	o := Object{Address: address, Type: h.types.builtInType(c.kind)}
	if c.kind == GraphNode {
		o.Count = uint32(h.word(address + c.sequence))
	}
	return o
}

// native visits a C++ object if it is of the expected kind.
func (l *lister) native(to uint64, kind Kind, via Via) (found bool) {
	found = l.classes.of(to).kind == kind
	if found {
		l.visit(Reference{Object: l.nativeAt(to), Via: via})
	}
	return found
}

func (l *lister) torch(o Object) {
	switch at := o.Address; o.Type.Kind {
	case Tensor, Storage:
		kind := TensorImpl
		if o.Type.Kind == Storage {
			kind = StorageImpl
		}
		// Older releases have a flag first.
		l.recognition.note(tensorPart, l.native(l.word(at+objectSize), kind, Inside) || l.native(l.word(at+objectSize+8), kind, Inside))
	case TensorImpl:
		data, autograd := l.partsOf(at)
		l.recognition.note(storagePart, l.native(data, StorageImpl, Inside))
		l.autograd(autograd)
	case Context:
		l.savedLists(at, o.Type.size)
	case SavedTensor:
		l.savedWithin(l.word(at+objectSize), l.word(at+objectSize)+mostSaved)
	default:
		l.node(at)
	}
}

// fieldsOf returns the address of the first field of a TensorImpl or a StorageImpl.
func (h *Heap) fieldsOf(object uint64) uint64 {
	return object + storage.Fields(func(offset uint64) uint64 { return h.word(object + offset) })
}

// partsOf returns the StorageImpl of a TensorImpl, and what autograd keeps on it, which comes next. Either may be zero.
func (h *Heap) partsOf(tensor uint64) (data, autograd uint64) {
	const reach = 4 * 8
	first := h.fieldsOf(tensor)
	for at := first; at < first+reach; at += 8 {
		switch to := h.word(at); {
		case h.classes.of(to).kind == StorageImpl:
			return to, h.word(at + 8)
		case h.classes.of(to).autograd:
			return 0, to
		}
	}
	return 0, 0
}

// autograd finds the gradient, which is never null, and the node that follows it.
func (l *lister) autograd(record uint64) {
	if !l.classes.of(record).autograd {
		return
	}
	// A string comes first, whose size differs between the two ABIs of libstdc++.
	for _, gradient := range []uint64{record + 40, record + 16} {
		if to := l.word(gradient); l.classes.of(to).nullType || l.native(to, TensorImpl, Gradient) {
			l.recognition.note(gradientPart, true)
			if node := l.word(gradient + 8); node != 0 {
				l.recognition.note(nodePart, l.native(node, GraphNode, Graph))
			}
			return
		}
	}
	l.recognition.note(gradientPart, false)
}

func (h *Heap) storageData(object uint64) (Data, bool) {
	at := h.fieldsOf(object)
	data := Data{Address: h.word(at + storage.Data), Size: int64(h.word(at + storage.Size)), Pool: record.Pool{Device: record.NoDevice}}
	sized := 0 < data.Size && data.Size <= storage.MaxSize
	if data.Address != 0 && data.Size != 0 {
		h.recognition.note(dataPart, sized && data.Address >= pageSize && h.word(at+storage.Deleter) >= pageSize)
	}
	switch device := h.byte(at + storage.Device); {
	case data.Address == 0 || !sized:
		return data, false
	case device == storage.CUDA:
		data.Pool = record.Pool{Layer: record.CUDATensor, Device: int(int8(h.byte(at + storage.Device + 1)))}
	case device != storage.CPU:
		return data, false
	case h.Shared(data.Address):
		data.Pool.Layer = record.Shm
	default:
		data.Pool.Layer = record.CPUTensor
	}
	return data, true
}
