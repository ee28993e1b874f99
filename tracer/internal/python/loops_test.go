package python

import (
	"slices"
	"strconv"
	"testing"

	"github.com/memphase/memphase/record"
)

func (s *subject) testCaches(t *testing.T) {
	if len(s.in.caches) != 256 || len(s.Caches) < 100 {
		t.Fatalf("the table has %d opcodes, and Python lists %d", len(s.in.caches), len(s.Caches))
	}
	for op, want := range s.Caches {
		if got := s.in.caches[op : op+1]; got != strconv.FormatInt(int64(want), 16) {
			t.Errorf("opcode %d has %s cache entries, want %x", op, got, want)
		}
	}
}

// testPositions checks that only a jump lowers the position, and that an await has just one.
func (s *subject) testPositions(t *testing.T) {
	awaits := 0
	for _, d := range s.Codes {
		code := s.read(t, d)
		for step := range slices.Chunk(d.Steps, 2) {
			if from, to := s.position(code, d, step[0]), s.position(code, d, step[1]); to < from {
				t.Errorf("%s in %s: the step %v falls from %d to %d", d.Name, d.File, step, from, to)
			}
		}
		for _, await := range d.Awaits {
			awaits++
			for at := await.Start; at <= await.End; at++ {
				if same := s.position(code, d, at) == s.position(code, d, await.Start); same != (at < await.End) {
					t.Errorf("%s in %s: index %d shares the position of the await %+v: %t", d.Name, d.File, at, await, same)
				}
			}
		}
	}
	if awaits < 50 {
		t.Errorf("only %d awaits are described", awaits)
	}
}

// testJumps checks that the loops cover the jumps that lower the position, start
// where one lands, and nest.
func (s *subject) testJumps(t *testing.T) {
	for _, d := range s.Codes {
		code := s.read(t, d)
		loops := code.Function.Loops
		targets := make(map[int]bool)
		for _, jump := range d.Jumps {
			from, to := s.position(code, d, jump.From), s.position(code, d, jump.To)
			targets[to] = true
			if to < from && !slices.ContainsFunc(loops, func(l record.Loop) bool { return l.Contains(from) && l.Contains(to) }) {
				t.Errorf("%s in %s: none of %+v holds the jump %+v, from %d to %d", d.Name, d.File, loops, jump, from, to)
			}
		}
		for i, loop := range loops {
			if !targets[loop.First] {
				t.Errorf("%s in %s: no jump leads to %+v", d.Name, d.File, loop)
			}
			for _, earlier := range loops[:i] {
				if earlier.Last >= loop.First && (earlier.First > loop.First || earlier.Last < loop.Last) {
					t.Errorf("%s in %s: %+v neither encloses nor precedes %+v", d.Name, d.File, earlier, loop)
				}
			}
		}
	}
}

// testLoops checks that loops and the statements of the source match one to one,
// and that each is named by its head.
func (s *subject) testLoops(t *testing.T) {
	found := make(map[*statement]bool)
	for _, d := range s.Codes {
		for _, loop := range s.read(t, d).Function.Loops {
			i := slices.IndexFunc(s.Statements[d.File], func(st *statement) bool {
				return st.First <= loop.Line && loop.Line <= st.Head && (!found[st] || st.Many)
			})
			if i < 0 {
				t.Errorf("%s in %s: %+v is no loop of its own in the source", d.Name, d.File, loop)
				continue
			}
			found[s.Statements[d.File][i]] = true
		}
	}
	for file, statements := range s.Statements {
		for _, st := range statements {
			if st.Certain && !found[st] {
				t.Errorf("the loop at %s:%d is not found", file, st.First)
			}
		}
	}
}
