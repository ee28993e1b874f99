package diagnose

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/memphase/memphase/record"
)

// alike is how many holders that differ in one name are given as one.
const alike = 3

// AddSearches takes in later ones, and keeps as many as a recording does.
func (p *Process) AddSearches(searches ...record.Search) {
	p.Searches = append(p.Searches, searches...)
	p.Searches = p.Searches[max(0, len(p.Searches)-record.KeptSearches):]
}

// nameHolder fills in a finding's holder, from the latest search that can tell.
// A later one may have met the interpreter on its way out.
func (p *Process) nameHolder(f *Finding) {
	if len(p.Searches) == 0 || f.Blockless {
		return
	}
	name := p.holderOfBlocks
	if f.Pool.Layer == record.Python {
		name = p.holderOfObjects
	}
	for i, doubts := len(p.Searches)-1, 0; i >= 0 && doubts < 2; i-- {
		if p.Searches[i].Failure == "" && name(f, i) {
			return
		}
		doubts += p.doubtsFrom(f, &p.Searches[i])
	}
	f.Hold, f.Holder = record.ByUnknown, "unknown: "+p.whyUnknown(f)
}

// doubtsFrom weighs a search that names no holder against those before it. One that
// finds none at all may have lost a race. One that finds only the holder of a
// few, such as a buffer that has filled since, refutes them.
func (p *Process) doubtsFrom(f *Finding, s *record.Search) int {
	var all, named int64
	for _, h := range s.Holdings {
		for _, share := range h.Shares {
			if h.Pool == f.Pool && share.Stack != nil && p.bornAt(f, share.Stack) {
				if all += share.Bytes; h.Kind != record.ByUnknown {
					named += share.Bytes
				}
			}
		}
	}
	keepers, _, _ := p.keepersOf(f, s, true)
	switch {
	case s.Note != "" || !s.Thorough || named > all/2 || 2*all < p.leakedBy(f, s) || p.metExit(s):
		return 0
	case len(keepers) == 0:
		return 1
	}
	return 2
}

// metExit reports whether a search ran past the job's last step, after which it lets go of what it had.
func (p *Process) metExit(s *record.Search) bool {
	_, end := p.steady()
	return p.Ending == record.Exited && s.Time.Add(s.Took).After(end)
}

func (p *Process) leakedBy(f *Finding, s *record.Search) int64 {
	return min(f.BytesPerStep*int64(p.Timeline.StepAt(s.Time)-f.FirstStep), f.Bytes)
}

func (p *Process) whyUnknown(f *Finding) string {
	last := &p.Searches[len(p.Searches)-1]
	for _, s := range slices.Backward(p.Searches) {
		// Before that, the leak was too small to be told from a step's own memory.
		switch early := p.Timeline.StepAt(s.Time) <= f.FirstStep+minRises; {
		case early || s.Failure == record.EndedFirst || p.metExit(&s):
		case s.Failure != "" || s.Note != "":
			return cmp.Or(s.Failure, s.Note)
		case !s.Thorough:
		case f.Pool.Layer == record.Python:
			return "no container or cycle was seen to take most of the growth"
		case f.Swells:
			return "its block was not found twice in the same place"
		default:
			return "no Python object was found to hold most of it, so native code may"
		}
	}
	switch {
	case last.Failure != "" && !p.metExit(last):
		return last.Failure
	case p.Ending == "":
		return "the search has yet to end"
	case p.Ending == record.Detached:
		return "tracing ended first"
	}
	return record.EndedFirst
}

// keepersOf returns who held a finding's blocks in a search, and how many bytes there were.
// If leaking is set, it leaves out those whose blocks are all of about one age.
func (p *Process) keepersOf(f *Finding, s *record.Search, leaking bool) (keepers []keeper, whole int64, sampled bool) {
	for _, h := range s.Holdings {
		isSample := h.Pool.Layer == record.HeapSample && f.Pool.Layer == record.Heap
		if h.Pool != f.Pool && !isSample || h.Renewed && !f.Swells {
			continue
		}
		k := keeper{Holder: h.Holder, role: h.Role, pool: f.Pool}
		var ages record.Share
		for _, share := range h.Shares {
			if share.Stack == nil || !p.bornAt(f, share.Stack) {
				continue
			}
			k.bytes, k.blocks = k.bytes+share.Bytes, k.blocks+share.Blocks
			if ages.First.IsZero() || share.First.Before(ages.First) {
				ages.First = share.First
			}
			if share.Last.After(ages.Last) {
				ages.Last = share.Last
			}
		}
		// One step's blocks and the next's can be live at once in any job.
		spread := f.Swells || ages.First.IsZero() || p.Timeline.StepAt(ages.Last)-p.Timeline.StepAt(ages.First) >= 2
		if k.blocks == 0 || leaking && !spread {
			continue
		}
		if whole, sampled = whole+k.bytes, sampled || isSample; h.Kind != record.ByUnknown {
			keepers = append(keepers, k)
		} else if !isSample {
			// The rate says how much there should be, and leaves out what is only passing.
			whole -= k.bytes
		}
	}
	return foldSiblings(keepers, alike), whole, sampled
}

