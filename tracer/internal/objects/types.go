package objects

// A Kind says how the objects of a type are laid out.
type Kind uint8

// The kinds. A subclass has the kind of its base.
const (
	// Plain objects have only attributes and fields.
	Plain Kind = iota
	String
	Bytes
	Dict
	List
	Tuple
	Set
	Deque
	Cell
	Function
	Module
	Class
	Code
	Generator
	Frame
	// A Buffer owns memory, as a bytearray or an mmap does.
	Buffer
	// An Array is NumPy's.
	Array
	JAXArray
	Tensor
	Storage
	// A Context belongs to a node of the autograd graph that is written in Python.
	Context
	// A SavedTensor is how checkpointing keeps its inputs.
	SavedTensor

	// The rest are not Python objects.
	RunningFrame
	TensorImpl
	StorageImpl
	GraphNode
)

// IsContainer reports whether objects of the kind have a length.
func (k Kind) IsContainer() bool { return Dict <= k && k <= Deque }

// WrapsTorch reports whether objects of the kind stand for one of PyTorch's in C++.
func (k Kind) WrapsTorch() bool { return Tensor <= k && k <= SavedTensor }

// IsPython reports whether objects of the kind have counts that Python keeps.
func (k Kind) IsPython() bool { return k < RunningFrame }

// A Trait marks the subclasses of one of PyTorch's classes.
type Trait uint8

// The traits.
const (
	TorchModule Trait = 1 << iota
	Optimizer
	Parameter
)

var traits = map[string]Trait{
	"torch.nn.modules.module.Module": TorchModule, "torch.optim.optimizer.Optimizer": Optimizer, "torch.nn.parameter.Parameter": Parameter,
}

// A Type is what is known of a class.
type Type struct {
	// Number is the type's place in [Heap.Numbered].
	Number uint32
	// Name has no module in it. It may be data, so only [Vocabulary.ClassName] gives one to record.
	// Module is empty for a type that is written in C.
	Name, Module string
	Kind         Kind
	Traits       Trait
	// Leaf is set if its objects refer to no others.
	Leaf bool
	// Native is set for a Plain type of an extension, and for its subclasses. Its objects may point to blocks.
	Native bool

	// fallback is nil if Name is known to be from code. If the code does not have it, fallback names the class.
	fallback *Type

	address, flags, size, itemSize uint64
	dictOffset                     int64
	// opaque is set if the words that are no known fields must be left alone.
	opaque bool
	// data is the offset of a Buffer's pointer.
	data   uint64
	fields []field
}

// A field is a word that may hold a reference. One with no name is a guess.
type field struct {
	offset uint64
	name   Name
}

// Offsets in a type, and its flags.
const (
	typeName     = 24
	typeSize     = 32
	typeItemSize = 40
	typeFlags    = 168
	typeWeakList = 208
	typeMembers  = 240
	typeBase     = 256
	typeDict     = 264
	typeDictAt   = 288
	typeOrder    = 344

	// In a heap type, ht_name, ht_slots and ht_qualname come before the shared keys.
	nameBeforeKeys, slotsBeforeKeys = 24, 16

	inlineValues = 1 << 2
	managedDict  = 1 << 4
	heapType     = 1 << 9
	ready        = 1 << 12
	collected    = 1 << 14
	isMetaclass  = 1 << 31
)

// A builtIn says what is known of a type that is written in C.
type builtIn struct {
	kind Kind
	// size is the least that has room for all that is read.
	size, data uint64
	fields     map[uint64]string
	opaque     bool
}

const cacheEntry = "functools._lru_list_elem"

// builtIns are by tp_name, in which a Python class has no dot.
var builtIns = map[string]builtIn{
	"str": {kind: String}, "bytes": {kind: Bytes}, "code": {kind: Code}, "type": {kind: Class}, "module": {kind: Module},
	"dict": {kind: Dict, size: 48}, "list": {kind: List, size: 40}, "tuple": {kind: Tuple},
	"set": {kind: Set, size: 48}, "frozenset": {kind: Set, size: 48}, "collections.deque": {kind: Deque, size: 72},
	"cell": {kind: Cell, size: 24}, "frame": {kind: Frame},
	"generator": {kind: Generator}, "coroutine": {kind: Generator}, "async_generator": {kind: Generator},

	"bytearray": {kind: Buffer, size: 40, data: 32}, "array.array": {kind: Buffer, size: 32, data: 24}, "mmap.mmap": {kind: Buffer, size: 24, data: 16},
	"numpy.ndarray":         {kind: Array, size: 72, fields: map[uint64]string{48: "base"}},
	"jaxlib._jax.ArrayImpl": {kind: JAXArray, size: 64},
	"torch._C.TensorBase":   {kind: Tensor, size: 24},
	"torch._C._TensorBase":  {kind: Tensor, size: 32},
	"torch._C.StorageBase":  {kind: Storage, size: 24}, "torch._C._FunctionBase": {kind: Context},
	"torch._C._autograd.SavedTensor": {kind: SavedTensor, size: 24},

	"builtin_function_or_method": {size: 32, opaque: true, fields: map[uint64]string{24: "__self__"}},
	"traceback":                  {size: 32, opaque: true, fields: map[uint64]string{16: "tb_next"}},
	cacheEntry:                   {size: 56, opaque: true, fields: map[uint64]string{40: "key", 48: "result"}},
	// What these point to, they do not keep.
	"weakref": {opaque: true}, "weakproxy": {opaque: true}, "weakcallableproxy": {opaque: true},
	"weakref.ReferenceType": {opaque: true}, "weakref.ProxyType": {opaque: true}, "weakref.CallableProxyType": {opaque: true},
}

// builtInTypes stand for what is no Python object, in the order of their kinds.
func builtInTypes() (types []*Type) {
	for i, name := range []string{"frame", "TensorImpl", "StorageImpl", "Node"} {
		types = append(types, &Type{Number: uint32(i), Name: name, Kind: RunningFrame + Kind(i)})
	}
	return types
}
