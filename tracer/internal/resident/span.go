package resident

import (
	"cmp"
	"container/heap"
	"math"
	"slices"
	"sort"
)

// A span is the addresses from start up to, but not including, end.
type span struct{ start, end uint64 }

var everywhere = span{0, math.MaxUint64}

func (s span) size() uint64              { return s.end - s.start }
func (s span) contains(addr uint64) bool { return s.start <= addr && addr < s.end }

func (r Range) span() span { return span{r.Start, r.Start + min(r.Size, math.MaxUint64-r.Start)} }

// runAfter returns the index of the first run that ends after addr.
func runAfter(runs []run, addr uint64) int {
	return sort.Search(len(runs), func(i int) bool { return runs[i].end > addr })
}

// A claim puts a span's resident bytes in a line.
type claim struct {
	span
	line Line
}

// noLine claims bytes only to keep them from weaker claims.
const noLine Line = -1

func sortClaims(claims []claim) []claim {
	slices.SortFunc(claims, func(a, b claim) int { return cmp.Compare(a.start, b.start) })
	return claims
}

// flatten returns sorted claims without overlaps, in which the earlier has won.
func flatten(claims []claim) []claim {
	byStart := make([]int, len(claims))
	for i := range byStart {
		byStart[i] = i
	}
	slices.SortFunc(byStart, func(a, b int) int { return cmp.Compare(claims[a].start, claims[b].start) })

	var flat []claim
	var begun indexHeap
	var addr uint64
	for len(byStart) > 0 || len(begun) > 0 {
		if len(begun) == 0 {
			addr = claims[byStart[0]].start
		}
		for ; len(byStart) > 0 && claims[byStart[0]].start <= addr; byStart = byStart[1:] {
			heap.Push(&begun, byStart[0])
		}
		winner := claims[begun[0]]
		if winner.end <= addr {
			heap.Pop(&begun)
			continue
		}
		end := winner.end
		if len(byStart) > 0 {
			end = min(end, claims[byStart[0]].start)
		}
		flat = append(flat, claim{span{addr, end}, winner.line})
		addr = end
	}
	return flat
}

type indexHeap []int

func (h indexHeap) Len() int           { return len(h) }
func (h indexHeap) Less(i, j int) bool { return h[i] < h[j] }
func (h indexHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *indexHeap) Push(x any)        { *h = append(*h, x.(int)) }

func (h *indexHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
