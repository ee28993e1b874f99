package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/memphase/memphase/record"
)

// hoardsOf returns the keepers of small objects, whose blocks are entries.
func hoardsOf(s *record.Search) (keepers []keeper) {
	for _, h := range s.Hoards {
		// A partial search knows the length of a container, but not how many are like it.
		if s.Note == "" || len(h.Path) > 0 && h.Path[len(h.Path)-1].Length == h.Entries {
			keepers = append(keepers, keeper{Holder: h.Holder, bytes: h.Bytes, size: h.Bytes, blocks: h.Entries, types: h.Types})
		}
	}
	return keepers
}

// grownHoards compares each hoard of a search with the first of some earlier ones
// to have it. A hoard that none has may only have gone by another name. The bytes
// of each keeper are its growth, and the largest comes first.
func grownHoards(earlier []record.Search, to *record.Search) (grown []keeper) {
	var before [][]keeper
	for i := range earlier {
		before = append(before, hoardsOf(&earlier[i]))
	}
	for _, k := range hoardsOf(to) {
		for i := 0; i < len(before) && k.was == nil; i++ {
			k.was, k.since = k.sameAs(before[i]), &earlier[i]
		}
		if k.was != nil && k.blocks > k.was.blocks {
			// The size of an entry is only an estimate, and their number is not.
			k.bytes = int64(float64(k.bytes) * float64(k.blocks-k.was.blocks) / float64(k.blocks))
			grown = append(grown, k)
		}
	}
	// An entry's size takes in the containers inside it, which may be listed too.
	grown = slices.DeleteFunc(slices.Clone(grown), func(inner keeper) bool {
		return slices.ContainsFunc(grown, func(outer keeper) bool {
			return 0 < len(outer.Path) && len(outer.Path) < len(inner.Path) && 2*outer.size >= inner.size &&
				len(underOne([]keeper{outer, inner}).Path) == len(outer.Path)
		})
	})
	return foldSiblings(grown, alike)
}

// holderOfObjects names the container whose growth up to one search explains that of Python's arenas.
func (p *Process) holderOfObjects(f *Finding, search int) bool {
	to, stepAt := &p.Searches[search], p.Timeline.StepAt
	// What grew before the leak began is not to blame.
	earlier := slices.DeleteFunc(slices.Clone(p.Searches[:search]), func(s record.Search) bool { return stepAt(s.Time) < f.FirstStep })
	var rates []keeper
	for _, k := range grownHoards(earlier, to) {
		// One step more or less must not matter much.
		if steps := int64(stepAt(to.Time) - stepAt(k.since.Time)); steps >= 2 {
			k.bytes /= steps
			rates = append(rates, k)
		}
	}
	slices.SortStableFunc(rates, func(a, b keeper) int { return cmp.Compare(b.bytes, a.bytes) })
	named := leading(rates, f.BytesPerStep)
	if named == nil {
		return false
	}
	var texts []string
	for _, k := range named {
		texts = append(texts, k.describe(k.was, func(entries int64) string { return p.pace(entries, k.since, to) }))
	}
	f.Hold, f.Holder, f.HolderStep = named[0].Kind, strings.Join(texts, ", and by "), p.stepOf(to.Time)
	f.Advice = cmp.Or(named[0].advice(named[0].was), f.Advice)
	return true
}
