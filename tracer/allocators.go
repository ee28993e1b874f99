package tracer

import (
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/alloc/cuda"
	"github.com/memphase/memphase/tracer/internal/alloc/jax"
	"github.com/memphase/memphase/tracer/internal/alloc/malloc"
	"github.com/memphase/memphase/tracer/internal/alloc/mmap"
	"github.com/memphase/memphase/tracer/internal/alloc/shm"
	"github.com/memphase/memphase/tracer/internal/alloc/torch"
	"github.com/memphase/memphase/tracer/internal/probe"
	"github.com/memphase/memphase/tracer/internal/stack"
)

// This file lists the families of allocators. A new one needs its symbols in the catalog, and its tracker in newAllocators.

var catalog = probe.NewCatalog(torch.Symbols, stack.Symbols, cuda.Symbols, jax.Symbols, malloc.Symbols)

var tensorLibraries = torch.TensorLibraries

// allocators are the trackers of one process.
type allocators struct {
	// trackers has them all. The rest are those that have more to offer than [alloc.Tracker].
	trackers []alloc.Tracker
	torch    *torch.Tracker
	cuda     *cuda.Tracker
	jax      *jax.Tracker
	malloc   *malloc.Tracker
	shm      *shm.Tracker
}

func newAllocators(p *alloc.Process, shared *shm.Registry, onDriverFailure cuda.FailureHandler) allocators {
	a := allocators{torch: torch.NewTracker(p), jax: jax.NewTracker(p), malloc: malloc.NewTracker(p), shm: shared.NewTracker(p)}
	a.cuda = cuda.NewTracker(p, a.torch, onDriverFailure)
	// An event is offered to each in turn, so the commonest kinds come first.
	a.trackers = []alloc.Tracker{mmap.NewTracker(p, a.torch), a.shm, a.cuda, a.torch, a.jax, a.malloc}
	return a
}
