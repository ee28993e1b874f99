package detect

import (
	"cmp"
	"slices"
	"sort"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/growth"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

// rank is the one stage that sets findings against each other. It gives each site's memory to
// the candidate of the highest priority, and merges the findings that have one cause.
func rank(in *Input, detectors []detector) []diagnose.Finding {
	var candidates []candidate
	for _, detect := range detectors {
		candidates = append(candidates, detect(in)...)
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.priority, b.priority) })
	n := sort.Search(len(candidates), func(i int) bool { return !candidates[i].priority.isGrowth() })

	var all explained
	for _, f := range mergeGrowth(in, candidates[:n]) {
		all.add(f)
	}
	for _, c := range candidates[n:] {
		for _, f := range c.findings(&all) {
			switch c.priority {
			case keptHeapPriority:
				mergeKeptHeap(&all, f)
			case garbagePriority:
				mergeGarbage(&all, f)
			case idleCachePriority:
				mergeFragments(&all, f)
			default:
				all.add(f)
			}
		}
	}

	in.setPaces(all.findings)
	for i := range all.findings {
		f := &all.findings[i]
		f.Sketch = sketch(in, f)
		if f.Stack.Inferred() {
			f.AddEvidence(diagnose.LineInferred{})
		}
		if f.Grows() && f.Pool.Layer == record.CUDATensor {
			f.SpareCache = in.Process.SpareCache(f.Pool)
		}
	}
	return all.findings
}

// explained holds the findings that have been accepted. The zero value has none.
type explained struct {
	findings []diagnose.Finding
	subjects map[string]bool
}

// has reports whether the memory of a finding's own site is explained.
func (e *explained) has(f *diagnose.Finding) bool {
	return e.subjects[f.Subjects()[0]]
}

// hasGrowthIn reports whether a pool is known to grow without bound.
func (e *explained) hasGrowthIn(pool record.Pool) bool {
	return slices.ContainsFunc(e.findings, func(f diagnose.Finding) bool { return f.Pool == pool && f.Grows() && f.Severity == diagnose.Problem })
}

// add accepts a finding, unless its memory is explained already.
func (e *explained) add(f diagnose.Finding) {
	if e.has(&f) {
		return
	}
	if e.subjects == nil {
		e.subjects = make(map[string]bool)
	}
	for _, subject := range f.Subjects() {
		e.subjects[subject] = true
	}
	e.findings = append(e.findings, f)
}

func (e *explained) remove(i int) {
	delete(e.subjects, e.findings[i].Subjects()[0])
	e.findings = slices.Delete(e.findings, i, i+1)
}

// mergeGrowth returns one finding for each cause of growth.
func mergeGrowth(in *Input, candidates []candidate) []diagnose.Finding {
	var growing []diagnose.Finding
	for _, c := range candidates {
		var known explained
		for _, f := range growing {
			known.add(f)
		}
		known.findings = growing
		for _, f := range c.findings(&known) {
			if c.priority == threadsPriority {
				growing = mergeThreads(in.Process, growing, f)
			} else {
				growing = append(growing, f)
			}
		}
	}
	for i := range growing {
		f := &growing[i]
		f.AddEvidence(turnover(in.Process, f)...)
		recognize(f)
		*f = asGarbage(in, *f)
	}
	followHandoffs(growing)
	claimRemainder(growing)
	merged := mergeCauses(growing)
	for i := range merged {
		capByHolders(in.Process, &merged[i])
		in.weigh(&merged[i])
	}
	return merged
}

