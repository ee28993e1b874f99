package diff

import (
	"slices"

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
	Doubt Doubt
}

// Speedup returns how many times as fast a problem that remains grows in B, or zero unless it is clearly faster.
func (c *Change) Speedup() float64 {
	// A rate that rests on samples can be off by much.
	const clearly = 2
	if c.Status != Remains || c.Severity != diagnose.Problem || !c.A.Grows() || c.A.In[0].Timeline.NoLoop != c.B.In[0].Timeline.NoLoop {
		return 0
	}
	if ratio := float64(c.B.BytesPerStep) / float64(c.A.BytesPerStep); ratio >= clearly {
		return ratio
	}
	return 0
}

// A Doubt says why run B could not have shown a finding of run A.
type Doubt struct {
	// Reason is empty if B could have.
	Reason Reason
	// Steps counts the steps of the finding's process in B.
	Steps int
}

// A Reason is a kind of doubt.
type Reason string

// The reasons.
const (
	NoMatch        Reason = "no-match"
	LayerUnwatched Reason = "layer-unwatched"
	TensorGaps     Reason = "tensor-gaps"
	TooFewSteps    Reason = "too-few-steps"
	EndedBeforeIt  Reason = "ended-before-it"
	StillRising    Reason = "still-rising"
)

// A Finding is the worst of the findings that one program has on one line, in all its processes.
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
				if doubt := pair.A.doubt(pairOf[p]); doubt.Reason != "" {
					c.Status, c.Doubt = Unknown, doubt
					break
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
	// Whether the host's blocks have mappings of their own, or are seen at all, depends on their size and pace.
	if f.Grows() && f.Pool.Layer.IsPrivateToHost() && f.Pool.Layer != record.CPUTensor {
		b.what = [...]any{f.program, f.Kind, record.Heap}
	}
	if f.Caller.Function != nil {
		b.site = f.Caller
	}
	// A job that still runs out of memory seldom does so on the same line.
	if f.Kind == diagnose.OutOfMemory {
		return birthplace{what: b.what}
	}
	return b
}

// stepsToShow is how many steps a leak needs to be found.
const stepsToShow = 10

// doubt says why a process of B could not have shown a finding of A, if that is so.
func (f *Finding) doubt(p Pair[diagnose.Process]) Doubt {
	if p.B == nil {
		return Doubt{Reason: NoMatch}
	}
	steps, layer := p.B.Timeline.Count, f.Pool.Layer
	d := Doubt{Steps: steps}
	switch {
	case p.B.CoverageOf(layer) == record.Off && p.A.CoverageOf(layer) != record.Off:
		d.Reason = LayerUnwatched
	case f.Grows() && p.B.RisesSteadily():
		d.Reason = StillRising
	case layer.IsTensors() && p.B.Overhead.GapCount > 0 && f.FirstStep+stepsToShow > p.B.Overhead.FirstGap:
		d.Reason = TensorGaps
	case !p.B.Judged && (f.BytesPerStep > 0 || steps < p.A.Timeline.Count):
		d.Reason = TooFewSteps
	case f.FirstStep > steps && steps < p.A.Timeline.Count:
		d.Reason = EndedBeforeIt
	}
	return d
}
