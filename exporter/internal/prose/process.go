package prose

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/cluster"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// OfProcess is the section that a report has on a process.
func OfProcess(process *diagnose.Process, view *cluster.View) []Section {
	p := new(page)
	writeProcess(p, process, view)
	return p.done()
}

func writeProcess(p *page, process *diagnose.Process, view *cluster.View) {
	p.begin(Section{Topic: Process, Process: process})
	p.title("%s on %s, %s", Describe(process), process.Host, ending(process))
	writeIdentity(p, process, view)
	if t := &process.Timeline; t.Cells {
		p.remark("%s of a notebook%s", steps(process), when(t.Count > 0, fmt.Sprintf(", %s to %s", stepName(process, t.NameOf(1)), stepName(process, t.NameOf(t.Count)))))
	} else if t.NoLoop {
		p.remark("%s of time, as no loop was found; --step can name the function of a step", steps(process))
	} else {
		p.remark("%s%s, from %s", steps(process), numbering(process), process.Timeline.Source)
	}
	if sources := process.Timeline.PhaseSources; sources != nil {
		p.remark("phases from %s", english.OxfordWordSeries(sources, "and"))
	}
	writeOverhead(p, process)
	if p.brief {
		if p.shownPeak == nil {
			p.space()
			p.table(layerTable(process))
		}
		writeNotebookHolders(p, process)
		writeBlindSpots(p, process)
		return
	}
	t := &process.Timeline
	beforeFailure := process.Failed() && t.Count > 0 && !t.NoLoop && !failedInCompleteStep(process, view)
	if beforeFailure {
		p.remark("its phases and totals below leave out what came after the last complete step")
	}
	p.space()
	p.table(phaseTable(process, view))
	if !p.summary || len(process.Ledgers) == 0 {
		p.table(layerTable(process))
	}
	writeLedgers(p, process, beforeFailure && slices.ContainsFunc(view.Findings, func(f *cluster.Finding) bool { return f.Postmortem != nil }))
	if !p.summary {
		writeOtherPeaks(p, process)
		writeHolders(p, process)
		p.table(segmentTable(process))
		p.table(callTable(process))
	} else {
		writeNotebookHolders(p, process)
	}
	writeBlindSpots(p, process)
}

// failedInCompleteStep reports whether a process ran out of memory in a step that counts, as one does after its optimizer has run.
func failedInCompleteStep(process *diagnose.Process, view *cluster.View) bool {
	return slices.ContainsFunc(view.Findings, func(f *cluster.Finding) bool {
		return f.In == process && f.Postmortem != nil && !f.Postmortem.Recovered && f.FirstStep <= process.Timeline.Count
	})
}

func writeHolders(p *page, process *diagnose.Process) {
	inv := process.Inventory
	if inv == nil {
		return
	}
	title := "HELD, in " + stepName(process, inv.Step) + ", by"
	if process.Timeline.Cells {
		title = "HELD" + when(inv.Step > 0, ", after "+stepName(process, inv.Step)+",") + " by"
	}
	var unseen string
	if process.Late {
		unseen = "from before the attach"
		if process.Overhead.GapCount > 0 {
			unseen += " or a pause"
		}
	}
	writeInventory(p, inv, title, reportedHolders, unseen)
}

// writeNotebookHolders is for a summary. What holds its memory is the first thing to know of a notebook.
func writeNotebookHolders(p *page, process *diagnose.Process) {
	if inv := process.Inventory; inv != nil && (process.Timeline.Cells || hiddenAdvice(inv.Items) != nil) {
		p.space()
		writeHolders(p, process)
	}
}

func writeOverhead(p *page, process *diagnose.Process) {
	o := &process.Overhead
	s, how := &process.Slowdown, "by estimate"
	if s.Measured {
		how = "by its own step times"
	}
	took := fmt.Sprintf("the probes took %.1f%% of its time (%s), %s", 100*o.Share, duration(o.Time), how)
	if s.Helpers > 0 {
		took += " and with those in " + english.Plural(s.Helpers, "helper process", "helper processes")
	}
	switch {
	case o.Time == 0 && !s.Measured:
	case s.Leader != 0:
		p.remark("%s, which counts in the budget of pid %d", took, s.Leader)
	case o.Budget == 0 || o.Budget >= 1:
		p.remark("%s", took)
	case o.Share <= o.Budget:
		p.remark("%s, within the budget of %s", took, Percent(o.Budget))
	case o.InPauses > o.Budget:
		p.remark("%s, over the budget of %s: even with tensors paused, the other probes take %.1f%%", took, Percent(o.Budget), 100*o.InPauses)
	default:
		p.remark("%s, over the budget of %s, which is for the long run and leaves out the first steps and --credit", took, Percent(o.Budget))
	}
	latest := p.limit(8, 3)
	var gaps []string
	for _, g := range o.Gaps[max(0, len(o.Gaps)-latest):] {
		gaps = append(gaps, fmt.Sprintf("%d to %d (%v)", g.First, g.Last, g.Detail))
	}
	if o.GapCount > latest {
		gaps = append(gaps, fmt.Sprint("and ", o.GapCount-latest, " before those"))
	}
	if gaps != nil {
		p.field("gaps", fmt.Sprintf("to save overhead, tensors were not traced in full in %ss %s", StepUnit(process), strings.Join(gaps, ", ")))
	}
}

