package detect

import (
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/growth"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

// sketchLength is how many levels fit on a finding's line of text.
const sketchLength = 32

// sketch returns nil unless the finding is about growth.
func sketch(in *Input, f *diagnose.Finding) *diagnose.Sketch {
	t, last := in.Process.Timeline, growth.JudgedSteps(in.Process)
	if !f.Grows() && f.Kind != diagnose.Bounded || last < 2 {
		return nil
	}
	var own []*growth.Site
	subjects := f.Subjects()
	for _, s := range in.Growth.Sites.Layers[f.Pool.Layer] {
		// Python's arenas are judged as a whole.
		if s.Pool == f.Pool && (f.Pool.Layer == record.Python || slices.Contains(subjects, s.Subjects()[0])) {
			own = append(own, s)
		}
	}
	level := func(step int) (bytes int64) {
		for _, s := range own {
			bytes += s.Growth(0, step).Bytes
		}
		return bytes
	}

	s, first := new(diagnose.Sketch), 1
	switch {
	// The finding's own sites will do if they show half of it.
	case !f.Estimated && !f.Blockless && 2*max(level(last), level(last-1)) >= f.Bytes:
	case f.Pool.Layer == record.CUDATensor:
		s.Of, level = diagnose.GPUTensors, func(step int) int64 { return t.Ends.Of(step).Tensors }
		// A step can end before an attach has first read the allocator.
		for in.Process.Late && level(first) == 0 && first < last-1 && t.EndOf(first).Sub(in.Process.Start) < observed.Stale {
			first++
		}
	case f.Pool.Layer.IsOnDevice() || f.Pool.Layer == record.Shm:
		return nil
	default:
		s.Of, level = diagnose.AnonymousMemory, func(step int) int64 { return t.Ends.Of(step).Resident }
	}
	if !in.Process.Running() {
		last = beforeTeardown(level, last)
	}
	first = min(first, last-1)
	s.First, s.Last = t.NameOf(first), t.NameOf(last)
	n := min(last-first+1, sketchLength)
	for i := range n {
		s.Levels = append(s.Levels, level(first+i*(last-first)/(n-1)))
	}
	return s
}

// beforeTeardown returns the step before the fall with which a job's levels end. The last
// steps can take in the job's clearing up, and the interpreter's, which is no part of the growth.
func beforeTeardown(level func(step int) int64, last int) int {
	top := last
	for top > 2 && level(top-1) > level(top) {
		top--
	}
	// A fall of less than one of a sparkline's eight bars is noise.
	const bars = 8
	if bars*(level(top)-level(last)) < level(top)-level(1) {
		return last
	}
	return top
}
