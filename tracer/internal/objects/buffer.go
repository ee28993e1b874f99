package objects

import "github.com/memphase/memphase/record"

// Data is memory that an object owns.
type Data struct {
	Address uint64
	// Size and Pool are set for the contents of a tensor or an array. Other
	// memory is only of interest if a block is known there.
	Size int64
	Pool record.Pool
}

// Offsets in a NumPy array, of NumPy 1 and 2.
const (
	arrayData       = 16
	arrayDimensions = 24
	arrayShape      = 32
	arrayStrides    = 40
	arrayType       = 56
	arrayFlags      = 64
	dtypeKind       = 24

	ownsData = 4
)

// Large reports whether an object is too large for the interpreter's arenas, and so has come from malloc.
func (h *Heap) Large(o Object) bool {
	const largestSmall = 512
	return h.Size(o) > largestSmall
}

// Data visits the memory that an object owns, but for what lies in the interpreter's arenas.
func (h *Heap) Data(o Object, visit func(Data)) {
	block := func(address uint64) { visit(Data{Address: address}) }
	switch at := o.Address; o.Type.Kind {
	case StorageImpl:
		if data, ok := h.storageData(at); ok {
			visit(data)
		}
		block(at)
	case TensorImpl:
		block(at)
		_, autograd := h.partsOf(at)
		block(autograd)
	case GraphNode:
		block(at)
		block(h.word(h.edgesOf(at)))
	case Array:
		if size := h.arraySize(at); size > 0 {
			visit(Data{h.word(at + arrayData), size, record.Pool{Layer: record.Heap, Device: record.NoDevice}})
		}
		block(h.word(at + arrayShape))
	case JAXArray:
		h.jaxData(o, visit)
	case Buffer:
		block(h.word(at + o.Type.data))
	case List:
		block(h.word(at + listItems))
	case Dict:
		block(h.word(at + dictKeys))
	case Set:
		block(h.word(at + setTable))
	case Tuple:
		block(at - collectorHeader)
	case String, Bytes:
		block(at)
	default:
	}
}

// NativePointers visits the words of a [Type.Native] object, and those of the small chunks of glibc's that they point to, such as
// the C++ object behind a binding. A chunk's header says where it ends, so that no word is a neighbour's.
func (h *Heap) NativePointers(o Object, visit func(uint64)) {
	const ownWords, leastChunk, largestChunk, chunkFlags, isMapped = 8, 32, 4096, 7, 2
	const chunkWords = 64
	for at := o.Address + objectSize; at < o.Address+min(o.Type.size, objectSize+8*ownWords); at += 8 {
		to := h.word(at)
		if to == 0 || to%16 != 0 || h.At(to).Type != nil {
			continue
		}
		visit(to)
		header := h.word(to - 8)
		size := header &^ chunkFlags
		if header&isMapped != 0 || size%16 != 0 || size < leastChunk || size > largestChunk {
			continue
		}
		for inner := to; inner < to+min(size-8, 8*chunkWords); inner += 8 {
			visit(h.word(inner))
		}
	}
}

// arraySize returns zero for a view. An array that owns its data has no gaps.
func (h *Heap) arraySize(array uint64) (size int64) {
	const maxSize = 1 << 46
	dimensions := h.int32(array + arrayDimensions)
	if h.int32(array+arrayFlags)&ownsData == 0 || dimensions < 0 || dimensions > maxDimensions {
		return 0
	}
	shape, strides := h.word(array+arrayShape), h.word(array+arrayStrides)
	for i := range uint64(dimensions) {
		length, stride := h.word(shape+8*i), h.word(strides+8*i)
		if length == 0 || stride > maxSize/length {
			return 0
		}
		size = max(size, int64(length*stride))
	}
	return size
}

func (l *lister) array(address uint64) {
	if l.byte(l.word(address+arrayType)+dtypeKind) == 'O' {
		l.elements(l.word(address+arrayData), uint64(l.arraySize(address))/8)
	}
}
