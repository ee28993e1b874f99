package detect

import (
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/cause"
	"github.com/memphase/memphase/record"
)

// A compiler keeps many small blocks, which fill the heap's holes. So it is other lines that extend the heap and touch its new pages.

// mostUnseen is how many times its growth in Python's arenas and in mappings a compiler may keep in the heap. XLA keeps about 8.
const mostUnseen = 32

// isWhole reports whether a finding's cause is a [cause.Cause] that is Whole.
func isWhole(f *diagnose.Finding) bool {
	c, _ := cause.Named(string(f.Advice.Remedy))
	return c.Whole
}

// claimRemainder gives a compiler the growth of the heap for which no block was seen.
func claimRemainder(growing []diagnose.Finding) {
	var fastest diagnose.Finding
	var rate int64
	for _, f := range growing {
		if !isWhole(&f) || f.IsRemainder() {
			continue
		}
		if rate += f.BytesPerStep; f.BytesPerStep > fastest.BytesPerStep {
			fastest = f
		}
	}
	most := mostUnseen * rate
	// Samples of the heap leave little of it unseen.
	if fastest.IsSampled() {
		most = 2 * rate
	}
	for i, f := range growing {
		if !f.IsRemainder() || f.Pool.Layer != record.Heap || f.Kind == diagnose.Bounded || f.BytesPerStep > most {
			continue
		}
		f.Kind, f.Blockless, f.Advice, f.Holders, f.HolderStep = fastest.Kind, false, fastest.Advice, fastest.Holders, fastest.HolderStep
		f.Stack, f.Phase, f.Site, f.Caller, f.Native = fastest.Stack, fastest.Phase, fastest.Site, fastest.Caller, record.Frame{}
		f.Evidence = slices.DeleteFunc(slices.Clone(f.Evidence), func(fact diagnose.Fact) bool {
			_, touched := fact.(diagnose.FirstTouches)
			return touched
		})
		growing[i] = f
	}
}

// claimKeptPages counts the growth of the freed pages between a compiler's blocks as the compiler's.
func claimKeptPages(compiler, kept *diagnose.Finding) {
	steps := compiler.Bytes / max(compiler.BytesPerStep, 1)
	compiler.Bytes += min(steps*kept.BytesPerStep, kept.Bytes)
	compiler.BytesPerStep += kept.BytesPerStep
	compiler.AddEvidence(diagnose.PinsHeapPages{Bytes: kept.Bytes, Counted: true})
}
