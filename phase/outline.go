package phase

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

// An Outline is what a [Timeline] says of a process as a whole, as plain data of bounded size.
type Outline struct {
	Count, Unsure              int
	Duration                   time.Duration
	Windows, Guessed, Numbered bool
	Source                     string
	PhaseSources               []string
	Phases                     []Phase
	Calls                      []record.Call
	Milestones                 []Milestone
}

// Outline returns one that has the sampled milestones, and those of some more steps.
func (t *Timeline) Outline(steps ...int) Outline {
	milestones := t.Milestones()
	for _, step := range steps {
		if 1 <= step && step <= t.Count {
			milestones = append(milestones, t.Milestone(step))
		}
	}
	slices.SortFunc(milestones, func(a, b Milestone) int { return cmp.Compare(a.Step, b.Step) })
	return Outline{
		Count: t.Count, Unsure: t.unsure, Duration: t.Duration, Windows: t.Windows, Guessed: t.Guessed, Numbered: t.Numbered,
		Source: t.Source, PhaseSources: t.PhaseSources, Phases: t.Phases(), Calls: t.Calls(), Milestones: slices.Compact(milestones),
	}
}

// Check returns what is wrong with an outline that was read from a file.
func (o *Outline) Check() error {
	last := 0
	for i, m := range o.Milestones {
		if m.Step <= last || i == 0 && m.Step != 1 {
			return errors.New("steps are out of order")
		}
		last = m.Step
	}
	if last != o.Count {
		return errors.New("the last step is missing")
	}
	seen := make(map[string]bool)
	for _, p := range o.Phases {
		if seen[p.Path] {
			return errors.New("a phase is there twice")
		}
		seen[p.Path] = true
	}
	return nil
}

// Timeline returns one that knows only what the outline does. It must not be asked about stacks.
func (o *Outline) Timeline() *Timeline {
	t := &Timeline{
		Count: o.Count, unsure: o.Unsure, Duration: o.Duration, Windows: o.Windows, Guessed: o.Guessed, Numbered: o.Numbered,
		Source: o.Source, PhaseSources: o.PhaseSources, whole: Span{Calls: o.Calls}, milestones: o.Milestones,
	}
	for i := range o.Phases {
		t.totals.phases = append(t.totals.phases, &o.Phases[i])
	}
	t.step.phases = t.totals
	return t
}
