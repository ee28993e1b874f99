package chart

import (
	"cmp"
	"slices"

	"github.com/memphase/memphase/record"
)

// A Map is the segments and blocks of a GPU, with their place in the run.
type Map struct {
	record.RecordedMap
	// Step is the number that reports show, or record.Unknown if the recording has given that step up.
	Step int64
	// Allocated is the sum of the map's allocated blocks, and Peak the most that the GPU's tensors ever took.
	Allocated, Peak int64
	// UnmappedFailure is set if the process's latest failure on the GPU has no map.
	UnmappedFailure bool
	// Lines has the frame under which each stack is listed.
	Lines map[*record.Stack]record.Frame
}

// OfPeak reports whether the map may stand for the peak, as it is within 2% of that.
func (m *Map) OfPeak() bool {
	return m.Trigger == record.AtPeak && 50*max(m.Peak-m.Allocated, m.Allocated-m.Peak) <= m.Peak
}

func (s *Subject) maps() (maps []Map) {
	p := s.Process.Observed
	for _, recorded := range p.History.Maps {
		pool := record.CUDATensor.On(recorded.Device)
		trimmed := recorded.Time.Before(p.TrimmedBefore)
		// An excerpt has the maps of the whole run.
		outside := recorded.Time.Before(p.Start) && !trimmed || p.Ending == record.Detached && recorded.Time.After(p.End)
		if outside || !s.Filter.HasPool(pool) {
			continue
		}
		m := Map{RecordedMap: recorded, Step: record.Unknown, Lines: make(map[*record.Stack]record.Frame)}
		if !trimmed {
			m.Step = s.name(p.Timeline.StepAt(m.Time))
		}
		for b := range m.AllocatedBlocks {
			if _, known := m.Lines[b.Stack]; !known && b.Stack != nil {
				site, caller := p.Timeline.Stacks.Site(b.Stack)
				m.Lines[b.Stack] = cmp.Or(caller, site)
			}
			m.Allocated += b.Size
		}
		for _, layer := range s.Process.Layers {
			if layer.Pool == pool {
				m.Peak = layer.Peak
			}
		}
		m.UnmappedFailure = s.hasUnmappedFailure(m.Device)
		maps = append(maps, m)
	}
	// "failure" comes before "peak".
	slices.SortFunc(maps, func(a, b Map) int { return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.Trigger, b.Trigger)) })
	return maps
}

// hasUnmappedFailure allows for a map that is later than its snapshot, as failures that repeat share one.
func (s *Subject) hasUnmappedFailure(device int) bool {
	p := s.Process.Observed
	return slices.ContainsFunc(p.Snapshots, func(f record.Snapshot) bool {
		own := p.IsOwnFailure(&f) && f.Pool.Device == device
		return own && !slices.ContainsFunc(p.History.Maps, func(m record.RecordedMap) bool {
			return m.Trigger == record.AtFailure && m.Device == device && !m.Time.Before(f.Time)
		})
	})
}
