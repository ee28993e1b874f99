package diagnose

import (
	"time"

	"github.com/memphase/memphase/record"
)

// This file has the facts that are evidence for findings. A detector picks from them, and exporter/internal/prose has the wording.

// A Fact is one piece of evidence: a value of one of the types in [Facts].
//
// Digests store a fact under its name, and its fields under their tags, so neither may change.
// A step is the number that reports show. A Place is a [record.Frame.Place], or empty if unknown.
type Fact any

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

// A ProcessName is a process that a fact mentions. Its PID is zero outside memphase's PID namespace.
type ProcessName struct {
	PID  int    `cbor:"pid"`
	Name string `cbor:"name"`
}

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

// Limits and failures.
type (
	// NearLimit says that a limit was nearly reached.
	NearLimit struct {
		Scope   record.Scope `cbor:"scope"`
		Subject string       `cbor:"subject"`
		Device  int          `cbor:"device"`
		Percent int64        `cbor:"percent"`
	}
	// PresentAtFailure says that the memory was in use when a process ran out.
	PresentAtFailure struct {
		// Missing is zero if it is not known by how much the allocation fell short.
		Missing int64 `cbor:"missing"`
		// Other is nil if the finding's own process failed.
		Other *ProcessName `cbor:"other"`
	}
	// Failure says that an allocation failed, or the process was killed.
	Failure struct {
		FailureKind record.FailureKind `cbor:"trouble"`
		Step        int64              `cbor:"step"`
		Count       int                `cbor:"count"`
		Sender      ProcessName        `cbor:"sender"`
	}
	// LimitUsage says that so much of the limit was in use at the failure.
	LimitUsage struct {
		Scope   record.Scope `cbor:"scope"`
		Subject string       `cbor:"subject"`
		Device  int          `cbor:"device"`
		// Used includes FileCache.
		Used      int64 `cbor:"used"`
		FileCache int64 `cbor:"file_cache"`
		Limit     int64 `cbor:"limit"`
	}
	// PeakBefore says that a layer was higher or lower at the failure than at the peak of the step before.
	PeakBefore struct {
		Layer  record.Layer `cbor:"layer"`
		Bytes  int64        `cbor:"bytes"`
		Before int64        `cbor:"before"`
	}
	// AllocatorTotals are PyTorch's own at the failure.
	AllocatorTotals struct {
		Allocated int64 `cbor:"allocated"`
		Cache     int64 `cbor:"cache"`
	}
	// FailedInPause says that tensors were not being watched at the failure.
	FailedInPause struct{}
	// LateOptimizerState says that step 2 was the first to run beside the optimizer's state.
	LateOptimizerState struct {
		Bytes int64  `cbor:"bytes"`
		Place string `cbor:"place"`
	}
	// SmallVictim says that the process that was killed had little memory.
	SmallVictim struct{}
	// Outcome says that the process recovered from a failed allocation, ended, or has done neither.
	Outcome struct {
		Recovered bool          `cbor:"recovered"`
		Ending    record.Ending `cbor:"ending"`
		Status    int           `cbor:"status"`
	}
	// ParentFailed says that the parent of the process failed soon afterwards.
	ParentFailed struct{}
)

// Shared memory.
type (
	// FilesLeft says that files outlived the process that made them.
	FilesLeft struct {
		Count   int    `cbor:"count"`
		Example string `cbor:"example"`
	}
	// UnlinkedFromOutside says that a process outside the job removed a file, and maybe more.
	UnlinkedFromOutside struct {
		By   ProcessName `cbor:"by"`
		File string      `cbor:"file"`
		Time time.Time   `cbor:"time"`
		Step int64       `cbor:"step"`
		More int         `cbor:"more"`
	}
	// StillMapped says that processes of the job were using the file at the time.
	StillMapped struct {
		Users []ProcessName `cbor:"users"`
	}
	// UnlinkFailed says that the job then failed to remove the file itself.
	UnlinkFailed struct {
		Count int `cbor:"count"`
		Errno int `cbor:"errno"`
		// Died is the PID of a user of the file that failed at about that time, or zero.
		Died int `cbor:"died"`
	}
)

// A process as a whole.
type (
	// MallocProbed says that malloc was sampled, which slows a job.
	MallocProbed struct{}
	// StillRising says that a total is rising, by too little or too unevenly for a finding. Unless it is Steady, it is slowing down.
	StillRising struct {
		Of     Measure `cbor:"of"`
		Bytes  int64   `cbor:"bytes"`
		Since  int64   `cbor:"since"`
		Steady bool    `cbor:"steady"`
	}
	// UnblamedHeapGrowth is only in digests before format 8. It says that the heap is growing, and no site could be blamed.
	UnblamedHeapGrowth struct {
		Bytes int64 `cbor:"bytes"`
	}
	// CPUTensorsAsHeap says that pauses make some CPU tensors count as heap.
	CPUTensorsAsHeap struct{}
	// CPUTensorsEstimated says that in pauses the level of CPU tensors is from lists of them.
	CPUTensorsEstimated struct{}
	// CUDATensorsStale says that pauses freeze the level of CUDA tensors.
	CUDATensorsStale struct{}
	// GapsHideLeaks says that tensors were watched in too few steps to rule out a slow leak.
	GapsHideLeaks struct {
		Watched int `cbor:"watched"`
		Steps   int `cbor:"steps"`
	}
)

