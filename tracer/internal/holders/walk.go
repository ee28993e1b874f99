package holders

import (
	"math"
	"time"

	"github.com/memphase/memphase/tracer/internal/objects"
)

type flags uint16

const (
	// settled nodes get no better path.
	settled flags = 1 << iota
	expanded
	// A namespace is a dict whose entries read as attributes. A registry is a
	// namespace in which a torch module keeps its parts.
	namespace
	registry
	ofTorchModule
	// A repeat is reached as its owner was, like the next link of a list.
	repeat
	// inContainer is set behind an element.
	inContainer
	// unchecked is an entry to the graph that has been read only once.
	unchecked

	// The next three flags freeze a path: nothing is added to it, here or further on.
	inGraph
	garbage
	tooDeep

	// A later walk goes through the nodes that lead to something, and ends at the wanted nodes.
	leads
	wanted

	frozen = inGraph | garbage | tooDeep
)

// Pages are read anew this often. A large walk does so only for the variables that
// are near a root or known to be of interest, since each step may replace their values.
const freshFor, freshNodes, freshCost = 200 * time.Microsecond, 20_000, 4

// A walk finds the cheapest path to each object, as Dijkstra's algorithm does.
type walk struct {
	*search
	*graph
	// guide, if set, is an earlier walk. What was of no interest there is left out.
	guide *walk
	roots []root

	queue    map[uint32][]index
	cost     uint32
	deadline time.Time
	// late is set if the deadline cut it short.
	late    bool
	freshAt time.Time
	nesting int

	entries entryChecker
	// checked counts the blocks that the tracer was asked about again.
	checked int

	// owners has, for each block, the first node that owns it.
	owners map[blockID]index
	// forms has, in a later walk, those of the owned blocks that are tensors.
	forms map[blockID]form
	// storages are those on GPUs, if there is to be a breakdown.
	storages []storage

	// Only later walks find renewals. asked counts their questions to the tracer.
	renewals map[renewal]renewed
	asked    int

	// Only the first walk counts containers and objects, and lists the parameters and optimizers.
	counts   containerCounts
	trainers []objects.Object
	objects  int64
}

func (s *search) newWalk(guide *walk, capacity int, deadline time.Time) (*walk, error) {
	g, err := newGraph(s.runtime.Heap, capacity)
	if err != nil {
		return nil, err
	}
	return &walk{
		search: s, graph: g, guide: guide, deadline: deadline,
		queue: make(map[uint32][]index), owners: make(map[blockID]index), forms: make(map[blockID]form),
		entries: entryChecker{graph: g}, counts: containerCounts{g, s.vocabulary, make(map[uint32]*tally)},
		renewals: make(map[renewal]renewed),
	}, nil
}

func (w *walk) push(i index) {
	cost := w.nodes[i].cost
	w.queue[cost] = append(w.queue[cost], i)
}

// run expands all that is queued, and all that it leads to.
func (w *walk) run() {
	w.entries.cacheDropped = false
	for w.cost = 0; len(w.queue) > 0 && !w.late; w.cost++ {
		for len(w.queue[w.cost]) > 0 {
			batch := w.queue[w.cost]
			delete(w.queue, w.cost)
			w.sortByPage(batch)
			for n, i := range batch {
				variable := w.nodes[i].flags&(inContainer|frozen) == 0 && (w.guide != nil || w.cost <= freshCost)
				if fresh := variable || len(w.nodes) < freshNodes; fresh || n%64 == 0 {
					now := time.Now()
					w.late = now.After(w.deadline) || w.ctx.Err() != nil
					// A quick search that has run out of room gives way to a thorough one.
					if w.late || w.overflowed && !w.Thorough && w.guide == nil {
						return
					}
					if fresh && now.Sub(w.freshAt) > freshFor {
						w.heap.Forget()
						w.freshAt = now
					}
				}
				if w.nodes[i].flags&expanded == 0 && w.nodes[i].cost == w.cost {
					w.expand(i)
				}
			}
		}
	}
}

