package prose

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

const (
	// peakLines is how many lines of code are shown of a peak.
	peakLines = 3
	// smallPeak is the size under which a peak is left to the table of layers.
	smallPeak = 1 << 20
)

// leadingPeak returns the highest peak on a GPU, or if there is none the highest of CPU tensors. Both results may be nil.
func leadingPeak(processes []*diagnose.Process) (owner *diagnose.Process, leading *diagnose.Peak) {
	for _, onGPU := range []bool{true, false} {
		for _, process := range processes {
			for i, peak := range process.Peaks {
				if (peak.GPU != nil) == onGPU && peak.Bytes >= smallPeak && (leading == nil || peak.Bytes > leading.Bytes) {
					owner, leading = process, &process.Peaks[i]
				}
			}
		}
		if leading != nil {
			break
		}
	}
	return owner, leading
}

// writeLeadingPeak says what fills the fullest GPU, or else the host, and what would make room.
func writeLeadingPeak(p *page, report *diagnose.Report, processes []*diagnose.Process) {
	process, peak := leadingPeak(processes)
	if peak == nil {
		if len(processes) > 0 && processes[0].ResidentPeak().Peak > 0 {
			p.begin(Section{Topic: Peak, Process: processes[0]})
			p.verdict(Plain, "PEAK", "%s; %s", hostPeak(processes[0], report), Describe(processes[0]))
			p.space()
		}
		return
	}
	p.shownPeak = peak
	// A failure has ended the rise, and its post-mortem says the same.
	if slices.ContainsFunc(report.Findings, func(f diagnose.Finding) bool {
		return f.Process == process.ID && f.Pool == peak.Pool && f.Severity == diagnose.Problem && f.Postmortem != nil && f.Postmortem.Roles != nil
	}) {
		return
	}
	p.begin(Section{Topic: Peak, Process: process})
	p.verdict(Plain, "PEAK", "%s; %s", peakHeading(process, peak), Describe(process))
	writePeak(p, peak, when(process.ResidentPeak().Peak > 0, hostPeak(process, report)))
}

// writeOtherPeaks writes the peaks of a process that the page does not have yet.
func writeOtherPeaks(p *page, process *diagnose.Process) {
	for i := range process.Peaks {
		if peak := &process.Peaks[i]; peak != p.shownPeak && peak.Bytes >= smallPeak {
			p.field("peak", peakHeading(process, peak))
			writePeak(p, peak, "")
		}
	}
}

func peakHeading(process *diagnose.Process, peak *diagnose.Peak) string {
	text := when(process.Estimates(peak.Pool.Layer) || peak.LowerBound, "at least ") + Size(peak.Bytes)
	if peak.GPU == nil {
		text += " of CPU tensors"
	} else {
		text += fmt.Sprint(" allocated on GPU ", peak.Pool.Device)
	}
	if room := peak.Headroom(); room != record.Unknown {
		text += ", with room for " + when(peak.LowerBound, "at most ") + Size(room) + " more"
	}
	if process.Timeline.Cells && peak.Phase != "" {
		return text + ", in " + peak.Phase
	}
	return fmt.Sprintf("%s, in %s", text, stepName(process, peak.Step)) + when(peak.Phase != "", ", "+peak.Phase)
}

func hostPeak(process *diagnose.Process, report *diagnose.Report) string {
	text := Size(process.ResidentPeak().Peak) + " of RAM at most, besides files and shared memory"
	for _, l := range report.Ledgers {
		member := slices.ContainsFunc(l.Lines, func(line diagnose.Line) bool { return line.IsProcess && line.PID == process.PID })
		if limit := l.Figures[record.Limit]; l.Scope == record.CgroupScope && l.Host == process.Host && member && limit > 0 {
			return text + ", under a limit of " + Size(limit)
		}
	}
	return text
}

func writePeak(p *page, peak *diagnose.Peak, host string) {
	if peak.Earlier > 0 {
		p.field("but", "PyTorch counted "+Size(peak.Earlier)+" before the attach"+when(peak.LowerBound, ", and a pause can hide a short return to that height"))
	}
	p.grid(peakTable(peak))
	label := "lines"
	for _, l := range peak.Lines[:min(len(peak.Lines), peakLines)] {
		if l.Bytes < peak.Bytes/100 {
			break
		}
		place := ShortPlace(l.Site)
		if l.Caller.Function != nil {
			place = path.Base(l.Caller.Place()) + " > " + place
		}
		p.place(label, "%-8s   %s   %s%s", Size(l.Bytes), l.Phase, place, when(2*l.Inferred > l.Bytes, " (inferred)"))
		label = ""
	}
	if host != "" {
		p.field("host", host)
	}
	p.space()
	p.table(estimateTable(peak.Estimates), when(slices.ContainsFunc(peak.Estimates, fragmentsMuch), needsExpandable))
}

var peakRoles = map[record.Role]string{
	record.Parameter: "parameters", record.Gradient: "gradients", record.OptimizerState: "optimizer state",
	record.Activation: "activations", record.Temporary: "temporaries", record.OtherRole: "other tensors",
}

