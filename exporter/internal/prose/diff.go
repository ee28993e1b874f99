package prose

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/diff"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// How much a comparison shows.
const diffChanges, diffGroups, diffLines = 10, 4, 8

var diffStatuses = map[diff.Status]string{
	diff.New: "new", diff.Remains: "still there", diff.Unknown: "not checked", diff.Eased: "now a note", diff.Gone: "gone",
}

// Diff is a comparison: the verdict, what became of each finding, then layers, phases and lines.
func Diff(d *diff.Diff) []Section {
	p := new(page)
	p.begin(Section{Topic: Verdict})
	problems := slices.DeleteFunc(slices.Clone(d.Changes), func(c diff.Change) bool { return c.Severity != diagnose.Problem })
	matched := slices.DeleteFunc(slices.Clone(d.Groups), func(g *diff.Group) bool { return g.Matched == nil })
	var after diagnose.Report
	for _, g := range matched {
		after.Processes = append(after.Processes, *g.Matched[0].B)
	}
	writeUnseen(p, after.Unseen())
	writeDiffVerdict(p, problems, matched, d.PeakRises)
	writeDiffChanges(p, problems)
	if notes := d.Changes[len(problems):]; len(notes) > 0 {
		p.verdict(Caution, "NOTES", "%s", countStatuses(notes))
		p.space()
		writeDiffChanges(p, notes)
	}

	notes := slices.Concat(DiffNotes(d), unmatched("A", d, func(g *diff.Group) diff.Processes { return g.OnlyA }),
		unmatched("B", d, func(g *diff.Group) diff.Processes { return g.OnlyB }))
	for _, note := range notes {
		p.field("note", note)
	}
	if len(notes) > 0 {
		p.space()
	}

	var all, shown int
	for _, g := range matched {
		all += len(g.Matched)
		// A launcher's daemons have loops too, but few turns of them.
		if c := g.Matched[0]; shown == 0 || shown < diffGroups && (g.HasFindings || c.A.Judged || c.B.Judged) {
			writeComparison(p, c)
			shown++
		}
	}
	p.begin(Section{Topic: Shared})
	if more := english.Plural(all-shown, "more process", "more processes"); shown < all && matched[0].Matched[0].A.Rank != record.NoRank {
		p.title("Not shown: %s. --rank N shows those of one rank, and --format json all.", more)
	} else if shown < all {
		p.title("Not shown: %s. --format json has all.", more)
	}
	return p.done()
}

func writeDiffVerdict(p *page, problems []diff.Change, matched []*diff.Group, rises []diff.PeakRise) {
	// A smaller rise of a peak shows in the tables.
	const notableRise = 0.1
	higher := len(rises) > 0 && rises[0].Share() > notableRise
	has := func(status diff.Status) bool {
		return slices.ContainsFunc(problems, func(c diff.Change) bool { return c.Status == status })
	}
	judged := slices.ContainsFunc(matched, func(g *diff.Group) bool { return g.Matched[0].B.Judged })
	switch counts := countStatuses(problems); {
	case len(matched) == 0:
		p.verdict(Caution, "CANNOT TELL", "no process of B is like one of A: are they runs of the same job?")
	case len(problems) == 0 && higher:
		p.verdict(Caution, "HIGHER PEAK", "no problem in A or B, but %s", peakRise(&rises[0]))
	case len(problems) == 0 && !judged:
		p.verdict(Caution, "CANNOT TELL", "no problem in A or B, but B has only %s", steps(matched[0].Matched[0].B))
	case len(problems) == 0 && slices.ContainsFunc(matched, func(g *diff.Group) bool { return g.Matched[0].B.RisesSteadily() }):
		p.verdict(Caution, "CANNOT TELL", "no problem in A or B, but memory is still rising in B; trace for longer")
	case len(problems) == 0 && slices.ContainsFunc(matched, func(g *diff.Group) bool { return g.Matched[0].B.Unseen != nil }):
		p.verdict(Caution, "CANNOT TELL", "no problem in what was seen of A and B")
	case len(problems) == 0:
		p.verdict(Good, "NO PROBLEM", "in A or in B")
	case has(diff.New):
		p.verdict(Bad, "WORSE", "%s", counts)
	case has(diff.Remains) && (has(diff.Gone) || has(diff.Eased)):
		p.verdict(Caution, "PARTLY FIXED", "%s", counts)
	case has(diff.Remains):
		p.verdict(Bad, "NOT FIXED", "%s", counts)
	case has(diff.Unknown):
		p.verdict(Caution, "CANNOT TELL", "%s", counts)
	default:
		p.verdict(Good, "FIXED", "%s, and none is new", counts)
		if higher {
			p.field("but", peakRise(&rises[0]))
		}
	}
	p.space()
}

func peakRise(r *diff.PeakRise) string {
	name := PoolName(r.Pool)
	if r.Pool.View == record.ResidentAnon {
		name = "resident memory"
	}
	return fmt.Sprintf("the peak of %s rose from %s to %s", name, amount(r.A), amount(r.B)) + when(r.A > 0, fmt.Sprintf(", by %.0f%%", 100*r.Share()))
}

