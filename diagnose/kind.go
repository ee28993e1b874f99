package diagnose

// A Kind is a way in which memory goes wrong.
type Kind string

// The kinds.
const (
	// Leak grows step after step, or in regular jumps, and shows no sign of stopping.
	Leak Kind = "leak"
	// WaitingForGC is garbage that only Python's collector frees.
	WaitingForGC Kind = "waiting-for-gc"
	// Bounded is growth that has levelled off, or will, and UnexplainedGrowth is what no line accounts for.
	Bounded           Kind = "bounded"
	UnexplainedGrowth Kind = "unexplained"
	// HeldAcrossPhase is constant, but outlives the phase that it serves.
	HeldAcrossPhase Kind = "held-across-phase"
	// Spike is a short peak that sets the limit.
	Spike Kind = "spike"
	// CachedNotReturned is free memory that an allocator could give back, and Fragmented what live blocks pin.
	CachedNotReturned Kind = "cached-not-returned"
	Fragmented        Kind = "fragmented"
	// CostlyRelease is time lost in giving memory back and taking it again.
	CostlyRelease Kind = "costly-release"
	// RemovedByOther and Orphaned are shared memory that was unlinked from outside the job, or left behind by it.
	RemovedByOther Kind = "removed-by-other"
	Orphaned       Kind = "orphaned"
	// OutOfMemory is a failed allocation or a kill.
	OutOfMemory Kind = "oom"
)
