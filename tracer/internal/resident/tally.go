package resident

// A tally hands out resident bytes to lines, each byte once.
type tally struct {
	// untouched is what the heap's chunks in use have beyond their resident bytes.
	untouched int64
	runs      []run // what no claim has taken yet
	lines     [NumLines]int64
}

// take grants claims on pages of the given kinds. The claims are sorted by start.
func (t *tally) take(kinds kind, claims ...claim) {
	if len(claims) == 0 {
		return
	}
	left := make([]run, 0, len(t.runs))
	for _, r := range t.runs {
		for r.kind&kinds != 0 && len(claims) > 0 && r.start < r.end && claims[0].start < r.end {
			c := claims[0]
			if from, to := max(c.start, r.start), min(c.end, r.end); from < to {
				if from > r.start {
					left = append(left, run{span{r.start, from}, r.kind})
				}
				if c.line != noLine {
					t.lines[c.line] += int64(to - from)
				}
				r.start = to
			}
			if c.end <= r.end {
				claims = claims[1:]
			}
		}
		if r.start < r.end {
			left = append(left, r)
		}
	}
	t.runs = left
}

// untaken returns the anonymous bytes in s that no claim has taken.
func (t *tally) untaken(s span) (bytes int64) {
	for _, r := range t.runs[runAfter(t.runs, s.start):] {
		if r.start >= s.end {
			break
		}
		if r.kind&anonPages != 0 {
			bytes += int64(min(r.end, s.end) - max(r.start, s.start))
		}
	}
	return bytes
}