func peakTable(peak *diagnose.Peak) Grid {
	g := Grid{Columns: []Column{Words("AT THE PEAK"), Figures("size"), Words("")}}
	for _, r := range peak.Roles {
		remark := fmt.Sprintf("%.0f%%", 100*float64(r.Bytes)/float64(peak.Bytes))
		if r.Role == record.OtherRole && !peak.Searched {
			remark += "; may include weights, which were not found"
		}
		g.Rows = append(g.Rows, []string{peakRoles[r.Role], About(r.Estimated) + Size(r.Bytes), remark})
	}
	add := func(name string, bytes int64, remark string) {
		size := Size(bytes)
		if bytes == record.Unknown {
			size = "unknown"
		}
		g.Rows = append(g.Rows, []string{name, size, remark})
	}
	gpu := peak.GPU
	if gpu == nil {
		if peak.BeforeAttach > 0 {
			add("all", peak.Bytes, "with "+Size(peak.BeforeAttach)+" from before the attach")
		}
		return g
	}
	add("cache", gpu.Cache, "reserved by PyTorch, and not allocated")
	if gpu.Other != 0 {
		add("other GPU memory", gpu.Other, "outside PyTorch, such as CUDA's context")
	}
	if gpu.OtherProcesses > 0 {
		add("other processes", gpu.OtherProcesses, "")
	}
	add("free", peak.Free(), when(gpu.Capacity != record.Unknown, "of "+Size(gpu.Capacity)))
	return g
}

var jobChanges = map[diagnose.JobChange]string{
	diagnose.Unchanged: "no change", diagnose.DoubleBatch: "twice the batch", diagnose.HalfBatch: "half the batch",
	diagnose.Checkpointing: "activation checkpointing", diagnose.EightBitOptimizer: "8-bit optimizer, from float32",
	diagnose.ShardedOptimizer: "optimizer sharded over {} GPUs", diagnose.EarlyZeroGrad: "zero_grad() right after step()",
}

func changeName(change diagnose.JobChange, ranks int) string {
	return strings.Replace(cmp.Or(jobChanges[change], string(change)), "{}", fmt.Sprint(ranks), 1)
}

// estimateTable has the largest batch where the size of the GPU is known, and otherwise the peak of twice the batch.
func estimateTable(estimates []diagnose.Estimate) Grid {
	g := Grid{Columns: []Column{Words("ESTIMATES, with"), Figures("peak"), Words("in")}}
	bounded := len(estimates) > 0 && estimates[0].LargestBatch != record.Unknown
	if bounded {
		g.Columns = append(g.Columns, Words("largest batch"))
	}
	for _, e := range estimates {
		if bounded && e.Change == diagnose.DoubleBatch || !bounded && e.Change == diagnose.Unchanged {
			continue
		}
		row := []string{changeName(e.Change, e.Ranks), About(e.Change != diagnose.Unchanged || e.LargestBatch < 1) + Size(e.Bytes), e.Phase}
		if bounded {
			row = append(row, multiple(e.LargestBatch)+when(fragmentsMuch(e), " to "+multiple(e.UnfragmentedBatch))+" x this one")
		}
		g.Rows = append(g.Rows, row)
	}
	return g
}

const needsExpandable = "the higher figure needs expandable_segments:True"

// fragmentsMuch reports whether fragmentation may cost over a twentieth of the largest batch.
func fragmentsMuch(e diagnose.Estimate) bool {
	return e.LargestBatch > 0 && e.LargestBatch < 0.95*e.UnfragmentedBatch
}

// multiple rounds down, so that the batch that it names fits.
func multiple(times float64) string {
	if times >= 100 {
		return fmt.Sprintf("%.0f", math.Floor(times))
	}
	if times < 1 {
		return fmt.Sprintf("%.2f", times)
	}
	return fmt.Sprintf("%.1f", math.Floor(10*times)/10)
}

// writeSavings says what a failed process's tensors were for, and which changes would have made room.
func writeSavings(p *page, m *diagnose.Postmortem) {
	// A finding that explains the failure has the better advice.
	if len(m.Roles) == 0 || p.summary && len(m.Causes) > 0 && len(m.Estimates) == 0 {
		return
	}
	var roles []string
	for _, r := range m.Roles {
		roles = append(roles, About(r.Estimated)+Size(r.Bytes)+" "+peakRoles[r.Role])
	}
	p.field("roles", "its tensors were "+strings.Join(roles, ", "))
	p.space()
	if len(m.Estimates) > 0 {
		p.table(estimateTable(m.Estimates), "these are for the whole of the step that failed, whose batch was larger than usual",
			when(slices.ContainsFunc(m.Estimates, fragmentsMuch), needsExpandable))
		return
	}

	g := Grid{Columns: []Column{Words("ESTIMATES, with"), Figures("freed by then"), Words(when(m.Missing > 0, "of "+Size(m.Missing)+" missing"))}}
	for _, s := range m.Savings {
		verdict := when(m.Missing > 0, "not enough")
		if m.MakesRoom(s) {
			verdict = "enough for this request"
		}
		g.Rows = append(g.Rows, []string{changeName(s.Change, s.Ranks), "~" + Size(s.Bytes), verdict})
	}
	p.table(g, when(slices.ContainsFunc(m.Savings, m.MakesRoom), "the rest of the step may need more, so prefer the change that frees most"))
}
