package diff

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// A Status says what has become of a finding.
type Status string

// The statuses.
const (
	// New is also a note that has become a problem.
	New     Status = "new"
	Remains Status = "remains"
	// Unknown is a finding that B lacks, but could not have shown.
	Unknown Status = "unknown"
	// Eased is a problem that has become a note.
	Eased Status = "eased"
	Gone  Status = "gone"
)

// Statuses lists them, the bad news first.
func Statuses() []Status { return []Status{New, Remains, Unknown, Eased, Gone} }

// A Change is a finding of either run, or of both.
type Change struct {
	Pair[Finding]
	Status Status
	// Severity is the worse of the two.
	Severity diagnose.Severity
	// Doubt says why the status is Unknown.
	Doubt string
}

// A Finding is the worst of those that one program has on one line, in all its processes.
type Finding struct {
	*diagnose.Finding
	// In has the process of the worst one first.
	In      Processes
	program program
}

func compareFindings(a, b *diagnose.Report, pairs []Pair[diagnose.Process]) (changes []Change) {
	pairOf := make(map[*diagnose.Process]Pair[diagnose.Process])
	for _, pair := range pairs {
		pairOf[pair.A], pairOf[pair.B] = pair, pair
	}
	for _, pair := range matchBirthplaces(merge(a, pairOf), merge(b, pairOf), (*Finding).birthplace) {
		was, is := isProblem(pair.A), isProblem(pair.B)
		c := Change{Pair: pair, Status: Remains, Severity: diagnose.Note}
		if was || is {
			c.Severity = diagnose.Problem
		}
		switch {
		case pair.A == nil || is && !was:
			c.Status = New
		case pair.B == nil:
			c.Status = Gone
			for _, p := range pair.A.In {
				if c.Doubt = cmp.Or(c.Doubt, pair.A.doubt(pairOf[p])); c.Doubt != "" {
					c.Status = Unknown
				}
			}
		case was && !is:
			c.Status = Eased
		}
		changes = append(changes, c)
	}

	order := func(c Change) []int {
		return []int{slices.Index([]diagnose.Severity{diagnose.Problem, diagnose.Note}, c.Severity), slices.Index(Statuses(), c.Status)}
	}
	slices.SortStableFunc(changes, func(x, y Change) int { return slices.Compare(order(x), order(y)) })
	return changes
}

func isProblem(f *Finding) bool { return f != nil && f.Severity == diagnose.Problem }

// merge joins the findings that differ only in their process, for a fault may strike another rank in each run.
func merge(r *diagnose.Report, pairOf map[*diagnose.Process]Pair[diagnose.Process]) (merged []*Finding) {
	byKey := make(map[any]*Finding)
	for _, found := range pointers(r.Findings) {
		p := r.Process(found)
		f := &Finding{Finding: found, program: programOf(pairOf[p])}
		key := [...]any{f.birthplace().what, f.Phase, spotOf(f.Site), f.Site.Line, spotOf(f.Caller), f.Caller.Line}
		if byKey[key] == nil {
			byKey[key], merged = f, append(merged, f)
		}
		if f = byKey[key]; !slices.Contains(f.In, p) {
			f.In = append(f.In, p)
		}
	}
	return merged
}

// birthplace goes by the user's own line, where the site is in a package that has many callers.
func (f *Finding) birthplace() birthplace {
	b := birthplace{[...]any{f.program, f.Kind, f.Pool.Layer}, f.Phase, f.Site}
	if f.Caller.Function != nil {
		b.site = f.Caller
	}
	// A job that still runs out of memory seldom does so on the same line.
	if f.Kind == diagnose.OutOfMemory {
		return birthplace{what: b.what}
	}
	return b
}

// doubt says why a process of B could not have shown a finding of A, if that is so.
func (f *Finding) doubt(p Pair[diagnose.Process]) string {
	if p.B == nil {
		return "its process has no match in B"
	}
	steps, layer := p.B.Timeline.Count, f.Pool.Layer
	switch {
	case p.B.CoverageOf(layer) == record.Off && p.A.CoverageOf(layer) != record.Off:
		return fmt.Sprintf("B has not watched %s", layer)
	case layer.IsTensors() && p.B.Overhead.GapCount > 0 && f.FirstStep+10 > p.B.Overhead.FirstGap:
		return "B has gaps in its tensors; trace it with --max-overhead 100%"
	case !p.B.Judged && (f.BytesPerStep > 0 || steps < p.A.Timeline.Count):
		return fmt.Sprintf("B has only %s; trace for longer", english.Plural(steps, "step", ""))
	case f.FirstStep > steps && steps < p.A.Timeline.Count:
		return fmt.Sprintf("it began after %d steps, and B has only %d; trace for longer", f.FirstStep-1, steps)
	}
	return ""
}
