package ledger

import (
	"cmp"
	"maps"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// Layers returns the usage of each layer of a process. Live is taken after the last step,
// since the interpreter frees everything on its way out.
func Layers(p *observed.Process) (layers []diagnose.Layer) {
	for _, u := range p.Timeline.Totals.Layers() {
		if u.Pool.IsView() {
			continue
		}
		// The step of a failure is seldom complete.
		for i := range p.Snapshots {
			if s := &p.Snapshots[i]; u.Pool.Layer == record.CUDACache && p.IsOwnFailure(s) && s.Basis != record.FromProbes {
				u.Peak = max(u.Peak, s.Level(u.Pool))
			}
		}
		layers = append(layers, diagnose.Layer{Usage: u})
	}
	scans := p.WorkingScans()
	if scans == nil {
		return layers
	}
	// Only an RSS scan sees small blocks, and which pages have been touched.
	_, scan := scans.Ends(p.Steady())
	heap := record.Pool{Layer: record.Heap, Device: record.NoDevice}
	if i, found := slices.BinarySearchFunc(layers, heap, func(l diagnose.Layer, pool record.Pool) int { return l.Pool.Compare(pool) }); !found {
		layers = slices.Insert(layers, i, diagnose.Layer{Usage: record.Usage{Pool: heap}})
	}
	for i := range layers {
		l := &layers[i]
		name := string(l.Pool.Layer)
		switch l.Pool.Layer {
		case record.CPUTensor:
			// The kernel's table takes a tensor only from its second list. One that an attach has found is in no level.
			if p.StoragesListed && !p.Late && scan.Pause == record.InPause {
				l.Live, l.Peak = scan.Lines[name], max(l.Peak, scan.Lines[name])
			}
			continue
		case record.Heap:
			l.Live = scan.Lines[name]
		case record.Mmap:
			untouched := max(0, scan.Figures[record.MappedBytes]-scan.Lines[name])
			l.Mapped, l.Live = l.Live, max(0, l.Live-untouched)
		default:
			continue
		}
		l.Peak = l.Live
		for j := range scans {
			l.Peak = max(l.Peak, scans[j].Lines[name])
		}
	}
	return layers
}

// Segments sums up PyTorch's segments after the last step by the line that needed them, the largest first.
func Segments(t *series.Timeline) []diagnose.SegmentSite {
	sums := make(map[diagnose.SegmentSite]diagnose.SegmentSite)
	for _, c := range t.Totals.Segments() {
		if c.Stack == nil {
			continue
		}
		key := diagnose.SegmentSite{Device: c.Pool.Device, Phase: t.Stacks.PhaseOf(c.Stack)}
		key.Site, _ = t.Stacks.Site(c.Stack)
		key.Site.Position = 0
		site := cmp.Or(sums[key], key)
		site.Bytes, site.Count = site.Bytes+c.Bytes, site.Count+c.Blocks
		sums[key] = site
	}
	return slices.SortedFunc(maps.Values(sums), func(a, b diagnose.SegmentSite) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Device, b.Device), cmp.Compare(a.Phase, b.Phase),
			cmp.Compare(diagnose.PlaceOf(a.Site), diagnose.PlaceOf(b.Site)))
	})
}
