package prose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/cluster"
	"github.com/memphase/memphase/internal/printable"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// afterKind leads from a kind that is no noun to the finding's amount.
var afterKind = map[diagnose.Kind]string{
	diagnose.Bounded: "growth of", diagnose.UnexplainedGrowth: "growth of", diagnose.CostlyRelease: "taking",
	diagnose.HeldAcrossPhase: "memory of", diagnose.WaitingForGC: "garbage of", diagnose.CachedNotReturned: "memory of",
	diagnose.Fragmented: "memory of", diagnose.Orphaned: "shared memory of", diagnose.RemovedByOther: "shared memory of",
}

// Headline returns a finding as one line, which starts with its kind.
func Headline(f *diagnose.Finding, process *diagnose.Process) string {
	what := fmt.Sprintf("%s %s in %s", cmp.Or(afterKind[f.Kind], "of"), Amount(f, process), PoolName(f.Pool))
	if f.Kind == diagnose.OutOfMemory {
		if what = fmt.Sprintf("on %s (%s)", limitOf(f), request(f)); f.Postmortem.Count > 1 {
			what += fmt.Sprintf(", %d times", f.Postmortem.Count)
		}
	}
	if f.Phase != "" {
		what += ", phase " + f.Phase
	}
	return printable.String(fmt.Sprintf("%s %s, %s, pid %d", f.Kind, what, ShortPlace(f.Site), f.PID))
}

// Amount gives the figure that says most.
func Amount(f *diagnose.Finding, process *diagnose.Process) string {
	switch {
	case f.Postmortem != nil:
		return request(f)
	case f.Grows():
		return rate(f) + " a " + StepUnit(process)
	case f.Release != nil:
		return fmt.Sprintf("%.0f%% of the time", 100*f.Release.Share)
	default:
		return Size(f.Bytes)
	}
}

// HolderLine says in one line who holds the memory of a finding whose holder is named.
func HolderLine(f *diagnose.Finding, process *diagnose.Process) string {
	from := when(f.Site.Function != nil, " from "+ShortPlace(f.Site))
	return printable.String(fmt.Sprintf("the %s of pid %d%s is held by %s", f.Pool.Layer, f.PID, from, HeldBy(f, process)))
}

// writeFindings gives the worst in full, and returns those. Of a long list the next few get a
// line each, as does a note in a summary.
func writeFindings(p *page, view *cluster.View) []*cluster.Finding {
	problems := slices.IndexFunc(view.Findings, func(f *cluster.Finding) bool { return f.Severity == diagnose.Note })
	if problems < 0 {
		problems = len(view.Findings)
	}
	shown := p.limit(len(view.Findings), min(problems, summaryFindings))
	if slices.ContainsFunc(view.Groups, func(g *cluster.Group) bool { return len(g.Ranks) > fewRanks }) {
		shown = min(shown, clusterFindings)
	}
	for _, f := range view.Findings[:shown] {
		writeFinding(p, f, where(f, view))
	}
	p.begin(Section{Topic: Verdict})
	rest := view.Findings[shown:]
	if len(rest) == 0 {
		return view.Findings
	}
	list := func(most int) {
		for _, f := range rest[:min(len(rest), most)] {
			p.remark("%s", strings.TrimSuffix(Headline(f.Finding, f.In)+", "+where(f, view), ", "))
		}
		if len(rest) > most {
			p.remark("...")
		}
	}
	switch {
	case p.summary && shown < problems:
		p.title("The report has %s.", english.Plural(len(rest), "smaller finding", ""))
	case p.summary:
		p.title("The report has %s no action:", english.Plural(len(rest), "note that needs", "notes that need"))
		list(summaryFindings)
	default:
		p.title("%s, which --rank N and --format json give in full:", english.Plural(len(rest), "smaller finding", ""))
		list(headlines)
	}
	p.space()
	return view.Findings[:shown]
}

var titles = map[diagnose.Kind]string{
	diagnose.OutOfMemory: "out of memory", diagnose.HeldAcrossPhase: "held across phases",
	diagnose.Bounded: "bounded growth", diagnose.UnexplainedGrowth: "unexplained growth",
}

// TitleOf returns the kind of a finding as a verdict.
func TitleOf(f *diagnose.Finding) (string, Tone) {
	title := strings.ToUpper(cmp.Or(titles[f.Kind], strings.ReplaceAll(string(f.Kind), "-", " ")))
	if f.Severity == diagnose.Note {
		return title + " (a note)", Caution
	}
	return title, Bad
}

func writeHeading(p *page, f *diagnose.Finding, process *diagnose.Process) {
	title, tone := TitleOf(f)
	b := Block{Kind: Title, Tone: tone, Label: title, Aside: "confidence: " + string(f.Confidence)}
	switch {
	case f.Kind == diagnose.OutOfMemory:
		b.Text, b.Aside = fmt.Sprintf("%s, %s, %s: %s", limitOf(f), stepName(process, process.StepNumber(f.FirstStep)), Describe(process), request(f)), ""
	case f.Grows() && f.Estimated:
		b.Text = fmt.Sprintf("%s in %s, about %s since %s %d, %s", Amount(f, process), PoolName(f.Pool), Size(f.Bytes), StepUnit(process), process.StepNumber(f.FirstStep), Describe(process))
	case f.Grows():
		b.Text = fmt.Sprintf("%s in %s, %s so far, %s", Amount(f, process), PoolName(f.Pool), Size(f.Bytes), Describe(process))
	default:
		b.Text = fmt.Sprintf("%s in %s, %s", Amount(f, process), PoolName(f.Pool), Describe(process))
	}
	p.add(b)
}

