package diagnose

import "github.com/memphase/memphase/record"

// This file has the facts about memory that grows.

// A Trend describes lasting growth from one step to another.
type Trend struct {
	Pattern Pattern `cbor:"pattern"`
	// JumpBytes and Period are set for Jumps, and Rises for NewHighs.
	JumpBytes int64 `cbor:"jump_bytes"`
	Period    int   `cbor:"period"`
	Rises     int   `cbor:"rises"`
	First     int64 `cbor:"first"`
	Last      int64 `cbor:"last"`
	// Seen counts all the steps of the process.
	Seen int `cbor:"seen"`
}

// A Pattern says how regular growth is.
type Pattern string

// The patterns.
const (
	EveryStep Pattern = "every-step"
	Jumps     Pattern = "jumps"
	NewHighs  Pattern = "new-highs"
)

// Growth.
type (
	// Rise says that a site's live memory rose, and stayed up.
	Rise struct {
		Trend Trend `cbor:"trend"`
		// Blocks is zero if the blocks are no more in number, but ever larger.
		Blocks         int64 `cbor:"blocks"`
		MeanBlockBytes int64 `cbor:"mean_block_bytes"`
		NeverShrank    bool  `cbor:"never_shrank"`
	}
	// EndedByFailure says that the growth stopped only because the GPU was full.
	EndedByFailure struct {
		Step int64 `cbor:"step"`
	}
	// RiseBeforeFailure says that a site grew in each of the few steps before a failure.
	RiseBeforeFailure struct {
		Steps int `cbor:"steps"`
	}
	// Turnover says that some of the blocks born at the site up to a step were freed, or none.
	Turnover struct {
		Step  int64 `cbor:"step"`
		Born  int64 `cbor:"born"`
		Freed int64 `cbor:"freed"`
		// LastFreedIn is a phase.
		LastFreedIn string `cbor:"last_freed_in"`
	}
	// StepsBlurred says that some steps may have been counted as one.
	StepsBlurred struct{}
	// EventsLost says that the recording lacks some allocations or frees.
	EventsLost struct {
		Count int64 `cbor:"count"`
	}
	// LeakedBeforeRestart says that an earlier run of memphase saw the same leak.
	LeakedBeforeRestart struct {
		Bytes int64 `cbor:"bytes"`
	}
	// LevelledOff says that a site grew, and has since held at a level.
	LevelledOff struct {
		Trend Trend `cbor:"trend"`
		Bytes int64 `cbor:"bytes"`
	}
	// UnexplainedRise is only in digests before format 8. It says that a total rose beyond what the layers account for.
	UnexplainedRise struct {
		OnGPU bool `cbor:"on_gpu"`
		Steps int  `cbor:"steps"`
	}
)

// Growth of a total, and what bounds it.
type (
	// TotalRise says that a total rose steadily, of which other findings explain a part.
	TotalRise struct {
		Of        Measure `cbor:"of"`
		First     int64   `cbor:"first"`
		Last      int64   `cbor:"last"`
		Bytes     int64   `cbor:"bytes"`
		PerStep   int64   `cbor:"per_step"`
		Explained int64   `cbor:"explained"`
	}
	// InLedgerLine says that a line of the host's ledger took most of what is left.
	InLedgerLine struct {
		Line string `cbor:"line"`
	}
	// FirstTouches says that the site was the first to touch a share of the sampled pages that stayed.
	// If Line is set, the site extended the heap, and that line of its function touched the pages.
	FirstTouches struct {
		Share float64 `cbor:"share"`
		Line  int     `cbor:"line,omitempty"`
	}
	// Filling says that the pages are of blocks that were allocated earlier, and have so much left to fill.
	// If Capped is set, it is a container with a limit on its length that is being filled.
	Filling struct {
		Capped bool  `cbor:"capped"`
		Left   int64 `cbor:"left"`
	}
	// MostlyUntouched says that only a share of the leaked bytes has become resident. If Counted, the finding's figures are of that share.
	MostlyUntouched struct {
		Share   float64 `cbor:"share"`
		Counted bool    `cbor:"counted"`
	}
	// InOtherLoop says that the finding's steps are those of another loop than the process's.
	InOtherLoop struct {
		Loop  string `cbor:"loop"`
		Later bool   `cbor:"later"`
	}
	// Collected says that the loop ended, and the job went on to join the results, or to another Loop.
	Collected struct {
		Loop string `cbor:"loop"`
		// Returned is set if the loop's function returned the results instead.
		Returned bool `cbor:"returned"`
	}
	// TooSlowToMatter says that the growth would take over a month to reach a limit.
	TooSlowToMatter struct{}
)

