package diagnose

import (
	"path"
	"slices"
	"strings"

	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// A Filter picks a part of a report. A list that is empty lets all pass.
type Filter struct {
	PIDs, Ranks []int
	// Phases are paths or their parts, with globs. Each takes in the phases nested in it.
	Phases []string
	Layers []record.Layer
	// Devices narrows the layers of GPUs further.
	Devices []int
}

// HasProcess reports whether a process passes.
func (f *Filter) HasProcess(p *record.Process) bool {
	return (f.PIDs == nil || slices.Contains(f.PIDs, p.PID)) && (f.Ranks == nil || slices.Contains(f.Ranks, p.Rank))
}

// HasPool reports whether a pool passes.
func (f *Filter) HasPool(pool record.Pool) bool {
	onDevice := f.Devices == nil || pool.Device == record.NoDevice || slices.Contains(f.Devices, pool.Device)
	return onDevice && (f.Layers == nil || slices.Contains(f.Layers, pool.Layer))
}

// HasPhase reports whether a phase passes: "forward" and "train" both pick "train/forward".
func (f *Filter) HasPhase(name string) bool {
	parts := strings.Split(name, "/")
	return f.Phases == nil || slices.ContainsFunc(f.Phases, func(pattern string) bool {
		n := strings.Count(pattern, "/") + 1
		for i := 0; i+n <= len(parts); i++ {
			run := strings.Join(parts[i:i+n], "/")
			// A name such as "step[0]" is no glob.
			if matched, _ := path.Match(pattern, run); matched || pattern == run {
				return true
			}
		}
		return false
	})
}

func (f *Filter) hasPart(p Part) bool { return f.HasPool(p.Pool) && f.HasPhase(p.Phase) }

// SplitsProcesses reports whether the filter leaves out a part of the processes that pass.
func (f *Filter) SplitsProcesses() bool { return f.Phases != nil || f.Layers != nil }

// Narrow returns what passes a filter. Verdicts stay as they were, and ledgers stay whole, so that they add up.
func (r *Report) Narrow(f *Filter) *Report {
	part := r.Only(func(p *Process) bool { return f.HasProcess(&p.Process) })
	if !f.SplitsProcesses() {
		return part
	}
	problems := part.problems()
	part.Findings = slices.DeleteFunc(part.Findings, func(finding Finding) bool {
		return !f.hasPart(finding.Part()) && !slices.ContainsFunc(finding.Also, f.hasPart)
	})
	part.Elsewhere = problems - part.problems()
	for i := range part.Processes {
		f.narrowProcess(&part.Processes[i])
	}
	if !f.HasPool(record.Pool{Layer: record.Shm, Device: record.NoDevice}) {
		part.SharedFiles = nil
	}
	return part
}

// narrowProcess replaces the lists of a process, which it shares with the whole report.
func (f *Filter) narrowProcess(p *Process) {
	p.Timeline.Phases = f.narrowPhases(p.Timeline.Phases)
	p.Layers = keep(p.Layers, func(l Layer) bool { return f.HasPool(l.Pool) })
	p.Peaks = keep(p.Peaks, func(peak Peak) bool { return f.hasPart(Part{Pool: peak.Pool, Phase: peak.Phase}) })
	p.Segments = keep(p.Segments, func(s SegmentSite) bool {
		return f.hasPart(Part{Pool: record.Pool{Layer: record.CUDACache, Device: s.Device}, Phase: s.Phase})
	})
	p.Ledgers = keep(p.Ledgers, func(l Ledger) bool {
		return f.Layers == nil || slices.ContainsFunc(f.Layers, func(layer record.Layer) bool { return layer.IsOnDevice() == (l.Scope == record.GPUScope) })
	})
	if p.Inventory != nil {
		inv := *p.Inventory
		inv.Items = keep(inv.Items, func(item Item) bool { return f.HasPool(item.Pool) })
		inv.Roles = keep(inv.Roles, func(role RoleSum) bool { return f.HasPool(role.Pool) })
		inv.Allocated = keep(inv.Allocated, func(a record.Allocated) bool { return f.HasPool(a.Pool) })
		inv.Tensors = keep(inv.Tensors, func(g record.TensorGroup) bool { return f.HasPool(g.Pool) })
		p.Inventory = &inv
	}
}

func (f *Filter) narrowPhases(all []series.Phase) (kept []series.Phase) {
	for _, p := range all {
		// A phase is shown under the phases around it.
		if slices.ContainsFunc(all, func(inner series.Phase) bool { return phase.Within(inner.Path, p.Path) && f.HasPhase(inner.Path) }) {
			p.Usage = keep(p.Usage, func(u series.Usage) bool { return u.Pool.IsView() || f.HasPool(u.Pool) })
			kept = append(kept, p)
		}
	}
	return kept
}

// keep returns a new list of the items that are wanted.
func keep[T any](list []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return !wanted(item) })
}
