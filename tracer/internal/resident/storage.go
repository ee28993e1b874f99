package resident

import (
	"cmp"
	"path"
	"slices"
	"sort"
	"strings"

	"github.com/memphase/memphase/tracer/internal/storage"
)

// A TensorList has the live CPU tensors that a walk of the heap has come across.
type TensorList struct {
	// Tensors is sorted. The walk takes time, so some of the youngest may never have been live together.
	Tensors []Range
	// Partial is set if the walk had to skip a part of the heap.
	Partial bool
}

// A tensorFinder knows PyTorch's storages among the heap's chunks. A nil one finds none.
type tensorFinder struct {
	// core has the mappings of libc10, and libraries those of all that can have the storages' vtable.
	core, libraries []span
	TensorList
}

// newTensorFinder returns nil unless the process has loaded PyTorch.
func newTensorFinder(mappings []mapping) *tensorFinder {
	f := new(tensorFinder)
	for _, m := range mappings {
		name := path.Base(m.name)
		isCore := strings.HasPrefix(name, "libc10.") || strings.HasPrefix(name, "libc10-")
		if isCore {
			f.core = append(f.core, m.span)
		}
		if isCore || strings.HasPrefix(name, "libtorch") || strings.HasPrefix(name, "libc10_") {
			f.libraries = append(f.libraries, m.span)
		}
	}
	if f.core == nil {
		return nil
	}
	return f
}

// anyContains takes sorted spans.
func anyContains(spans []span, addr uint64) bool {
	i := sort.Search(len(spans), func(i int) bool { return spans[i].end > addr })
	return i < len(spans) && spans[i].contains(addr)
}

// tensorAt returns the data of the chunk at an address, if the chunk is a storage that has data from
// PyTorch's CPU allocator. The size is zero otherwise. The chunk may yet turn out to be free.
func (f *tensorFinder) tensorAt(mem *memory, chunk uint64) Range {
	if f == nil {
		return Range{}
	}
	if size := mem.word(chunk+8) &^ chunkFlags; size < storage.LeastSize || size > storage.MostSize+chunkHeader {
		return Range{}
	}
	word := func(offset uint64) uint64 { return mem.word(chunk + chunkHeader + offset) }
	// glibc overwrites the first two words of a chunk that it caches, which still counts as in use.
	if !anyContains(f.libraries, word(0)) {
		return Range{}
	}
	if address, size, owns := storage.OwnHostData(word); owns && anyContains(f.core, word(storage.Fields(word)+storage.Deleter)) {
		return Range{address, size}
	}
	return Range{}
}

// missed notes that a part of the heap could not be walked.
func (f *tensorFinder) missed() {
	if f != nil {
		f.Partial = true
	}
}

// claims returns the claims of the tensors found.
func (f *tensorFinder) claims() []claim {
	if f == nil {
		return nil
	}
	return tensorClaims(f.list().Tensors)
}

// list sorts what has been found. A walk that steps back finds some tensors twice.
func (f *tensorFinder) list() *TensorList {
	if f == nil {
		return nil
	}
	slices.SortFunc(f.Tensors, func(a, b Range) int { return cmp.Compare(a.Start, b.Start) })
	f.Tensors = slices.CompactFunc(f.Tensors, func(a, b Range) bool { return a.Start == b.Start })
	return &f.TensorList
}