func (p *Process) bornAt(f *Finding, stack *record.Stack) bool {
	site, caller := p.Timeline.Site(stack)
	same := func(a, b record.Frame) bool {
		return a.Line == b.Line && (a.Function == b.Function && a.Position == b.Position || place(a) == place(b))
	}
	return same(site, f.Site) && same(caller, f.Caller) && p.Timeline.PhaseOf(stack) == f.Phase
}

// holderOfBlocks names those that held most of a leak in one search, if any did.
func (p *Process) holderOfBlocks(f *Finding, search int) bool {
	s := &p.Searches[search]
	keepers, whole, sampled := p.keepersOf(f, s, true)
	// After a gap, only the latest blocks are known.
	sampled = sampled || f.Estimated && p.Timeline.StepAt(s.Time) >= p.Timeline.Watch.FirstGap
	if len(keepers) == 0 || p.Timeline.StepAt(s.Time) < f.FirstStep+2 {
		return false
	}
	if !sampled {
		whole = max(whole, p.leakedBy(f, s))
	}
	// The finding's rate is that of a holder only if it has no company.
	alone := 10*keepers[0].bytes >= 9*underOne(keepers).bytes
	// What a full buffer has from the same line, it took while it filled.
	if growing := p.stillGrowing(f, keepers, search); len(growing) > 0 {
		whole, keepers = whole-underOne(keepers).bytes+underOne(growing).bytes, growing
	}
	named := leading(keepers, whole)
	if all := underOne(keepers); named == nil && len(all.Path) > 0 {
		named = leading([]keeper{all}, whole)
	}
	if named == nil {
		return false
	}

	var texts []string
	for i, k := range named {
		earlier, then := p.earliest(f, &k, search)
		if earlier == nil && !sampled && !f.Swells && alone {
			earlier = k.whenEmpty()
		}
		texts = append(texts, k.describe(earlier, func(entries int64) string {
			if sampled || !alone || k.bytes <= earlier.bytes || f.Swells {
				return p.pace(entries, then, s)
			}
			// A search comes at any point of a step, but its blocks say which.
			return perStep(float64(entries)*float64(f.BytesPerStep)/float64(k.bytes-earlier.bytes), unitOf(p.Timeline))
		}))
		// What swells is a tensor that is built anew, or else a container's own table.
		if i == 0 && (!f.Swells || len(k.Path) > 0 && k.Path[len(k.Path)-1].Container != "") {
			f.Advice = cmp.Or(k.advice(earlier), f.Advice)
		}
	}
	f.Hold, f.Holder = named[0].Kind, strings.Join(texts, ", and by ")
	f.HolderStep = p.stepOf(s.Time)
	return true
}

// stillGrowing leaves out the keepers that are full, or have no more than in the search before.
func (p *Process) stillGrowing(f *Finding, keepers []keeper, search int) []keeper {
	var before []keeper
	if search > 0 && p.Timeline.StepAt(p.Searches[search].Time) > p.Timeline.StepAt(p.Searches[search-1].Time)+1 {
		before, _, _ = p.keepersOf(f, &p.Searches[search-1], false)
	}
	return slices.DeleteFunc(slices.Clone(keepers), func(k keeper) bool {
		was := k.sameAs(before)
		return k.isFull() || was != nil && was.bytes >= k.bytes
	})
}

// earliest returns a keeper as the first search to see it did, or nil.
func (p *Process) earliest(f *Finding, k *keeper, before int) (*keeper, *record.Search) {
	for i := range p.Searches[:before] {
		keepers, _, _ := p.keepersOf(f, &p.Searches[i], false)
		if earlier := k.sameAs(keepers); earlier != nil {
			return earlier, &p.Searches[i]
		}
	}
	return nil, nil
}

// stepOf returns the job's name for the step at some time.
func (p *Process) stepOf(at time.Time) int64 {
	return p.Timeline.NameOf(min(p.Timeline.StepAt(at), p.Timeline.Count))
}

// pace returns "" if too few steps lie between two searches to tell.
func (p *Process) pace(entries int64, from, to *record.Search) string {
	steps := p.Timeline.StepAt(to.Time) - p.Timeline.StepAt(from.Time)
	if steps < minRises {
		return ""
	}
	return strings.Replace(perStep(float64(entries)/float64(steps), unitOf(p.Timeline)), "+", "about +", 1)
}

// HolderNamed reports whether a search has found who holds the memory.
func (f *Finding) HolderNamed() bool { return f.Hold != "" && f.Hold != record.ByUnknown }
