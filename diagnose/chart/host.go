package chart

import (
	"slices"

	"github.com/memphase/memphase/record"
)

// mayBeUntouched has the host's layers whose bytes need not be resident, the likeliest first.
var mayBeUntouched = []record.Layer{record.Mmap, record.Shm, record.CPUTensor, record.Heap, record.Pinned, record.Python}

// hostSeries puts a line for the resident pages over some layers, and one beside each that can take memory beyond those.
func hostSeries(layers []Series, whole bool) []Series {
	all := slices.Clone(layers)
	if whole {
		all = append(all, Series{Files, false, record.NoDevice}, Series{Rest, false, record.NoDevice})
	}
	if len(all) == 0 {
		return nil
	}
	all = append(all, Series{Resident, false, record.NoDevice})
	for _, s := range layers {
		if layer := record.Layer(s.Name); layer == record.Shm || layer == record.CPUTensor {
			all = append(all, Series{s.Name + inFull, false, record.NoDevice})
		}
	}
	return all
}

// onHost returns the index of one of the host's series, or -1.
func (g *sampler) onHost(name string) int {
	return slices.Index(g.series, Series{name, false, record.NoDevice})
}

// fitHost makes the host's bands add up to its resident pages, unless those are unknown.
func (g *sampler) fitHost(levels []int64, resident int64) {
	if resident == 0 {
		return
	}
	room := resident
	for i, s := range g.series {
		if !s.OnGPU && !s.IsLine() {
			room -= levels[i]
		}
	}
	for _, layer := range mayBeUntouched {
		if room >= 0 {
			break
		}
		if i := g.onHost(string(layer)); i >= 0 {
			cut := min(levels[i], -room)
			levels[i], room = levels[i]-cut, room+cut
			g.noteCut(layer, cut)
		}
	}
	if i := g.onHost(Rest); i >= 0 {
		levels[i] = max(0, room)
	}
}

func (g *sampler) noteCut(layer record.Layer, bytes int64) {
	name := string(layer) + inFull
	g.cuts[name] = max(g.cuts[name], bytes)
}

// resident returns the host's resident pages.
func (g *sampler) resident() (u record.Usage) {
	for _, view := range record.ResidentViews() {
		part := g.usage[view.OnHost()]
		u.Live, u.Peak = u.Live+part.Live, u.Peak+part.Peak
	}
	return u
}

// touched returns the resident part of the mappings. Only a scan knows it, and since then it has grown by no more than all that is resident.
func (g *sampler) touched(mapped, resident int64) int64 {
	scan := g.scan.nearest()
	if scan == nil {
		return mapped
	}
	found := scan.Lines[string(record.Mmap)]
	if scan != g.scan.current {
		return min(mapped, found)
	}
	return min(mapped, found+max(0, min(mapped-scan.Figures[record.MappedBytes], resident-g.residentAtScan)))
}

// dropIdleLines leaves out the line of a layer in full if its band hardly differs.
func (g *sampler) dropIdleLines(c *Data) {
	var highest int64
	if i := g.onHost(Resident); i >= 0 {
		for _, p := range c.Overview {
			highest = max(highest, p.Levels[i])
		}
	}
	for i, s := range slices.Backward(g.series) {
		if !s.InFull() || g.cuts[s.Name] > highest/100 {
			continue
		}
		c.Series = slices.Delete(slices.Clone(c.Series), i, i+1)
		for _, points := range [][]Point{c.Overview, c.Detail} {
			for j := range points {
				points[j].Levels = slices.Delete(points[j].Levels, i, i+1)
			}
		}
	}
}