// Text.
type (
	// Recorded is a sentence that came as text: from the digest of an earlier version, or from the rules of phases.
	Recorded struct {
		Text string `cbor:"text"`
	}
)

// Facts has the zero value of each type of fact, by the name under which digests store it.
var Facts = map[string]Fact{
	"rise":                  Rise{},
	"ended-by-failure":      EndedByFailure{},
	"rise-before-failure":   RiseBeforeFailure{},
	"turnover":              Turnover{},
	"steps-blurred":         StepsBlurred{},
	"events-lost":           EventsLost{},
	"leaked-before-restart": LeakedBeforeRestart{},
	"levelled-off":          LevelledOff{},
	"unexplained-rise":      UnexplainedRise{},

	"total-rise":         TotalRise{},
	"in-ledger-line":     InLedgerLine{},
	"first-touches":      FirstTouches{},
	"filling":            Filling{},
	"mostly-untouched":   MostlyUntouched{},
	"in-other-loop":      InOtherLoop{},
	"collected":          Collected{},
	"too-slow-to-matter": TooSlowToMatter{},

	"rise-between-gaps":   RiseBetweenGaps{},
	"in-jumps":            InJumps{},
	"still-live":          StillLive{},
	"counters-grow-too":   CountersGrowToo{},
	"jumps-between-gaps":  JumpsBetweenGaps{},
	"rival-site":          RivalSite{},
	"too-slow-to-confirm": TooSlowToConfirm{},
	"partly-watched":      PartlyWatched{},

	"heap-sampled":      HeapSampled{},
	"heap-survived":     HeapSurvived{},
	"net-of-frees":      NetOfFrees{},
	"steps-merged":      StepsMerged{},
	"heap-end-jumps":    HeapEndJumps{},
	"heap-levelled-off": HeapLevelledOff{},
	"arena-jumps":       ArenaJumps{},
	"arena-rise":        ArenaRise{},
	"likelier-site":     LikelierSite{},
	"thread-rise":       ThreadRise{},
	"threads-running":   ThreadsRunning{},
	"copy-on-write":     CopyOnWrite{},
	"share-of-copies":   ShareOfCopies{},

	"collector":            Collector{},
	"died-in-collector":    DiedInCollector{},
	"probably-garbage":     ProbablyGarbage{},
	"outlived-collections": OutlivedCollections{},
	"sawtooth":             Sawtooth{},

	"held-past-use":     HeldPastUse{},
	"left-over":         LeftOver{},
	"copy-from-set-up":  CopyFromSetUp{},
	"from-failed-call":  FromFailedCall{},
	"line-inferred":     LineInferred{},
	"share-of-peak":     ShareOfPeak{},
	"on-other-gpu":      OnOtherGPU{},
	"short-peak":        ShortPeak{},
	"new-pinned-buffer": NewPinnedBuffer{},

	"idle-cache":      IdleCache{},
	"cache-unusable":  CacheUnusable{},
	"cache-undecided": CacheUndecided{},
	"grew-cache":      GrewCache{},
	"pinned-cache":    PinnedCache{},
	"no-piece-fits":   NoPieceFits{},
	"pins-segments":   PinsSegments{},
	"pins-unseen":     PinnedByUnseen{},
	"heap-kept":       HeapKept{},
	"extended-heap":   ExtendedHeap{},
	"kept-heap-rises": KeptHeapRises{},
	"pins-heap-pages": PinsHeapPages{},
	"survivors-from":  SurvivorsFrom{},

	"release-cost":          ReleaseCost{},
	"released-by-allocator": ReleasedByAllocator{},
	"neighbours-unknown":    NeighboursUnknown{},
	"neighbours":            Neighbours{},
	"rank-needs-room":       RankNeedsRoom{},

	"near-limit":           NearLimit{},
	"present-at-failure":   PresentAtFailure{},
	"failure":              Failure{},
	"limit-usage":          LimitUsage{},
	"peak-before":          PeakBefore{},
	"allocator-totals":     AllocatorTotals{},
	"failed-in-pause":      FailedInPause{},
	"late-optimizer-state": LateOptimizerState{},
	"small-victim":         SmallVictim{},
	"outcome":              Outcome{},
	"parent-failed":        ParentFailed{},

	"files-left":            FilesLeft{},
	"unlinked-from-outside": UnlinkedFromOutside{},
	"still-mapped":          StillMapped{},
	"unlink-failed":         UnlinkFailed{},

	"malloc-probed":         MallocProbed{},
	"still-rising":          StillRising{},
	"unblamed-heap-growth":  UnblamedHeapGrowth{},
	"cpu-tensors-as-heap":   CPUTensorsAsHeap{},
	"cpu-tensors-estimated": CPUTensorsEstimated{},
	"cuda-tensors-stale":    CUDATensorsStale{},
	"gaps-hide-leaks":       GapsHideLeaks{},

	"recorded": Recorded{},
}
