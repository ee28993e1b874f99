// Package storage has the layout of c10::StorageImpl, the object that owns the data of PyTorch's tensors.
// It is no interface of PyTorch's, and has been the same from release 2.1 on.
package storage

// The offsets of its fields, which follow a vtable.
const (
	// References is the first half of a word.
	References = 8
	Data       = 16
	// Deleter is the function that frees Context.
	Deleter = 24
	Context = 32
	// Device is a byte for the type, and one for the index.
	Device = 40
	Size   = 48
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
	live := uint32(word(References)) > 0
	address = word(Data)
	owns = live && address != 0 && address == word(Context) && uint8(word(Device)) == CPU
	size = word(Size)
	return address, size, owns && 0 < size && size <= MaxSize
}
