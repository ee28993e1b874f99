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

// testJumps checks that the loops cover the backward jumps that dis finds, start
// where one lands, and nest.
func (s *subject) testJumps(t *testing.T) {
	for _, d := range s.Codes {
		loops := s.read(t, d).Function.Loops
		targets := make(map[int]bool)
		for _, jump := range d.Jumps {
			targets[jump.To] = true
			if !slices.ContainsFunc(loops, func(l record.Loop) bool { return l.Contains(jump.From) && l.Contains(jump.To) }) {
				t.Errorf("%s in %s: none of %+v holds the jump %+v", d.Name, d.File, loops, jump)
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
