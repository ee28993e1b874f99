package series

import (
	"cmp"
	"math"
	"slices"

	"github.com/memphase/memphase/record"
)

// A StepEnd is when a step ended, and the main levels of memory then.
type StepEnd struct {
	// Step and Name are as a [Step]'s Number and Name.
	Step int
	Name int64
	// End is in nanoseconds since 1970.
	End int64
	// Tensors and Driver are the live bytes of those layers on all GPUs, and
	// Resident is the anonymous resident memory.
	Tensors, Driver, Resident int64
	// untraced is the part of Resident that no traced call accounts for: the heap's
	// small blocks, and what its allocator keeps.
	untraced int64
}

// StepEnds holds the ends of the complete steps. A live timeline keeps only some of
// the old ones, and takes those between to lie on a straight line.
type StepEnds struct {
	// kept is in order, and always has the first step and the last.
	kept []StepEnd
}

const (
	// A live timeline keeps the latestEnds, and up to spreadEnds that are evenly spread over the rest.
	latestEnds, spreadEnds = 1024, 512
	// A sample is made likewise. It is smaller, so it has only ends that a live timeline keeps.
	latestInSample, spreadInSample = 16, 128
)

// Of returns the end of a complete step. Any other step gets the nearest end, or a zero one.
func (e *StepEnds) Of(step int) StepEnd {
	i, found := slices.BinarySearchFunc(e.kept, step, func(end StepEnd, step int) int { return cmp.Compare(end.Step, step) })
	switch {
	case i == len(e.kept):
		return e.last()
	case found || i == 0:
		return e.kept[i]
	}
	a, b := e.kept[i-1], e.kept[i]
	share := float64(step-a.Step) / float64(b.Step-a.Step)
	between := func(a, b int64) int64 { return a + int64(math.Round(share*float64(b-a))) }
	return StepEnd{
		step, between(a.Name, b.Name), between(a.End, b.End),
		between(a.Tensors, b.Tensors), between(a.Driver, b.Driver), between(a.Resident, b.Resident), between(a.untraced, b.untraced),
	}
}

// Sample returns a bounded number of ends: the first, the latest, and some that
// are evenly spread. It is the same for a live timeline and for a whole one.
func (e *StepEnds) Sample() []StepEnd { return e.sample(latestInSample, spreadInSample) }

// LargeSample is [StepEnds.Sample] with all that a live timeline is sure to keep.
func (e *StepEnds) LargeSample() []StepEnd { return e.sample(latestEnds, spreadEnds) }

func (e *StepEnds) sample(latest, spread int) (sample []StepEnd) {
	last := e.last().Step
	stride := strideFor(last, spread)
	for _, end := range e.kept {
		if end.Step == 1 || end.Step%stride == 0 || end.Step > last-latest {
			sample = append(sample, end)
		}
	}
	return sample
}

// Untraced returns the anonymous resident memory after a step, less all that is
// seen to be allocated. Only its changes mean anything.
func (e *StepEnds) Untraced(step int) int64 {
	return e.Of(step).untraced
}

// last returns the end of the last step, which is zero if there is none.
func (e *StepEnds) last() StepEnd {
	if len(e.kept) == 0 {
		return StepEnd{}
	}
	return e.kept[len(e.kept)-1]
}

// add notes the end of the next step, and returns it. counted is set if a GPU's level is right in a pause.
func (e *StepEnds) add(name int64, step *Span, counted bool) StepEnd {
	previous := e.last()
	end := StepEnd{Step: previous.Step + 1, Name: name, End: step.End.UnixNano()}
	for _, u := range step.Usage {
		if u.Pool.View == record.ResidentAnon {
			end.Resident = u.Live
			end.untraced += u.Live
		}
		switch u.Pool.Layer {
		case record.CUDATensor:
			end.Tensors += u.Live
		case record.CUDADriver:
			end.Driver += u.Live
		case record.CPUTensor, record.Heap, record.Python, record.Mmap:
			end.untraced -= u.Live
		}
	}
	// Otherwise a pause freezes the level of tensors at any point of a step.
	if previous.Step > 0 && step.EndsPaused() && !counted {
		end.Tensors = previous.Tensors
	}
	e.kept = append(e.kept, end)
	return end
}

// forget thins out the old ends.
func (e *StepEnds) forget() {
	last := e.last().Step
	stride := strideFor(last, spreadEnds)
	e.kept = slices.DeleteFunc(e.kept, func(end StepEnd) bool {
		return end.Step > detailedSteps && end.Step%stride != 0 && end.Step <= last-latestEnds
	})
}

// strideFor returns the least power of two that covers a length in so many strides.
func strideFor(length, strides int) int {
	stride := 1
	for length/stride > strides {
		stride *= 2
	}
	return stride
}