// numbering says how the steps are numbered, unless that is from the job's first.
func numbering(process *diagnose.Process) string {
	t := &process.Timeline
	if t.NameOf(t.Count) == int64(t.Count) {
		return when(process.Late && !t.Numbered, " (counted from the attach)")
	}
	return fmt.Sprintf(" (%d to %d)", t.NameOf(1), t.NameOf(t.Count))
}

func ending(process *diagnose.Process) string {
	watched := span(process.End.Sub(process.Start))
	switch process.Ending {
	case record.Exited:
		return fmt.Sprintf("exited with status %d after %v", process.Status, watched)
	case record.Killed:
		return fmt.Sprintf("killed by signal %d after %v", process.Status, watched)
	default:
		return fmt.Sprintf("watched for %v", watched)
	}
}

// phaseTable gives each phase a row for each layer in which it did something.
func phaseTable(process *diagnose.Process, view *cluster.View) Grid {
	cells := process.Timeline.Cells
	per := when(!cells, "/"+StepUnit(process))
	columns := []Column{Words("PHASE"), Figures("time" + per), Figures("RSS" + per), Words("layer"), Figures("allocated" + per), Figures("peak"), Figures("retained" + per)}
	var rows [][]string
	steps := int64(max(process.Timeline.Count, 1))
	// Each cell is a phase, and has run once.
	if cells {
		steps, columns = 1, append(columns, Words("source"))
	}
	untimed := "other thread"
	if process.Python == "" {
		untimed = "not timed"
	}
	for _, ph := range TreeOrder(process.Timeline.Phases) {
		var resident int64
		var layers [][]string
		var allocates bool
		for _, u := range ph.Usage {
			// What is allocated in a gap is not known, and what is retained only if tensors are listed.
			watched := steps
			if u.Pool.Layer.IsTensors() {
				watched = max(steps-int64(process.Overhead.GapSteps), 1)
			}
			allocated, retained := u.Allocated/watched, u.Retained/max(watched-1, 1)
			if process.Lists(u.Pool.Layer) {
				retained = u.Retained / max(steps-1, 1)
			}
			allocates = allocates || !u.Pool.IsView() && u.Pool.Layer != record.CUDACache && (allocated != 0 || retained != 0)
			switch {
			case u.Pool.View.IsResident():
				resident += u.Allocated - u.Freed
			case u.PeakSampled && allocated == 0:
				layers = append(layers, []string{PoolName(u.Pool), "", "≥ " + Size(u.Peak), when(retained != 0, Growth(retained))})
			case u.Pool.IsView() || u.Pool.Layer == record.CUDACache || allocated == 0 && retained == 0:
			case ph.Entries == 0:
				layers = append(layers, []string{PoolName(u.Pool), "", "", Growth(retained)})
			default:
				layers = append(layers, []string{PoolName(u.Pool), Size(allocated), when(u.PeakSampled, "≥ ") + Size(u.Peak), Growth(retained)})
			}
		}
		if rate := sampledLeak(process, &ph, view); rate > 0 {
			layers, allocates = append(layers, []string{"heap, sampled", "", "", Growth(rate)}), true
		}
		first := []string{ph.Path, duration(ph.Active / time.Duration(steps)), Growth(resident / max(steps-1, 1))}
		if ph.Entries == 0 {
			first = []string{ph.Path, untimed, ""}
		}
		// Most lines of a loop do next to nothing.
		if !allocates && strings.HasPrefix(ph.Path, phase.LinePrefix) && 100*ph.Active < process.Timeline.Duration {
			continue
		}
		if layers == nil {
			layers = [][]string{{"", "", "", ""}}
		}
		for _, layer := range layers {
			row := append(first, layer...)
			if cells {
				row = append(row, firstLine(process, first[0]))
			}
			rows, first = append(rows, row), []string{"", "", ""}
		}
	}
	return Grid{columns, rows}
}

