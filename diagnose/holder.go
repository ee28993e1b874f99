package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/memphase/memphase/record"
)

// AddSearches takes in later ones, and keeps as many as a recording does.
func (p *Process) AddSearches(searches ...record.Search) {
	p.Searches = append(p.Searches, searches...)
	p.Searches = p.Searches[max(0, len(p.Searches)-record.KeptSearches):]
}

// nameHolder fills in a finding's holder, from the latest search that can tell.
// A later one may have met the interpreter on its way out.
func (p *Process) nameHolder(f *Finding) {
	if len(p.Searches) == 0 {
		return
	}
	name := p.holderOfBlocks
	if f.Pool.Layer == record.Python {
		name = p.holderOfObjects
	}
	for i := range slices.Backward(p.Searches) {
		if p.Searches[i].Failure == "" && name(f, i) {
			return
		}
	}
	f.Hold, f.Holder = record.ByUnknown, "unknown: "+p.whyUnknown(f)
}

func (p *Process) whyUnknown(f *Finding) string {
	last := &p.Searches[len(p.Searches)-1]
	for i, s := range slices.Backward(p.Searches) {
		// Before that, the leak was too small to be told from a step's own memory.
		switch early := p.Timeline.StepAt(s.Time) <= f.FirstStep+minRises; {
		case s.Failure == record.EndedFirst && i > 0 || early:
		case s.Failure != "" || s.Note != "":
			return cmp.Or(s.Failure, s.Note)
		case !s.Thorough:
		case f.Pool.Layer == record.Python:
			return "no container was seen to grow as fast"
		default:
			return "no Python object was found to hold most of it, so native code may"
		}
	}
	switch {
	case last.Failure != "":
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
	const alike = 3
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
	steps := p.Timeline.StepAt(s.Time) - f.FirstStep
	if len(keepers) == 0 || steps < 2 {
		return false
	}
	if !sampled {
		whole = max(whole, min(f.BytesPerStep*int64(steps), f.Bytes))
	}
	named := keepers[:1]
	if len(keepers) > 1 && 5*keepers[1].bytes >= whole {
		named = keepers[:2]
	}
	most := func(keepers []keeper) bool { return 2*underOne(keepers).bytes > whole }
	if all := underOne(keepers); !most(named) && len(all.Path) > 0 {
		named = []keeper{all}
	}
	if !most(named) {
		return false
	}

	var texts []string
	for i, k := range named {
		earlier, then := p.earliest(f, &k, search)
		texts = append(texts, k.describe(earlier, func(entries int64) string {
			if sampled || len(named) > 1 || k.bytes <= earlier.bytes {
				return p.pace(entries, then, s)
			}
			// A search comes at any point of a step, but its blocks say which.
			return perStep(float64(entries)*float64(f.BytesPerStep)/float64(k.bytes-earlier.bytes), unitOf(p.Timeline))
		}))
		if i == 0 && !f.Swells {
			f.Advice = cmp.Or(k.advice(earlier), f.Advice)
		}
	}
	f.Hold, f.Holder = named[0].Kind, strings.Join(texts, ", and by ")
	f.HolderStep = p.Timeline.NameOf(min(p.Timeline.StepAt(s.Time), p.Timeline.Count))
	return true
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

// pace returns "" if too few steps lie between two searches to tell.
func (p *Process) pace(entries int64, from, to *record.Search) string {
	steps := p.Timeline.StepAt(to.Time) - p.Timeline.StepAt(from.Time)
	if steps < minRises {
		return ""
	}
	return strings.Replace(perStep(float64(entries)/float64(steps), unitOf(p.Timeline)), "+", "about +", 1)
}

// hoardsOf returns the keepers of small objects, whose blocks are entries.
func hoardsOf(s *record.Search) (keepers []keeper) {
	for _, h := range s.Hoards {
		keepers = append(keepers, keeper{Holder: h.Holder, bytes: h.Bytes, size: h.Bytes, blocks: h.Entries, types: h.Types})
	}
	return keepers
}

// grownHoards compares two searches. The bytes of each keeper are its growth, and the largest comes first.
func grownHoards(from, to *record.Search) (grown []keeper) {
	before := hoardsOf(from)
	for _, k := range hoardsOf(to) {
		if earlier := k.sameAs(before); earlier != nil {
			// The size of an entry is only an estimate, and their number is not.
			k.bytes = int64(float64(k.bytes) * float64(k.blocks-earlier.blocks) / float64(max(k.blocks, 1)))
		} else if to.Thorough && !from.Thorough {
			// It may be a library's, and as old as that.
			continue
		} else if len(before) > 0 {
			// It may have been just too small to be listed.
			k.bytes -= before[len(before)-1].bytes
		}
		if k.bytes > 0 {
			grown = append(grown, k)
		}
	}
	// An entry's size takes in the containers inside it, which may be listed too.
	grown = slices.DeleteFunc(slices.Clone(grown), func(inner keeper) bool {
		return slices.ContainsFunc(grown, func(outer keeper) bool {
			return 0 < len(outer.Path) && len(outer.Path) < len(inner.Path) && 2*outer.bytes >= inner.bytes &&
				len(underOne([]keeper{outer, inner}).Path) == len(outer.Path)
		})
	})
	const alike = 3
	return foldSiblings(grown, alike)
}

// holderOfObjects names the container whose growth up to one search explains that of Python's arenas.
func (p *Process) holderOfObjects(f *Finding, search int) bool {
	to := &p.Searches[search]
	for i := range p.Searches[:search] {
		from := &p.Searches[i]
		steps := p.Timeline.StepAt(to.Time) - max(p.Timeline.StepAt(from.Time), f.FirstStep)
		if from.Failure != "" || steps < minRises {
			continue
		}
		grown := grownHoards(from, to)
		if len(grown) == 0 || 3*grown[0].bytes < f.BytesPerStep*int64(steps) {
			continue
		}
		k := &grown[0]
		earlier, then := k.sameAs(hoardsOf(from)), from
		for j := i + 1; j < search && earlier == nil; j++ {
			earlier, then = k.sameAs(hoardsOf(&p.Searches[j])), &p.Searches[j]
		}
		f.Hold, f.Holder = k.Kind, k.describe(earlier, func(entries int64) string { return p.pace(entries, then, to) })
		f.HolderStep = p.Timeline.NameOf(min(p.Timeline.StepAt(to.Time), p.Timeline.Count))
		f.Advice = cmp.Or(k.advice(earlier), f.Advice)
		return true
	}
	return false
}

// HolderNamed reports whether a search has found who holds the memory.
func (f *Finding) HolderNamed() bool { return f.Hold != "" && f.Hold != record.ByUnknown }
