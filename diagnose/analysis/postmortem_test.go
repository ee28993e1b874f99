package analysis_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/diagnose/digest"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/record"
)

const (
	gib      = 1 << 30
	backward = "train /env/site-packages/torch/_tensor.py:Tensor.backward"
	update   = "train /env/site-packages/torch/optim/optimizer.py:Optimizer.profile_hook_step.<locals>.wrapper"
)

// A sharedGPU has a trainer that keeps its gradients, and an engine that fails in its second step.
type sharedGPU struct {
	trainer, engine *jobtest.Job
	pressure        *record.PressureEvent
}

func lastInterval(job *jobtest.Job) record.Interval { return job.Intervals[len(job.Intervals)-1] }

func liveBytesOf(iv record.Interval) record.LiveMemory {
	return record.LiveMemory{Change: iv.Changes[0], Since: iv.Start, Latest: iv.Start, Born: iv.Changes[0].Blocks}
}

func newSharedGPU(steps int) sharedGPU {
	g := sharedGPU{trainer: jobtest.New(), engine: jobtest.New()}
	g.engine.Process.ID, g.engine.Process.PID, g.engine.Process.Name, g.engine.Process.Status = 2, 4121, "engine", 1
	g.pressure = &record.PressureEvent{
		FailureKind: record.Refused, Scope: record.DeviceScope, Subject: "GPU-1", Used: 50 * gib, Limit: 80 * gib,
		Users: record.Amounts{"pid 4007 (python train.py)": 45 * gib, "pid 4121 (engine)": gib, "pid 9 (untraced)": 4 * gib},
		PID:   4121, Name: "engine", Count: 1, Wanted: 38 * gib,
	}

	var live []record.LiveMemory
	keep := func(step int, functions string, bytes int64) {
		if step > 1 {
			g.trainer.Call(functions, 0, 0)
			return
		}
		g.trainer.Call(functions, bytes, 10)
		live = append(live, liveBytesOf(lastInterval(g.trainer)))
	}
	var failure record.Snapshot
	g.trainer.Loop(steps, func(step int) {
		if g.trainer.Call("rollout", 0, 0); step == 2 {
			at := lastInterval(g.trainer)
			failure = record.Snapshot{Time: at.Start.Add(time.Millisecond), Trigger: record.AtFailure, Pool: jobtest.Pool, Stack: at.Stack, Pressure: g.pressure}
		}
		keep(step, backward, 15*gib)
		keep(step, update, 30*gib)
	})
	g.engine.Loop(steps, func(int) {
		for _, function := range []string{"wake", "generate", "sleep"} {
			g.engine.Call(function, 0, 0)
		}
	})
	own := failure
	own.Stack, failure.ByOrigin, failure.Pool.Layer = g.engine.Intervals[0].Stack, live, record.CUDACache
	g.trainer.Snapshots, g.engine.Snapshots = []record.Snapshot{failure}, []record.Snapshot{own}
	return g
}

func (g sharedGPU) report(t *testing.T) *diagnose.Report {
	recording := g.trainer.Recording()
	recording.Processes = append(recording.Processes, &g.engine.History)
	return analysis.Analyze(recording, defaultRules(t))
}

func verdicts(r *diagnose.Report) string {
	var all []string
	for _, f := range r.Findings {
		all = append(all, fmt.Sprint(f.Kind, " ", f.Severity, " ", f.PID))
	}
	return strings.Join(all, ", ")
}

func TestBlameForAFailure(t *testing.T) {
	for name, c := range map[string]struct {
		steps int
		edit  func(sharedGPU)
		want  string
	}{
		"fatal":     {2, func(sharedGPU) {}, "oom problem 4121, held-across-phase problem 4007"},
		"recovered": {5, func(sharedGPU) {}, "oom note 4121, held-across-phase note 4007"},
		"caught":    {2, func(g sharedGPU) { g.engine.Process.Status = 0 }, "oom note 4121, held-across-phase note 4007"},
		"handed on": {2, func(g sharedGPU) {
			g.engine.Process.Status, g.engine.Process.Parent, g.trainer.Process.Status = 0, 1, 1
		}, "oom problem 4121, held-across-phase problem 4007"},
		"larger than the GPU": {2, func(g sharedGPU) { g.pressure.Wanted = 900 * gib }, "oom problem 4121"},
		"a small process is killed": {2, func(g sharedGPU) {
			g.pressure.FailureKind, g.pressure.Scope, g.pressure.Used, g.pressure.Wanted = record.Signalled, record.CgroupScope, 66*gib, 0
		}, "oom note 4121"},
	} {
		g := newSharedGPU(c.steps)
		c.edit(g)
		if got := verdicts(g.report(t)); got != c.want {
			t.Errorf("%s: the findings are %q, want %q", name, got, c.want)
		}
	}
}

