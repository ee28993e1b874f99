package holders

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/objects"
)

// A tally counts the entries of all the containers on one route.
type tally struct {
	entries int64
	// example is the first of the containers, and length its number of entries.
	example index
	length  int64
	// chain is set if the entries are objects that lead to one another.
	chain bool
	// garbage has the bytes of each type, if the entries are all the objects behind some cycles.
	garbage map[*objects.Type]int64
}

// containerCounts counts the entries of the containers that the first walk meets, and estimates their sizes.
type containerCounts struct {
	graph      *graph
	vocabulary *objects.Vocabulary
	byRoute    map[uint32]*tally
}

// count adds entries to the tally of a node's route. It returns nil if there are too many routes.
func (c *containerCounts) count(i index, entries int64) *tally {
	const most = 1 << 18
	n := &c.graph.nodes[i]
	t := c.byRoute[n.route]
	if t == nil {
		if len(c.byRoute) == most {
			return nil
		}
		t = &tally{example: i, length: entries}
		c.byRoute[n.route] = t
	}
	t.entries, t.chain = t.entries+entries, t.chain || n.flags&repeat != 0
	return t
}

// countGarbage adds the size of every object, for one cycle can keep thousands.
func (c *containerCounts) countGarbage(i index, o objects.Object) {
	if !o.Type.Kind.IsPython() {
		return
	}
	if t := c.count(i, 1); t != nil {
		if t.garbage == nil {
			t.garbage = make(map[*objects.Type]int64)
		}
		t.garbage[o.Type] += c.graph.heap.Size(o)
	}
}

// Lengths remembers the entries of a process's containers, by route, from one search to the next. The zero value has none.
type Lengths struct {
	mu      sync.Mutex
	entries map[uint32]int64
}

// update takes the tallies of a search, and returns the routes that have gained most entries. l may be nil.
func (l *Lengths) update(tallies map[uint32]*tally) (grown []uint32) {
	const leastEntries, mostKept, mostGrown = 4, 1 << 14, 16
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	entries := make(map[uint32]int64)
	gain := func(route uint32) int64 { return tallies[route].entries - l.entries[route] }
	for route, t := range tallies {
		if t.entries < leastEntries || len(entries) == mostKept {
			continue
		}
		if entries[route] = t.entries; l.entries[route] > 0 && gain(route) > 0 {
			grown = append(grown, route)
		}
	}
	slices.SortFunc(grown, func(a, b uint32) int { return cmp.Or(cmp.Compare(gain(b), gain(a)), cmp.Compare(a, b)) })
	l.entries = entries
	return grown[:min(len(grown), mostGrown)]
}

// largest estimates the sizes on the routes with most entries, and on some that have grown. It has later walks look for the large and the grown ones.
func (c *containerCounts) largest(grown []uint32) map[uint32]record.ContainerSize {
	const leastEntries, mostRoutes, leastBytes = 64, 128, 64 << 10
	routes := slices.DeleteFunc(slices.Collect(maps.Keys(c.byRoute)), func(route uint32) bool {
		return c.byRoute[route].entries < leastEntries || slices.Contains(grown, route)
	})
	slices.SortFunc(routes, func(a, b uint32) int {
		return cmp.Or(cmp.Compare(c.byRoute[b].entries, c.byRoute[a].entries), cmp.Compare(a, b))
	})

	sizes, retries := make(map[uint32]record.ContainerSize), 4
	for _, route := range slices.Concat(grown, routes[:min(len(routes), mostRoutes)]) {
		t := c.byRoute[route]
		size := c.estimate(t)
		// Its latest entries may lie in memory that has only just been mapped.
		if size.Types == nil && retries > 0 && c.graph.heap.Remap() == nil {
			size, retries = c.estimate(t), retries-1
		}
		if size.Bytes >= leastBytes || slices.Contains(grown, route) {
			sizes[route] = size
			c.graph.nodes[t.example].flags |= wanted
			c.graph.mark(c.graph.nodes[t.example].parent)
		}
	}
	return sizes
}

// A sizeSample sums the sizes of a few entries, with the objects that nothing else leads to.
type sizeSample struct {
	heap       *objects.Heap
	vocabulary *objects.Vocabulary
	seen       map[uint64]bool
	byType     map[string]int64
	// stop is the type of the next link, in a chain.
	stop *objects.Type
}

func (c *containerCounts) estimate(t *tally) record.ContainerSize {
	const sample, named = 64, 3
	o, s := c.graph.object(t.example), sizeSample{heap: c.graph.heap, vocabulary: c.vocabulary, seen: make(map[uint64]bool), byType: make(map[string]int64)}
	if o.Type == nil {
		return record.ContainerSize{}
	}
	var overhead int64
	var class string
	entries := int64(1)
	switch {
	case t.garbage != nil:
		for kind, bytes := range t.garbage {
			s.byType[c.vocabulary.ClassName(kind)] += bytes
		}
		entries = t.entries
	case t.chain:
		s.stop = o.Type
		s.add(o, c.vocabulary.ClassName(o.Type))
	default:
		entries, s.seen[o.Address] = 0, true
		var newest *objects.Type
		c.graph.heap.Newest(o, sample, func(r objects.Reference) {
			s.follow(r, "")
			if r.Via != objects.Key && r.Type != nil {
				entries, newest = entries+1, r.Type
			}
		})
		if newest != nil && newest.Module != "" {
			class = c.vocabulary.ClassName(newest)
		}
		overhead = c.graph.heap.Size(o) / max(c.graph.heap.Length(o), 1)
	}

	var total int64
	for _, bytes := range s.byType {
		total += bytes
	}
	types := slices.SortedFunc(maps.Keys(s.byType), func(a, b string) int { return cmp.Or(cmp.Compare(s.byType[b], s.byType[a]), cmp.Compare(a, b)) })
	types = types[:min(len(types), named)]
	// The entries' own class says what is kept, even if they are shared, or small beside their attributes.
	if class != "" && !slices.Contains(types, class) {
		types = append(types[:min(len(types), named-1)], class)
	}
	return record.ContainerSize{Entries: t.entries, Bytes: int64(float64(t.entries) * (float64(total)/float64(max(entries, 1)) + float64(overhead))), Types: types}
}

func (s *sizeSample) follow(r objects.Reference, owner string) {
	// An entry has the container's reference, and may have one from a variable.
	const mostReferences, mostObjects = 2, 1 << 14
	if r.Type == nil || r.Type == s.stop || r.Count > mostReferences || s.seen[r.Address] || len(s.seen) > mostObjects {
		return
	}
	switch kind := r.Type.Kind; {
	case !kind.IsPython() || kind == objects.Module || kind == objects.Class:
	case r.Via == objects.Namespace:
		s.add(r.Object, owner)
	default:
		s.add(r.Object, s.vocabulary.ClassName(r.Type))
	}
}

func (s *sizeSample) add(o objects.Object, name string) {
	s.seen[o.Address] = true
	s.byType[name] += s.heap.Size(o)
	s.heap.References(o, func(r objects.Reference) { s.follow(r, name) })
}
