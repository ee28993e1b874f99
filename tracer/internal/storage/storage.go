// Package storage has the layout of c10::StorageImpl, the object that owns the data of PyTorch's tensors.
// It is no interface of PyTorch's, and its fields have been the same from release 2.1 on.
package storage

// references is the offset of an object's count of references, which follows its vtable.
const references = 8

// Fields returns the offset of the first field of a live storage or tensor, which it reads word by word. Two
// counts of references come first. They share a word, or up to PyTorch 2.2 have one each, and neither is zero.
func Fields(word func(offset uint64) uint64) uint64 {
	const lowestPointer = 4096
	if second := word(references + 8); word(references)>>32 == 0 && 0 < second && second < lowestPointer {
		return references + 16
	}
	return references + 8
}

// The offsets of a storage's fields, from the first.
const (
	Data = 0
	// Deleter is the function that frees Context.
	Deleter = 8
	Context = 16
	// Device is a byte for the type, and one for the index.
	Device = 24
	Size   = 32
)

// The bounds of the object's own size.
const LeastSize, MostSize = 64, 160

// The types of device.
const (
	CPU  = 0
	CUDA = 1
)

// MaxSize is more than the data of any tensor.
const MaxSize = 1 << 46

// OwnHostData reads a storage word by word, and returns its data. owns is set if the storage is live and has got the
// data from an allocator of host memory. One that wraps another's memory, such as an array of NumPy's, has another context.
func OwnHostData(word func(offset uint64) uint64) (address, size uint64, owns bool) {
	live, fields := uint32(word(references)) > 0, Fields(word)
	address = word(fields + Data)
	owns = live && address != 0 && address == word(fields+Context) && uint8(word(fields+Device)) == CPU
	size = word(fields + Size)
	return address, size, owns && 0 < size && size <= MaxSize
}