// Growth of tensors that were not watched in every step.
type (
	// RiseBetweenGaps says that a site grew in the watched steps.
	RiseBetweenGaps struct {
		Rises   int   `cbor:"rises"`
		Watched int   `cbor:"watched"`
		First   int64 `cbor:"first"`
		Bytes   int64 `cbor:"bytes"`
	}
	// JumpsBetweenGaps says that a site jumped regularly in the watched steps.
	JumpsBetweenGaps struct {
		Bytes  int64 `cbor:"bytes"`
		Period int   `cbor:"period"`
		First  int64 `cbor:"first"`
		Seen   int   `cbor:"seen"`
	}
	// StillLive says that lists of the live blocks bear such growth out.
	StillLive struct{}
	// CountersGrowToo says that only counters could.
	CountersGrowToo struct{}
	// RivalSite says that another site would explain the counter's growth as well.
	RivalSite struct {
		Place string `cbor:"place"`
	}
	// TooSlowToConfirm says that the growth is within the counter's noise.
	TooSlowToConfirm struct{}
	// PartlyWatched says that the finding's total is an estimate from the watched steps.
	PartlyWatched struct {
		Watched int `cbor:"watched"`
		Steps   int `cbor:"steps"`
	}
)

// Growth of the heap, of Python's arenas, of threads and of forks.
type (
	// HeapSampled says that the site kept blocks while malloc was sampled.
	HeapSampled struct {
		Steps          int   `cbor:"steps"`
		First          int64 `cbor:"first"`
		Blocks         int64 `cbor:"blocks"`
		MeanBlockBytes int64 `cbor:"mean_block_bytes"`
	}
	// HeapSurvived says that the heap's blocks grow, and the site has a share of the sampled blocks that outlived their bursts.
	HeapSurvived struct {
		Share   float64 `cbor:"share"`
		Samples int64   `cbor:"samples"`
	}
	// NetOfFrees says that the samples grew by so much a step, and the finding has the heap's lower rate.
	NetOfFrees struct {
		Sampled int64 `cbor:"sampled"`
	}
	// StepsMerged says that steps were counted one by one only while malloc was sampled.
	StepsMerged struct{}
	// InJumps says that the sampled blocks came at regular gaps.
	InJumps struct {
		Bytes  int64 `cbor:"bytes"`
		Period int   `cbor:"period"`
	}
	// HeapEndJumps says that the site extended the heap at regular gaps.
	HeapEndJumps struct {
		Trend Trend `cbor:"trend"`
	}
	// HeapLevelledOff says that the heap's blocks grew, and then stopped.
	HeapLevelledOff struct {
		Bytes int64 `cbor:"bytes"`
	}
	// ArenaJumps says that the site took many of Python's arenas at a time.
	ArenaJumps struct {
		Trend Trend `cbor:"trend"`
	}
	// ArenaRise says that Python's arenas grew as a whole, and the site asked for a share of them.
	ArenaRise struct {
		Trend   Trend `cbor:"trend"`
		Percent int64 `cbor:"percent"`
		// Churn and Slow are the reasons why the site may be innocent.
		Churn bool `cbor:"churn"`
		Slow  bool `cbor:"slow"`
	}
	// LikelierSite says that a leak in another layer is the better place to look.
	LikelierSite struct {
		Place string       `cbor:"place"`
		Layer record.Layer `cbor:"layer"`
	}
	// ThreadRise says that the number of threads rose.
	ThreadRise struct {
		Trend Trend `cbor:"trend"`
	}
	// ThreadsRunning says that threads that the site started have not ended.
	ThreadsRunning struct {
		Threads int64   `cbor:"threads"`
		PerStep float64 `cbor:"per_step"`
		// The counts of descriptors are zero unless they rose too.
		Descriptors       int64 `cbor:"descriptors"`
		DescriptorsBefore int64 `cbor:"descriptors_before"`
	}
	// CopyOnWrite says that a fork is copying its parent's pages.
	CopyOnWrite struct {
		Steps          int   `cbor:"steps"`
		Copied         int64 `cbor:"copied"`
		Inherited      int64 `cbor:"inherited"`
		ResidentChange int64 `cbor:"resident_change"`
	}
	// ShareOfCopies says that the site caused a share of the sampled copies.
	ShareOfCopies struct {
		Share float64 `cbor:"share"`
	}
)

// Python's collector.
type (
	// Collector says that Python's collector was on or off, and ran so often during the growth.
	Collector struct {
		Known    bool  `cbor:"known"`
		On       bool  `cbor:"on"`
		Runs     int64 `cbor:"runs"`
		FullRuns int64 `cbor:"full_runs"`
	}
	// DiedInCollector says that the collector freed other memory from the same site.
	DiedInCollector struct {
		Bytes int64 `cbor:"bytes"`
	}
	// ProbablyGarbage says that the collector is off, and nothing else speaks for garbage.
	ProbablyGarbage struct {
		Collector Collector `cbor:"collector"`
	}
	// OutlivedCollections says that full collections did not free the memory.
	OutlivedCollections struct {
		Count int64 `cbor:"count"`
	}
	// Sawtooth says that memory piles up between collections.
	Sawtooth struct {
		Height         int64 `cbor:"height"`
		Steps          int   `cbor:"steps"`
		Freed          int64 `cbor:"freed"`
		StepsWithFrees int   `cbor:"steps_with_frees"`
	}
)
