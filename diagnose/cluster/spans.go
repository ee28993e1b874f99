package cluster

import (
	"fmt"
	"slices"
	"strings"
)

// Spans are a set of ranks, as the first and last of each run of them.
type Spans [][2]int

// SpansOf returns the set of some ranks.
func SpansOf(ranks []int) (s Spans) {
	for _, rank := range slices.Sorted(slices.Values(ranks)) {
		if n := len(s); n > 0 && rank-1 <= s[n-1][1] {
			s[n-1][1] = rank
		} else {
			s = append(s, [2]int{rank, rank})
		}
	}
	return s
}

// gaps returns the ranks below a size that the set lacks.
func (s Spans) gaps(size int) (gaps Spans) {
	next := 0
	for _, span := range s {
		if end := min(span[0], size); next < end {
			gaps = append(gaps, [2]int{next, end - 1})
		}
		if span[1] >= size {
			return gaps
		}
		next = span[1] + 1
	}
	if next < size {
		gaps = append(gaps, [2]int{next, size - 1})
	}
	return gaps
}

// Len returns the number of ranks.
func (s Spans) Len() (n int) {
	for _, span := range s {
		n += span[1] - span[0] + 1
	}
	return n
}

// String returns "rank 3" or "ranks 0-7, 9", and cuts a long list short.
func (s Spans) String() string {
	const most = 8
	var parts []string
	for _, span := range s[:min(len(s), most)] {
		if span[0] == span[1] {
			parts = append(parts, fmt.Sprint(span[0]))
		} else {
			parts = append(parts, fmt.Sprintf("%d-%d", span[0], span[1]))
		}
	}
	switch list := strings.Join(parts, ", "); {
	case len(s) > most:
		return fmt.Sprintf("ranks %s and %d more", list, s[most:].Len())
	case s.Len() == 1:
		return "rank " + list
	default:
		return "ranks " + list
	}
}