func (w *walk) expand(i index) {
	n := &w.nodes[i]
	if n.flags&unchecked != 0 && !w.entries.checkDeferred(n) {
		// Another entry may lead to it yet.
		n.cost, n.flags = math.MaxUint32, 0
		return
	}
	o := w.object(i)
	if o.Type == nil || o.Type.Kind == objects.GraphNode && objects.Name(o.Count) != n.name {
		w.mark(n.parent)
		return
	}
	var length int64
	if o.Type.Kind.IsContainer() && n.flags&namespace == 0 {
		length = w.heap.Length(o)
	}
	if length > bulk && n.flags&settled == 0 {
		n.flags, n.cost = n.flags|settled, n.cost+bulkCost
		w.push(i)
		return
	}
	n.flags |= settled | expanded
	if w.guide == nil {
		w.observe(i, o, length)
	}
	w.noteOwner(i, o)

	var extraCost uint32
	if w.heap.Limit(o) > 0 {
		extraCost = boundedCost
	}
	inNotebook := n.parent == none && w.roots[n.name].notebook
	w.heap.References(o, func(r objects.Reference) {
		switch {
		case r.Via == objects.Entry && n.flags&namespace != 0:
			if r.Via = objects.Attribute; inNotebook {
				extraCost = shellCost(w.heap.Text(r.Name))
			}
		case r.Via == objects.Entry && length > objects.SmallDict:
			r.Via, r.Name = objects.Element, 0
		}
		w.follow(i, r, extraCost)
	})
}

// observe notes what a later walk should look at again.
func (w *walk) observe(i index, o objects.Object, length int64) {
	if o.Type.Kind.IsPython() {
		w.objects++
	}
	if o.Type.Kind == objects.Tensor {
		w.mark(i)
	}
	if o.Type.Traits&(objects.Parameter|objects.Optimizer) != 0 {
		w.trainers = append(w.trainers, o)
	}
	switch n := &w.nodes[i]; {
	case n.flags&garbage != 0:
		w.counts.countGarbage(i, o)
	case n.flags&(repeat|frozen) == repeat:
		w.counts.count(i, 1)
	case length > 0 && n.flags&frozen == 0:
		w.counts.count(i, length)
	}
}

func (w *walk) follow(from index, r objects.Reference, extraCost uint32) {
	switch {
	case r.Type == nil:
		// Whatever has taken its place may be of interest.
		w.mark(from)
		return
	case r.Type.Leaf && !w.isBlock(r.Object) && w.nativeBlocks(r.Object) == nil:
		// One that is shared would count many times.
		if r.Count == 1 {
			w.objects++
			if w.guide == nil && w.nodes[from].flags&garbage != 0 {
				w.counts.countGarbage(from, r.Object)
			}
		}
		return
	case (r.Type.Kind == objects.Module || r.Type.Kind == objects.Dict && r.Via != objects.Element) && w.imported[r.Address]:
		return
	}
	if r.Type.Kind == objects.Tensor {
		// This may be the holder, once a cheaper path has gone.
		w.mark(from)
	}
	i := w.find(r.Address)
	if i != none && w.nodes[i].flags&settled != 0 {
		return
	}
	n := w.reach(from, r)
	n.cost += extraCost
	if i != none && n.cost >= w.nodes[i].cost {
		return
	}
	if w.guide != nil && !w.guide.admits(&n) {
		return
	}
	entersGraph := n.flags&inGraph != 0 && w.nodes[from].flags&inGraph == 0
	if entersGraph && !w.entries.checkFound(&n) {
		return
	}

	if i != none {
		w.nodes[i] = n
	} else {
		i = w.add(n)
	}
	if i == none {
		return
	}
	// What can get no better path is read at once, before the job has replaced it.
	isTensor := r.Type.Kind == objects.Tensor && r.Type.Traits&objects.Parameter == 0
	if (n.cost == w.nodes[from].cost || isTensor && n.cost == w.cost+1) && n.flags&expanded == 0 && w.nesting < maxDepth {
		w.nesting++
		w.expand(i)
		w.nesting--
	} else {
		w.push(i)
	}
}
