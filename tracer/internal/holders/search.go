// Package holders finds what keeps the memory of a running Python process alive.
//
// A first walk goes through all its objects, which can take seconds, and so sees
// no one moment. It only shows where to look. Later walks go there alone, in
// milliseconds, and a path counts once two walks agree on it, by its names.
//
// That serves for the blocks that outlast a search. A GPU's tensors are also broken
// down as they were at one moment, for which PyTorch's allocator gives the total.
package holders

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/objects"
	"github.com/memphase/memphase/tracer/internal/python"
)

// The bounds of a search.
const (
	// MaxMemory is enough for 4 million objects, besides numbers and strings.
	MaxMemory = 250 << 20
	MinMemory = 16 << 20

	// mostCache is for the pages of the process. A large walk goes by pages, and a small one reads them anew all the time.
	mostCache = 8 << 20

	firstWalkTime, allTime = 6 * time.Second, 15 * time.Second
	// A quick search that meets more objects than this might as well be thorough.
	quickNodes = 100_000
	// The vocabulary may read one object for so many bytes of the search's memory. It keeps about 40 for each.
	vocabularyShare = 512
	// Later walks go on while blocks are left, for some time.
	maxWalks                      = 6
	secondWalkTime, moreWalksTime = 2 * time.Second, 250 * time.Millisecond
)

var errFault = errors.New("the search met a fault of its own")

// A Target is a process, and what the tracer knows of it.
type Target struct {
	PID    int
	Python *python.Interpreter
	// Runtime is the address of _PyRuntime.
	Runtime uint64
	// Late is set if the process may have tensors that Blocks lacks.
	Late bool
	// Blocks lists what is live now. It is called before the search and after.
	Blocks func(visit func(Block))
	// Inferred has stacks for some of the tensors that Blocks lacks. They need not be live.
	Inferred []Block
	// BlockAt returns one block. Like Blocks and Dates, it is nil if the process is not traced.
	BlockAt func(address uint64, pool record.Pool) (Block, bool)
	// Dates bounds two births, as in [record.Share].
	Dates func(first, last uint32) (time.Time, time.Time)
	// Allocator returns the address of [caching.Symbol]. It is nil if the process has none.
	Allocator func() (uint64, error)
	// IsOwn tells the user's files from libraries' files.
	IsOwn func(file string) bool
	// Thorough makes the search go through libraries' globals and all the collector's objects, which
	// are most. Otherwise that is done only if the rest is large as well.
	Thorough bool
	// AtFailure says that an allocation has just failed. A script that dies of the error frees its variables
	// within a tenth of a second or so, and a quick search then spends no time on garbage.
	AtFailure bool
	// Lengths, if set, lets a search report the small containers that have grown since earlier ones.
	Lengths *Lengths
	// Map, if set, gets the segments and blocks of each GPU at the moment of its breakdown, with their holders.
	Map func(record.GPUMap)
	// Memory is how many bytes the search may take.
	Memory int
}

type search struct {
	Target
	ctx     context.Context
	runtime *objects.Runtime

	modules []module
	// imported has the addresses of the modules, and of their globals.
	imported   map[uint64]bool
	ownModules map[string]bool
	// vocabulary tells the keys and attributes that may be recorded.
	vocabulary *objects.Vocabulary
	// fatalCalls are those of the error that the process is dying of, if that has been seen.
	fatalCalls []objects.Call

	attempt
}

// An attempt starts anew if a quick search gives way to a thorough one.
type attempt struct {
	blocks *blocks
	// roles and storageRoles label the same tensors, with and without a block.
	roles        map[blockID]record.Role
	storageRoles map[objects.Data]record.Role
	// containers has the sizes of the large containers, by route, and of the ones that have grown since the last search.
	containers map[uint32]record.ContainerSize
	grown      []uint32
	// votes holds the routes that have led to each block once, and confirmed the holders of the rest.
	votes     map[vote]bool
	confirmed map[blockID]*record.Holder
	// tensors has more of the confirmed blocks that are tensors.
	tensors map[blockID]description
	// routes has the route of each confirmed block that a walk has discovered.
	routes map[blockID]uint32
	// renewed has nil for a renewal that only one walk has found.
	renewed map[renewal]*record.Holding
	// holders has one of each, by its key.
	holders map[string]*record.Holder
	// modulesTook is the time spent on finding the modules of activations, which is not taken from the walks.
	modulesTook time.Duration
	// gpus is nil unless the process has PyTorch's CUDA allocator.
	gpus *gpuSurvey
}

