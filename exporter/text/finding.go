package text

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/cluster"
	"github.com/memphase/memphase/internal/printable"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// width is where prose is wrapped.
const width = 100

// Headline returns a finding as one line.
func Headline(f *diagnose.Finding, process *diagnose.Process) string {
	return printable.String(fmt.Sprintf("%s of %s a %s in %s, phase %s, %s, pid %d",
		f.Kind, rate(f), stepUnit(process), poolName(f.Pool), f.Phase, shortPlace(f.Site), f.PID))
}

// HolderLine says in one line who holds the memory of a finding whose holder is named.
func HolderLine(f *diagnose.Finding) string {
	return printable.String(fmt.Sprintf("the %s of pid %d from %s is held by %s", f.Pool.Layer, f.PID, shortPlace(f.Site), f.Holder))
}

// findings writes the worst in full, and of a long list the next few in a line each.
func (p *page) findings(view *cluster.View) {
	shown := p.limit(len(view.Findings), summaryFindings)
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
	if p.summary {
		p.line("The report has %s.", english.Plural(len(rest), "smaller finding", ""))
	} else {
		p.line("%s, which --rank N and --format json give in full:", english.Plural(len(rest), "smaller finding", ""))
		for _, f := range rest[:min(len(rest), headlines)] {
			p.line("  %s", strings.TrimSuffix(Headline(f.Finding, f.In)+", "+where(f, view), ", "))
		}
		if len(rest) > headlines {
			p.line("  ...")
		}
	}
	p.line("")
}

func (p *page) finding(f *diagnose.Finding, process *diagnose.Process, where string) {
	p.line("%s  %s a %s in %s, %s so far, %s     confidence: %s", strings.ToUpper(string(f.Kind)),
		rate(f), stepUnit(process), poolName(f.Pool), size(f.Bytes), describe(process), f.Confidence)
	if where != "" {
		p.field("where", where)
	}
	p.line("  born   %s   %s", f.Phase, shortPlace(f.Site))
	if f.Native.Function != nil {
		p.line("  native %s", shortPlace(f.Native))
	}
	if f.Caller.Function != nil {
		p.line("  from   %s", shortPlace(f.Caller))
	}
	p.field("seen", f.Evidence)
	if f.Hold == record.ByCycle {
		p.field("held", "by "+f.Holder)
	} else if f.HolderNamed() {
		p.field("held", fmt.Sprintf("by %s, as of %s %d", f.Holder, stepUnit(process), f.HolderStep))
	} else if f.Holder != "" {
		p.field("held", f.Holder)
	}
	p.field("try", f.Advice)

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