// Whole is all that is to be said of one finding.
func Whole(f *cluster.Finding, view *cluster.View) []Section {
	p := new(page)
	writeFinding(p, f, where(f, view))
	writeStack(p, f.Stack, f.In)
	p.space()
	writePostmortem(p, f)
	return p.done()
}

// writeOrigin leads with the user's own line, and goes on inward and then outward.
func writeOrigin(p *page, f *diagnose.Finding, process *diagnose.Process) {
	own := f.OwnFrame()
	if f.Postmortem != nil && f.Postmortem.FailureKind != record.Refused {
		p.place("in", "%s   last seen at %s", f.Phase, ShortPlace(own))
	} else if f.Kind == diagnose.OutOfMemory || f.Kind == diagnose.CostlyRelease {
		p.place("in", "%s   %s", f.Phase, ShortPlace(own))
	} else if f.Phase != "" || own.Function != nil {
		p.place("born", "%s   %s", f.Phase, ShortPlace(own))
	}
	writeSource(p, own, process)
	if f.Caller.Function != nil {
		p.place("inside", "%s", ShortPlace(f.Site))
	}
	if f.Native.Function != nil {
		p.place("native", "%s", ShortPlace(f.Native))
	}
	if calls := route(f.Stack, own); calls != "" {
		p.place("from", "%s", calls)
	}
}

var measures = map[diagnose.Measure]string{
	diagnose.GPUTensors: "all tensors on GPUs", diagnose.AnonymousMemory: "anonymous resident memory", diagnose.HeapBlocks: "the heap's blocks",
	diagnose.MappedPages: "the resident pages of mappings", diagnose.GPUDriver: "the driver's memory on GPUs", diagnose.GPUUntraced: "what NVML sees beyond the layers",
}

func writeFinding(p *page, merged *cluster.Finding, where string) {
	f, process := merged.Finding, merged.In
	p.begin(Section{Topic: Finding, Finding: merged, Process: process})
	writeHeading(p, f, process)
	if where != "" {
		p.field("where", where)
	}
	writeOrigin(p, f, process)
	writeAlso(p, f, process)
	if s := f.Sketch; s != nil && len(s.Levels) > 0 {
		p.place("grew", "%s  %s%s to %s, %ss %d to %d", Sparkline(s.Levels), when(s.Of != diagnose.OwnSites, measures[s.Of]+", "), Size(s.Levels[0]), Size(s.Levels[len(s.Levels)-1]), StepUnit(process), s.First, s.Last)
	}
	p.field("seen", Evidence(f, process))
	if f.Hold() == record.ByCycle {
		p.field("held", "by "+HeldBy(f, process))
	} else if f.HolderNamed() {
		p.field("held", fmt.Sprintf("by %s, as of %s %d", HeldBy(f, process), StepUnit(process), f.HolderStep))
	} else if f.Holders != nil {
		writeUnknownHolder(p, f, process)
	}
	if c := f.Forecast; c != nil {
		left := fmt.Sprintf("%s has %s left", limitName(c.Scope, c.Subject, f.Pool.Device), Size(c.Room))
		if f.Pool.Layer.IsOnDevice() && c.Scope == record.CgroupScope {
			left = fmt.Sprintf("managed memory fills %s and then %s, as far as it is written to; they have %s left",
				limitName(record.DeviceScope, "", f.Pool.Device), limitName(c.Scope, c.Subject, f.Pool.Device), Size(c.Room))
		}
		p.field("full", fmt.Sprintf("%s: about %s, or %s", left, manySteps(c.Steps, process), long(c.Seconds)))
	}
	p.field("try", Advice(f))
	p.space()
}

// writeUnknownHolder adds, for the results of a model that have piled up, the line that called the model.
func writeUnknownHolder(p *page, f *diagnose.Finding, process *diagnose.Process) {
	calls := f.Stack.Calls()
	i := slices.IndexFunc(calls, func(call record.Frame) bool {
		return phase.IsOwn(call.Function) && call.Function.PlainName() != "forward"
	})
	if f.Kind != diagnose.Spike || i < 0 || diagnose.SamePlace(calls[i], f.OwnFrame()) {
		p.field("held", HeldBy(f, process))
		return
	}
	p.field("held", fmt.Sprintf("%s; the model was called at %s", HeldBy(f, process), ShortPlace(calls[i])))
	writeSource(p, calls[i], process)
}

func writeStacks(p *page, findings []*cluster.Finding) {
	for _, f := range findings {
		if len(f.Stack.Calls()) > 0 {
			p.begin(Section{Topic: Detail, Finding: f, Process: f.In})
			p.title("%s", Headline(f.Finding, f.In))
			writeStack(p, f.Stack, f.In)
			p.space()
		}
	}
}

// writeAlso lists the largest of the lines and layers that were merged into a finding.
func writeAlso(p *page, f *diagnose.Finding, process *diagnose.Process) {
	const most = 4
	label := "also"
	for _, part := range f.Also[:min(len(f.Also), most)] {
		figure := Amount(&diagnose.Finding{Bytes: part.Bytes, BytesPerStep: part.BytesPerStep}, process)
		if f.Includes(part) {
			figure += " of that" + when(part.Pool != f.Pool, ", in "+PoolName(part.Pool))
		} else {
			figure += " in " + PoolName(part.Pool)
		}
		p.place(label, "%s   %s: %s", part.Phase, ShortPlace(part.Site), figure)
		label = ""
	}
	if len(f.Also) > most {
		p.place("", "and %s", english.Plural(len(f.Also)-most, "more line", ""))
	}
}

func rate(f *diagnose.Finding) string {
	if f.Blurred {
		return "at most " + Size(f.BytesPerStep)
	}
	return Size(f.BytesPerStep)
}