// Search reads a process, and neither stops it nor writes to it.
func Search(ctx context.Context, target Target) (_ record.Search, err error) {
	// Whatever a job has in its memory, the tracing of all others goes on.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errFault, cause)
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, allTime)
	defer cancel()
	if target.Blocks == nil {
		target.Blocks = func(func(Block)) {}
	}
	cache := min(target.Memory/3, mostCache)
	memory, err := objects.OpenMemory(ctx, target.PID, cache)
	if err != nil {
		return record.Search{}, err
	}
	defer memory.Close()
	s := &search{Target: target, ctx: ctx}
	if s.runtime, err = objects.Open(memory, target.Python, target.Runtime); err != nil {
		return record.Search{}, err
	}
	// The error may be forgotten before the first walk.
	s.readLastError()
	capacity := (target.Memory - cache) / nodeBytes
	imports := s.runtime.Imports()
	s.findModules(imports)
	s.vocabulary = s.newVocabulary(imports)
	if !s.Thorough {
		if result, err := s.run(min(quickNodes, capacity), capacity); err != nil || result.Note == "" {
			return result, err
		}
		s.Thorough = true
	}
	return s.run(capacity, capacity)
}

// run makes one attempt. All its walks together have room for capacity nodes, and the first may take nodes of them.
func (s *search) run(nodes, capacity int) (result record.Search, err error) {
	listed := time.Now()
	s.attempt = attempt{
		blocks: newBlocks(s.Blocks, capacity/8), roles: make(map[blockID]record.Role), votes: make(map[vote]bool),
		confirmed: make(map[blockID]*record.Holder), holders: make(map[string]*record.Holder), renewed: make(map[renewal]*record.Holding),
		storageRoles: make(map[objects.Data]record.Role), routes: make(map[blockID]uint32), tensors: make(map[blockID]description),
	}
	s.gpus = s.newGPUSurvey()
	first, err := s.newWalk(nil, nodes, time.Now().Add(firstWalkTime))
	if err != nil {
		return result, err
	}
	defer first.close()
	if err := s.runtime.Heap.Remap(); err != nil {
		return result, err
	}
	first.seedVariables()
	first.run()

	var cycles []garbageCycle
	switch whole := !first.late && !first.overflowed; {
	case !s.Thorough && !whole:
		return record.Search{Note: s.shortfall(first)}, nil
	case whole && (s.Thorough || !s.AtFailure):
		// Only after a whole walk does it mean anything that an object has not been reached.
		if cycles, err = first.auditUnreached(); err != nil {
			return result, err
		}
		first.run()
		first.seedCycles(cycles)
		first.run()
	}
	if err := s.runtime.Heap.Remap(); err != nil {
		return result, err
	}
	s.findRoles(first.trainers)
	s.grown = s.Lengths.update(first.counts.byRoute)
	s.containers = first.counts.largest(s.grown)
	for id, i := range first.owners {
		s.votes[vote{id, first.nodes[i].route}] = true
	}
	s.gpus.noteFirst(first)
	again := func(use func(*walk, *namer)) error { return s.walkAgain(first, cycles, capacity, use) }

	for n, start := 1, time.Now(); n <= maxWalks; n++ {
		// A path that changed under the first walk needs two later walks to agree on it.
		elapsed, allowed := time.Since(start)-s.vocabulary.Took-s.modulesTook, moreWalksTime
		if n == 2 {
			allowed = secondWalkTime
		}
		if n > 1 && (!s.undecided() || elapsed > allowed) {
			break
		}
		if err := again(s.confirm); err != nil {
			return result, err
		}
	}
	survivors := s.blocks.survivors(s.Blocks)
	s.blocks.adopt(s.Inferred)
	result = record.Search{Time: listed, Thorough: s.Thorough, Objects: first.objects, Holdings: s.holdings(survivors), Containers: s.containerSizes()}
	result.Note = s.shortfall(first)
	result.Breakdowns, result.Tensors = s.gpus.breakDown(again)
	if s.AtFailure && lacksHoldings(result.Breakdowns, result.Holdings) {
		result.Breakdowns, result.Tensors = nil, nil
	}
	result.Tensors = record.LargestTensors(append(result.Tensors, s.lastingTensors(survivors, result.Breakdowns)...), maxTensors)
	return result, nil
}

func (s *search) shortfall(first *walk) string {
	objects := humanize.Comma(first.objects)
	switch tensors, graphs := s.runtime.Heap.Unrecognized(); {
	case tensors || s.blocks.misread:
		return "the holders of tensors are unseen, as this PyTorch does not lay out its tensors as the known releases do"
	case graphs:
		return "what autograd graphs hold is unseen, as this PyTorch does not lay them out as the known releases do"
	case first.late || s.ctx.Err() != nil:
		return fmt.Sprintf("the search ran out of time after %s objects", objects)
	case first.overflowed:
		return fmt.Sprintf("the search had room for only %s objects", objects)
	case s.blocks.partial || len(s.blocks.all) == s.blocks.most:
		return fmt.Sprintf("the search had room for only %s blocks", humanize.Comma(int64(s.blocks.most)))
	}
	return ""
}
