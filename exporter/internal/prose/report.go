package prose

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/cluster"
	"github.com/memphase/memphase/record"
)

// How much a summary shows.
const (
	summaryFindings  = 3
	summaryProcesses = 2
)

// How many findings a report on many ranks shows in full, and how many more in a line.
const clusterFindings, headlines = 4, 12

// Report is a whole one: problems, the peak, how ranks differ, then phases, layers and what
// could not be seen, and last the findings' stacks. With no problem, the peak comes before the notes.
func Report(report *diagnose.Report) []Section { return compose(report, false) }

// Summary is as much of a report as suits the end of a trace.
func Summary(report *diagnose.Report) []Section { return compose(report, true) }

func compose(report *diagnose.Report, summary bool) []Section {
	p := &page{summary: summary, brief: summary && !report.HasProblem()}
	view, major := cluster.New(report), Major(report)

	p.begin(Section{Topic: Verdict})
	writeUnseen(p, report.Unseen())
	if !report.HasProblem() && report.Elsewhere > 0 {
		p.verdict(Caution, "NOT HERE", "%s outside what the filters pick", english.Plural(report.Elsewhere, "problem lies", "problems lie"))
		p.space()
	} else if !report.HasProblem() {
		writeNoFindings(p, major, report.Unseen() != nil)
	}
	if !report.HasProblem() {
		writeLeadingPeak(p, report, major)
	}
	findings := writeFindings(p, view)
	for _, note := range report.Notes {
		p.field("note", note)
		p.space()
	}
	for _, f := range findings {
		writePostmortem(p, f)
		writeTensorsLeft(p, f.Postmortem)
	}
	if report.HasProblem() && !summary && !slices.ContainsFunc(view.Groups, func(g *cluster.Group) bool { return len(g.Ranks) > fewRanks }) {
		writeLeadingPeak(p, report, major)
	}
	for _, g := range view.Groups {
		if len(g.Ranks) > 1 || g.Missing != nil && !summary {
			writeGroup(p, g)
		}
	}

	processes, ledgers := withoutRepeats(examples(major, view), report), report.Ledgers
	if len(processes) < len(major) {
		ledgers = ledgersAround(processes, ledgers)
	}
	shown := p.limit(len(processes), summaryProcesses)
	// A loader's workers, say, would only push the verdict off the screen.
	for summary && shown > 1 && !report.HasFindings(processes[shown-1]) {
		shown--
	}
	for _, process := range processes[:shown] {
		writeProcess(p, process, view)
	}
	p.begin(Section{Topic: Shared})
	if !p.brief {
		writeSharedLedgers(p, ledgers)
	}
	writeSharedFiles(p, report)
	if !summary {
		writeStacks(p, findings)
	}
	p.begin(Section{Topic: Shared})
	if more := english.Plural(len(major)-shown, "more process", "more processes"); shown < len(major) && summary {
		p.title("The report has %s.", more)
	} else if shown < len(major) && len(view.Groups) == 0 {
		p.title("Not shown: %s like these, with no finding. --format json has all.", more)
	} else if shown < len(major) {
		p.title("Not shown: %s. --rank N shows those of one rank, and --format json all.", more)
	}
	if minor := len(report.Processes) - len(major); minor > 0 && !summary {
		p.title("Not shown: %s with no loop and little memory%s.", english.Plural(minor, "process", "processes"),
			when(len(report.Tools()) > 0, ", or with one task such as compiling"))
	}
	return p.done()
}

// Major returns the processes worth a section: first those with
// problems, then those with steps.
func Major(report *diagnose.Report) []*diagnose.Process {
	var major []*diagnose.Process
	added, tools := make(map[*diagnose.Process]bool), report.Tools()
	add := func(wanted func(*diagnose.Process) bool) {
		for i := range report.Processes {
			if p := &report.Processes[i]; !added[p] && wanted(p) && (!tools[p] || report.HasFindings(p)) {
				major, added[p] = append(major, p), true
			}
		}
	}
	for _, f := range report.Findings {
		add(func(p *diagnose.Process) bool { return p.ID == f.Process && f.Severity == diagnose.Problem })
	}
	add(func(p *diagnose.Process) bool {
		return p.Timeline.Cells || !p.Timeline.NoLoop && !p.Identity.Worker && p.CoverageOf(record.CPUTensor) != record.Off
	})
	add(func(p *diagnose.Process) bool { return !p.Timeline.NoLoop && !p.Identity.Worker })
	add(func(p *diagnose.Process) bool { return !p.Timeline.NoLoop })
	add(func(p *diagnose.Process) bool { return !p.Minor() || report.HasFindings(p) })
	if len(major) == 0 {
		add(func(p *diagnose.Process) bool { return p.Python != "" })
	}
	if len(major) == 0 && len(report.Processes) > 0 {
		major = append(major, &report.Processes[0])
	}
	return major
}

