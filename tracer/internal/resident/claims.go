package resident

// claims holds every claim but the ones on glibc's heaps, in the order that Known describes.
type claims struct {
	forked bool

	tensors, pinned []claim
	managed         []claim
	specific        []claim // regions that may lie inside a chunk
	general         []claim // regions that may hold one of glibc's heaps
	evident         []claim // what the list of mappings shows
	weak            []claim
}

func newClaims(k Known, mappings []mapping, l layout) *claims {
	c := &claims{forked: k.Forked, tensors: tensorClaims(k.Tensors)}
	var ordinary []claim
	for _, r := range k.Regions {
		switch given := (claim{r.span(), r.Line}); {
		case r.Line == Pinned:
			c.pinned = append(c.pinned, given)
		case r.Line == BeforeAttach || r.Line == CopiedSinceFork:
			c.weak = append(c.weak, given)
		case r.Line >= 0 && r.Line < NumLines:
			ordinary = append(ordinary, given)
		}
	}
	sortClaims(c.pinned)
	c.weak = flatten(c.weak)
	for _, r := range flatten(ordinary) {
		if r.line == Heap || r.line == Mmap {
			c.general = append(c.general, r)
		} else {
			c.specific = append(c.specific, r)
		}
	}

	for _, m := range mappings {
		if m.managed() {
			c.managed = append(c.managed, claim{m.span, Managed})
		}
	}
	c.evident = evidentClaims(mappings, l)
	if k.ForeignAllocator {
		c.evident = sortClaims(append(c.evident, claim{brkArea(mappings, l), Heap}))
	}
	return c
}

func tensorClaims(tensors []Range) []claim {
	claims := make([]claim, len(tensors))
	for i, r := range tensors {
		claims[i] = claim{r.span(), Tensor}
	}
	return sortClaims(claims)
}

func evidentClaims(mappings []mapping, l layout) []claim {
	var claims []claim
	for i, m := range mappings {
		switch {
		case m.name == "[stack]":
			claims = append(claims, claim{m.span, Stacks})
		case !m.anonymous():
			claims = append(claims, claim{m.span, ProgramData})
		case i > 0 && followsData(&mappings[i-1], &m, l):
			bss := m.span
			if bss.contains(l.brk) { // without ASLR the two are one mapping
				bss.end = l.brk
			}
			claims = append(claims, claim{bss, ProgramData})
		}
	}
	return claims
}

// followsData reports whether m comes right after the executable's initialized data.
func followsData(previous, m *mapping, l layout) bool {
	return previous.end == m.start && !previous.anonymous() && previous.contains(l.dataEnd-1)
}

func (c *claims) beforeHeaps(t *tally) {
	if c.forked {
		t.take(cowPage, claim{everywhere, Inherited})
	}
	t.take(allPages, c.tensors...)
	t.take(allPages, c.pinned...)
	t.take(allPages, c.managed...)
	t.take(filePage, claim{everywhere, Files})
	t.take(shmPage, claim{everywhere, Shm})
	t.take(allPages, c.specific...)
}

func (c *claims) afterHeaps(t *tally) {
	t.take(allPages, c.general...)
	t.take(anonPages, c.evident...)
	t.take(allPages, c.weak...)
}

// lineOf returns the line that would get all of r, if there is one.
func (c *claims) lineOf(r run) (Line, bool) {
	t := tally{runs: []run{r}}
	c.beforeHeaps(&t)
	c.afterHeaps(&t)
	for line, bytes := range t.lines {
		if uint64(bytes) == r.size() {
			return Line(line), true
		}
	}
	return noLine, false
}
