// Package holder works out, from searches of a process's objects, which variables hold the memory of a finding.
package holder

import (
	"cmp"
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/growth"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

const (
	// leastSiblings is how many holders that differ in one name are given as one.
	leastSiblings = 3
	// leastAge is how many steps must lie between the births of a holder's blocks, or between two
	// searches, to show growth. One step's blocks and the next's can be live at once in any job.
	leastAge = 2
)

// An Answer is what the searches say of a finding.
type Answer struct {
	// Holders and Step are as a finding's Holders and HolderStep.
	Holders []diagnose.Holder
	Step    int64
	// Advice has no Remedy unless the holder suggests one.
	Advice diagnose.Advice
}

// Apply puts the answer into a finding.
func (a Answer) Apply(f *diagnose.Finding) {
	f.Holders, f.HolderStep = a.Holders, a.Step
	if a.Advice.Remedy != "" {
		f.Advice = a.Advice
	}
}

// OfLeak answers from the latest search that can tell. A later search may have met the interpreter on its way out.
func OfLeak(p *observed.Process, f *diagnose.Finding) Answer {
	if len(p.Searches) == 0 || f.Blockless {
		return Answer{}
	}
	q := query{p, f}
	// The surest way comes first.
	ways := []func(search int) (Answer, bool){q.ofBlocks}
	switch f.Pool.Layer {
	case record.Python:
		ways = append(ways[:0], q.ofObjects)
	case record.Heap, record.Mmap:
		ways = append(ways, q.ofObjects, q.inStep)
	}
	// The blocks of a line that only touched the pages first say least.
	if f.IsRemainder() {
		ways = append(ways[1:], ways[0])
	}
	for _, answerFrom := range ways {
		for i, against := len(p.Searches)-1, 0; i >= 0 && against < refutation; i-- {
			if p.Searches[i].Failure == "" {
				if answer, ok := answerFrom(i); ok {
					return answer
				}
			}
			against += q.weightAgainst(&p.Searches[i])
		}
	}
	reason, message := q.whyUnknown()
	return unknown(reason, message)
}

func unknown(reason diagnose.Reason, message string) Answer {
	return Answer{Holders: []diagnose.Holder{{Holder: record.Holder{Kind: record.ByUnknown}, Container: -1, Reason: reason, Message: message}}}
}

// IfTooLate says that the process ended first, if a failure has freed its variables before any search could read them.
func IfTooLate(p *observed.Process) Answer {
	if len(p.Searches) == 0 || !p.Failed() || slices.ContainsFunc(p.Searches, func(s record.Search) bool { return p.SawLastFailure(&s) }) {
		return Answer{}
	}
	return unknown(diagnose.ProcessEnded, "")
}

// OfSteady is [OfLeak] for memory that does not grow. It names no holder if no search can tell.
func OfSteady(p *observed.Process, f *diagnose.Finding) Answer {
	return ofSearches(p, f, func(*record.Search) bool { return true })
}

// OfMoment is [OfSteady] for memory that came and went in the step of some time. In another step, other variables may have the line's blocks.
func OfMoment(p *observed.Process, f *diagnose.Finding, at time.Time) Answer {
	step := p.Timeline.StepAt(at)
	ofStep := func(s *record.Search) bool {
		// An error that ends the job ends its step too.
		return p.Timeline.StepAt(s.Time) == step || step >= p.Timeline.Count && p.SawLastFailure(s)
	}
	if answer := ofSearches(p, f, ofStep); answer.Holders != nil {
		return answer
	}
	return ofUnseenSpike(p, f, ofStep)
}

func ofSearches(p *observed.Process, f *diagnose.Finding, counts func(*record.Search) bool) Answer {
	q, own := query{p, f}, f.Bytes
	for _, part := range f.Also {
		own -= part.Bytes
	}
	for i, s := range slices.Backward(p.Searches) {
		if !counts(&s) {
			continue
		}
		usages, _, _ := q.usagesIn(&p.Searches[i], false)
		named := leading(usages, own)
		// The path that parameters share with their gradients would not say what the blocks are.
		if !slices.ContainsFunc(usages, func(u usage) bool { return u.Kind != record.ByReference || u.role != record.OtherRole }) {
			named = wholeVariable(named, usages)
		}
		var answer Answer
		for _, u := range named {
			h, _ := u.describe(nil)
			answer.Holders = append(answer.Holders, h)
		}
		if answer.Holders != nil {
			answer.Step = completeStepAt(p, s.Time)
			return answer
		}
	}
	return Answer{}
}

// A query asks the searches of a process about one finding.
type query struct {
	process *observed.Process
	finding *diagnose.Finding
}

func (q query) stepAt(at time.Time) int { return q.process.Timeline.StepAt(at) }

// The weights of a search that names no holder, against the searches before it.
const (
	// lostRace is a search that finds no holder at all, which can happen by chance.
	lostRace = 1
	// refutation is a search that finds only the holder of a few blocks, such as a buffer that has filled since.
	refutation = 2
)

func (q query) weightAgainst(s *record.Search) int {
	var all, named int64
	for _, h := range s.Holdings {
		for _, share := range h.Shares {
			if h.Pool != q.finding.Pool || !q.bornAtSite(share.Stack) {
				continue
			}
			all += share.Bytes
			if h.Kind != record.ByUnknown {
				named += share.Bytes
			}
		}
	}
	usages, _, _ := q.usagesIn(s, true)
	switch {
	case s.Note != "" || !s.Thorough || named > all/2 || 2*all < q.leakedBy(s) || q.process.RanIntoExit(s):
		return 0
	case len(usages) == 0:
		return lostRace
	}
	return refutation
}

// leakedBy returns what the finding says had piled up when a search was made.
func (q query) leakedBy(s *record.Search) int64 {
	f := q.finding
	return min(f.BytesPerStep*int64(q.stepAt(s.Time)-f.FirstStep), f.Bytes)
}

func (q query) whyUnknown() (reason diagnose.Reason, message string) {
	p, f := q.process, q.finding
	for _, s := range slices.Backward(p.Searches) {
		// In its first steps, a leak is too small to be told from a step's own memory.
		switch early := q.stepAt(s.Time) <= f.FirstStep+growth.MinRises; {
		case early || s.Failure == record.EndedFirst || p.RanIntoExit(&s):
		case s.Failure != "" || s.Note != "":
			return diagnose.SearchFailed, cmp.Or(s.Failure, s.Note)
		case !s.Thorough:
		case f.Pool.Layer == record.Python:
			return diagnose.NoContainerGrew, ""
		case f.Swells:
			return diagnose.BlockMoved, ""
		default:
			return diagnose.NoObjectHoldsAll, ""
		}
	}
	switch last := &p.Searches[len(p.Searches)-1]; {
	case last.Failure != "" && !p.RanIntoExit(last):
		return diagnose.SearchFailed, last.Failure
	case p.Ending == "":
		return diagnose.SearchPending, ""
	case p.Ending == record.Detached:
		return diagnose.TracingEnded, ""
	}
	return diagnose.ProcessEnded, ""
}

// usagesIn returns who held the finding's blocks in a search, and how many bytes there were.
// If leaking is set, it leaves out the holders whose blocks are all of about one age.
func (q query) usagesIn(s *record.Search, leaking bool) (usages []usage, whole int64, sampled bool) {
	f := q.finding
	for _, h := range s.Holdings {
		isSample := h.Pool.View == record.HeapSample && f.Pool.Layer == record.Heap
		if h.Pool != f.Pool && !isSample || h.Renewed && !f.Swells {
			continue
		}
		u := usage{Holder: h.Holder, role: h.Role, pool: f.Pool, piles: leaking && !f.Swells}
		var oldest, youngest time.Time
		for _, share := range h.Shares {
			if !q.bornAtSite(share.Stack) {
				continue
			}
			u.bytes, u.blocks = u.bytes+share.Bytes, u.blocks+share.Blocks
			if oldest.IsZero() || share.First.Before(oldest) {
				oldest = share.First
			}
			if share.Last.After(youngest) {
				youngest = share.Last
			}
		}
		spread := f.Swells || oldest.IsZero() || q.stepAt(youngest)-q.stepAt(oldest) >= leastAge
		if u.blocks == 0 || leaking && !spread {
			continue
		}
		sampled = sampled || isSample
		// Unless they are samples, blocks with no holder are left out of the whole: the
		// finding's rate says how much there should be, without what is only temporary.
		if h.Kind != record.ByUnknown || isSample {
			whole += u.bytes
		}
		if h.Kind != record.ByUnknown {
			usages = append(usages, u)
		}
	}
	return foldSiblings(usages, leastSiblings), whole, sampled
}

func (q query) bornAtSite(stack *record.Stack) bool {
	if stack == nil {
		return false
	}
	t, f := q.process.Timeline, q.finding
	site, caller := t.Stacks.Site(stack)
	// The first two tests spare most calls the cost of SamePlace.
	same := func(a, b record.Frame) bool {
		return a.Line == b.Line && (a.Function == b.Function && a.Position == b.Position || diagnose.SamePlace(a, b))
	}
	isOf := func(part diagnose.Part) bool {
		return same(site, part.Site) && same(caller, part.Caller) && t.Stacks.PhaseOf(stack) == part.Phase
	}
	// The other lines have a say only if they have most of the growth.
	return isOf(f.Part()) || 2*f.OwnPart().BytesPerStep < f.BytesPerStep && slices.ContainsFunc(f.Also, isOf)
}

// ofBlocks names the holders that had most of a leak in one search, if any did.
func (q query) ofBlocks(search int) (answer Answer, ok bool) {
	f, s := q.finding, &q.process.Searches[search]
	usages, whole, sampled := q.usagesIn(s, true)
	// After a gap, only the latest blocks are known.
	sampled = sampled || f.Estimated && q.stepAt(s.Time) >= q.process.Timeline.Gaps.First
	if len(usages) == 0 || q.stepAt(s.Time) < f.FirstStep+leastAge {
		return Answer{}, false
	}
	if !sampled || f.IsRemainder() {
		whole = max(whole, q.leakedBy(s))
	}
	// The samples that are left may be only of the small blocks that go with the leak's, and of the
	// latest step's, which any of the loop's variables may hold.
	whole = max(whole, min((leastAge+1)*f.BytesPerStep, f.Bytes))
	// The finding's rate is also a holder's only if that holder has nine tenths of the blocks.
	alone := 10*usages[0].bytes >= 9*commonPath(usages).bytes
	// What a full buffer has from the same line, it took while it filled.
	if growing := q.stillGrowing(usages, search); len(growing) > 0 {
		whole, usages = whole-commonPath(usages).bytes+commonPath(growing).bytes, growing
	}
	named := leading(usages, whole)
	if all := commonPath(usages); named == nil && len(all.Path) > 0 {
		named = leading([]usage{all}, whole)
	}

	ratesAgree := alone && !sampled && !f.Swells
	for i, u := range named {
		earlier, then := q.earliest(&u, search)
		if earlier == nil && ratesAgree {
			earlier = u.whenEmpty()
		}
		h, entries := u.describe(earlier)
		switch {
		case entries == 0:
		case ratesAgree && u.bytes > earlier.bytes:
			// A search comes at any point of a step, but its blocks say at which.
			h.EntriesPerStep = float64(entries) * float64(f.BytesPerStep) / float64(u.bytes-earlier.bytes)
		default:
			h.EntriesPerStep, h.Approximate = q.pace(entries, then, s), true
		}
		answer.Holders = append(answer.Holders, h)
		// What swells is a tensor that is built anew, or else a container's own table.
		if i == 0 && (!f.Swells || len(u.Path) > 0 && u.Path[len(u.Path)-1].Container != "") {
			answer.Advice = u.advice(earlier)
		}
	}
	answer.Step = completeStepAt(q.process, s.Time)
	return answer, named != nil
}

// stillGrowing leaves out the holders that are full, or have no more than in the search before.
func (q query) stillGrowing(usages []usage, search int) []usage {
	var before []usage
	if all := q.process.Searches; search > 0 && q.stepAt(all[search].Time)-q.stepAt(all[search-1].Time) >= leastAge {
		before, _, _ = q.usagesIn(&all[search-1], false)
	}
	return slices.DeleteFunc(slices.Clone(usages), func(u usage) bool {
		was := u.sameAs(before)
		return u.isFull() || was != nil && was.bytes >= u.bytes
	})
}

// earliest returns a holder as the first search to see it did, or nil.
func (q query) earliest(u *usage, before int) (*usage, *record.Search) {
	for i := range before {
		s := &q.process.Searches[i]
		usages, _, _ := q.usagesIn(s, false)
		if earlier := u.sameAs(usages); earlier != nil {
			return earlier, s
		}
	}
	return nil, nil
}

// pace returns a container's new entries a step, or zero if too few steps lie between two searches to tell.
func (q query) pace(entries int64, from, to *record.Search) float64 {
	steps := q.stepAt(to.Time) - q.stepAt(from.Time)
	if steps < growth.MinRises {
		return 0
	}
	return float64(entries) / float64(steps)
}

// completeStepAt returns the number that reports show for the step at some time. Past the last complete
// step it is that of a failure which has come since, or else that of the last complete step.
func completeStepAt(p *observed.Process, at time.Time) int64 {
	for _, s := range slices.Backward(p.Snapshots) {
		if p.IsOwnFailure(&s) && !at.Before(s.Time) && p.Timeline.StepAt(s.Time) > p.Timeline.Count {
			return p.StepNumberAt(s.Time)
		}
	}
	return p.Timeline.NameOf(min(p.Timeline.StepAt(at), p.Timeline.Count))
}
