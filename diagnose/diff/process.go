package diff

import (
	"cmp"
	"slices"
	"strings"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/cluster"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// A Group is the processes that do the same work, such as the ranks of a role.
type Group struct {
	// Matched has the processes with findings first, and then the ones that changed most.
	Matched []*Comparison
	// OnlyA and OnlyB have no match in the other run.
	OnlyA, OnlyB Processes
	HasFindings  bool
}

// Processes are of one run.
type Processes []*diagnose.Process

// Ranks returns the ranks that the processes have.
func (ps Processes) Ranks() cluster.Spans {
	var ranks []int
	for _, p := range ps {
		if p.Rank != record.NoRank {
			ranks = append(ranks, p.Rank)
		}
	}
	slices.Sort(ranks)
	return cluster.SpansOf(slices.Compact(ranks))
}

// matchProcesses never goes by PID. Among equals, such as a loader's workers, it goes by age.
func matchProcesses(a, b *diagnose.Report) []Pair[diagnose.Process] {
	byAge := func(r *diagnose.Report) Processes {
		return slices.SortedStableFunc(slices.Values(pointers(r.Processes)), func(a, b *diagnose.Process) int { return a.Start.Compare(b.Start) })
	}
	seat := func(p *diagnose.Process) any { return [...]any{p.Identity.Role, p.Rank, p.Identity.Worker} }
	return match(byAge(a), byAge(b), nil,
		func(p *diagnose.Process) any { return [...]any{seat(p), p.Name, p.Timeline.NoLoop, work(p)} },
		func(p *diagnose.Process) any { return [...]any{seat(p), p.Name, p.Timeline.NoLoop} },
		func(p *diagnose.Process) any { return [...]any{seat(p), p.Name} },
		// The fix is in a copy of the script, or runs on another interpreter.
		func(p *diagnose.Process) any {
			if p.Timeline.NoLoop || work(p) == "" {
				return nil
			}
			return [...]any{seat(p), work(p)}
		})
}

// work lists the outermost phases, which tell apart the processes that one script starts.
func work(p *diagnose.Process) string {
	var names []string
	for _, ph := range p.Timeline.Phases {
		if ph.Entries > 0 && ph.Path != phase.LoopBody && !strings.Contains(ph.Path, "/") && !strings.HasPrefix(ph.Path, phase.LinePrefix) {
			names = append(names, ph.Path)
		}
	}
	slices.Sort(names)
	return strings.Join(names, "/")
}

// A program is what all ranks of a role share.
type program struct {
	role, name string
	worker     bool
}

func programOf(pair Pair[diagnose.Process]) program {
	p := pair.Any()
	return program{p.Identity.Role, p.Name, p.Identity.Worker}
}

// group leaves out the job's helpers, unless it has nothing else.
func group(a, b *Run, pairs []Pair[diagnose.Process]) (groups []*Group) {
	const helper, major, hasFindings = 0, 1, 2
	interest := make(map[*diagnose.Process]int)
	for _, r := range []*diagnose.Report{a.Report, b.Report} {
		for _, p := range pointers(r.Processes) {
			if r.HasFindings(p) {
				interest[p] = hasFindings
			} else if !p.Minor() {
				interest[p] = major
			}
		}
	}
	interestIn := func(p Pair[diagnose.Process]) int { return max(interest[p.A], interest[p.B]) }
	pairs = slices.DeleteFunc(slices.Clone(pairs), func(p Pair[diagnose.Process]) bool { return len(interest) > 0 && interestIn(p) == helper })
	slices.SortStableFunc(pairs, func(x, y Pair[diagnose.Process]) int { return cmp.Compare(interestIn(y), interestIn(x)) })

	byKey := make(map[any]*Group)
	for _, pair := range pairs {
		key := [...]any{programOf(pair), nil}
		if p := pair.Any(); p.Rank == record.NoRank {
			key[1] = work(p)
		}
		g := byKey[key]
		if g == nil {
			g = &Group{HasFindings: interestIn(pair) == hasFindings}
			byKey[key], groups = g, append(groups, g)
		}
		switch {
		case pair.Whole():
			g.Matched = append(g.Matched, compare(pair, a.detail(pair.A), b.detail(pair.B)))
		case pair.A != nil:
			g.OnlyA = append(g.OnlyA, pair.A)
		default:
			g.OnlyB = append(g.OnlyB, pair.B)
		}
	}
	for _, g := range groups {
		slices.SortStableFunc(g.Matched, func(x, y *Comparison) int {
			return cmp.Or(cmp.Compare(interestIn(y.Pair), interestIn(x.Pair)), cmp.Compare(y.movement(), x.movement()), cmp.Compare(x.A.Rank, y.A.Rank))
		})
	}
	return groups
}
