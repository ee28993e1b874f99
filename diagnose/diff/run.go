package diff

import (
	"cmp"
	"maps"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// A Run is one side of a comparison.
type Run struct {
	Report  *diagnose.Report
	details map[birth]*detail
}

// A birth identifies a process, whose ID changes when reports are merged.
type birth struct {
	recording string
	pid       int
	start     int64
}

// A detail is what a comparison needs of a process, and a report lacks.
type detail struct {
	lines []*Line
	// first is step 1, or nil unless others have followed it.
	first *series.Step
}

// A Line is the memory of one pool that is born on one line in one phase.
type Line struct {
	Pool  record.Pool
	Phase string
	// Site has a nil Function if there was no stack.
	Site record.Frame
	// Retained is its growth a step, after step 1.
	Retained int64
}

// Keep takes the lines and first steps from the analysis of a part of the run, so that the rest can be freed.
func (r *Run) Keep(part *diagnose.Analysis) {
	if r.details == nil {
		r.details = make(map[birth]*detail)
	}
	for p := range part.All() {
		d := &detail{lines: linesOf(p.Observed.Timeline)}
		if steps := p.Observed.Timeline.Steps; len(steps) > 1 && steps[0].Number == 1 {
			d.first = steps[0]
		}
		r.details[birthOf(p.Process)] = d
	}
}

func (r *Run) detail(p *diagnose.Process) *detail { return r.details[birthOf(p)] }

func birthOf(p *diagnose.Process) birth { return birth{p.Recording, p.PID, p.Start.UnixNano()} }

// linesOf keeps the lines that retain nothing too, so that no other is taken for them.
func linesOf(t *series.Timeline) []*Line {
	sums := make(map[Line]int64)
	for origin, changes := range t.Origins.Growth {
		// The heap's samples cover only some of the steps.
		if origin.Pool.IsView() {
			continue
		}
		l := Line{Pool: origin.Pool}
		if origin.Stack != nil {
			l.Phase = t.Stacks.PhaseOf(origin.Stack)
			if l.Site, _ = t.Stacks.Site(origin.Stack); l.Site.Line != 0 {
				l.Site.Position = 0
			}
		}
		var sum int64
		for _, c := range changes {
			if 1 < c.Step && c.Step <= exactUntil(origin.Pool, t) {
				sum += c.Bytes
			}
		}
		sums[l] += sum
	}

	var lines []*Line
	for _, l := range slices.SortedFunc(maps.Keys(sums), compareLines) {
		l.Retained = sums[l] / int64(max(exactUntil(l.Pool, t)-1, 1))
		lines = append(lines, &l)
	}
	return lines
}

func compareLines(a, b Line) int {
	x, y := spotOf(a.Site), spotOf(b.Site)
	return cmp.Or(a.Pool.Compare(b.Pool), cmp.Compare(a.Phase, b.Phase), cmp.Compare(x.file, y.file),
		cmp.Compare(x.function, y.function), cmp.Compare(a.Site.Line, b.Site.Line), cmp.Compare(a.Site.Position, b.Site.Position))
}

// exactUntil leaves out what follows a gap, where a full buffer seems to grow.
func exactUntil(pool record.Pool, t *series.Timeline) int {
	if pool.Layer.IsTensors() && t.Gaps.First > 0 {
		return t.Gaps.First - 1
	}
	return t.Count
}

func retainedPerStep(bytes int64, t *diagnose.Timeline) int64 {
	return bytes / int64(max(t.Count-1, 1))
}
