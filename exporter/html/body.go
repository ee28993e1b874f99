package html

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/chart"
	"github.com/memphase/memphase/diagnose/cluster"
	"github.com/memphase/memphase/exporter/internal/prose"
	"github.com/memphase/memphase/internal/printable"
	"github.com/memphase/memphase/record"
)

// A card is a section as the templates show it.
type card struct {
	Tone   prose.Tone
	Blocks []prose.Block
	// Details are folded away, and Evidence is set if the charts can show a finding.
	Details  []card
	Evidence *evidence
	// Chart is the index of a comparison's, from 1.
	Chart int
}

func newCard(s prose.Section) card {
	c := card{Tone: s.Blocks[0].Tone}
	for _, b := range s.Blocks {
		if b.Kind != prose.Space {
			c.Blocks = append(c.Blocks, b)
		}
	}
	return c
}

// processTables are shown while their process is chosen.
type processTables struct {
	Process record.ProcessID
	Cards   []card
	Peaks   []peakBar
}

// A peakBar is a peak by role.
type peakBar struct {
	Heading string
	Shares  []prose.PeakShare
}

type reportBody struct {
	// Tables are of the processes that have charts, and Ledgers of the others that the text has.
	Tables []processTables
	// Uncharted counts the processes that are worth charts, and have none.
	Uncharted                int
	Findings, Ranks, Ledgers []card
	Coverage                 card
	Charts                   bool
}

func newReportBody(report *diagnose.Report, charts map[record.ProcessID]*chart.Data) *reportBody {
	body := &reportBody{Charts: len(charts) > 0, Coverage: coverage(report)}
	cards := make(map[*diagnose.Finding]int)
	for _, s := range prose.Report(report) {
		switch c := newCard(s); s.Topic {
		case prose.Finding:
			if charts[s.Process.ID] != nil {
				c.Evidence = evidenceOf(s.Finding.Finding, s.Process, charts[s.Process.ID])
			}
			cards[s.Finding.Finding] = len(body.Findings)
			body.Findings = append(body.Findings, c)
		case prose.Detail:
			// Its title only says which finding it is of.
			if c.Blocks[0].Text = "Whole stack"; c.Blocks[1].Kind == prose.Table {
				c.Blocks[0].Text = "Who held what at that instant"
			}
			of := &body.Findings[cards[s.Finding.Finding]]
			of.Details = append(of.Details, c)
		case prose.Verdict, prose.Peak:
			body.Findings = append(body.Findings, c)
		case prose.Ranks:
			body.Ranks = append(body.Ranks, c)
		default:
			inTables := s.Topic == prose.Shared && body.Charts || s.Topic == prose.Process && charts[s.Process.ID] != nil
			if !inTables {
				body.Ledgers = append(body.Ledgers, c)
			}
		}
	}
	view := cluster.New(report)
	for i := range report.Processes {
		if p := &report.Processes[i]; charts[p.ID] != nil {
			body.Tables = append(body.Tables, tablesOf(report, p, view))
		}
	}
	for _, p := range prose.Major(report) {
		if charts[p.ID] == nil {
			body.Uncharted++
		}
	}
	return body
}

// tablesOf returns what a report on one process alone has on it, and on the ledgers of its host.
func tablesOf(report *diagnose.Report, p *diagnose.Process, view *cluster.View) processTables {
	tables := processTables{Process: p.ID}
	sections := prose.OfProcess(p, view)
	for _, s := range prose.Report(report.Only(func(other *diagnose.Process) bool { return other.ID == p.ID })) {
		if s.Topic == prose.Shared {
			sections = append(sections, s)
		}
	}
	for _, s := range sections {
		tables.Cards = append(tables.Cards, newCard(s))
	}
	for i := range p.Peaks {
		if heading, shares := prose.PeakShares(p, &p.Peaks[i]); shares != nil {
			tables.Peaks = append(tables.Peaks, peakBar{heading, shares})
		}
	}
	return tables
}

// coverage says, of each process, how well it was seen and what that cost it.
func coverage(report *diagnose.Report) card {
	const most = 256
	columns := []prose.Column{
		prose.Words("PROCESS"), prose.Figures("steps"), prose.Figures("the probes took"), prose.Figures("budget"),
		prose.Figures("steps in gaps"), prose.Figures("events lost"), prose.Words("how its layers were seen"),
	}
	var rows [][]string
	major := prose.Major(report)
	for _, p := range major[:min(len(major), most)] {
		cost := "unknown"
		if p.Overhead.Time > 0 {
			cost = fmt.Sprintf("%.1f%%", 100*p.Overhead.Share)
		}
		budget := "unknown"
		if p.Overhead.Budget > 0 {
			budget = prose.Percent(p.Overhead.Budget)
		}
		var seen []string
		for _, degree := range []record.Coverage{record.Exact, record.Sampled, record.Windows, record.Counters, record.Off} {
			var layers []string
			for _, l := range record.Layers() {
				if p.CoverageOf(l) == degree {
					layers = append(layers, string(l))
				}
			}
			if layers != nil {
				seen = append(seen, fmt.Sprintf("%s: %s", degree, strings.Join(layers, ", ")))
			}
		}
		rows = append(rows, []string{
			printable.String(prose.Describe(p)), humanize.Comma(int64(p.Timeline.Count)), cost, budget,
			humanize.Comma(int64(p.Overhead.GapSteps)), humanize.Comma(p.TotalLost()), strings.Join(seen, "; "),
		})
	}
	return newCard(prose.Section{Blocks: []prose.Block{{Kind: prose.Table, Grid: prose.Grid{Columns: columns, Rows: rows}}}})
}