func countStatuses(changes []diff.Change) string {
	var counts []string
	for _, status := range diff.Statuses() {
		of := slices.DeleteFunc(slices.Clone(changes), func(c diff.Change) bool { return c.Status != status })
		if len(of) == 0 {
			continue
		}
		count := fmt.Sprint(len(of))
		if counts == nil {
			count = english.Plural(len(of), string(of[0].Severity), "")
		}
		counts = append(counts, count+" "+english.PluralWord(len(of), "is", "are")+" "+diffStatuses[status])
	}
	return strings.Join(counts, ", ")
}

func writeDiffChanges(p *page, changes []diff.Change) {
	for _, c := range changes[:min(len(changes), diffChanges)] {
		f := cmp.Or(c.B, c.A)
		what := []string{string(f.Kind)}
		if f.Pool.Layer != "" {
			what[0] += " in " + PoolName(f.Pool)
		}
		if f.Phase != "" {
			what = append(what, "phase "+f.Phase)
		}
		if f.Site.Function != nil {
			what = append(what, ShortPlace(f.Site))
		}
		if f.Caller.Function != nil {
			what = append(what, "from "+ShortPlace(f.Caller))
		}
		p.place(diffStatuses[c.Status], "%s", strings.Join(what, ", "))
		for i, side := range []*diff.Finding{c.A, c.B} {
			if side != nil {
				p.place("", "%c: %s", 'A'+i, changeFigures(side, f, c.Severity))
			}
		}
		if doubt := Doubt(c); doubt != "" {
			p.place("", "but %s", doubt)
		}
		if speedup := c.Speedup(); speedup > 0 {
			p.place("", "and it grows %.1f times as fast in B", speedup)
		}
		p.space()
	}
	if len(changes) > diffChanges {
		p.remark("and %d more, which --format json has", len(changes)-diffChanges)
		p.space()
	}
}

// changeFigures gives one side's figures, and how it differs from the finding in the heading.
func changeFigures(f, heading *diff.Finding, severity diagnose.Severity) string {
	text := Size(f.Bytes)
	if f.BytesPerStep != 0 {
		text = fmt.Sprintf("%s a %s, %s in all", rate(f.Finding), StepUnit(f.In[0]), text)
	}
	if f.Severity != severity {
		text += ", as a " + string(f.Severity)
	}
	if f.Phase != heading.Phase {
		text += ", phase " + f.Phase
	}
	if ShortPlace(f.Site) != ShortPlace(heading.Site) && f.Site.Function != nil {
		text += ", at " + path.Base(f.Site.Place())
	}
	return text + "; " + processNames(f.In)
}

// processNames describes some processes of one program, without the PIDs that no two runs share.
func processNames(ps diff.Processes) string {
	p := ps[0]
	parts := []string{p.Name}
	if role := p.Identity.Role; role != "" && !strings.HasSuffix(p.Name, "::"+role) {
		parts = append(parts, role)
	}
	switch ranks := ps.Ranks(); {
	case len(ranks) > 0 && p.Identity.Worker:
		parts = append(parts, fmt.Sprint(english.Plural(len(ps), "worker", ""), " of ", ranks))
	case len(ranks) > 0:
		parts = append(parts, ranks.String())
	case len(ps) > 1:
		parts = append(parts, fmt.Sprint(len(ps), " processes"))
	}
	return strings.Join(parts, ", ")
}

func unmatched(run string, d *diff.Diff, of func(*diff.Group) diff.Processes) []string {
	var names []string
	for _, g := range d.Groups {
		if ps := of(g); ps != nil {
			names = append(names, processNames(ps))
		}
	}
	if names == nil {
		return nil
	}
	if len(names) > diffGroups {
		names = append(names[:diffGroups], fmt.Sprint("and ", len(names)-diffGroups, " more"))
	}
	return []string{"only in " + run + ": " + strings.Join(names, "; ")}
}

// fromTo gives a figure in both runs, or once if it reads the same.
func fromTo[T any](pair diff.Pair[T], format func(*T) string) string {
	a, b := "none", "none"
	if pair.A != nil {
		a = format(pair.A)
	}
	if pair.B != nil {
		b = format(pair.B)
	}
	if a == b {
		return a
	}
	return a + " -> " + b
}

func timesFromTo(pair diff.Pair[time.Duration]) string {
	return fromTo(pair, func(d *time.Duration) string { return duration(*d) })
}

func retainedFromTo(a, b int64) string {
	return fromTo(diff.Pair[int64]{A: &a, B: &b}, func(bytes *int64) string {
		if *bytes == 0 {
			return "0"
		}
		return Growth(*bytes)
	})
}

