package diagnose

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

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
func (f *Filter) HasPhase(phase string) bool {
	parts := strings.Split(phase, "/")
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

// SplitsProcesses reports whether the filter leaves out a part of those that pass.
func (f *Filter) SplitsProcesses() bool { return f.Phases != nil || f.Layers != nil }

// Narrow returns what passes a filter. Verdicts stay as they were, and ledgers stay whole, so that they add up.
func (r *Report) Narrow(f *Filter) *Report {
	part := r.Only(func(p *Process) bool { return f.HasProcess(&p.Process) })
	if !f.SplitsProcesses() {
		return part
	}
	all, problems := len(part.Findings), part.problems()
	part.Findings = slices.DeleteFunc(part.Findings, func(finding Finding) bool {
		return !f.hasPart(finding.part()) && !slices.ContainsFunc(finding.Also, f.hasPart)
	})
	for i := range part.Processes {
		part.Processes[i].narrow(f)
	}
	part.Elsewhere = problems - part.problems()
	part.withoutFiles = !f.HasPool(hostPool(record.Shm))

	var only []string
	if f.Phases != nil {
		only = append(only, "phase "+english.WordSeries(f.Phases, "or"))
	}
	if f.Layers != nil {
		only = append(only, "layer "+strings.ReplaceAll(strings.Trim(fmt.Sprint(f.Layers), "[]"), " ", " or "))
	}
	note := "this shows only " + strings.Join(only, ", in ")
	if left := all - len(part.Findings); left > 0 {
		note += ", and leaves out " + english.Plural(left, "finding", "")
	}
	part.Notes = append(slices.Clip(part.Notes), note)
	return part
}

func (r *Report) problems() (n int) {
	for _, f := range r.Findings {
		n += int(flag(f.Severity == Problem))
	}
	return n
}

func (p *Process) narrow(f *Filter) {
	c := conclusions{
		Layers: slices.DeleteFunc(slices.Clone(p.Layers()), func(l Layer) bool { return !f.HasPool(l.Pool) }),
		Segments: slices.DeleteFunc(slices.Clone(p.SegmentSites()), func(s SegmentSite) bool {
			return !f.hasPart(Part{Pool: record.Pool{Layer: record.CUDACache, Device: s.Device}, Phase: s.Phase})
		}),
		Ledgers: slices.DeleteFunc(p.Ledgers(), func(l Ledger) bool {
			return f.Layers != nil && !slices.ContainsFunc(f.Layers, func(layer record.Layer) bool { return layer.IsOnDevice() == (l.Scope == record.GPUScope) })
		}),
	}
	if whole := p.Inventory(); whole != nil {
		inv := *whole
		inv.Items = slices.DeleteFunc(slices.Clone(inv.Items), func(item Item) bool { return !f.HasPool(item.Pool) })
		inv.Roles = slices.DeleteFunc(slices.Clone(inv.Roles), func(role RoleSum) bool { return !f.HasPool(role.Pool) })
		c.Inventory = &inv
	}
	p.concluded, p.Timeline = &c, p.Timeline.Narrow(f.HasPhase, f.HasPool)
}
