package books

import (
	"slices"
	"sort"
)

// A Range is a stretch of addresses.
type Range struct{ Start, Size uint64 }

func (r Range) end() uint64 { return r.Start + r.Size }

// A piece is what is left of a mapping.
type piece struct {
	Range
	*mapping
}

// A rangeTable holds pieces that do not overlap, by falling address: that is
// the order in which the kernel hands them out.
type rangeTable []piece

// firstBelow returns the index of the highest piece that starts below an address.
func (t rangeTable) firstBelow(address uint64) int {
	return sort.Search(len(t), func(i int) bool { return t[i].Start < address })
}

// add enters a piece whose range is free.
func (t *rangeTable) add(p piece) {
	*t = slices.Insert(*t, t.firstBelow(p.Start), p)
}

// cut removes a range, and returns the pieces that were in it, highest first.
func (t *rangeTable) cut(r Range) (removed []piece) {
	var kept []piece
	first := t.firstBelow(r.end())
	last := first
	for ; r.Size > 0 && last < len(*t) && (*t)[last].end() > r.Start; last++ {
		p := (*t)[last]
		start, end := max(p.Start, r.Start), min(p.end(), r.end())
		removed = append(removed, piece{Range{start, end - start}, p.mapping})
		if p.end() > end {
			kept = append(kept, piece{Range{end, p.end() - end}, p.mapping})
		}
		if p.Start < start {
			kept = append(kept, piece{Range{p.Start, start - p.Start}, p.mapping})
		}
	}
	*t = slices.Replace(*t, first, last, kept...)
	return removed
}

// gaps returns the parts of r that the pieces, highest first, do not cover.
func gaps(r Range, pieces []piece) (rest []Range) {
	top := r.end()
	for _, p := range pieces {
		if p.end() < top {
			rest = append(rest, Range{p.end(), top - p.end()})
		}
		top = p.Start
	}
	if r.Start < top {
		rest = append(rest, Range{r.Start, top - r.Start})
	}
	return rest
}
