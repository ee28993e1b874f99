package cluster

import (
	"path"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// A Finding stands for the findings of one job and role that are equal but for their figures.
type Finding struct {
	// Finding is the worst of them, and In its process.
	*diagnose.Finding
	In *diagnose.Process
	// Members are their indexes in the report.
	Members []int
	// Processes counts one that was traced again after a restart only once.
	Processes int
	// LeastPerStep is the lowest of their rates.
	LeastPerStep int64
	// Group is nil, and Ranks empty, if the processes have no rank.
	Group *Group
	Ranks Spans
}

// A likeness is what equal findings share. Each rank has a GPU of its own, and
// each node may have the code in another folder.
type likeness struct {
	group     *Group
	job, role string
	worker    bool
	// alone is set for a finding that belongs to no job.
	alone        place
	kind         diagnose.Kind
	severity     diagnose.Severity
	layer        record.Layer
	phase        string
	site, caller string
}

// A place is a pool of a process, which keeps its PID when memphase restarts.
type place struct {
	recording   string
	pid, device int
}

func placeOf(f *diagnose.Finding, p *diagnose.Process) place {
	return place{p.Recording, p.PID, f.Pool.Device}
}

// resume joins the worst finding with the same one from before or after a restart.
func (m *Finding) resume(f *diagnose.Finding, p *diagnose.Process) bool {
	earlier, later, before, after := m.Finding, f, m.In, p
	if after.Start.Before(before.Start) {
		earlier, later, before, after = later, earlier, after, before
	}
	if p == m.In || !f.Grows() || placeOf(f, p) != placeOf(m.Finding, m.In) || before.Ending != record.Detached {
		return false
	}
	joined := *later
	joined.Bytes += earlier.Bytes
	joined.AddEvidence(diagnose.LeakedBeforeRestart{Bytes: earlier.Bytes})
	m.Finding, m.In = &joined, after
	return true
}

func mergeFindings(report *diagnose.Report, groupOf map[*diagnose.Process]*Group) (merged []*Finding) {
	processes := make(map[record.ProcessID]*diagnose.Process)
	for i := range report.Processes {
		processes[report.Processes[i].ID] = &report.Processes[i]
	}
	byLikeness, ranks := make(map[likeness]*Finding), make(map[*Finding][]int)
	for i := range report.Findings {
		f := &report.Findings[i]
		p := processes[f.Process]
		key := likeness{groupOf[p], p.Identity.Job, p.Identity.Role, p.Identity.Worker, place{}, f.Kind, f.Severity, f.Pool.Layer, f.Phase, lineOf(f.Site), lineOf(f.Caller)}
		if key.group == nil && key.job == "" {
			// A loader's workers have one finding between them.
			key.alone = placeOf(f, p)
			if processes[p.Parent] != nil && processes[p.Parent].Name == p.Name {
				key.alone.pid, key.worker = processes[p.Parent].PID, true
			}
		}
		m := byLikeness[key]
		if m == nil {
			m = &Finding{Finding: f, In: p, Group: key.group}
			byLikeness[key], merged = m, append(merged, m)
		}
		if !m.resume(f, p) {
			m.Processes++
		}
		m.Members, m.LeastPerStep = append(m.Members, i), f.BytesPerStep
		if m.Group != nil {
			ranks[m] = append(ranks[m], p.Rank)
		}
	}
	for m, numbers := range ranks {
		m.Ranks = SpansOf(numbers)
		// One line's memory can be held for another reason on one rank, such as the rank that the others crowd.
		if m.Kind == diagnose.HeldAcrossPhase {
			m.Finding = withCommonestRemedy(report.Findings, m.Members)
			m.In = processes[m.Process]
		}
	}
	return merged
}

// withCommonestRemedy returns the first of some findings whose remedy no other remedy outnumbers.
func withCommonestRemedy(findings []diagnose.Finding, members []int) *diagnose.Finding {
	counts := make(map[diagnose.Remedy]int)
	for _, i := range members {
		counts[findings[i].Advice.Remedy]++
	}
	return &findings[slices.MaxFunc(members, func(a, b int) int { return counts[findings[a].Advice.Remedy] - counts[findings[b].Advice.Remedy] })]
}

func lineOf(f record.Frame) string {
	if f.Function == nil {
		return ""
	}
	// Before 3.11, Python does not know a method's class.
	return path.Base(f.Place()) + " " + f.Function.PlainName()
}
