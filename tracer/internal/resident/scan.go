// Package resident scans a live process's resident memory (RSS), and says what each part is for.
//
// It works from outside, through /proc, and never pauses the process, writes
// to it or faults a page in. Every line is measured, page by page or chunk by
// chunk. What cannot be classified is in no line, so the lines may sum to less
// than the kernel's counters.
package resident

import (
	"fmt"

	"github.com/memphase/memphase/internal/proc"
)

// A Line is a purpose that resident memory serves.
type Line int

// The lines of a [Scan].
const (
	Tensor          Line = iota // live CPU tensors
	Pinned                      // page-locked host memory
	Heap                        // glibc's chunks in use, and regions given as Heap
	HeapKept                    // glibc's free chunks, fastbins and top
	Python                      // the interpreter's arenas
	Mmap                        // other mappings
	Stacks                      // threads' stacks
	Shm                         // shared mappings of tmpfs, memfd and System V files
	ProgramData                 // private copies of file pages, and the executable's bss
	Files                       // file pages
	BeforeAttach                // mappings that are older than the attach
	Inherited                   // anonymous pages that a forked process still shares
	CopiedSinceFork             // its own pages, in mappings that are older than the fork
	Managed                     // CUDA's managed memory, which the kernel counts as file pages

	// NumLines is the number of lines.
	NumLines
)

var lineNames = [NumLines]string{
	"tensor", "pinned", "heap", "heap-kept", "python", "mmap", "stacks", "shm",
	"program-data", "files", "before-attach", "inherited", "copied-since-fork", "managed",
}

func (l Line) String() string {
	if l < 0 || l >= NumLines {
		return fmt.Sprintf("Line(%d)", int(l))
	}
	return lineNames[l]
}

// A Range is a stretch of a process's addresses.
type Range struct{ Start, Size uint64 }

// A Region is a range whose purpose is known.
type Region struct {
	Range
	Line Line
}

// Known is what the caller knows about a process. Scan does not change it.
//
// A resident byte goes to the first of these that covers it:
//
//  1. Inherited, if Forked is set and the page is anonymous and shared
//  2. Tensors, then Pinned regions
//  3. Managed, then Files and Shm
//  4. Tensor, Python and Stacks regions
//  5. the tensors whose storages are on glibc's heaps, then those heaps
//  6. Heap and Mmap regions
//  7. ProgramData, the main stack, and a foreign allocator's brk area
//  8. BeforeAttach and CopiedSinceFork regions
//
// Anonymous shared memory is not Shm: it counts under its region's line.
type Known struct {
	// Tensors holds live CPU tensors, to the byte, in any order.
	Tensors []Range
	// Regions holds mappings. Where two overlap the earlier wins, except that
	// Pinned always wins and BeforeAttach and CopiedSinceFork always lose.
	Regions []Region
	// Blocks are the regions that are one block of malloc's, or one tensor.
	Blocks []Region
	// Forked says that the process was forked and has not called exec since.
	Forked bool
	// ForeignAllocator says that malloc is not glibc's.
	ForeignAllocator bool
}

// A Scan says what a process's resident memory is for. Sizes are in bytes.
type Scan struct {
	Lines [NumLines]int64

	// The kernel's counters at the time of the scan.
	Anon, File, Shmem, Swap int64
	// ProportionalAnon is Anon with each page divided among the processes
	// that share it. Unlike Anon, it can be summed over processes.
	ProportionalAnon int64

	Threads, Descriptors int
	// WalkedHeap says that a glibc heap was found and walked, at least in part.
	WalkedHeap bool
	// TensorList is nil unless the process has PyTorch, and glibc's malloc.
	TensorList *TensorList
	// UntouchedHeap is the part of the heap's blocks that is not resident. Unfilled adds the
	// same for the tensors that are regions, and for malloc's mappings from before the attach.
	UntouchedHeap, Unfilled int64
	// SharedFiles is sorted by device and inode.
	SharedFiles []SharedFile
	// Unsteady says that the counters moved during every try at the scan.
	Unsteady bool
}

// scanTries is how often the pages are scanned in the hope of a steady moment.
const scanTries = 3

// steady reports whether the kernel's counters moved by too little to matter to a ledger.
func steady(before, after proc.Status) bool {
	moved := abs(after.Anon-before.Anon) + abs(after.File-before.File) + abs(after.Shmem-before.Shmem)
	return moved <= max(after.RSS()/200, counterSlack)
}

func abs(n int64) int64 { return max(n, -n) }

// Scan measures the process. It calls known once, right after the scan of
// pages, so that the two describe nearly the same moment.
func (p *Process) Scan(known func() Known) (*Scan, error) {
	result, err := p.measure(known)
	// Reads of a dead address space come back empty, or fail in many ways.
	if gone := p.check(); gone != nil {
		err = gone
	}
	if err != nil {
		return nil, fmt.Errorf("census of process %d: %w", p.pid, err)
	}
	return result, nil
}

func (p *Process) measure(known func() Known) (*Scan, error) {
	mounts, err := p.readMounts()
	if err != nil {
		return nil, err
	}

	result := &Scan{Unsteady: true}
	var pages *pageScan
	for try := 0; try < scanTries && result.Unsteady; try++ {
		before, err := p.dir.Status()
		if err != nil {
			return nil, err
		}
		if pages, err = p.scanPages(mounts, before.RSS()); err != nil {
			return nil, err
		}
		after, err := p.dir.Status()
		if err != nil {
			return nil, err
		}
		result.Anon, result.File, result.Shmem, result.Swap = after.Anon, after.File, after.Shmem, after.Swap
		result.Threads = after.Threads
		result.Unsteady = !steady(before, after)
	}
	k := known()

	result.ProportionalAnon = result.Anon
	if pages.sharesAnon {
		if result.ProportionalAnon, err = p.dir.ProportionalAnon(); err != nil {
			return nil, err
		}
	}

	claims := newClaims(k, pages.mappings, p.layout)
	t := tally{runs: pages.runs}
	claims.beforeHeaps(&t)
	var tensors *tensorFinder
	if !k.ForeignAllocator {
		tensors = newTensorFinder(pages.mappings)
	}
	if result.WalkedHeap = p.walkHeaps(pages, &t, tensors, k.ForeignAllocator); result.WalkedHeap {
		result.TensorList = tensors.list()
	}
	claims.afterHeaps(&t)
	for _, u := range pages.unplaced {
		if line, ok := claims.lineOf(u.run); ok {
			t.lines[line] += u.bytes
		}
	}
	ofHeap, ofOthers := pages.untouchedIn(k.Blocks, priorBlocks(p.memoryOf(pages), claims.weak))
	result.Lines, result.UntouchedHeap, result.Unfilled = t.lines, t.untouched+ofHeap, t.untouched+ofHeap+ofOthers

	result.SharedFiles, result.Descriptors, err = p.sharedFiles(pages.mappings, mounts)
	return result, err
}