// mergeCauses makes one finding of the growth that has one cause, at its fastest site.
func mergeCauses(growing []diagnose.Finding) (merged []diagnose.Finding) {
	// A guess must not lead a finding that a better site could.
	guess := func(f *diagnose.Finding) int {
		if growth.IsGuess(f) {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(growing, func(a, b diagnose.Finding) int {
		return cmp.Or(cmp.Compare(guess(&a), guess(&b)), cmp.Compare(b.BytesPerStep, a.BytesPerStep), cmp.Compare(a.Site.Line, b.Site.Line))
	})
	for _, f := range growing {
		i := slices.IndexFunc(merged, func(first diagnose.Finding) bool { return growth.SameCause(&first, &f) || sameKnownCause(&first, &f) })
		if i < 0 {
			merged = append(merged, f)
			continue
		}
		absorb(&merged[i], &f)
	}
	return merged
}

// absorb makes slower growth a part of a finding. A large part in another layer of the host's counts in the finding's
// figures too, so that the findings add up to the total.
func absorb(f, slower *diagnose.Finding) {
	onHost := f.Pool.Layer.IsPrivateToHost() && slower.Pool.Layer.IsPrivateToHost()
	included := f.Pool != slower.Pool && onHost && float64(slower.BytesPerStep) > tolerance/2*float64(f.BytesPerStep)
	for _, part := range slices.Concat([]diagnose.Part{slower.OwnPart()}, slower.Also) {
		if part.Included = included && slower.Includes(part); part.Key() != f.Part().Key() {
			f.Also = append(slices.Clip(f.Also), part)
		}
	}
	if f.Pool == slower.Pool || included {
		f.Bytes, f.BytesPerStep, f.Summed = f.Bytes+slower.Bytes, f.BytesPerStep+slower.BytesPerStep, f.Also != nil
	}
	if slower.Severity == diagnose.Problem && !slower.Swells {
		f.Severity = diagnose.Problem
	}
	if diagnose.SamePlace(f.Site, slower.Site) && f.Confidence == diagnose.Low {
		f.Confidence = slower.Confidence
	}
	if !f.HolderNamed() && slower.HolderNamed() && !growth.IsGuess(slower) {
		f.Holders, f.HolderStep, f.Advice = slower.Holders, slower.HolderStep, slower.Advice
	}
}

// mergeThreads joins threads that pile up with the leak from the same line, or else from those threads,
// and with the leaks that have no line of Python's, as native threads allocate for themselves.
func mergeThreads(p *observed.Process, leaks []diagnose.Finding, threads diagnose.Finding) []diagnose.Finding {
	cause := threads
	i := slices.IndexFunc(leaks, func(f diagnose.Finding) bool {
		return !f.Pool.Layer.IsOnDevice() && f.Phase == threads.Phase && diagnose.SamePlace(f.Site, threads.Site)
	})
	if i < 0 {
		i = slices.IndexFunc(leaks, func(f diagnose.Finding) bool {
			// Each thread keeps a little, so no one container grows.
			inThreads := f.Site.Function != nil && f.Site.Function.Kind == record.PythonCode && !p.Timeline.Stacks.OnLoopThread(f.Stack)
			return inThreads && !f.Pool.Layer.IsOnDevice() && f.Pool.Layer != record.Python && (!f.HolderNamed() || f.Holders[0].EntriesPerStep == 0)
		})
	}
	if i >= 0 {
		cause = leaks[i]
		cause.Advice = threads.Advice
		for _, fact := range threads.Evidence {
			if running, ok := fact.(diagnose.ThreadsRunning); ok {
				cause.AddEvidence(running)
			}
		}
		leaks = slices.Delete(leaks, i, i+1)
	}

	var others []diagnose.Finding
	for _, f := range leaks {
		native := f.Site.Function == nil || f.Site.Function.Kind == record.NativeCode
		if p.Python == "" || f.Pool != cause.Pool || !native {
			others = append(others, f)
			continue
		}
		cause.Also = append(cause.Also, f.Part())
		// A rate from the heap's counters has the native blocks in it already.
		if !cause.Blockless {
			cause.Bytes, cause.BytesPerStep = cause.Bytes+f.Bytes, cause.BytesPerStep+f.BytesPerStep
		}
	}
	// What the threads keep on other lines is in those counters too.
	for _, f := range others {
		if cause.Blockless && f.Pool == cause.Pool && !f.Blockless {
			left := max(cause.BytesPerStep-f.BytesPerStep, min(cause.BytesPerStep, leastThreadBytes))
			cause.Bytes, cause.BytesPerStep = cause.Bytes/cause.BytesPerStep*left, left
		}
	}
	return append(others, cause)
}

// mergeGarbage gives the line of a pile of garbage to the growth that has no line, if the pile is most of that growth.
func mergeGarbage(all *explained, pile diagnose.Finding) {
	i := slices.IndexFunc(all.findings, func(f diagnose.Finding) bool {
		return f.Kind == pile.Kind && f.Pool == pile.Pool && f.IsRemainder() && f.Site.Function == nil && 2*pile.Bytes >= f.Bytes
	})
	if i >= 0 {
		rise := all.findings[i]
		total, _ := diagnose.FactIn[diagnose.TotalRise](rise.Evidence)
		pile.BytesPerStep, pile.FirstStep, pile.Evidence = rise.BytesPerStep, rise.FirstStep, slices.Concat([]diagnose.Fact{total}, pile.Evidence)
		if rise.Severity == diagnose.Problem {
			pile.Severity = rise.Severity
		}
		all.remove(i)
	}
	all.add(pile)
}

// mergeFragments puts free cache behind the leak whose blocks pin it. Expandable segments would only put the failure off.
func mergeFragments(all *explained, cache diagnose.Finding) {
	pins := func(f diagnose.Finding) bool {
		sameLine := cache.Site.Function != nil && diagnose.SamePlace(f.Site, cache.Site)
		sameHolder := f.HolderNamed() && cache.HolderNamed() && f.Holders[0].Key() == cache.Holders[0].Key()
		return f.Kind == diagnose.Leak && f.Severity == diagnose.Problem && f.Pool == record.CUDATensor.On(cache.Pool.Device) && (sameLine || sameHolder)
	}
	if i := slices.IndexFunc(all.findings, pins); i >= 0 && cache.Kind == diagnose.Fragmented {
		leak := &all.findings[i]
		cache.Phase, cache.Site, cache.Caller, cache.Stack = leak.Phase, leak.Site, leak.Caller, leak.Stack
		cache.Advice = diagnose.Advice{Remedy: diagnose.FixOthersFirst}
	}
	all.add(cache)
}

// pinFactor is how many times its own size a leak must pin, for the freed pages to be the larger harm.
const pinFactor = 8

// mergeKeptHeap sets the freed pages that glibc keeps against the leaks of small blocks that pin
// them. The problem goes to the larger part of the harm. Pages that grow stay beside a larger leak as a note, so that the findings add up.
func mergeKeptHeap(all *explained, kept diagnose.Finding) {
	for i := len(all.findings) - 1; i >= 0; i-- {
		leak := &all.findings[i]
		inHeap := leak.Pool == kept.Pool
		if leak.Kind != diagnose.Leak || !inHeap && (leak.Pool.Layer != record.CPUTensor || !kept.Grows() || leak.Severity == diagnose.Note) {
			continue
		}
		pinnedBy := diagnose.SurvivorsFrom{Place: diagnose.PlaceOf(leak.Site)}
		switch {
		case isWhole(leak) && kept.Grows() && pinFactor*leak.Bytes >= kept.Bytes:
			claimKeptPages(leak, &kept)
			return
		case pinFactor*leak.Bytes >= kept.Bytes || kept.Severity == diagnose.Note:
			leak.AddEvidence(diagnose.PinsHeapPages{Bytes: kept.Bytes})
			if kept.Grows() {
				kept.Severity, kept.Advice = diagnose.Note, diagnose.Advice{Remedy: diagnose.FixOthersFirst}
				kept.AddEvidence(pinnedBy)
				all.add(kept)
			}
			return
		case inHeap:
			kept.Also = append(kept.Also, leak.Part())
			if kept.Grows() {
				kept.BytesPerStep += leak.BytesPerStep
			}
			kept.AddEvidence(pinnedBy)
			all.remove(i)
		}
	}
	all.add(kept)
}
