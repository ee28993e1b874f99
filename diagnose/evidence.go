package diagnose

// Facts are the evidence for findings. A detector picks from them, and exporter/internal/prose has the wording.

// A Fact is one piece of evidence: a value of one of the types in [Facts].
//
// Digests store a fact under its name, and its fields under their tags, so neither may change.
// A step is the number that reports show. A Place is a [record.Frame.Place], or empty if unknown.
type Fact any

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
