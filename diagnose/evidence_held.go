package diagnose

import (
	"time"

	"github.com/memphase/memphase/record"
)

// This file has the facts about memory that does not grow: held, at a peak, or free in an allocator.

// Memory that is held, and peaks.
type (
	// HeldPastUse says that tensors outlived their step, or the optimizer's update.
	HeldPastUse struct {
		Tensors    int64 `cbor:"tensors"`
		BornIn     int64 `cbor:"born_in"`
		PastUpdate bool  `cbor:"past_update"`
		// They were still live in Phase of Step.
		PhaseKnown bool   `cbor:"phase_known"`
		Phase      string `cbor:"phase"`
		Step       int64  `cbor:"step"`
	}
	// LeftOver says that tensors from outside training, which so many StepsBefore had done without, were still live in Phase of Step.
	LeftOver struct {
		Tensors     int64  `cbor:"tensors"`
		BornIn      int64  `cbor:"born_in"`
		StepsBefore int    `cbor:"steps_before"`
		Phase       string `cbor:"phase"`
		Step        int64  `cbor:"step"`
	}
	// CopyFromSetUp says that tensors which set-up loaded or copied were still on the GPU, beside others from set-up.
	CopyFromSetUp struct {
		Tensors int64 `cbor:"tensors"`
		Loaded  bool  `cbor:"loaded"`
		Beside  int64 `cbor:"beside"`
		Step    int64 `cbor:"step"`
	}
	// FromFailedCall says that the tensors were made in a call that had run out of memory, and outlived it. Their number is zero if it is not known.
	FromFailedCall struct {
		Tensors int64  `cbor:"tensors"`
		Call    string `cbor:"call"`
		Step    int64  `cbor:"step"`
	}
	// LineInferred says that the blocks were born in a pause or before the attach, so their stack was not seen.
	LineInferred struct{}
	// ShareOfPeak says that the memory was a share of its pool's peak.
	ShareOfPeak struct {
		Percent int64 `cbor:"percent"`
	}
	// OnOtherGPU says that tensors are on a GPU that the process does not work on.
	OnOtherGPU struct {
		Tensors int64 `cbor:"tensors"`
		Device  int   `cbor:"device"`
		Home    int   `cbor:"home"`
		Step    int64 `cbor:"step"`
	}
	// ShortPeak says that a step needed far more temporary memory than is usual.
	ShortPeak struct {
		Step       int64        `cbor:"step"`
		Layer      record.Layer `cbor:"layer"`
		Peak       int64        `cbor:"peak"`
		Temporary  int64        `cbor:"temporary"`
		Usual      int64        `cbor:"usual"`
		SiteBytes  int64        `cbor:"site_bytes"`
		SiteBlocks int64        `cbor:"site_blocks"`
	}
	// NewPinnedBuffer says that the site made a pinned buffer beside earlier ones.
	NewPinnedBuffer struct {
		Step   int64 `cbor:"step"`
		Blocks int64 `cbor:"blocks"`
		Padded bool  `cbor:"padded"`
	}
)

// Free memory that an allocator keeps.
type (
	// IdleCache says that PyTorch kept free cache.
	IdleCache struct {
		Step       int64 `cbor:"step"`
		Live       int64 `cbor:"live"`
		Cache      int64 `cbor:"cache"`
		Returnable int64 `cbor:"returnable"`
		Pinned     int64 `cbor:"pinned"`
	}
	// CacheUnusable says that free cache could not serve the request that failed, though not for want of a large piece.
	CacheUnusable struct {
		Step     int64         `cbor:"step"`
		Bytes    int64         `cbor:"bytes"`
		Obstacle CacheObstacle `cbor:"obstacle"`
	}
	// CacheUndecided says that some of the cache is not known to be either returnable or pinned.
	CacheUndecided struct {
		Bytes int64 `cbor:"bytes"`
	}
	// GrewCache says that the site made PyTorch take the most segments.
	GrewCache struct {
		Bytes    int64 `cbor:"bytes"`
		Segments int64 `cbor:"segments"`
	}
	// PinnedCache says that free cache lay in segments that have live blocks.
	PinnedCache struct {
		Step  int64 `cbor:"step"`
		Bytes int64 `cbor:"bytes"`
	}
	// NoPieceFits says that the free cache had no piece of the size that was wanted.
	NoPieceFits struct {
		Wanted int64 `cbor:"wanted"`
	}
	// PinsSegments says that the site's blocks are the oldest in some segments.
	PinsSegments struct {
		Segments int64 `cbor:"segments"`
		Bytes    int64 `cbor:"bytes"`
		Since    int64 `cbor:"since"`
	}
	// PinnedByUnseen says that blocks of unseen birth pin some segments, and that the finding's holders have gained such blocks.
	PinnedByUnseen struct {
		Segments int64 `cbor:"segments"`
		Blocks   int64 `cbor:"blocks"`
		Bytes    int64 `cbor:"bytes"`
	}
	// HeapKept says that glibc keeps freed pages.
	HeapKept struct {
		Kept           int64 `cbor:"kept"`
		InUse          int64 `cbor:"in_use"`
		InThreadArenas bool  `cbor:"in_thread_arenas"`
		Threads        int64 `cbor:"threads"`
	}
	// ExtendedHeap says that the site caused a share of the heap's extension.
	ExtendedHeap struct {
		Share float64 `cbor:"share"`
	}
	// KeptHeapRises says that glibc keeps ever more freed pages.
	KeptHeapRises struct{}
	// PinsHeapPages says that leaked blocks keep glibc from returning freed pages.
	PinsHeapPages struct {
		Bytes int64 `cbor:"bytes"`
		// Counted is set if the growth of those pages is in the finding's figures.
		Counted bool `cbor:"counted"`
	}
	// SurvivorsFrom says that the blocks between the freed pages come from another site.
	SurvivorsFrom struct {
		Place string `cbor:"place"`
	}
)

// A CacheObstacle is why free cache could not be used. Digests store its value.
type CacheObstacle string

// The obstacles.
const (
	OnOtherStream  CacheObstacle = "other-stream"
	InPrivatePool  CacheObstacle = "private-pool"
	AwaitingStream CacheObstacle = "awaiting-stream"
)

// Giving device memory back.
type (
	// ReleaseCost says that the site gave memory back to the driver again and again.
	ReleaseCost struct {
		Times     int           `cbor:"times"`
		Steps     int           `cbor:"steps"`
		Bytes     int64         `cbor:"bytes"`
		Freeing   time.Duration `cbor:"freeing"`
		Regrowing time.Duration `cbor:"regrowing"`
		Share     float64       `cbor:"share"`
	}
	// ReleasedByAllocator says that PyTorch emptied its cache because the driver had refused it.
	ReleasedByAllocator struct {
		Refusals int64 `cbor:"refusals"`
	}
	// NeighboursUnknown says that there were no readings of the GPU's other users.
	NeighboursUnknown struct{}
	// Neighbours says that the GPU's other users would or would not have fitted without the release.
	Neighbours struct {
		Others   int64 `cbor:"others"`
		Together int64 `cbor:"together"`
		Limit    int64 `cbor:"limit"`
	}
	// RankNeedsRoom says that another process of the job needs the same release.
	RankNeedsRoom struct {
		PID int `cbor:"pid"`
	}
)
