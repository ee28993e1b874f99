package holder

import (
	"cmp"
	"slices"

	"github.com/memphase/memphase/diagnose/internal/growth"
	"github.com/memphase/memphase/record"
)

// containersOf returns the containers of small objects. Their entries count as blocks.
func containersOf(s *record.Search) (usages []usage) {
	for _, h := range s.Containers {
		// A partial search knows the length of a container, but not how many are like it.
		if s.Note == "" || len(h.Path) > 0 && h.Path[len(h.Path)-1].Length == h.Entries {
			usages = append(usages, usage{Holder: h.Holder, bytes: h.Bytes, size: h.Bytes, blocks: h.Entries, types: h.Types})
		}
	}
	return usages
}

// grownContainers compares each container of a search with the first of some earlier ones
// to have it. A container that none has may only have gone by another name. The bytes
// of each usage are its growth, and the largest comes first.
func grownContainers(earlier []record.Search, to *record.Search) (grown []usage) {
	var before [][]usage
	for i := range earlier {
		before = append(before, containersOf(&earlier[i]))
	}
	for _, u := range containersOf(to) {
		for i := 0; i < len(before) && u.was == nil; i++ {
			u.was, u.since = u.sameAs(before[i]), &earlier[i]
		}
		if u.was != nil && u.blocks > u.was.blocks {
			// The size of an entry is only an estimate, and their number is not.
			u.bytes = int64(float64(u.bytes) * float64(u.blocks-u.was.blocks) / float64(u.blocks))
			grown = append(grown, u)
		}
	}
	// An entry's size takes in the containers inside it, which may be listed too.
	grown = slices.DeleteFunc(slices.Clone(grown), func(inner usage) bool {
		return slices.ContainsFunc(grown, func(outer usage) bool {
			return 0 < len(outer.Path) && len(outer.Path) < len(inner.Path) && 2*outer.size >= inner.size &&
				len(commonPath([]usage{outer, inner}).Path) == len(outer.Path)
		})
	})
	return foldSiblings(grown, leastSiblings)
}

// containerRates returns the containers that have grown up to one search, with their bytes a step. The fastest comes first.
func (q query) containerRates(search int) (rates []usage) {
	to := &q.process.Searches[search]
	// What grew before the leak began is not to blame.
	earlier := slices.DeleteFunc(slices.Clone(q.process.Searches[:search]), func(s record.Search) bool { return q.stepAt(s.Time) < q.finding.FirstStep })
	for _, u := range grownContainers(earlier, to) {
		// One step more or less must not matter much.
		if steps := int64(q.stepAt(to.Time) - q.stepAt(u.since.Time)); steps >= leastAge {
			u.bytes /= steps
			rates = append(rates, u)
		}
	}
	slices.SortStableFunc(rates, func(a, b usage) int { return cmp.Compare(b.bytes, a.bytes) })
	return rates
}

// ofObjects names the container whose own objects have grown by as much as the finding, up to one search.
func (q query) ofObjects(search int) (answer Answer, ok bool) {
	named := leading(q.containerRates(search), q.finding.BytesPerStep)
	if named == nil {
		return Answer{}, false
	}
	return q.naming(named, search), true
}

// plainTypes own no memory that a search cannot see.
var plainTypes = []string{
	"dict", "list", "tuple", "set", "frozenset", "deque", "OrderedDict", "defaultdict", "str", "bytes", "bytearray", "int", "float", "bool", "complex",
	"NoneType", "ndarray", "float32", "float64", "int32", "int64", "Tensor", "Parameter", "function", "cell", "ReferenceType", "datetime",
}

// inStep names a container that has grown beside native memory, and whose entries may own that memory.
func (q query) inStep(search int) (answer Answer, ok bool) {
	to := &q.process.Searches[search]
	candidates := slices.DeleteFunc(q.containerRates(search), func(u usage) bool {
		mayOwn := slices.ContainsFunc(u.types, func(name string) bool { return !slices.Contains(plainTypes, name) })
		return !mayOwn || u.Kind != record.ByReference || u.isFull() || u.blocks-u.was.blocks < growth.MinRises
	})
	if !to.Thorough || len(candidates) == 0 {
		return Answer{}, false
	}
	// The shortest path is the likeliest to be the owner's, of which the others are parts or indexes.
	best := slices.MinFunc(candidates, func(a, b usage) int { return cmp.Compare(len(a.Path), len(b.Path)) })
	answer = q.naming([]usage{best}, search)
	answer.Holders[0].InStep = true
	for _, other := range candidates {
		if len(commonPath([]usage{best, other}).Path) < len(best.Path) {
			answer.Holders[0].Rivals++
		}
	}
	return answer, true
}

// naming returns the answer that some containers of a search hold the memory.
func (q query) naming(containers []usage, search int) (answer Answer) {
	to := &q.process.Searches[search]
	for _, u := range containers {
		h, entries := u.describe(u.was)
		h.EntriesPerStep, h.Approximate = q.pace(entries, u.since, to), true
		answer.Holders = append(answer.Holders, h)
	}
	answer.Step, answer.Advice = completeStepAt(q.process, to.Time), containers[0].advice(containers[0].was)
	return answer
}