// withoutRepeats keeps the first few healthy processes of each name and rank: a
// parent and one of the workers that it starts in every epoch, say.
func withoutRepeats(processes []*diagnose.Process, report *diagnose.Report) []*diagnose.Process {
	const few = 2
	type kind struct {
		recording, name string
		rank            int
	}
	seen := make(map[kind]int)
	return slices.DeleteFunc(processes, func(p *diagnose.Process) bool {
		k := kind{p.Recording, p.Name, p.Rank}
		seen[k]++
		return seen[k] > few && !report.HasFindings(p)
	})
}

// writeUnseen comes before any other verdict.
func writeUnseen(p *page, spots []record.Blindspot) {
	for _, spot := range spots {
		p.verdict(Caution, "PARTLY SEEN", "%s", spot.Explain())
		p.space()
	}
}

func writeNoFindings(p *page, processes []*diagnose.Process, partlySeen bool) {
	if len(processes) == 0 {
		p.verdict(Caution, "NOTHING SEEN", "no process ran for long enough to be traced")
		return
	}
	main := processes[0]
	var layers []string
	for _, layer := range record.Layers() {
		if main.CoverageOf(layer) != record.Off && layer != record.CUDACache {
			layers = append(layers, string(layer))
		}
	}
	switch watching := english.WordSeries(layers, "and"); {
	case main.Timeline.Cells:
		p.verdict(Caution, "NOTEBOOK", "%s seen, watching %s; cells do not repeat, so see what holds its memory", steps(main), watching)
	case !main.Judged:
		p.verdict(Caution, "TOO EARLY TO TELL", "only %s seen, watching %s", steps(main), watching)
	case slices.ContainsFunc(processes, (*diagnose.Process).RisesSteadily):
		p.verdict(Caution, "TOO EARLY TO TELL", "memory is still rising after %s, watching %s", steps(main), watching)
	case partlySeen:
		p.verdict(Caution, "CANNOT TELL", "no leak in %s, watching only %s", steps(main), watching)
	default:
		p.verdict(Good, "NO LEAK FOUND", "in %s, watching %s", steps(main), watching)
	}
	if !main.Judged && main.Ending == record.Detached && !main.Timeline.Cells {
		p.remark("trace for longer")
	}
	for _, doubt := range main.Doubts {
		p.field("but", clause(doubt, StepUnit(main)))
	}
	if i := slices.IndexFunc(processes[1:], (*diagnose.Process).RisesSteadily); i >= 0 {
		other := processes[1+i]
		doubt, _ := other.Rising()
		p.field("but", fmt.Sprintf("in pid %d, %s", other.PID, clause(doubt, StepUnit(other))))
	}
	// A worker that lived for a moment has had no time to leak much.
	const moment = 3 * time.Second
	unjudged := slices.DeleteFunc(slices.Clone(processes[1:]), func(p *diagnose.Process) bool { return p.Judged || p.End.Sub(p.Start) < moment })
	if main.Judged && len(unjudged) > 0 {
		p.field("but", english.Plural(len(unjudged), "other process", "other processes")+" had too few steps to be judged")
	}
	if lost := main.TotalLost(); lost > 0 {
		p.field("but", english.Plural(int(lost), "event was", "events were")+" lost, so a leak may have been missed")
	}
	var unsure []int
	for _, other := range processes[1:] {
		if other.Rank != record.NoRank && (other.TotalLost() > 0 || len(other.Doubts) > 0) {
			unsure = append(unsure, other.Rank)
		}
	}
	if unsure != nil {
		p.field("but", fmt.Sprintf("%v lost events or may hide a leak; --rank N has the notes", cluster.SpansOf(unsure)))
	}
	p.space()
}
