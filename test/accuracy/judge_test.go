package accuracy_test

import (
	"strings"
	"testing"
	"time"
)

// A judge that passes everything would hide every regression.
func TestJudge(t *testing.T) {
	s := script{"/src/job.py", []string{"a = f()", "b = g()  # leaks"}}
	c := Case{Wants: []Want{{
		Kinds: []string{"leak"}, Layers: []string{"heap"}, Phase: "train/forward", Line: "leaks",
		Ranks: []int{1}, Says: []string{"list"}, Omits: []string{"empty_cache"},
	}}}
	leak := finding{
		Kind: "leak", Severity: "problem", Layer: "heap", Phase: "train/step/forward",
		Rank: new(1), Site: frame{"/elsewhere/job.py", 2}, Holder: "a list",
	}
	early := []Want{{Kinds: []string{"leak"}, SaysEarly: []string{"step 2"}}}
	note := finding{Kind: "bounded", Severity: "note"}

	for name, test := range map[string]struct {
		change func(*run, *outcome)
		fault  string
	}{
		"right":         {func(*run, *outcome) {}, ""},
		"twice":         {func(_ *run, o *outcome) { o.Findings[1] = leak }, ""},
		"kind":          {func(_ *run, o *outcome) { o.Findings[0].Kind = "spike" }, "no problem is"},
		"layer":         {func(_ *run, o *outcome) { o.Findings[0].Layer = "mmap" }, "no problem is"},
		"phase":         {func(_ *run, o *outcome) { o.Findings[0].Phase = "forward/train" }, "no problem is"},
		"line":          {func(_ *run, o *outcome) { o.Findings[0].Site.Line = 1 }, "no problem is"},
		"severity":      {func(_ *run, o *outcome) { o.Findings[0].Severity = "note" }, "no problem is"},
		"rank":          {func(_ *run, o *outcome) { o.Findings[0].Rank = nil }, "rank 1"},
		"silent":        {func(_ *run, o *outcome) { o.Findings[0].Holder = "" }, `does not say "list"`},
		"says none":     {func(r *run, _ *outcome) { r.Wants = []Want{{SaysOne: []string{"dict", "set"}}} }, "says none of"},
		"rate":          {func(r *run, _ *outcome) { r.Wants = []Want{{PerStep: 100}} }, "bytes a step, want 100"},
		"silent early":  {func(r *run, _ *outcome) { r.Wants = early }, `does not say "step 2"`},
		"silent late":   {func(r *run, _ *outcome) { r.Wants, r.Late = early, time.Minute }, ""},
		"post-mortem":   {func(_ *run, o *outcome) { o.Findings[1].Postmortem = &postmortem{Scope: "device"} }, "PyTorch's errors"},
		"bad advice":    {func(_ *run, o *outcome) { o.Findings[0].Advice = "empty_cache()" }, `says "empty_cache"`},
		"order":         {func(_ *run, o *outcome) { o.Findings = []finding{note, leak} }, "does not lead"},
		"false alarm":   {func(_ *run, o *outcome) { o.Findings[1].Severity = "problem" }, "false alarm"},
		"missing note":  {func(r *run, _ *outcome) { r.Notes = []Want{{Kinds: []string{"spike"}}} }, "no note is"},
		"crash":         {func(_ *run, o *outcome) { o.status = 1 }, "exited with 1"},
		"no crash":      {func(r *run, _ *outcome) { r.Fails = true }, "exited with 0"},
		"gate":          {func(_ *run, o *outcome) { o.gate = 0 }, "--fail-on-leak"},
		"cured twin":    {func(r *run, o *outcome) { r.fixed, o.gate, o.Findings = true, 0, o.Findings[1:] }, ""},
		"twin's a note": {func(r *run, o *outcome) { r.fixed, o.gate, o.Findings[0].Severity = true, 0, "note" }, "false alarm"},
	} {
		r, o := run{Case: c}, outcome{Processes: []traced{{Steps: 9}}, Findings: []finding{leak, note}, gate: 3}
		test.change(&r, &o)
		if faults := strings.Join(r.judge(s, o).faults, "\n"); !strings.Contains(faults, test.fault) || test.fault == "" && faults != "" {
			t.Errorf("%s: the faults are %q, want %q", name, faults, test.fault)
		}
	}
}

func TestDetection(t *testing.T) {
	const log = "memphase: step 3: note: spike of 2 GiB\nmemphase: window 7: leak of 1 MiB\nmemphase: step 9: revised: leak of 2 MiB\n"
	for kind, want := range map[string]string{"spike": "3", "leak": "7", "oom": "at end"} {
		if got := detection(log, []string{kind}); got != want {
			t.Errorf("%s was detected in %q, want %q", kind, got, want)
		}
	}
}
