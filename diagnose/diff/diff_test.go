package diff_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/diagnose/diff"
	"github.com/memphase/memphase/exporter/json"
	"github.com/memphase/memphase/exporter/text"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

const mib = 1 << 20

// job returns one whose two functions keep so many bytes in each step, and whose first step is slow.
func job(steps int, load, score int64) *jobtest.Job {
	j := jobtest.New()
	j.Loop(steps, func(step int) {
		j.Call("load", load, min(load, 1))
		if step == 1 {
			j.Process.End = j.Process.End.Add(100 * jobtest.Pause)
		}
		j.Call("score", score, min(score, 1))
	})
	return j
}

// ranks returns a job of so many, in which one leaks.
func ranks(count, leaking, firstPID int) (jobs []*jobtest.Job) {
	for rank := range count {
		j := job(20, 0, 0)
		if rank == leaking {
			j = job(20, 0, mib)
		}
		j.Process.Rank, j.Process.PID, j.Process.Identity.Job = rank, firstPID+rank, fmt.Sprint("job", firstPID)
		for i := range j.Intervals {
			j.Intervals[i].Thread = j.Process.PID
		}
		jobs = append(jobs, j)
	}
	return jobs
}

// run reads each job as a recording of its own.
func run(t *testing.T, jobs ...*jobtest.Job) *diff.Run {
	t.Helper()
	rules, err := phase.NewRules(nil, "")
	if err != nil {
		t.Fatal(err)
	}
	r := new(diff.Run)
	var reports []*diagnose.Report
	for i, j := range jobs {
		recording := j.Recording()
		recording.Job.ID = fmt.Sprint(i)
		part := analysis.AnalyzeSteps(recording, rules, analysis.Steps{})
		r.Keep(part)
		reports = append(reports, part.Report)
	}
	r.Report = diagnose.Merge(reports...)
	return r
}

// wantText also has the JSON written, which must cope with the same.
func wantText(t *testing.T, d *diff.Diff, first string, more ...string) string {
	t.Helper()
	var out strings.Builder
	if err := json.WriteDiff(new(strings.Builder), d); err != nil {
		t.Error(err)
	}
	if err := text.WriteDiff(&out, d); err != nil {
		t.Fatal(err)
	}
	if !strings.HasPrefix(out.String(), first) {
		t.Errorf("want %q first in:\n%s", first, &out)
	}
	for _, want := range more {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in:\n%s", want, &out)
		}
	}
	return out.String()
}

func TestVerdicts(t *testing.T) {
	blind, other := job(20, 0, 0), jobtest.New()
	blind.Process.Coverage = nil
	other.Process.Name = "python serve.py"
	other.Loop(20, func(int) { other.Call("accept", 0, 0); other.Call("reply", 0, 0) })

	for want, jobs := range map[string][2]*jobtest.Job{
		"FIXED  1 problem is gone":                          {job(20, 0, mib), job(30, 0, 0)},
		"NOT FIXED  1 problem is still there":               {job(20, 0, 2*mib), job(30, 0, mib)},
		"PARTLY FIXED  1 problem is still there, 1 is gone": {job(20, mib, mib), job(20, mib, 0)},
		"WORSE  1 problem is new, 1 is gone":                {job(20, 0, mib), job(20, mib, 0)},
		"NO PROBLEM":                                        {job(20, 0, 0), job(20, 0, 0)},
		"CANNOT TELL  1 problem is not checked":             {job(20, 0, mib), job(3, 0, mib)},
		"CANNOT TELL  1 problem is":                         {job(20, 0, mib), blind},
		"CANNOT TELL  no problem in A or B, but B has only": {job(20, 0, 0), job(2, 0, 0)},
		"CANNOT TELL  no process of B":                      {job(20, 0, mib), other},
	} {
		wantText(t, diff.Compare(run(t, jobs[0]), run(t, jobs[1])), want)
	}
}

func TestALeakThatHasBecomeFaster(t *testing.T) {
	slow := run(t, job(20, 0, mib))
	wantText(t, diff.Compare(slow, run(t, job(20, 0, 40*mib))), "NOT FIXED", "it grows 40.0 times as fast in B")
	if got := diff.Compare(slow, run(t, job(20, 0, mib+mib/10))).Changes[0].Speedup(); got != 0 {
		t.Errorf("a tenth more is a speedup of %g", got)
	}
}

func TestFiguresAreByTheStep(t *testing.T) {
	d := diff.Compare(run(t, job(20, mib, 3*mib)), run(t, job(50, mib, mib)))
	c := d.Groups[0].Matched[0]
	if *c.Step.A != 2*jobtest.Pause || *c.Step.B != 2*jobtest.Pause {
		t.Errorf("a step takes %v and %v, want %v in both", *c.Step.A, *c.Step.B, 2*jobtest.Pause)
	}
	if l := c.Layers[0]; l.A.Live != 80*mib || l.B.Peak != 100*mib {
		t.Errorf("the layer is %+v and %+v", l.A, l.B)
	}
	score := c.Phases[slices.IndexFunc(c.Phases, func(p diff.Phase) bool { return p.Path == "score" })]
	if u := score.Usage[0]; u.A.Retained != 3*mib || u.B.Retained != mib || *score.Time.A != jobtest.Pause {
		t.Errorf("score takes %v, and has %+v and %+v", score.Time.A, u.A, u.B)
	}
	if len(c.Lines) != 1 || c.Lines[0].B.Site.Function.Name != "score" || diff.Shift(c.Lines[0]) != -2*mib {
		t.Errorf("only score has changed, and the lines are %+v", c.Lines)
	}
	wantText(t, d, "NOT FIXED", "A: 3.00 MiB a step", "B: 1.00 MiB a step", "20 steps -> 50 steps", "+3.00 MiB -> +1.00 MiB")
}

