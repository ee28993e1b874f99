package holders

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/caching"
	"github.com/memphase/memphase/tracer/internal/objects"
)

// A storage is the memory of a tensor on a GPU, as one walk has found it.
type storage struct {
	node index
	data objects.Data
	sighting
}

// A sighting is the same in two walks if they have found the same storage on the same route. The
// address and size of its data cannot tell that, since each step uses those of the last.
type sighting struct {
	address uint64
	route   uint32
	// objects is a hash of the size, and of the nearest objects on the way to the data.
	objects uint32
	form
}

func (w *walk) storageAt(i index, data objects.Data) storage {
	// The storage, its tensor, and the Python object or the node of the graph that has the tensor.
	const nearest = 3
	hash := mix(uint32(data.Pool.Device), uint64(data.Size))
	for n, at := 0, i; n < nearest && at != none; n, at = n+1, w.nodes[at].parent {
		hash = mix(hash, w.nodes[at].address)
		if w.typeOf(at).Kind == objects.GraphNode {
			hash = mix(hash, uint64(w.nodes[at].name))
		}
	}
	return storage{i, data, sighting{data.Address, w.nodes[i].route, hash, w.formOf(i, data)}}
}

// A gpuSurvey finds who held the blocks of each GPU at one moment. Variables are read just before that
// moment and just after. Any other holder must have had the same storage in a walk before it and in a walk after.
// A nil survey does nothing.
type gpuSurvey struct {
	*search
	// symbol is the address of [caching.Symbol].
	symbol    uint64
	allocator *caching.Allocator

	// seen has the sightings from before the moments, and is true for those of the first walk.
	seen       map[sighting]bool
	seenRoutes map[uint32]bool
	variables  map[variableKey]*variable
	walks      int

	// held has, for each route, the claims of the one walk after the moments that has confirmed most.
	held map[uint32][]claim
	// lasting has the data that was in the same place from the first walk until after the moments.
	lasting map[objects.Data]bool
}

// newGPUSurvey returns nil unless the process has a CUDA allocator.
func (s *search) newGPUSurvey() *gpuSurvey {
	if s.Allocator == nil {
		return nil
	}
	symbol, err := s.Allocator()
	if err != nil {
		return nil
	}
	return &gpuSurvey{
		search: s, symbol: symbol, seen: make(map[sighting]bool), seenRoutes: make(map[uint32]bool), variables: make(map[variableKey]*variable),
		held: make(map[uint32][]claim), lasting: make(map[objects.Data]bool),
	}
}

func (g *gpuSurvey) noteFirst(w *walk) {
	if g == nil {
		return
	}
	for _, s := range w.storages {
		g.seen[s.sighting], g.seenRoutes[s.route] = true, true
	}
}

// note takes in a later walk from before the moments. A variable counts once two walks agree on its route, whatever its tensors.
func (g *gpuSurvey) note(w *walk, names *namer) {
	const mostVariables = 1 << 13
	if g == nil {
		return
	}
	g.walks++
	for _, s := range w.storages {
		tensor, isGradient := w.tensorOf(s.node)
		key, ok := w.variableAt(tensor)
		if !ok || isGradient || !g.seenRoutes[s.route] || g.variables[key] != nil || len(g.variables) == mostVariables {
			continue
		}
		role := g.roleOfStorage(s.data)
		// A gradient's block may be any tensor's by now.
		if role == record.Gradient {
			role = record.OtherRole
		}
		if v := w.newVariable(tensor, role, names); v != nil {
			g.variables[key] = v
		}
	}
	for _, s := range w.storages {
		if _, ok := g.seen[s.sighting]; !ok && len(g.seen) < 2*g.blocks.most {
			g.seen[s.sighting], g.seenRoutes[s.route] = false, true
		}
	}
}

func (g *gpuSurvey) roleOfStorage(data objects.Data) record.Role {
	return cmp.Or(g.storageRoles[data], record.OtherRole)
}

// breakDown picks a moment for each GPU that has been used. again makes one more walk.
func (g *gpuSurvey) breakDown(again func(use func(*walk, *namer)) error) (breakdowns []record.Breakdown, tensors []record.TensorGroup) {
	// One walk can lose its race for a variable.
	const leastBefore, mostAfter = 2, 3
	if g == nil || g.blocks.misread || !g.findAllocator() {
		return nil, nil
	}
	for start := time.Now(); g.walks < leastBefore && time.Since(start) < secondWalkTime; {
		if again(g.note) != nil {
			return nil, nil
		}
	}
	moments := g.readMoments()
	confirm := func(w *walk, names *namer) { g.confirmStorages(w, names, g.stillSince(moments)) }
	for n, start := 0, time.Now(); n < mostAfter && len(moments) > 0 && time.Since(start) < moreWalksTime; n++ {
		if again(confirm) != nil || g.ctx.Err() != nil {
			return nil, nil
		}
	}
	for _, m := range moments {
		awards := g.awardsAt(m)
		breakdowns = append(breakdowns, record.Breakdown{Allocated: m.Allocated, Parts: g.partsOf(awards)})
		tensors = append(tensors, tensorsOf(awards)...)
		if m.gpuMap != nil {
			labelBlocks(m.gpuMap, awards)
			g.Map(*m.gpuMap)
		}
	}
	return breakdowns, tensors
}

