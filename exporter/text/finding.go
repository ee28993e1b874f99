package text

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/cluster"
	"github.com/memphase/memphase/internal/printable"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// width is where prose is wrapped.
const width = 100

// Headline returns a finding as one line, which starts with its kind.
func Headline(f *diagnose.Finding, process *diagnose.Process) string {
	what := fmt.Sprintf("of %s in %s", amount(f, process), poolName(f.Pool))
	if f.Kind == diagnose.OutOfMemory {
		if what = fmt.Sprintf("on %s (%s)", limitOf(f), request(f)); f.Postmortem.Count > 1 {
			what += fmt.Sprintf(", %d times", f.Postmortem.Count)
		}
	}
	if f.Phase != "" {
		what += ", phase " + f.Phase
	}
	return printable.String(fmt.Sprintf("%s %s, %s, pid %d", f.Kind, what, shortPlace(f.Site), f.PID))
}

// amount gives the figure that says most.
func amount(f *diagnose.Finding, process *diagnose.Process) string {
	switch {
	case f.Grows():
		return rate(f) + " a " + stepUnit(process)
	case f.Release != nil:
		return fmt.Sprintf("%.0f%% of the time", 100*f.Release.Share)
	default:
		return size(f.Bytes)
	}
}

// HolderLine says in one line who holds the memory of a finding whose holder is named.
func HolderLine(f *diagnose.Finding) string {
	return printable.String(fmt.Sprintf("the %s of pid %d from %s is held by %s", f.Pool.Layer, f.PID, shortPlace(f.Site), f.Holder))
}

// findings writes the worst in full, and of a long list the next few in a line each.
// A summary has only a line for a note.
func (p *page) findings(view *cluster.View) {
	problems := slices.IndexFunc(view.Findings, func(f *cluster.Finding) bool { return f.Severity == diagnose.Note })
	if problems < 0 {
		problems = len(view.Findings)
	}
	shown := p.limit(len(view.Findings), min(problems, summaryFindings))
	if slices.ContainsFunc(view.Groups, func(g *cluster.Group) bool { return len(g.Ranks) > fewRanks }) {
		shown = min(shown, clusterFindings)
	}
	for _, f := range view.Findings[:shown] {
		p.finding(f.Finding, f.In, where(f, view))
	}
	rest := view.Findings[shown:]
	if len(rest) == 0 {
		return
	}
	list := func(most int) {
		for _, f := range rest[:min(len(rest), most)] {
			p.line("  %s", strings.TrimSuffix(Headline(f.Finding, f.In)+", "+where(f, view), ", "))
		}
		if len(rest) > most {
			p.line("  ...")
		}
	}
	switch {
	case p.summary && shown < problems:
		p.line("The report has %s.", english.Plural(len(rest), "smaller finding", ""))
	case p.summary:
		p.line("The report has %s no action:", english.Plural(len(rest), "note that needs", "notes that need"))
		list(summaryFindings)
	default:
		p.line("%s, which --rank N and --format json give in full:", english.Plural(len(rest), "smaller finding", ""))
		list(headlines)
	}
	p.line("")
}

var titles = map[diagnose.Kind]string{diagnose.OutOfMemory: "out of memory", diagnose.HeldAcrossPhase: "held across phases"}

func (p *page) heading(f *diagnose.Finding, process *diagnose.Process) {
	title := strings.ToUpper(cmp.Or(titles[f.Kind], strings.ReplaceAll(string(f.Kind), "-", " ")))
	if f.Severity == diagnose.Note {
		title += " (a note)"
	}
	switch {
	case f.Kind == diagnose.OutOfMemory:
		p.line("%s  %s, %s %d, %s: %s", title, limitOf(f), stepUnit(process), process.StepNumber(f.FirstStep), describe(process), request(f))
	case f.Grows():
		p.line("%s  %s in %s, %s so far, %s     confidence: %s", title, amount(f, process), poolName(f.Pool), size(f.Bytes), describe(process), f.Confidence)
	default:
		p.line("%s  %s in %s, %s     confidence: %s", title, amount(f, process), poolName(f.Pool), describe(process), f.Confidence)
	}
}

