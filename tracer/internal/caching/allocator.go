// Package caching reads PyTorch's CUDA caching allocator from outside its process: its counters, and
// its lists of blocks. That takes no probe, and the job does not wait.
//
// None of these structures is an interface of PyTorch's, and their offsets change between releases. So each
// is found by its shape, and the layout is believed only once the blocks have added up to the counters.
package caching

import (
	"errors"
	"io"
)

// Symbol is the variable of libc10_cuda that points to the allocator.
const Symbol = "_ZN3c104cuda20CUDACachingAllocator9allocatorE"

var (
	// ErrUnused means that no counters were found. There are none to know the allocator by until it has some memory.
	ErrUnused = errors.New("the allocator's counters were not found")
	// ErrUnknownLayout means that the allocator is not laid out as in the known releases. An allocator that was changing can look so too.
	ErrUnknownLayout = errors.New("the allocator is laid out in an unknown way")
	// ErrChanged means that the job changed the allocator during a read.
	ErrChanged = errors.New("the allocator changed while it was read")
	// ErrDamaged means that a list contradicts itself or the counters, though the allocator held still.
	ErrDamaged = errors.New("the allocator's lists are damaged")
	// ErrTooMany means that a list is longer than MaxBlocks.
	ErrTooMany = errors.New("the allocator has too many blocks to read")
)

// MaxBlocks bounds the blocks of one GPU.
const MaxBlocks = 1 << 20

// CacheSize is enough for the cache of a [Memory], as blocks are read in the order in which they lie.
const CacheSize = 64 << 10

// Memory is the address space of a process.
type Memory interface {
	io.ReaderAt
	// Forget drops whatever is cached, so that the next reads are fresh.
	Forget()
}

// A Layout says where a process has the parts of its allocator.
type Layout struct {
	// Devices has the address of each GPU's allocator, which starts with its mutex.
	Devices []uint64
	// Stats and ActiveBytes are the offsets in a GPU's allocator of its two runs of counters.
	Stats, ActiveBytes uint64
	// ActiveSet is the offset there of the hash set of the blocks that are in use.
	ActiveSet uint64
	// BlockSize is the offset in a block of its size, which the other fields of interest follow.
	BlockSize uint64
}

// An Allocator reads the caching allocator of one process. It is not safe for concurrent use.
type Allocator struct {
	Layout
	reader
	// extents has the segments that Map has last found on each GPU.
	extents map[int]extents
}

// New returns a reader for a layout that [Find] has returned.
func New(memory Memory, layout Layout) *Allocator {
	return &Allocator{Layout: layout, reader: reader{memory}}
}
