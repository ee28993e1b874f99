package phase

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/memphase/memphase/record"
)

// A Milestone is the end of a step. A live timeline keeps only some of the old
// ones, and takes those between to lie on a straight line.
type Milestone struct {
	// Step and Name are as a [Step]'s Number and Name.
	Step int
	Name int64
	// End is in nanoseconds since 1970.
	End int64
	// Tensors and Driver are the live bytes of those layers on all GPUs, and
	// Resident is the anonymous resident memory.
	Tensors, Driver, Resident int64
	// loose is the part of Resident that no call accounts for: the heap's small
	// blocks, and what its allocator keeps.
	loose int64
}

func (t *Timeline) addMilestone() {
	m := Milestone{Step: t.Count, Name: int64(t.skipped + t.Count), End: t.step.End.UnixNano()}
	if t.Numbered = t.step.numbered; t.Numbered {
		m.Name = t.step.number
	}
	for _, u := range t.step.Usage {
		switch u.Pool.Layer {
		case record.CUDATensor:
			m.Tensors += u.Live
		case record.CUDADriver:
			m.Driver += u.Live
		case record.ResidentAnon:
			m.Resident, m.loose = u.Live, m.loose+u.Live
		case record.CPUTensor, record.Heap, record.Python, record.Mmap:
			m.loose -= u.Live
		}
	}
	// A pause freezes their level at any point of a step.
	if n := len(t.milestones); n > 0 && t.step.Level(record.TensorDetail, record.NoDevice) == int64(record.Paused) {
		m.Tensors = t.milestones[n-1].Tensors
	}
	t.milestones = append(t.milestones, m)
}

// Milestone returns that of a step from 1 to Count.
func (t *Timeline) Milestone(step int) Milestone {
	i, found := slices.BinarySearchFunc(t.milestones, step, func(m Milestone, step int) int { return cmp.Compare(m.Step, step) })
	if found {
		return t.milestones[i]
	}
	a, b := t.milestones[i-1], t.milestones[i]
	share := float64(step-a.Step) / float64(b.Step-a.Step)
	between := func(a, b int64) int64 { return a + int64(math.Round(share*float64(b-a))) }
	return Milestone{
		step, between(a.Name, b.Name), between(a.End, b.End),
		between(a.Tensors, b.Tensors), between(a.Driver, b.Driver), between(a.Resident, b.Resident), between(a.loose, b.loose),
	}
}

// Milestones returns a sample of bounded size: the first, the latest, and some
// that are evenly spread. It is the same for a live timeline and for a whole one.
func (t *Timeline) Milestones() []Milestone {
	const spread, latest = 128, 16
	stride := strideFor(t.Count, spread)
	var sample []Milestone
	for _, m := range t.milestones {
		if m.Step == 1 || m.Step%stride == 0 || m.Step > t.Count-latest {
			sample = append(sample, m)
		}
	}
	return sample
}

// EndOf returns when a step ended.
func (t *Timeline) EndOf(step int) time.Time {
	return time.Unix(0, t.Milestone(step).End)
}

// NameOf returns the number that the job itself gave a step, or else the step's own.
func (t *Timeline) NameOf(step int) int64 {
	if step < 1 || step > t.Count {
		return int64(step)
	}
	return t.Milestone(step).Name
}

// StepAt returns the number of the step that was under way at some time.
func (t *Timeline) StepAt(at time.Time) int {
	return 1 + sort.Search(t.Count, func(i int) bool { return t.Milestone(i+1).End >= at.UnixNano() })
}

// Loose returns the anonymous resident memory after a step, less all that is
// seen to be allocated. Only its changes mean anything.
func (t *Timeline) Loose(step int) int64 {
	return t.Milestone(step).loose
}
