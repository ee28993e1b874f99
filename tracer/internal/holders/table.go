package holders

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/tracer/internal/objects"
)

// An index is a node's place in its table.
type index uint32

const none = ^index(0)

// A node is an object, and the best way to it so far.
type node struct {
	address uint64
	// name goes with via. For a root it is an index into [walk.roots].
	name   objects.Name
	parent index
	// route is a hash of the path by its names. Siblings in a container share one.
	route uint32
	cost  uint32
	// kind is the number of the object's type.
	kind  uint32
	flags flags
	via   objects.Via
	depth uint8
}

// nodeBytes is what a node takes, with its share of the slots and of the queue.
const nodeBytes = int(unsafe.Sizeof(node{})) + 20

// A table holds nodes by address. They lie outside Go's heap, where millions
// would double the collector's target, and outlast the search.
type table struct {
	nodes  []node
	memory []byte
	// slots hold indices plus one, with open addressing.
	slots []index
	// overflowed is set once a node has found no room.
	overflowed bool
}

func newTable(capacity int) (*table, error) {
	memory, err := unix.Mmap(-1, 0, capacity*int(unsafe.Sizeof(node{})), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("map a table: %w", err)
	}
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // It is only faster.
	nodes := unsafe.Slice((*node)(unsafe.Pointer(&memory[0])), capacity)
	return &table{nodes: nodes[:0], memory: memory, slots: make([]index, 1<<10)}, nil
}

func (t *table) close() {
	_ = unix.Munmap(t.memory) // The range is valid.
	*t = table{}
}

func (t *table) slot(address uint64) *index {
	mask := uint64(len(t.slots) - 1)
	// Neighbours stay near each other, as they are visited together.
	for i := (address>>10*0x9e3779b97f4a7c15)>>32 + address>>4&63; ; i++ {
		if s := &t.slots[i&mask]; *s == 0 || t.nodes[*s-1].address == address {
			return s
		}
	}
}

// find returns none for an address that is not there.
func (t *table) find(address uint64) index { return *t.slot(address) - 1 }

// add takes a node whose address is new. It returns none if the table is full.
func (t *table) add(n node) index {
	if len(t.nodes) == cap(t.nodes) {
		t.overflowed = true
		return none
	}
	if 2*len(t.nodes) >= len(t.slots) {
		t.slots = make([]index, 2*len(t.slots))
		for i := range t.nodes {
			*t.slot(t.nodes[i].address) = index(i + 1)
		}
	}
	t.nodes = append(t.nodes, n)
	*t.slot(n.address) = index(len(t.nodes))
	return index(len(t.nodes) - 1)
}
