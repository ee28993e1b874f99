package changes_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/changes"
	"github.com/memphase/memphase/record"
)

type findings = []diagnose.Finding

// leak is born in a phase, and also in others.
func leak(phase string, others ...string) diagnose.Finding {
	f := diagnose.Finding{Kind: diagnose.Leak, Severity: diagnose.Problem, Confidence: diagnose.High, Phase: phase}
	for _, other := range others {
		f.Also = append(f.Also, diagnose.Part{Phase: other})
	}
	return f
}

func reportOf(list findings, ending record.Ending) *diagnose.Report {
	return &diagnose.Report{Processes: []diagnose.Process{{Process: record.Process{Ending: ending}}}, Findings: list}
}

func TestChanges(t *testing.T) {
	a, b := leak("a"), leak("b")
	unsure, bounded, held, failure := a, a, a, b
	unsure.Confidence = diagnose.Low
	bounded.Kind, bounded.Severity = diagnose.Bounded, diagnose.Note
	held.Holders = []diagnose.Holder{{Holder: record.Holder{Kind: record.ByReference}}}
	failure.Failure = time.Unix(1, 0)
	fatal, cause, suspect := a, failure, failure
	fatal.Kind, fatal.Failure = diagnose.OutOfMemory, failure.Failure
	undecided := fatal
	undecided.Confidence, suspect.Severity = diagnose.Low, diagnose.Note
	inArenas := func(f diagnose.Finding) findings {
		f.Pool, f.BytesPerStep = record.Python.OnHost(), 1
		return findings{f}
	}

	for name, c := range map[string]struct {
		reports []findings
		ending  record.Ending
		// want has the report's index, the change and the finding's ID.
		want []string
	}{
		"raised once":                {reports: []findings{{a}, {a, b}, {b, a}}, want: []string{"0 raised 1", "1 raised 2"}},
		"withdrawn, and raised anew": {reports: []findings{{a}, nil, nil, {a}}, want: []string{"0 raised 1", "1 withdrawn 1", "3 raised 2"}},
		"a doubt is not raised":      {reports: []findings{{unsure}, nil, {a}}, want: []string{"2 raised 1"}},
		"a doubt withdraws nothing":  {reports: []findings{{a}, {unsure}, {a}}, want: []string{"0 raised 1"}},
		"a note is never withdrawn":  {reports: []findings{{a}, {bounded}, nil, {bounded}}, want: []string{"0 raised 1", "1 revised 1"}},
		"the fastest line changes":   {reports: []findings{{a}, {leak("b", "a")}, {b}, nil}, want: []string{"0 raised 1", "3 withdrawn 1"}},
		"each line of the arenas is told once": {
			reports: []findings{inArenas(a), inArenas(b), inArenas(a), inArenas(b), nil}, want: []string{"0 raised 1", "1 revised 1", "4 withdrawn 1"},
		},
		"a cause waits for its failure": {reports: []findings{{undecided, suspect}, {fatal, cause}}, want: []string{"1 raised 1", "1 raised 2"}},
		"a holder is named once":        {reports: []findings{{a}, {held}, {a}, {held}}, want: []string{"0 raised 1", "1 holder named 1"}},
		"an end leaves only failures":   {reports: []findings{{a, failure}}, ending: record.Killed, want: []string{"0 raised 1"}},
	} {
		var announcer changes.Announcer
		var got []string
		for i, list := range c.reports {
			for _, change := range announcer.Update(reportOf(list, c.ending)) {
				got = append(got, fmt.Sprint(i, " ", change.Kind, " ", change.ID))
			}
		}
		if diff := cmp.Diff(c.want, got); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestNotesAreBoundedAndProblemsAreNot(t *testing.T) {
	var list findings
	for i := range 5000 {
		note := leak(strconv.Itoa(i))
		note.Severity = diagnose.Note
		list = append(list, note)
	}
	got := new(changes.Announcer).Update(reportOf(append(list, leak("last")), ""))
	if last := got[len(got)-1].Finding; len(got) >= len(list) || last.Phase != "last" {
		t.Errorf("%d findings were raised, and the last is of %q", len(got), last.Phase)
	}
}

func TestGrowthIsWithdrawnOnlyOnEvidence(t *testing.T) {
	line := record.Frame{Function: &record.Function{File: "train.py"}, Line: 7}
	found := diagnose.Finding{Kind: diagnose.Leak, Severity: diagnose.Problem, Confidence: diagnose.High, Process: 1, Phase: "plot", Site: line, BytesPerStep: 1}
	found.Pool = record.Heap.OnHost()
	renamed, inArenas := found, found
	renamed.Phase, inArenas.Pool, inArenas.Confidence = "plot/save", record.Python.OnHost(), diagnose.Low
	remainder := diagnose.Finding{
		Kind: diagnose.UnexplainedGrowth, Severity: diagnose.Problem, Confidence: diagnose.Low, Process: 1, BytesPerStep: 1, Evidence: []diagnose.Fact{diagnose.TotalRise{}},
	}

	var announcer changes.Announcer
	for i, c := range []struct {
		list   findings
		doubts []diagnose.Fact
		want   changes.Kind
	}{
		{list: findings{found}, want: changes.Raised},
		{list: findings{renamed}},
		{list: findings{inArenas}},
		{list: findings{remainder}},
		{doubts: []diagnose.Fact{diagnose.StillRising{}}},
		{list: findings{found}},
		{want: changes.Withdrawn},
	} {
		got := announcer.Update(&diagnose.Report{Processes: []diagnose.Process{{Process: record.Process{ID: 1}, Doubts: c.doubts}}, Findings: c.list})
		if len(got) > 1 || (got == nil) != (c.want == changes.Unchanged) || got != nil && got[0].Kind != c.want {
			t.Errorf("report %d gives %+v, want %q", i, got, c.want)
		}
	}
}