func TestPostmortem(t *testing.T) {
	g := newSharedGPU(2)
	r := g.report(t)
	m, held := r.Findings[0].Postmortem, r.Findings[1]
	var sum int64
	for _, k := range m.Held {
		sum += k.Bytes
	}
	if !m.Innocent || m.Missing != 8*gib || sum != g.pressure.Used {
		t.Errorf("the post-mortem is %+v", m)
	}
	// The optimizer's state is larger, and is not to blame.
	if held.Phase != "train/backward" || held.Bytes != 15*gib || !strings.Contains(worded(t, r)[1].Advice, "zero_grad") {
		t.Errorf("the cause is %+v", held)
	}

	digested, err := digest.Decode(r.Job, digest.Encode(r, nil))
	check(t, err)
	if diff := cmp.Diff(render(t, r), render(t, diagnose.Merge(digested))); diff != "" {
		t.Error(diff)
	}
}

// A recording names the users of a limit as they were called at the time.
func TestRenamedProcessIsListedOnce(t *testing.T) {
	g := newSharedGPU(2)
	want := g.report(t).Findings[0].Postmortem.Held
	g.trainer.Process.Name = "ray::Trainer"
	for i := range want {
		if want[i].User.PID == g.trainer.Process.PID {
			want[i].User.Name = g.trainer.Process.Name
		}
	}
	if diff := cmp.Diff(want, g.report(t).Findings[0].Postmortem.Held); diff != "" {
		t.Error(diff)
	}
}

// On a node each job has a recording of its own.
func TestPostmortemAcrossRecordings(t *testing.T) {
	g := newSharedGPU(2)
	apart := func(job *jobtest.Job) *diagnose.Report {
		return analysis.Consume(job.Recording(), defaultRules(t))
	}
	if m := apart(g.engine).Findings[0].Postmortem; m.Innocent || m.Held[0].Bytes != 45*gib || m.Held[0].Phase != "" {
		t.Errorf("alone, the post-mortem is %+v", m)
	}
	if diff := cmp.Diff(g.report(t).Findings[0].Postmortem, diagnose.Merge(apart(g.trainer), apart(g.engine)).Findings[0].Postmortem); diff != "" {
		t.Error(diff)
	}
}

// One rank that needs the room is reason enough for all to release it.
func TestCostlyReleaseGoesByTheWorstRank(t *testing.T) {
	rank := func(id int, own int64) *record.History {
		job := jobtest.New()
		job.Process.ID, job.Process.PID = record.ProcessID(id), id
		job.Loop(100, func(int) {
			job.Call("train", 0, 0)
			job.Call("save", 0, 0)
			iv := &job.Intervals[len(job.Intervals)-1]
			iv.Changes = []record.Change{{Origin: record.Origin{Pool: record.Pool{View: record.Released}, Stack: iv.Stack}, Bytes: 9 * gib, Blocks: 4}}
			iv.Calls = []record.Call{{Function: "cuMemFree_v2", Count: 4, Time: jobtest.Pause / 2}}
		})
		gpu := fmt.Sprint("GPU-", id)
		job.Readings = []record.Reading{{Time: job.Process.Start, Scope: record.GPUScope, Subject: gpu}}
		for _, use := range [][2]int64{{own, 0}, {own - 9*gib, 5 * gib}} {
			job.Readings = append(job.Readings, record.Reading{
				Time: job.Process.Start, Scope: record.DeviceScope, Subject: gpu, Device: record.NoDevice, Total: use[0] + use[1],
				Lines: record.Amounts{record.ProcessLine(id, job.Process.Name): use[0]}, Figures: record.Amounts{record.Limit: 80 * gib},
			})
		}
		return &job.History
	}
	for worst, want := range map[int64]string{
		74 * gib: "costly-release problem 2, costly-release problem 1",
		76 * gib: "costly-release note 2, costly-release note 1",
	} {
		r := analysis.Analyze(&record.Recording{Processes: []*record.History{rank(1, 60*gib), rank(2, worst)}}, defaultRules(t))
		if got := verdicts(r); got != want || r.Findings[0].Release.Share < 0.24 || r.Findings[0].Release.Share > 0.26 {
			t.Errorf("with %d GiB, the findings are %q, want %q: %+v", worst/gib, got, want, r.Findings)
		}
	}
}