func (g *gpuSurvey) readMoments() (moments []*moment) {
	var parameters, others []*variable
	for _, v := range g.variables {
		if v.role == record.Parameter {
			parameters = append(parameters, v)
		} else {
			others = append(others, v)
		}
	}
	for device := range g.allocator.Devices {
		if c, err := g.allocator.Counters(device); err == nil && c.Reserved.Peak == 0 {
			continue
		}
		if m := g.sharpestMoment(device, parameters, others); m != nil {
			slog.Debug("GPU read for a breakdown", "pid", g.PID, "device", device, "variables", len(g.variables), "claims", len(m.claims), "blur", m.blur)
			moments = append(moments, m)
		}
	}
	return moments
}

// confirmStorages takes in a walk from after the moments. In a pool that has held still since, no walk before them need have seen the same.
func (g *gpuSurvey) confirmStorages(w *walk, names *namer, still map[record.Pool]bool) {
	type key struct {
		route uint32
		role  record.Role
	}
	names.current = true
	modules := g.newModuleFinder(names)
	named, whole, found := make(map[key]*record.Holder), make(map[key]*record.Holder), make(map[uint32][]claim)
	for _, s := range w.storages {
		inFirst, seen := g.seen[s.sighting]
		if inFirst {
			g.lasting[s.data] = true
		}
		if !seen && !still[s.data.Pool] || g.wasRead(w, s.node) {
			continue
		}
		k := key{s.route, g.roleOfStorage(s.data)}
		// The roles were read after the first walk, and gradients come and go.
		if tensor, isGradient := w.tensorOf(s.node); isGradient && tensor != none && w.typeOf(tensor).Traits&objects.Parameter != 0 {
			k.role = record.Gradient
		} else if k.role == record.Gradient && !inFirst {
			k.role = record.OtherRole
		}
		if _, tried := named[k]; !tried {
			named[k] = nil
			if h, ok := names.holderOf(s.node, k.role); ok {
				named[k], whole[k] = &h, names.wholePath(s.node, k.role, &h)
			}
		}
		if h := named[k]; h != nil {
			found[s.route] = append(found[s.route], claim{s.data, h, k.role, w.nodes[s.node].cost, description{whole[k], s.form, modules.moduleOf(s.node)}})
		}
	}
	// The claims of two walks together could be more than the route ever had.
	for route, claims := range found {
		if len(claims) > len(g.held[route]) {
			g.held[route] = claims
		}
	}
}

// wasRead reports whether the moments have read the variable that leads to a storage, and so know better than a walk.
func (g *gpuSurvey) wasRead(w *walk, storage index) bool {
	tensor, isGradient := w.tensorOf(storage)
	key, ok := w.variableAt(tensor)
	v := g.variables[key]
	return ok && v != nil && (!isGradient || v.gradient != nil)
}

// An award is a claim that has won its block.
type award struct {
	claim
	// bytes is the size of the block, or of the data if that is foreign, as in [record.Part].
	bytes   int64
	foreign bool
}

// awardsAt gives each block of a moment to its cheapest claim.
func (g *gpuSurvey) awardsAt(m *moment) (awards []award) {
	claims := slices.Concat(m.claims, slices.Concat(slices.Collect(maps.Values(g.held))...))
	keys := make(holderKeys)
	slices.SortFunc(claims, func(a, b claim) int {
		return cmp.Or(cmp.Compare(a.cost, b.cost), cmp.Compare(keys.of(a.holder), keys.of(b.holder)), cmp.Compare(keys.of(a.path), keys.of(b.path)))
	})

	taken := make(map[uint64]bool)
	for _, c := range claims {
		block, bytes := m.blockAround(c.data.Address), c.data.Size
		switch {
		case c.data.Pool != m.Pool || taken[c.data.Address]:
			continue
		case block == nil && g.lasting[c.data]:
		case block == nil || block.Address != c.data.Address || block.Requested != c.data.Size:
			continue
		default:
			bytes = block.Size
		}
		taken[c.data.Address], awards = true, append(awards, award{c, bytes, block == nil})
	}
	return awards
}

// holderKeys makes the key of each holder once.
type holderKeys map[*record.Holder]string

func (keys holderKeys) of(h *record.Holder) string {
	if keys[h] == "" {
		keys[h] = h.Key()
	}
	return keys[h]
}

// partsOf sums up awards by holder.
func (g *gpuSurvey) partsOf(awards []award) (parts []record.Part) {
	type key struct {
		holder  string
		role    record.Role
		foreign bool
	}
	keys, places := make(holderKeys), make(map[key]int)
	for _, a := range awards {
		k := key{keys.of(a.holder), a.role, a.foreign}
		if _, ok := places[k]; !ok {
			places[k], parts = len(parts), append(parts, record.Part{Holder: *a.holder, Role: a.role, Foreign: a.foreign})
		}
		part := &parts[places[k]]
		part.Bytes, part.Blocks = part.Bytes+a.bytes, part.Blocks+1
		if !a.foreign && g.isUnseen(a.data) {
			part.Unseen += a.bytes
		}
	}
	return largest(parts, maxHoldings, func(p record.Part) (int64, int64) { return p.Bytes, p.Blocks })
}

// isUnseen reports whether the tracer has missed the birth of some data. What is younger than the search is not counted.
func (g *gpuSurvey) isUnseen(data objects.Data) bool {
	id := g.blocks.at(data.Address)
	return g.BlockAt == nil || g.lasting[data] && id != noBlock && g.blocks.all[id].Stack == nil && !g.blocks.newborn[id]
}
