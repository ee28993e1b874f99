package holders

import (
	"github.com/memphase/memphase/record"
)

type vote struct {
	block blockID
	route uint32
}

func (s *search) undecided() bool {
	return len(s.confirmed) < len(s.blocks.all) || len(s.renewed) > 0
}

// walkAgain goes only where the first walk has found something.
func (s *search) walkAgain(first *walk, rings []ring, capacity int) error {
	deadline, _ := s.ctx.Deadline()
	w, err := s.newWalk(first, max(capacity/4, capacity-len(first.nodes)), deadline)
	if err != nil {
		return err
	}
	defer w.close()
	if err := s.heap.Remap(); err != nil {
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
	w.seedCycles(rings)
	w.run()
	w.confirmBlocks()
	w.confirmHoards()
	w.confirmRenewals()
	return nil
}

// confirmBlocks names the paths that an earlier walk has found too.
func (w *walk) confirmBlocks() {
	type key struct {
		route uint32
		role  record.Role
	}
	// The node that was reached first has the shortest way back to its root.
	nearest := make(map[key]index)
	var agreed []blockID
	for id, i := range w.ties {
		v := vote{id, w.nodes[i].route}
		if w.confirmed[id] == nil && w.votes[v] {
			k := key{v.route, w.roleOf(id)}
			if other, ok := nearest[k]; !ok || i < other {
				nearest[k] = i
			}
			agreed = append(agreed, id)
		} else if w.confirmed[id] == nil {
			w.votes[v] = true
		}
	}
	named := make(map[key]*record.Holder)
	for k, i := range nearest {
		if h, ok := w.holderOf(i, k.role); ok && w.ctx.Err() == nil {
			if w.holders[h.Key()] == nil {
				w.holders[h.Key()] = &h
			}
			named[k] = w.holders[h.Key()]
		}
	}
	for _, id := range agreed {
		if h := named[key{w.nodes[w.ties[id]].route, w.roleOf(id)}]; h != nil {
			w.confirmed[id] = h
		}
	}
}

// confirmHoards names those whose route this walk has taken too.
func (w *walk) confirmHoards() {
	for i := range w.nodes {
		n := &w.nodes[i]
		if hoard, ok := w.weighed[n.route]; ok && hoard.Kind == "" && n.kind == w.guide.nodes[w.guide.tallies[n.route].example].kind {
			if h, ok := w.holderOf(index(i), record.OtherRole); ok {
				hoard.Holder = h
				w.weighed[n.route] = hoard
			}
		}
	}
}