func writeComparison(p *page, c *diff.Comparison) {
	p.begin(Section{Topic: Process, Process: c.B})
	unit := StepUnit(c.B)
	p.title("%s, from A -> B", fromTo(c.Pair, func(p *diagnose.Process) string { return processNames(diff.Processes{p}) }))
	p.field("ran", fromTo(c.Pair, steps))
	p.field("time", timesFromTo(c.Step)+" a "+unit)
	if c.A.Ending != c.B.Ending || c.A.Status != c.B.Status {
		p.field("end", fromTo(c.Pair, ending))
	}
	if c.A.Timeline.NoLoop != c.B.Timeline.NoLoop {
		p.field("note", "a loop was found in only one run, so figures by the step cannot be compared; --step can name the function of a step")
	}
	if c.A.Late != c.B.Late {
		p.field("note", "only one run was traced from its start, so the other's levels may lack what came before the attach")
	}
	p.space()

	columns := []Column{Words("LAYER"), Figures("live after the last " + unit), Figures("peak")}
	var rows [][]string
	for _, l := range c.Layers {
		rows = append(rows, []string{
			PoolName(l.Any().Pool),
			fromTo(l, func(l *diagnose.Layer) string { return Size(l.Live) }),
			fromTo(l, func(l *diagnose.Layer) string { return Size(l.Peak) }),
		})
	}
	p.table(Grid{columns, rows})
	p.table(diffPhaseTable(c, unit))
	p.table(diffLineTable(c, unit))
}

func diffPhaseTable(c *diff.Comparison, unit string) Grid {
	columns := []Column{Words("PHASE"), Figures("time/" + unit), Words("layer"), Figures("peak"), Figures("retained/" + unit)}
	var rows [][]string
	for _, ph := range c.Phases {
		first := []string{ph.Path, timesFromTo(ph.Time)}
		if ph.Time.Any() == nil {
			first[1] = "not timed"
		}
		for _, u := range ph.Usage {
			// Every free adds to the cache, so its rows would only mirror the tensors'.
			if u.Any().Pool.Layer == record.CUDACache {
				continue
			}
			peak := ""
			if ph.Time.Any() != nil {
				peak = fromTo(u, func(u *diff.Usage) string { return Size(u.Peak) })
			}
			retained := retainedFromTo(cmp.Or(u.A, &diff.Usage{}).Retained, cmp.Or(u.B, &diff.Usage{}).Retained)
			rows, first = append(rows, append(first, PoolName(u.Any().Pool), peak, retained)), []string{"", ""}
		}
		// Most lines of a loop do next to nothing.
		slight := ph.Time.Any() == nil || c.Step.Any() == nil || *ph.Time.Any() < *c.Step.Any()/100
		if first[0] != "" && (!slight || !strings.HasPrefix(ph.Path, phase.LinePrefix)) {
			rows = append(rows, append(first, "", "", ""))
		}
	}
	return Grid{columns, rows}
}

func diffLineTable(c *diff.Comparison, unit string) Grid {
	columns := []Column{Words("LINE"), Words("phase"), Words("layer"), Figures("retained/" + unit)}
	var rows [][]string
	for _, l := range c.Lines[:min(len(c.Lines), diffLines)] {
		if shift, most := diff.Shift(l), diff.Shift(c.Lines[0]); max(shift, -shift) < max(most, -most)/100 {
			break
		}
		now := cmp.Or(l.B, l.A)
		place := ShortPlace(now.Site)
		if was := l.Any().Site.Line; was != now.Site.Line {
			place += fmt.Sprintf(" (was %d)", was)
		}
		rows = append(rows, []string{place, now.Phase, PoolName(now.Pool), retainedFromTo(cmp.Or(l.A, &diff.Line{}).Retained, cmp.Or(l.B, &diff.Line{}).Retained)})
	}
	return Grid{columns, rows}
}

// Doubt says why run B could not have shown a finding of A, or is empty if it could have.
func Doubt(c diff.Change) string {
	switch c.Doubt.Reason {
	case diff.NoMatch:
		return "its process has no match in B"
	case diff.LayerUnwatched:
		return fmt.Sprintf("B has not watched %s", c.A.Pool.Layer)
	case diff.TensorGaps:
		return "B's tensors were not traced in every step; trace it with --max-overhead 100%"
	case diff.StillRising:
		return "memory is still rising in B; trace for longer"
	case diff.TooFewSteps:
		return fmt.Sprintf("B has only %s; trace for longer", english.Plural(c.Doubt.Steps, "step", ""))
	case diff.EndedBeforeIt:
		return fmt.Sprintf("it began after %d steps, and B has only %d; trace for longer", c.A.FirstStep-1, c.Doubt.Steps)
	}
	return ""
}

// DiffNotes say what a comparison leaves out.
func DiffNotes(d *diff.Diff) []string {
	return slices.Concat(runNotes("A", d.A), runNotes("B", d.B))
}

func runNotes(run string, c diff.Caveats) (notes []string) {
	for _, note := range c.Notes {
		notes = append(notes, run+": "+note)
	}
	if c.Digested {
		notes = append(notes, run+" is large or trimmed, so lines are not compared and times include step 1; --full reads all that it has, slowly")
	}
	if c.Lost > 0 {
		notes = append(notes, fmt.Sprintf("%s has lost %d events, so its figures may be wrong", run, c.Lost))
	}
	if c.MixesJobs {
		notes = append(notes, run+" holds several jobs, whose ranks may be mixed up; name the recordings of one")
	}
	return notes
}
