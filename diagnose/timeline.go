package diagnose

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// A Timeline sums up the steps of a process, in a size that does not grow with their number.
type Timeline struct {
	// Count is the number of complete steps, and Duration their total length.
	Count    int
	Duration time.Duration
	// NoLoop is set if no loop was found, so that the steps are windows of time, or if Cells is set the cells of a notebook.
	NoLoop, Cells bool
	// Guessed is set unless an optimizer or the user vouches for the steps.
	Guessed bool
	// Numbered is set if the job gives its steps numbers of its own.
	Numbered bool
	// Unsure is set if most steps may be several.
	Unsure bool
	// Source says what marks the steps, and PhaseSources what names the phases.
	Source       string
	PhaseSources []string
	// Phases and Calls are summed over all steps.
	Phases []series.Phase
	Calls  []record.Call
	// Ends are of a sample of the steps, in order: the first, the latest, and some that are evenly spread.
	Ends []StepEnd
	// Onsets are the steps in which findings begin, in order. They are kept apart from the
	// sample, by which ranks are compared, so that the sample does not depend on findings.
	Onsets []StepEnd
}

// A StepEnd is the end of a step.
type StepEnd struct {
	// Step counts from 1, and Name is the number that reports show.
	Step int
	Name int64
	// End is in nanoseconds since 1970.
	End int64
	// Tensors and Driver are the live bytes of cuda-tensor and cuda-driver on all GPUs,
	// and Resident is the anonymous resident memory.
	Tensors, Driver, Resident int64
}

// EndOf returns the end of a step from 1 to Count. A step that was not kept
// is taken to lie on a straight line between its nearest neighbours.
func (t *Timeline) EndOf(step int) StepEnd {
	a, b := t.Ends[0], t.Ends[len(t.Ends)-1]
	for _, known := range [][]StepEnd{t.Ends, t.Onsets} {
		i, found := slices.BinarySearchFunc(known, step, func(m StepEnd, step int) int { return cmp.Compare(m.Step, step) })
		if found {
			return known[i]
		}
		if i > 0 && known[i-1].Step > a.Step {
			a = known[i-1]
		}
		if i < len(known) && known[i].Step < b.Step {
			b = known[i]
		}
	}
	share := float64(step-a.Step) / float64(b.Step-a.Step)
	between := func(a, b int64) int64 { return a + int64(math.Round(share*float64(b-a))) }
	return StepEnd{
		step, between(a.Name, b.Name), between(a.End, b.End),
		between(a.Tensors, b.Tensors), between(a.Driver, b.Driver), between(a.Resident, b.Resident),
	}
}

// NameOf returns the number that the job itself gave a step, or else the step's own.
func (t *Timeline) NameOf(step int) int64 {
	if step < 1 || step > t.Count {
		return int64(step)
	}
	return t.EndOf(step).Name
}
