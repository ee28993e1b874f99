package objects

import (
	"encoding/binary"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/storage"
)

// A TensorImpl has its sizes from so many bytes after its first field on. They are searched for, as what lies between changes.
const nearestShape, furthestShape = 32, 64

// Offsets from there on. Up to inlineDimensions sizes and then as many strides follow the
// count. For more there is a pointer, to all the sizes and then all the strides.
const (
	shapeSizes = 8
	shapeStart = 88
	shapeCount = 96
	// The index of the dtype takes two bytes. The device's type and index follow, in PyTorch 2.1 after a flag.
	shapeType = 104

	inlineDimensions, maxDimensions = 5, 64
)

type dtype struct {
	name string
	size uint64
}

// dtypes are by c10::ScalarType, whose numbers are saved in models and so never change.
var dtypes = map[uint16]dtype{
	0: {"uint8", 1}, 1: {"int8", 1}, 2: {"int16", 2}, 3: {"int32", 4}, 4: {"int64", 8},
	5: {"float16", 2}, 6: {"float32", 4}, 7: {"float64", 8},
	8: {"complex32", 4}, 9: {"complex64", 8}, 10: {"complex128", 16}, 11: {"bool", 1},
	12: {"qint8", 1}, 13: {"quint8", 1}, 14: {"qint32", 4}, 15: {"bfloat16", 2},
	23: {"float8_e5m2", 1}, 24: {"float8_e4m3fn", 1}, 25: {"float8_e5m2fnuz", 1}, 26: {"float8_e4m3fnuz", 1},
	27: {"uint16", 2}, 28: {"uint32", 4}, 29: {"uint64", 8}, 44: {"float8_e8m0fnu", 1}, 45: {"float4_e2m1fn_x2", 1},
}

// Shape returns the shape of the TensorImpl at an address, which is the same pointer for equal shapes. It returns nil unless
// the tensor has just the bytes of the data at some address: its sizes, strides, count, dtype and device must all agree with its storage.
func (h *Heap) Shape(tensor, address uint64) *record.Shape {
	if h.classes.of(tensor).kind != TensorImpl {
		return nil
	}
	at, _ := h.partsOf(tensor)
	if h.classes.of(at).kind != StorageImpl {
		return nil
	}
	data, ok := h.storageData(at)
	if !ok || data.Address != address {
		return nil
	}
	device, fields := uint16(h.word(h.fieldsOf(at)+storage.Device)), h.fieldsOf(tensor)
	for offset := uint64(nearestShape); offset <= furthestShape; offset += 8 {
		if shape := h.shapeAt(fields+offset, uint64(data.Size), device); shape != nil {
			return shape
		}
	}
	return nil
}

func (h *Heap) shapeAt(at, bytes uint64, device uint16) *record.Shape {
	dimensions, count, types := h.word(at), h.word(at+shapeCount), h.word(at+shapeType)
	element, known := dtypes[uint16(types)]
	onDevice := uint16(types>>16) == device || uint8(types>>16) == 1 && uint16(types>>24) == device
	if !known || dimensions > maxDimensions || !onDevice || h.word(at+shapeStart) != 0 || count > bytes || count*element.size != bytes {
		return nil
	}
	sizes, strides := at+shapeSizes, at+shapeSizes+8*inlineDimensions
	if dimensions > inlineDimensions {
		sizes = h.word(sizes)
		strides = sizes + 8*dimensions
	}
	var buffer [2 + 8*maxDimensions]byte
	key := binary.LittleEndian.AppendUint16(buffer[:0], uint16(types))
	// last is the index of the last element, which shows an expanded tensor or one with gaps.
	product, last := uint64(1), uint64(0)
	for i := range dimensions {
		size, stride := h.word(sizes+8*i), h.word(strides+8*i)
		if size == 0 || size > count/product || size > 1 && stride > count/size {
			return nil
		}
		product, last, key = product*size, last+(size-1)*stride, binary.LittleEndian.AppendUint64(key, size)
	}
	if product != count || last != count-1 {
		return nil
	}
	return h.internShape(key, element.name)
}

// internShape takes a key that has the sizes after its first two bytes.
func (h *Heap) internShape(key []byte, dtype string) *record.Shape {
	const most = 1 << 15
	shape := h.shapes[string(key)]
	if shape == nil && len(h.shapes) < most {
		shape = &record.Shape{DType: dtype}
		for sizes := key[2:]; len(sizes) > 0; sizes = sizes[8:] {
			shape.Sizes = append(shape.Sizes, int64(binary.LittleEndian.Uint64(sizes)))
		}
		h.shapes[string(key)] = shape
	}
	return shape
}

// Operator returns the name of the node of the autograd graph at an address, such as "SoftmaxBackward0". It is empty unless that is one of PyTorch's own.
func (h *Heap) Operator(node uint64) string { return h.classes.of(node).operator }
