package holders

import "github.com/memphase/memphase/record"

// A vote is one walk's finding that a route leads to a block.
type vote struct {
	block blockID
	route uint32
}

func (a *attempt) undecided() bool {
	return len(a.confirmed) < len(a.blocks.all) || len(a.renewed) > 0
}

// walkAgain goes only where the first walk has found something, and passes the walk to use.
func (s *search) walkAgain(first *walk, cycles []garbageCycle, capacity int, use func(*walk, *namer)) error {
	deadline, _ := s.ctx.Deadline()
	w, err := s.newWalk(first, max(capacity/4, capacity-len(first.nodes)), deadline)
	if err != nil {
		return err
	}
	defer w.close()
	if err := s.runtime.Heap.Remap(); err != nil {
		return err
	}
	w.seedVariables()
	w.run()
	for i := range first.nodes {
		if n := &first.nodes[i]; n.parent == none && n.flags&(leads|wanted) != 0 && first.roots[n.name].kind == stray {
			w.seedStray(first.object(index(i)))
		}
	}
	w.run()
	w.seedCycles(cycles)
	w.run()

	use(w, &namer{
		graph: w.graph, roots: w.roots, vocabulary: s.vocabulary, tallies: first.counts.byRoute,
		isOwn: s.IsOwn, ownModules: s.ownModules,
	})
	return nil
}

func (a *attempt) confirm(w *walk, names *namer) {
	a.confirmBlocks(w, names)
	a.confirmContainers(w, names)
	a.confirmRenewals(w, names)
	a.gpus.note(w, names)
}

// confirmBlocks names the paths that an earlier walk has found too.
func (a *attempt) confirmBlocks(w *walk, names *namer) {
	type key struct {
		route uint32
		role  record.Role
	}
	// The node that was reached first has the shortest way back to its root.
	nearest := make(map[key]index)
	var agreed []blockID
	for id, i := range w.owners {
		v := vote{id, w.nodes[i].route}
		if a.confirmed[id] == nil && a.votes[v] {
			k := key{v.route, a.roleOf(id)}
			if other, ok := nearest[k]; !ok || i < other {
				nearest[k] = i
			}
			agreed = append(agreed, id)
		} else if a.confirmed[id] == nil {
			a.votes[v] = true
		}
	}
	named, whole := make(map[key]*record.Holder), make(map[key]*record.Holder)
	for k, i := range nearest {
		if h, ok := names.holderOf(i, k.role); ok && w.ctx.Err() == nil {
			named[k] = a.intern(h)
			whole[k] = names.wholePath(i, k.role, named[k])
		}
	}
	added, modules := make(map[uint32]bool), a.newModuleFinder(names)
	for _, id := range agreed {
		route := w.nodes[w.owners[id]].route
		if k := (key{route, a.roleOf(id)}); named[k] != nil {
			a.confirmed[id], added[route] = named[k], true
			if f, ok := w.forms[id]; ok {
				a.tensors[id] = description{whole[k], f, modules.moduleOf(w.owners[id])}
			}
			if int(id) >= a.blocks.known {
				a.routes[id] = route
			}
		}
	}
	// Nothing tells when a discovered block dies, and a variable may take turns between a few
	// addresses. So a route keeps only such blocks as one walk has found there together.
	for id, route := range a.routes {
		if i, owned := w.owners[id]; added[route] && (!owned || w.nodes[i].route != route) {
			delete(a.confirmed, id)
			delete(a.routes, id)
			delete(a.tensors, id)
		}
	}
}

func (a *attempt) intern(h record.Holder) *record.Holder {
	key := h.Key()
	if a.holders[key] == nil {
		a.holders[key] = &h
	}
	return a.holders[key]
}

// confirmContainers names the large containers whose route a later walk has taken too.
func (a *attempt) confirmContainers(w *walk, names *namer) {
	for i := range w.nodes {
		n := &w.nodes[i]
		if size, ok := a.containers[n.route]; ok && size.Kind == "" && n.kind == w.guide.nodes[w.guide.counts.byRoute[n.route].example].kind {
			if h, ok := names.holderOf(index(i), record.OtherRole); ok {
				size.Holder = h
				a.containers[n.route] = size
			}
		}
	}
}
