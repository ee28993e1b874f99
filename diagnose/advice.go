package diagnose

// Advice says what to try.
type Advice struct {
	Remedy Remedy
	// Subject is what the remedy applies to, for the remedies that name something.
	Subject string
	// More are remedies that go with the first.
	More []Remedy
}

// A Remedy is one thing to try: one of the constants, or the name of a known cause in package cause. Digests store its value.
type Remedy string

// The remedies.
const (
	// For growth whose holder is not known.
	CapSwellingBuffer Remedy = "cap-swelling-buffer"
	FindMissingFree   Remedy = "find-missing-free"
	FindMissingMunmap Remedy = "find-missing-munmap"
	FreeDriverMemory  Remedy = "free-driver-memory"
	ReusePinnedBuffer Remedy = "reuse-pinned-buffer"
	FindHeapHolder    Remedy = "find-heap-holder"
	FindObjectHolder  Remedy = "find-object-holder"
	FindMappingHolder Remedy = "find-mapping-holder"
	UnlinkSegments    Remedy = "unlink-segments"
	FindGraphHolder   Remedy = "find-graph-holder"
	FindTensorHolder  Remedy = "find-tensor-holder"
	CloseThreads      Remedy = "close-threads"
	AvoidCopyOnWrite  Remedy = "avoid-copy-on-write"
	CheckCap          Remedy = "check-cap"
	CompareSmaps      Remedy = "compare-smaps"
	FindDriverObjects Remedy = "find-driver-objects"

	// For growth that no probe has seen, or that has a bound.
	FindPoolHolder Remedy = "find-pool-holder"
	TraceForLine   Remedy = "trace-for-line"
	FixOthersFirst Remedy = "fix-others-first"
	CheckBlockSize Remedy = "check-block-size"
	CheckResults   Remedy = "check-results"

	// For garbage.
	CollectByHand Remedy = "collect-by-hand"
	BreakCycle    Remedy = "break-cycle"

	// For growth whose holder is known. Most have the path of an object as their Subject.
	BreakHeldCycle     Remedy = "break-held-cycle"
	DetachGraph        Remedy = "detach-graph"
	CutChain           Remedy = "cut-chain"
	ReleaseFromLibrary Remedy = "release-from-library"
	DropOldGradients   Remedy = "drop-old-gradients"
	DropHolders        Remedy = "drop-holders"
	ClearTensors       Remedy = "clear-tensors"
	ClearContainer     Remedy = "clear-container"
	ResetOutputs       Remedy = "reset-outputs"
	ClearTraceback     Remedy = "clear-traceback"

	// For memory that is held, and for peaks.
	ZeroGradEarly       Remedy = "zero-grad-early"
	DeleteOutput        Remedy = "delete-output"
	LoadOnOwnDevice     Remedy = "load-on-own-device"
	DropLoadedCopy      Remedy = "drop-loaded-copy"
	KeepOnHost          Remedy = "keep-on-host"
	RetryAfterExcept    Remedy = "retry-after-except"
	CapBatch            Remedy = "cap-batch"
	BackwardEachPass    Remedy = "backward-each-pass"
	WorkInChunks        Remedy = "work-in-chunks"
	UseNoGrad           Remedy = "use-no-grad"
	ReduceResults       Remedy = "reduce-results"
	ReduceOrMoveResults Remedy = "reduce-or-move-results"
	PinOnce             Remedy = "pin-once"

	// For free memory that an allocator keeps. EmptyCache's Subject is the phase that grew the cache, if known.
	EmptyCache            Remedy = "empty-cache"
	AllocateEarly         Remedy = "allocate-early"
	ExpandOrAllocateEarly Remedy = "expand-or-allocate-early"
	ShareStream           Remedy = "share-stream"
	SharePool             Remedy = "share-pool"
	AvoidRecordStream     Remedy = "avoid-record-stream"
	TrimArenas            Remedy = "trim-arenas"
	TrimHeap              Remedy = "trim-heap"

	// For giving device memory back.
	ExpandSegments  Remedy = "expand-segments"
	ReleaseIfShared Remedy = "release-if-shared"
	KeepRelease     Remedy = "keep-release"
	DropRelease     Remedy = "drop-release"

	// For failures. FixCauses points to [Postmortem.Causes].
	FixCauses          Remedy = "fix-causes"
	AskSender          Remedy = "ask-sender"
	AcceptRetries      Remedy = "accept-retries"
	EnlargeShm         Remedy = "enlarge-shm"
	CheckShapes        Remedy = "check-shapes"
	FindCap            Remedy = "find-cap"
	TraceInFull        Remedy = "trace-in-full"
	CheckHostLimits    Remedy = "check-host-limits"
	ShrinkOrRaiseLimit Remedy = "shrink-or-raise-limit"
	WorkDoesNotFit     Remedy = "work-does-not-fit"
	LeaveRoom          Remedy = "leave-room"
	FindOtherUser      Remedy = "find-other-user"
	CutActivations     Remedy = "cut-activations"
	CutOptimizerState  Remedy = "cut-optimizer-state"
	CutWeights         Remedy = "cut-weights"

	// For shared memory.
	UnlinkEarly       Remedy = "unlink-early"
	ProtectShm        Remedy = "protect-shm"
	ShareByDescriptor Remedy = "share-by-descriptor"

	// The Subject is the text of advice from the digest of an earlier version.
	RecordedAdvice Remedy = "recorded-advice"
)