func (p *page) finding(f *diagnose.Finding, process *diagnose.Process, where string) {
	p.heading(f, process)
	if where != "" {
		p.field("where", where)
	}
	if f.Postmortem != nil && f.Postmortem.Trouble != record.Refused {
		p.line("  in     %s   last seen at %s", f.Phase, shortPlace(f.Site))
	} else if f.Kind == diagnose.OutOfMemory || f.Kind == diagnose.CostlyRelease {
		p.line("  in     %s   %s", f.Phase, shortPlace(f.Site))
	} else if f.Phase != "" || f.Site.Function != nil {
		p.line("  born   %s   %s", f.Phase, shortPlace(f.Site))
	}
	if f.Native.Function != nil {
		p.line("  native %s", shortPlace(f.Native))
	}
	if f.Caller.Function != nil {
		p.line("  from   %s", shortPlace(f.Caller))
	}
	p.also(f, process)
	p.field("seen", f.Evidence)
	if f.Hold == record.ByCycle {
		p.field("held", "by "+f.Holder)
	} else if f.HolderNamed() {
		p.field("held", fmt.Sprintf("by %s, as of %s %d", f.Holder, stepUnit(process), f.HolderStep))
	} else if f.Holder != "" {
		p.field("held", f.Holder)
	}
	if c := f.Forecast; c != nil {
		p.field("full", fmt.Sprintf("%s has %s left: about %s, or %s", diagnose.LimitName(c.Scope, c.Subject, f.Pool.Device), size(c.Room), manySteps(c.Steps, process), long(c.Seconds)))
	}
	p.field("try", f.Advice)
	if f.Postmortem != nil {
		p.postmortem(f.Postmortem)
		return
	}

	lines := stackLines(f.Stack, p.summary)
	label := "stack"
	for _, line := range lines[:p.limit(len(lines), summaryFrames)] {
		p.line("  %-6s %s", label, line)
		label = ""
	}
	if p.summary && len(lines) > summaryFrames {
		p.line("         ...")
	}
	p.line("")
}

// also lists the largest of the lines and layers that were merged into a finding.
func (p *page) also(f *diagnose.Finding, process *diagnose.Process) {
	const most = 4
	label := "also"
	for _, part := range f.Also[:min(len(f.Also), most)] {
		figure := amount(&diagnose.Finding{Bytes: part.Bytes, BytesPerStep: part.BytesPerStep}, process)
		if part.Pool == f.Pool {
			figure += " of that"
		} else {
			figure += " in " + poolName(part.Pool)
		}
		p.line("  %-6s %s   %s: %s", label, part.Phase, shortPlace(part.Site), figure)
		label = ""
	}
	if len(f.Also) > most {
		p.line("         and %s", english.Plural(len(f.Also)-most, "more line", ""))
	}
}

// manySteps gives a forecast no more digits than it deserves.
func manySteps(steps float64, process *diagnose.Process) string {
	const endless = 1e12
	unit := math.Pow(10, max(0, math.Floor(math.Log10(max(steps, 1)))-1))
	n := int64(min(math.Round(steps/unit)*unit, endless))
	return humanize.Comma(n) + " " + english.PluralWord(int(n), stepUnit(process), "")
}

func long(seconds float64) string {
	const minute, hour, day, year = 60, 3600, 24 * 3600, 365 * 24 * 3600
	switch {
	case seconds < 2*minute:
		return fmt.Sprintf("%.0f s", seconds)
	case seconds < 2*hour:
		return fmt.Sprintf("%.0f minutes", seconds/minute)
	case seconds < 2*day:
		return fmt.Sprintf("%.0f hours", seconds/hour)
	case seconds < year:
		return fmt.Sprintf("%.0f days", seconds/day)
	}
	return "over a year"
}

func rate(f *diagnose.Finding) string {
	if f.Blurred {
		return "at most " + size(f.BytesPerStep)
	}
	return size(f.BytesPerStep)
}

// field writes a label, and prose that wraps beside it.
func (p *page) field(label, text string) {
	line := fmt.Sprintf("  %-6s", label)
	indent := len(line)
	for word := range strings.FieldsSeq(text) {
		if len(line) > indent && len(line)+1+len(word) > width {
			p.line("%s", line)
			line = strings.Repeat(" ", indent)
		}
		line += " " + word
	}
	p.line("%s", line)
}

// stackLines lists a stack, innermost first. If brief, each run of frames in
// torch or the standard library is one line.
func stackLines(stack *record.Stack, brief bool) []string {
	var lines []string
	for rest := stack.Calls(); len(rest) > 0; {
		run := 0
		for brief && run < len(rest) && phase.IsLibrary(rest[run].Function) {
			run++
		}
		switch f := rest[0]; run {
		case 0:
			place := f.Place()
			if _, inPackage, ok := strings.Cut(place, "/site-packages/"); ok && brief {
				place = inPackage
			}
			lines = append(lines, place+" in "+functionName(f, brief))
		case 1:
			lines = append(lines, "("+functionName(f, brief)+")")
		default:
			lines = append(lines, fmt.Sprintf("(%s, and %s)", functionName(f, brief), english.Plural(run-1, "more library frame", "")))
		}
		rest = rest[max(run, 1):]
	}
	return lines
}

var templateArguments = regexp.MustCompile(`(\w)<[^<>]*>`)

// functionName leaves a template's arguments out if brief. They can fill a screen.
func functionName(f record.Frame, brief bool) string {
	name := f.Function.Name
	for brief && f.Function.Kind == record.NativeCode && templateArguments.MatchString(name) {
		name = templateArguments.ReplaceAllString(name, "$1")
	}
	return name
}

func shortPlace(f record.Frame) string {
	if f.Function == nil {
		return "with no stack"
	}
	return path.Base(f.Place()) + " in " + functionName(f, true)
}