func TestCodeThatHasMoved(t *testing.T) {
	for _, file := range []string{"train.py", "train_fixed.py"} {
		moved := job(20, 0, mib)
		moved.Process.Name = "python " + file
		for _, interval := range moved.Intervals {
			interval.Stack.Frames[0].Line = 9
			interval.Stack.Frames[0].Function.File = "/other/checkout/" + file
		}
		wantText(t, diff.Compare(run(t, job(20, 0, 2*mib)), run(t, moved)), "NOT FIXED", "at train.py:2", file+":9 in score (was 2)")
	}
}

func TestManyRanks(t *testing.T) {
	b := ranks(62, 40, 9000)
	slices.Reverse(b)
	d := diff.Compare(run(t, ranks(64, 7, 100)...), run(t, b...))
	for _, c := range d.Groups[0].Matched {
		if c.A.Rank != c.B.Rank {
			t.Errorf("rank %d is compared with rank %d", c.A.Rank, c.B.Rank)
		}
	}
	out := wantText(t, d, "NOT FIXED  1 problem", "rank 7\n", "rank 40\n", "only in A: python train.py, ranks 62-63", "61 more processes")
	if lines := strings.Count(out, "\n"); lines > 30 {
		t.Errorf("%d lines are too many:\n%s", lines, out)
	}
	wantText(t, diff.Compare(run(t, ranks(4, 3, 100)...), run(t, ranks(2, -1, 200)...)), "CANNOT TELL", "has no match in B")
	twoJobs := slices.Concat(ranks(2, -1, 100), ranks(2, -1, 200))
	wantText(t, diff.Compare(run(t, twoJobs...), run(t, ranks(2, -1, 300)...)), "NO PROBLEM", "A holds several jobs")
}

func TestProcessesOfOneScript(t *testing.T) {
	engine := func() *jobtest.Job {
		j := jobtest.New()
		j.Loop(20, func(int) { j.Call("wake", 0, 0); j.Call("generate", 0, 0) })
		return j
	}
	d := diff.Compare(run(t, job(20, 0, mib), engine()), run(t, engine(), job(20, 0, 0)))
	if len(d.Groups) != 2 {
		t.Fatalf("there are %d groups, want 2", len(d.Groups))
	}
	for _, g := range d.Groups {
		if phases := g.Matched[0].Phases; slices.ContainsFunc(phases, func(p diff.Phase) bool { return !p.Time.Whole() }) {
			t.Errorf("the trainer is compared with the engine: %+v", phases)
		}
	}
}

func TestFindingsWithNoSite(t *testing.T) {
	with := func(severity diagnose.Severity) *diff.Run {
		r := run(t, job(20, 0, 0))
		r.Report.Findings = []diagnose.Finding{
			{Kind: "spike", Severity: severity, Process: 1, Pool: jobtest.Pool, Bytes: 5 * mib},
			{Kind: "bounded", Severity: diagnose.Note, Process: 1, Pool: record.Pool{Device: record.NoDevice}, Bytes: mib},
		}
		return r
	}
	wantText(t, diff.Compare(with(diagnose.Problem), with(diagnose.Note)), "FIXED  1 problem is now a note",
		"spike in cuda-tensor:0\n", "A: 5.00 MiB;", "B: 5.00 MiB, as a note", "NOTES  1 note is still there")
	wantText(t, diff.Compare(with(diagnose.Note), with(diagnose.Problem)), "WORSE  1 problem is new")
}

func TestDigestsHaveNoLines(t *testing.T) {
	d := diff.Compare(&diff.Run{Report: run(t, job(20, 0, mib)).Report}, run(t, job(20, 0, 0)))
	if c := d.Groups[0].Matched[0]; c.Lines != nil || *c.Step.A != *c.Step.B {
		t.Errorf("the lines are %v, and a step takes %v and %v", c.Lines, c.Step.A, c.Step.B)
	}
	wantText(t, d, "FIXED", "A is large or trimmed", "+1.00 MiB -> 0")
}

func TestNamesAreUntrusted(t *testing.T) {
	hostile := func(bytes int64) *diff.Run {
		j := jobtest.New()
		j.Process.Name, j.Process.Identity.Role = "py\x1b[2J", "\a"
		j.Loop(20, func(int) { j.Call("load", 0, 0); j.Call("/app/\x1b.py:\x1b[31m", bytes, 1) })
		return run(t, j)
	}
	if out := wantText(t, diff.Compare(hostile(2*mib), hostile(mib)), "NOT FIXED"); strings.ContainsAny(out, "\x1b\a") {
		t.Errorf("control characters are in %q", out)
	}
}
