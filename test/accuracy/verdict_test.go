package accuracy_test

import (
	"fmt"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A finding has the fields of the JSON report that are judged.
type finding struct {
	Kind, Severity, Layer, Phase string
	PID                          int
	Rank                         *int
	Site, Caller                 frame
	Bytes                        int64
	BytesPerStep                 int64 `json:"bytes_per_step"`
	Evidence, Holder, Advice     string
	Postmortem                   *postmortem
}

type frame struct {
	File string
	Line int
}

func (f finding) String() string {
	return fmt.Sprintf("%s (%s) of %d bytes of %s in %q at %s:%d, pid %d",
		f.Kind, f.Severity, f.Bytes, f.Layer, f.Phase, filepath.Base(f.Site.File), f.Site.Line, f.PID)
}

func list(findings []finding) (text string) {
	for _, f := range findings[:min(len(findings), 10)] {
		text += fmt.Sprintln("  ", f)
	}
	return text
}

// A verdict says how a run's report compares with the one that is wanted.
type verdict struct {
	// answers has one for each wanted problem, and then for each wanted note.
	answers     []answer
	falseAlarms int
	// steps and gaps are the most that any process had.
	steps, gaps int
	// faults are the reasons why the run fails.
	faults []string
}

// An answer is how near the report came to one Want.
type answer struct {
	label string
	grades
	// detected is the step of the first announcement, or "at end", or empty if it was not found.
	detected string
}

// grades are for the kind, layer, phase and line.
type grades [4]grade

type grade string

const (
	right    grade = "right"
	wrong    grade = "WRONG"
	anything grade = "-"
)

func (g grades) pass() bool { return !slices.Contains(g[:], wrong) }

// merit ranks findings that fall short. The kind counts for more than the rest together.
func (g grades) merit() (merit int) {
	for i, weight := range []int{5, 1, 1, 2} {
		if g[i] != wrong {
			merit += weight
		}
	}
	return merit
}

func (r run) judge(s script, o outcome) *verdict {
	v := new(verdict)
	for _, p := range o.Processes {
		v.steps, v.gaps = max(v.steps, p.Steps), max(v.gaps, p.Overhead.Gaps)
	}
	wants, notes := r.Wants, r.Notes
	if r.fixed {
		wants, notes = nil, nil
	}
	for _, w := range wants {
		v.seek(r.asked(w), "problem", s, o)
	}
	for _, w := range notes {
		v.seek(r.asked(w), "note", s, o)
	}
	v.comparePostmortems(o)

	led := true
	for _, f := range o.Findings {
		problem := f.Severity == "problem"
		wanted := problem && slices.ContainsFunc(wants, func(w Want) bool { return w.grade(f, s).pass() })
		uncured := r.fixed && slices.ContainsFunc(r.Wants, func(w Want) bool { return slices.Contains(w.Kinds, f.Kind) })
		switch {
		case wanted && !led:
			v.fault("does not lead the report: %s", f)
		case problem && !wanted || uncured:
			v.falseAlarms++
			v.fault("false alarm: %s", f)
		}
		led = led && wanted
	}

	// 125 to 127 say that memphase run never started the job.
	if fails := r.Fails && !r.fixed; (o.status != 0) != fails || o.status >= 125 && o.status <= 127 {
		v.fault("the job exited with %d", o.status)
	}
	if gate := 3 * min(len(wants), 1); o.gate != gate {
		v.fault("report --fail-on-leak exited with %d, want %d", o.gate, gate)
	}
	if len(o.Processes) == 0 {
		v.fault("no process was traced")
	}
	return v
}

// asked returns a Want with all the words that this run must say.
func (r run) asked(w Want) Want {
	if r.Late == 0 {
		w.Says = slices.Concat(w.Says, w.SaysEarly)
	}
	return w
}

func (v *verdict) fault(format string, args ...any) {
	v.faults = append(v.faults, fmt.Sprintf(format, args...))
}

// seek looks for the findings of a severity that answer a Want.
func (v *verdict) seek(w Want, severity string, s script, o outcome) {
	a := answer{label: w.label(), grades: w.grade(finding{}, s)}
	if severity == "note" {
		a.label += " (note)"
	}
	var found []finding
	for _, f := range o.Findings {
		g := w.grade(f, s)
		if f.Severity != severity {
			g[0] = wrong
		}
		if g.merit() > a.merit() {
			a.grades = g
		}
		if g.pass() {
			found = append(found, f)
		}
	}
	if found != nil {
		a.detected = detection(o.log, w.Kinds)
	}
	v.answers = append(v.answers, a)

	if found == nil {
		v.fault("no %s is %+v", severity, w)
		return
	}
	for _, rank := range w.Ranks {
		if !slices.ContainsFunc(found, func(f finding) bool { return f.Rank != nil && *f.Rank == rank }) {
			v.fault("rank %d has no %s", rank, a.label)
		}
	}
	var prose string
	var perStep int64
	for _, f := range found {
		perStep += f.BytesPerStep
		prose += fmt.Sprintf("\n  %s | %s | %s", f.Evidence, f.Holder, f.Advice)
	}
	if w.PerStep > 0 && math.Abs(float64(perStep)/float64(w.PerStep)-1) > 0.15 {
		v.fault("the %s is of %d bytes a step, want %d", a.label, perStep, w.PerStep)
	}
	if len(w.SaysOne) > 0 && !slices.ContainsFunc(w.SaysOne, func(word string) bool { return strings.Contains(strings.ToLower(prose), strings.ToLower(word)) }) {
		v.fault("the %s says none of %q:%s", a.label, w.SaysOne, prose)
	}
	for _, word := range slices.Concat(w.Says, w.Omits) {
		if says, should := strings.Contains(strings.ToLower(prose), strings.ToLower(word)), slices.Contains(w.Says, word); should && !says {
			v.fault("the %s does not say %q:%s", a.label, word, prose)
		} else if says && !should {
			v.fault("the %s says %q:%s", a.label, word, prose)
		}
	}
}

func (w Want) label() string {
	if len(w.Kinds) == 0 {
		return "any kind"
	}
	return strings.Join(w.Kinds, " or ")
}

func (w Want) grade(f finding, s script) grades {
	of := func(asked, met bool) grade {
		switch {
		case !asked:
			return anything
		case met:
			return right
		}
		return wrong
	}
	marked := func(at frame) bool {
		return filepath.Base(at.File) == filepath.Base(s.path) && at.Line > 0 && at.Line <= len(s.lines) && w.marks(s.lines[at.Line-1])
	}
	return grades{
		of(len(w.Kinds) > 0, slices.Contains(w.Kinds, f.Kind)),
		of(len(w.Layers) > 0, slices.Contains(w.Layers, f.Layer)),
		of(w.Phase != "", hasParts(f.Phase, w.Phase)),
		// A site inside an installed package comes with the script's line as its caller.
		of(w.Line != "", marked(f.Site) || marked(f.Caller)),
	}
}

func (w Want) marks(line string) bool { return strings.HasSuffix(line, "# "+w.Line) }

// hasParts reports whether a phase has the parts of another, in their order.
func hasParts(phase, parts string) bool {
	missing := strings.Split(parts, "/")
	for part := range strings.SplitSeq(phase, "/") {
		if len(missing) > 0 && part == missing[0] {
			missing = missing[1:]
		}
	}
	return len(missing) == 0
}

var announcement = regexp.MustCompile(`memphase: (?:step|window) (\d+): (?:note: |revised: )*([\w-]+)`)

// detection returns the step in which one of some kinds was first announced.
func detection(log string, kinds []string) string {
	for _, match := range announcement.FindAllStringSubmatch(log, -1) {
		if slices.Contains(kinds, match[2]) {
			return match[1]
		}
	}
	return "at end"
}
