package detect

import (
	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/growth"
	"github.com/memphase/memphase/record"
)

// leastTouches is where a site's share of the sampled pages stands clear of chance.
const leastTouches = 8

// lineByTouches gives a remainder in some pool a stack from the samples of page faults, or nil.
func (r *remainder) lineByTouches(in *Input, known []diagnose.Finding, pool record.Pool) (*record.Stack, diagnose.FirstTouches) {
	toucher, share := r.firstToucher(in, known)
	if toucher == nil {
		return nil, diagnose.FirstTouches{}
	}
	if pool.Layer == record.Heap {
		if extender := r.extenderBeside(in, toucher); extender != nil {
			return extender.Stack, diagnose.FirstTouches{Share: share, Line: toucher.Site.Line}
		}
	}
	return toucher.Stack, diagnose.FirstTouches{Share: share}
}

// extenderBeside returns another line of the toucher's function that has extended the heap by most of the remainder, or nil.
// One line allocates a block, and the next fills it. An extender elsewhere may only have found the heap's holes full.
func (r *remainder) extenderBeside(in *Input, toucher *growth.Site) *growth.Site {
	for _, s := range in.Growth.Sites.Views[record.HeapExtent] {
		beside := s.Phase == toucher.Phase && s.Site.Function == toucher.Site.Function && s.Site.Line != toucher.Site.Line
		if beside && 2*s.Growth(r.After, growth.JudgedSteps(in.Process)).Bytes > r.bytes(r.perStep) {
			return s
		}
	}
	return nil
}

// firstToucher returns the site whose pages have grown most beyond what known findings explain, and its share of the remainder, or nil.
func (r *remainder) firstToucher(in *Input, known []diagnose.Finding) (toucher *growth.Site, share float64) {
	sites, last := in.Growth.Sites.Views[record.Touched], growth.JudgedSteps(in.Process)
	all := growth.Sum(sites)
	if len(all.Changes) == 0 {
		return nil, 0
	}
	// Memory that comes and goes seems to grow while its pages are first sampled.
	from := max(all.Changes[0].Step, r.After)
	from += (last - from) / 4
	sampled := float64(all.Growth(from, last).Blocks)
	for _, s := range sites {
		touches := s.Growth(from, last).Blocks
		if s.Site.Function == nil || touches < leastTouches {
			continue
		}
		rate := r.PerStep * float64(touches) / max(sampled, float64(touches))
		for _, part := range growingParts(r.Total, known) {
			if part.Phase == s.Phase && diagnose.SamePlace(part.Site, s.Site) {
				rate -= float64(part.BytesPerStep)
			}
		}
		if own := min(rate/r.perStep, 1); own > max(share, 1.0/8) {
			toucher, share = s, own
		}
	}
	return toucher, share
}
