package diff

import (
	"cmp"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// A PeakRise is a peak of a process that is higher in B than in A.
type PeakRise struct {
	// Process is B's.
	Process *diagnose.Process
	Pool    record.Pool
	A, B    int64
}

// Share returns the rise as a part of A's peak. It is infinite if A had nothing.
func (r *PeakRise) Share() float64 { return float64(r.B-r.A) / float64(r.A) }

// Two runs of the same job differ by less than so much, in a layer whose every block is seen and in resident memory.
const layerNoise, residentNoise = 1 << 20, 32 << 20

// comparedLayers have peaks that are measured, and that the job's code decides.
var comparedLayers = []record.Layer{record.CUDATensor, record.CUDADriver, record.CPUTensor, record.Pinned, record.Shm}

// peakRises returns the peaks that have risen, the steepest first.
func peakRises(groups []*Group) (rises []PeakRise) {
	for _, g := range groups {
		for _, c := range g.Matched {
			rises = append(rises, c.peakRises()...)
		}
	}
	slices.SortStableFunc(rises, func(a, b PeakRise) int { return cmp.Compare(b.Share(), a.Share()) })
	return rises
}

func (c *Comparison) peakRises() (rises []PeakRise) {
	add := func(pool record.Pool, a, b, noise int64) {
		if b-a >= noise {
			rises = append(rises, PeakRise{c.B, pool, a, b})
		}
	}
	for _, l := range c.Layers {
		layer := l.Any().Pool.Layer
		// After an attach, only the GPU's tensors take in what was there before. A pause can hide a peak of CPU tensors.
		alike := c.A.CoverageOf(layer) != record.Off && !c.A.Estimates(layer) && (c.A.Late == c.B.Late || layer == record.CUDATensor)
		if l.B != nil && alike && slices.Contains(comparedLayers, layer) {
			add(l.B.Pool, cmp.Or(l.A, &diagnose.Layer{}).Peak, l.B.Peak, layerNoise)
		}
	}
	if a, b := c.A.ResidentPeak(), c.B.ResidentPeak(); a.Peak > 0 {
		add(b.Pool, a.Peak, b.Peak, residentNoise)
	}
	return rises
}