// firstLine returns the line that a cell begins with, or "" if it was not saved.
func firstLine(process *diagnose.Process, cell string) string {
	if i := slices.IndexFunc(process.Sources, func(s record.Source) bool { return s.File == cell }); i >= 0 {
		return process.Sources[i].Text
	}
	return ""
}

// sampledLeak returns what findings say a phase retains of the heap in a step, beyond what is seen call by call.
func sampledLeak(process *diagnose.Process, ph *series.Phase, view *cluster.View) (rate int64) {
	for _, f := range view.Findings {
		if f.In == process && f.Pool.Layer == record.Heap && phase.Within(f.Phase, ph.Path) {
			rate += f.BytesPerStep
		}
	}
	for _, u := range ph.Usage {
		if seen := u.Retained / int64(max(process.Timeline.Count-1, 1)); u.Pool.Layer == record.Heap && 2*seen > rate {
			return 0
		}
	}
	return rate
}

// TreeOrder puts each phase under its parent, and siblings as they first ran.
func TreeOrder(phases []series.Phase) []series.Phase {
	var ordered []series.Phase
	var add func(prefix string)
	add = func(prefix string) {
		for _, ph := range phases {
			if name, ok := strings.CutPrefix(ph.Path, prefix); ok && !strings.Contains(name, "/") {
				ordered = append(ordered, ph)
				add(ph.Path + "/")
			}
		}
	}
	add("")
	// The loop's own lines lie between all the others.
	if i := slices.IndexFunc(ordered, func(ph series.Phase) bool { return ph.Path == phase.LoopBody }); i >= 0 {
		body := ordered[i]
		ordered = append(slices.Delete(ordered, i, i+1), body)
	}
	return ordered
}

func layerTable(process *diagnose.Process) Grid {
	columns := []Column{Words("LAYER"), Figures("live after the last " + StepUnit(process)), Figures("peak"), Words("coverage")}
	var rows [][]string
	for _, u := range process.Layers {
		if u.Peak == 0 && u.Mapped == 0 {
			continue
		}
		coverage := string(process.CoverageOf(u.Pool.Layer))
		if process.Late && u.Pool.Layer != record.CUDATensor && u.Pool.Layer != record.CUDACache && u.Pool.Layer != record.Heap {
			coverage += ", since the attach"
		}
		if u.Mapped > u.Live {
			coverage += "; " + Size(u.Mapped) + " is mapped"
		}
		// A peak of CPU tensors in a pause is missed.
		estimated := process.Estimates(u.Pool.Layer)
		lowerBound := estimated || slices.ContainsFunc(process.Peaks, func(peak diagnose.Peak) bool { return peak.Pool == u.Pool && peak.LowerBound })
		rows = append(rows, []string{PoolName(u.Pool), About(estimated) + Size(u.Live), when(lowerBound, "≥ ") + Size(u.Peak), coverage})
	}
	return Grid{columns, rows}
}

var lossTexts = map[record.Loss]string{
	record.LostEvent:    "%d calls were missed, as the kernel's buffer was full",
	record.LostBlock:    "%d blocks found no room in the kernel's table",
	record.LostChange:   "%d allocations and frees were not counted, as the kernel's table was full",
	record.LostStack:    "%d allocations have no stack",
	record.LostInterval: "%d changes of phase came too fast to be timed",
}

func writeBlindSpots(p *page, process *diagnose.Process) {
	var off []string
	for _, layer := range record.Layers() {
		if process.CoverageOf(layer) == record.Off {
			off = append(off, string(layer))
		}
	}
	notes := Notes(process)
	for _, loss := range slices.Sorted(maps.Keys(process.Lost)) {
		if text, ok := lossTexts[loss]; ok {
			notes = append(notes, fmt.Sprintf(text, process.Lost[loss]))
		}
	}

	if lost := process.Slowdown.HelperLosses; lost > 0 {
		notes = append(notes, fmt.Sprintf("%d allocations or calls of its helper processes were missed", lost))
	}

	if off != nil {
		p.field("note", "not traced: "+strings.Join(off, ", "))
	}
	for _, note := range notes {
		p.field("note", note)
	}
	if off != nil || notes != nil || p.brief && p.shownPeak != nil {
		p.space()
	}
}
