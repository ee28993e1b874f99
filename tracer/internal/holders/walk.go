package holders

import (
	"math"
	"slices"
	"time"

	"github.com/memphase/memphase/tracer/internal/objects"
)

type flags uint16

const (
	// settled nodes get no better path.
	settled flags = 1 << iota
	expanded
	// A namespace is a dict whose entries read as attributes. A registry is one of
	// those in which a torch module keeps its parts.
	namespace
	registry
	ofTorchModule
	// A repeat is reached as its owner was, like the next link of a list.
	repeat
	// inContainer is set behind an element.
	inContainer
	// unchecked is an entry to the graph that has been read only once.
	unchecked

	// Nothing is added to the path of these, or of what lies behind them.
	inGraph
	garbage
	tooDeep

	// A later walk goes through the nodes that lead to something, and up to the wanted.
	leads
	wanted

	frozen = inGraph | garbage | tooDeep
)

// Pages are read anew this often. A large walk does so only for the variables that
// are near a root or known to be of interest, since each step may replace those.
const freshFor, freshNodes, freshCost = 200 * time.Microsecond, 20_000, 4

// A walk finds the cheapest path to each object, as Dijkstra's algorithm does.
type walk struct {
	*search
	*table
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

	// checked counts the blocks, and entriesChecked the ways into the graph, that took a second look.
	checked, entriesChecked int
	forgotForGraph          bool

	// ties has, for each block, the first node that owns it.
	ties map[blockID]index
	// Only a walk with a guide has these,
	renewals map[renewal]renewed
	asked    int
	// and only the first these.
	tallies  map[uint32]*tally
	trainers []objects.Object
	objects  int64
}

func (s *search) newWalk(guide *walk, capacity int, deadline time.Time) (*walk, error) {
	t, err := newTable(capacity)
	if err != nil {
		return nil, err
	}
	return &walk{
		search: s, table: t, guide: guide, deadline: deadline,
		queue: make(map[uint32][]index), ties: make(map[blockID]index), tallies: make(map[uint32]*tally),
		renewals: make(map[renewal]renewed),
	}, nil
}

func (w *walk) typeOf(i index) *objects.Type { return w.heap.Numbered(w.nodes[i].kind) }

func (w *walk) object(i index) objects.Object { return w.heap.Again(w.nodes[i].address, w.typeOf(i)) }

func (w *walk) push(i index) {
	cost := w.nodes[i].cost
	w.queue[cost] = append(w.queue[cost], i)
}

// run expands all that is queued, and all that it leads to.
func (w *walk) run() {
	w.forgotForGraph = false
	for w.cost = 0; len(w.queue) > 0 && !w.late; w.cost++ {
		for len(w.queue[w.cost]) > 0 {
			batch := w.queue[w.cost]
			delete(w.queue, w.cost)
			w.sortByPage(batch)
			for n, i := range batch {
				variable := w.nodes[i].flags&(inContainer|frozen) == 0 && (w.guide != nil || w.cost <= freshCost)
				if fresh := variable || len(w.nodes) < freshNodes; fresh || n%64 == 0 {
					now := time.Now()
					if w.late = now.After(w.deadline) || w.ctx.Err() != nil; w.late || w.overflowed && !w.Thorough && w.guide == nil {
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

// sortByPage keeps a large heap from being read at random.
func (w *walk) sortByPage(batch []index) {
	const least, indexBits = 1 << 12, 28
	if len(batch) < least {
		return
	}
	keys := make([]uint64, len(batch))
	for n, i := range batch {
		keys[n] = w.nodes[i].address>>12<<indexBits | uint64(i)
	}
	slices.Sort(keys)
	for n, key := range keys {
		batch[n] = index(key & (1<<indexBits - 1))
	}
}

func (w *walk) expand(i index) {
	n := &w.nodes[i]
	if n.flags&unchecked != 0 && !w.checkEntry(n) {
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
	w.tie(i, o)

	var toll uint32
	if w.heap.Limit(o) > 0 {
		toll = boundedCost
	}
	w.heap.References(o, func(r objects.Reference) {
		switch {
		case r.Via == objects.Entry && n.flags&namespace != 0:
			r.Via = objects.Attribute
		case r.Via == objects.Entry && length > objects.SmallDict:
			r.Via, r.Name = objects.Element, 0
		}
		w.follow(i, r, toll)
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
		w.countGarbage(i, o)
	case n.flags&(repeat|frozen) == repeat:
		w.count(i, 1)
	case length > 0 && n.flags&frozen == 0:
		w.count(i, length)
	}
}

// mark says that a node leads to something of interest.
func (w *walk) mark(i index) {
	for ; i != none && w.nodes[i].flags&leads == 0; i = w.nodes[i].parent {
		w.nodes[i].flags |= leads
	}
}

func (w *walk) follow(from index, r objects.Reference, toll uint32) {
	switch {
	case r.Type == nil:
		// Whatever has taken its place may be of interest.
		w.mark(from)
		return
	case r.Type.Leaf && !w.isBlock(r.Object):
		// One that is shared would count many times.
		if r.Count == 1 {
			w.objects++
			if w.guide == nil && w.nodes[from].flags&garbage != 0 {
				w.countGarbage(from, r.Object)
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
	if n.cost += toll; i != none && n.cost >= w.nodes[i].cost || w.guide != nil && !w.guide.admits(&n) {
		return
	}
	if n.flags&^w.nodes[from].flags&inGraph != 0 && !w.admitsEntry(&n) {
		return
	}

	if i != none {
		w.nodes[i] = n
	} else if i = w.add(n); i == none {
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

func (w *walk) leadsOn(address uint64) bool {
	i := w.find(address)
	return i != none && w.nodes[i].flags&leads != 0
}

// admits reports whether a later walk needs a node. It sets expanded on one that is only wanted.
func (w *walk) admits(n *node) bool {
	i := w.find(n.address)
	if i == none || w.nodes[i].kind != n.kind || w.nodes[i].flags&leads != 0 {
		return true
	}
	// Every step uses the addresses of the last for its own tensors and nodes.
	if kind := w.typeOf(i).Kind; kind == objects.TensorImpl || kind == objects.StorageImpl || kind == objects.GraphNode && n.name != w.nodes[i].name {
		return true
	}
	n.flags |= expanded
	return w.nodes[i].flags&wanted != 0
}
