package sink

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/changes"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/monitor/internal/console"
	"github.com/memphase/memphase/record"
)

func TestFindingsAreToldOnceThenRevisedOrWithdrawn(t *testing.T) {
	finding := func(kind diagnose.Kind, severity diagnose.Severity, name string, also ...string) diagnose.Finding {
		f := diagnose.Finding{Kind: kind, Severity: severity, Confidence: diagnose.High, Phase: name, Bytes: 1, Pool: record.Pool{Layer: record.Heap, Device: record.NoDevice}}
		for _, name := range also {
			f.Also = append(f.Also, diagnose.Part{Pool: f.Pool, Phase: name})
		}
		return f
	}
	leak := func(name string, also ...string) diagnose.Finding {
		return finding(diagnose.Leak, diagnose.Problem, name, also...)
	}
	garbage, full := finding(diagnose.WaitingForGC, diagnose.Problem, "a"), finding(diagnose.Bounded, diagnose.Note, "c")
	unsure := leak("e")
	unsure.Confidence = diagnose.Low

	var out strings.Builder
	var announcer changes.Announcer
	terminal, job := &terminalSink{console: console.Console{Out: &out}}, new(Job)
	terminal.Start(job)
	for step, findings := range [][]diagnose.Finding{
		{leak("a"), leak("b"), leak("c"), unsure},
		{garbage, leak("d", "b"), leak("c")},
		{garbage, leak("b", "d"), full},
		{garbage},
		{garbage, full},
	} {
		timeline := diagnose.Timeline{NoLoop: step == 1}
		a := diagnose.NewAnalysis(record.Job{})
		a.Add(diagnose.AnalyzedProcess{Process: &diagnose.Process{Timeline: timeline}, Observed: new(observed.Process)})
		a.Findings = findings
		terminal.Publish([]Update{{Job: job, Analysis: a, Changes: announcer.Update(a.Report)}})
	}
	got := strings.NewReplacer("memphase: ", "", " of 1 B in heap, phase", "", ", with no stack, pid 0", "").Replace(out.String())
	want := `step 1: leak a
step 1: leak b
step 1: leak c
window 1: revised: waiting-for-gc garbage a
step 1: revised: note: bounded growth c
withdrawn, on more evidence: leak b
`
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
