package e2e_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/record/recfile"
)

// useSmallGPU gives the test's jobs a stand-in of so many MiB, and skips the test on a real GPU.
func useSmallGPU(t *testing.T, size int) {
	if testenv.RealGPU() {
		t.Skip("it needs a small GPU")
	}
	setenv(t, append(testenv.SharedGPUs(t), fmt.Sprint("STANDIN_MB=", size))...)
}

// A pausedTrace is a run of paused.py, whose fault came while its tensors had no probes.
type pausedTrace struct {
	job
	report
	recording string
	truth     struct {
		// Ends has what was allocated, reserved and pinned in place after each step.
		Ends                 [][3]int64
		Peak, Live, Reserved int64
	}
}

func tracePaused(t *testing.T, fault string, status int, env ...string) *pausedTrace {
	t.Helper()
	if fault != "none" || !testenv.RealGPU() {
		useSmallGPU(t, 1024)
	}
	tr := &pausedTrace{job: torchJob(testenv.TorchCUDA(t), "paused.py", fault).with(env...)}
	tr.recording = faultInPause(t, tr.job, noSecondWindow, "blocks listed", status, &tr.truth)
	tr.report = readReport(t, tr.recording)
	return tr
}

// firstSteps of a loop are watched in full.
const firstSteps = 5

// noSecondWindow is a budget that pays for none.
const noSecondWindow = "0.01%"

// faultInPause runs a job, and tells it to go wrong once memphase has logged a sign of a pause, and
// some patterns at any time. It decodes the job's last line into truth, and returns the recording.
func faultInPause(t *testing.T, j job, budget, sign string, status int, truth any, patterns ...string) (recording string) {
	t.Helper()
	testenv.NeedRoot(t)
	recording = newRecording(t)
	flags := []string{"run", "-o", recording, "--verbose", "--credit", "0s", "--max-overhead", budget, "--"}
	p := start(t, command(t, j.Env, append(flags, j.argv(t)...)...))
	loop := regexp.MustCompile(fmt.Sprintf(`steps_from="the loop at %s:%d" steps=(\d+) in_gaps=(\d+)`, j.script, j.line(t, "steps")))
	for _, pattern := range patterns {
		p.await("it logged "+pattern, func() bool { return regexp.MustCompile(pattern).MatchString(p.stderr.String()) })
	}
	p.await("a pause has begun", func() bool {
		// An inner loop can pass for the steps at first. A pause for it ends if the true loop turns out to be in its first steps.
		log := p.stderr.String()
		found, paused := loop.FindStringSubmatchIndex(log), strings.LastIndex(log, "to=paused")
		if found == nil || paused <= strings.LastIndex(log, "to=full") {
			return false
		}
		steps, _ := strconv.Atoi(log[found[2]:found[3]])
		inGaps, _ := strconv.Atoi(log[found[4]:found[5]])
		return (paused > found[0] || steps-inGaps >= firstSteps) && strings.Contains(log[paused:], sign)
	})
	p.resume()
	check(t, json.Unmarshal([]byte(p.wantStatus(status).lastLine()), truth))
	return recording
}

// No window sees this leak, so only lists of the tensors can.
func TestCPULeakInPause(t *testing.T) {
	const size = 36 << 20
	j, tr := torchJob(testenv.TorchCPU(t), "paused_host.py", fmt.Sprint(size>>20)), new(trace)
	tr.report = readReport(t, faultInPause(t, j, noSecondWindow, "CPU tensors listed", 0, &tr.truth))
	problems := tr.problems()
	if len(problems) != 1 {
		t.Fatalf("want one leak, got %+v", problems)
	}
	f := problems[0]
	if f.Kind != "leak" || f.Layer != "cpu-tensor" || f.Site.Line != j.line(t, "leaks") || !strings.Contains(f.Evidence, "inferred") ||
		f.BytesPerStep < size*3/4 || f.BytesPerStep > size*5/4 || !strings.HasPrefix(f.Holder, "kept[*]") {
		t.Errorf("the leak is %+v", f)
	}
	// The level lags by two lists.
	if l := tr.main(t).layer("cpu-tensor"); !l.Estimated || l.Live > tr.truth.Live+size || l.Live < tr.truth.Live/2 {
		t.Errorf("the layer is %+v, and the job has %d bytes of tensors", l, tr.truth.Live)
	}
	if heap := tr.main(t).layer("heap"); heap.Peak > tr.truth.Live/4 {
		t.Errorf("tensors count as heap: %+v", heap)
	}
}

// Lines that make blocks of one size are told apart, as the probes come back during the step that fails.
// They cannot in the first moments of a pause, or if that would slow the job by over half.
func TestCUDALinesOfALongBatch(t *testing.T) { testLinesOfActivations(t, "cap the tokens") }

func testLinesOfActivations(t *testing.T, advice string, args ...string) {
	useSmallGPU(t, 4096)
	var truth struct{ Lines map[int]int64 }
	r := readReport(t, faultInPause(t, torchJob(testenv.TorchCUDA(t), "attention.py", args...), "3%", "a new high would end the pause", 1, &truth))
	problems := r.problems()
	if len(problems) != 2 || problems[0].Kind != "oom" || problems[1].Kind != "spike" || !strings.Contains(problems[1].Advice, advice) {
		t.Fatalf("want a failure and a spike with the advice %q, got %+v", advice, problems)
	}
	byLine := make(map[int]int64)
	for _, k := range problems[0].Postmortem.Held {
		byLine[k.Site.Line] += k.Bytes
	}
	var right, all int64
	for line, bytes := range truth.Lines {
		right, all = right+min(bytes, byLine[line]), all+bytes
	}
	t.Logf("%d of %d bytes have the right line", right, all)
	if all == 0 || right < all*9/10 {
		t.Errorf("the post-mortem has %v, and PyTorch's history %v", byLine, truth.Lines)
	}
}

func TestCUDALevelsOfAJobAtRest(t *testing.T) {
	tr := byAttach(t, torchJob(testenv.TorchCUDA(t), "resting.py"))
	if len(tr.Processes) != 2 {
		t.Fatalf("the processes are %+v", tr.Processes)
	}
	parent, fork := tr.Processes[0], tr.Processes[1]
	if tensors, cache := parent.layer("cuda-tensor").Live, parent.layer("cuda-cache").Live; tensors != tr.truth.Live || tensors+cache != tr.truth.Reserved {
		t.Errorf("tensors and cache are %d and %d, and torch says %d of %d", tensors, cache, tr.truth.Live, tr.truth.Reserved)
	}
	if got := fork.layer("cuda-tensor"); got.Peak != 0 {
		t.Errorf("the fork's copy of the allocator counts as %+v", got)
	}
}

// The attach comes in the middle of a step, and after the job's peak.
func TestCUDALevelsOfABusyJob(t *testing.T) {
	testenv.NeedRoot(t)
	if !testenv.RealGPU() {
		setenv(t, testenv.SharedGPUs(t)...)
	}
	job, recording := torchJob(testenv.TorchCUDA(t), "steady.py").start(t, ""), newRecording(t)
	job.awaitOutput("running")
	tracer := attach(t, job, recording, "--verbose", "--credit", "0s", "--max-overhead", noSecondWindow)
	tracer.await("a pause has begun", func() bool { return strings.Contains(tracer.stderr.String(), "blocks listed") })
	job.resume()
	tr := conclude(t, job, tracer, recording)
	if l := only(t, tr.main(t).Ledgers, "gpu"); l.line("cuda-tensor").Growth+l.line("cuda-cache").Growth != 0 {
		t.Errorf("PyTorch has reserved no more since the attach, and the ledger is %+v", l)
	}
	if p := tr.main(t).Peaks[0]; p.Earlier != tr.truth.Peak || p.Bytes >= p.Earlier || !p.LowerBound {
		t.Errorf("the peak is %+v, and torch's %d", p, tr.truth.Peak)
	}
	wantText(t, &memphase(t, "report", recording).wantStatus(0).stdout, "PEAK  at least", "PyTorch counted 900 MiB before the attach")
}

// longestTimeline returns the steps of the process of a recording that has most intervals.
func longestTimeline(t *testing.T, path string) *series.Timeline {
	t.Helper()
	recording, err := recfile.Read(path)
	check(t, err)
	rules, err := phase.NewRules(nil, "")
	check(t, err)
	return series.Build(rules, slices.MaxFunc(recording.Processes, func(a, b *record.History) int { return len(a.Intervals) - len(b.Intervals) }))
}

func TestCUDALevelsInPause(t *testing.T) {
	tr := tracePaused(t, "none", 0)
	if problems := tr.problems(); len(problems) != 0 {
		t.Errorf("a healthy job has problems: %+v", problems)
	}
	if got := tr.main(t).layer("cuda-tensor").Peak; got != tr.truth.Peak {
		t.Errorf("the peak is %d, and torch's %d", got, tr.truth.Peak)
	}

	timeline := longestTimeline(t, tr.recording)
	if timeline.Count != len(tr.truth.Ends) {
		t.Fatalf("counted %d steps, want %d", timeline.Count, len(tr.truth.Ends))
	}
	paused := 0
	for i, step := range timeline.Steps {
		if !step.EndsPaused() {
			continue
		}
		paused++
		tensors, cache := step.Level(record.CUDATensor.On(0)), step.Level(record.CUDACache.On(0))
		pinned, returnable := step.Level(record.CacheFragments.On(0)), step.Level(record.CacheIdle.On(0))
		if got := [3]int64{tensors, tensors + cache, pinned}; got != tr.truth.Ends[i] || pinned+returnable != cache {
			t.Errorf("step %d ends with %d and %d returnable, and torch says %d", step.Number, got, returnable, tr.truth.Ends[i])
		}
	}
	if paused < 20 {
		t.Errorf("only %d steps ended in a pause", paused)
	}
}

// A window opens while the job's forward pass has gone unseen. That must not make later pauses take the backward pass for a step's start.
func TestCUDALevelsAfterAWindow(t *testing.T) {
	testenv.NeedRoot(t)
	j, recording := torchJob(testenv.TorchCUDA(t), "unsampled.py"), newRecording(t)
	p := start(t, command(t, j.Env, append([]string{"run", "-o", recording, "--verbose", "--credit", "0s", "--max-overhead", "10%", "--"}, j.argv(t)...)...))
	p.await("a window has opened", func() bool { return strings.Contains(p.stderr.String(), "from=paused to=full") })
	p.await("the window has closed", func() bool {
		log := p.stderr.String()
		return strings.LastIndex(log, "to=paused") > strings.Index(log, "from=paused to=full")
	})
	p.resume()
	var truth struct{ Live int64 }
	check(t, json.Unmarshal([]byte(p.wantStatus(0).lastLine()), &truth))

	steps := longestTimeline(t, recording).Steps
	for _, step := range steps[firstSteps : len(steps)-1] {
		if got := step.Level(record.CUDATensor.On(0)); got != truth.Live {
			t.Fatalf("step %d of %d ends with %d, and torch says %d", step.Number, len(steps), got, truth.Live)
		}
	}
}

func TestCUDAFailureInPause(t *testing.T) {
	for _, c := range []struct{ fault, kind, line, says, env string }{
		{fault: "batch", kind: "spike", line: "activations", says: "inferred"},
		{fault: "retry", kind: "held-across-phase", line: "activations", says: "traceback"},
		{fault: "fragments", kind: "fragmented", says: "expandable_segments"},
		{fault: "evaluation", kind: "spike", line: "results", says: "inferred"},
		{fault: "evaluation", kind: "spike", line: "results", says: "inferred", env: "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"},
		{fault: "gradients", kind: "held-across-phase", line: "gradients", says: "zero_grad"},
		{fault: "checkpoint", kind: "held-across-phase", line: "checkpoint", says: "map_location"},
		{fault: "best", kind: "held-across-phase", line: "best", says: "had done without"},
		{fault: "best first", kind: "held-across-phase", line: "best", says: "had done without"},
		{fault: "stream", kind: "cached-not-returned", line: "other stream", says: "another stream"},
		{fault: "pool", kind: "cached-not-returned", line: "pool", says: "private pools"},
	} {
		if leftForLong(c.fault, "evaluation", "gradients", "checkpoint", "best first", "stream", "pool", "fragments") {
			continue
		}
		t.Run(c.fault, func(t *testing.T) {
			tr := tracePaused(t, c.fault, 1, strings.Fields(c.env)...)
			problems := tr.problems()
			if len(problems) != 2 || problems[0].Kind != "oom" {
				t.Fatalf("want a failure and its cause, got %+v", problems)
			}
			// Nothing tells where the blocks that pin the fragments were born, and no other line may be blamed.
			f := problems[1]
			placed := c.line == "" && f.Site.Line == 0 || c.line != "" && slices.ContainsFunc(f.Stack, func(at frame) bool { return at.Line == tr.line(t, c.line) })
			if f.Kind != c.kind || !placed || !strings.Contains(f.Evidence+f.Holder+f.Advice, c.says) {
				t.Errorf("the cause is %+v", f)
			}
			tr.checkPostmortem(t, &problems[0].Postmortem, c.line != "")
		})
	}
}

// A live timeline has dropped the last watched step by the time of the failure.
func TestCUDAFailureDeepInAPause(t *testing.T) {
	useSmallGPU(t, 2048)
	var truth struct{ Gradients int64 }
	j := torchJob(testenv.TorchCUDA(t), "generation.py")
	problems := readReport(t, faultInPause(t, j, noSecondWindow, "blocks listed", 1, &truth)).problems()
	if len(problems) != 2 || problems[1].Kind != "held-across-phase" || problems[1].Site.Line != j.line(t, "gradients") {
		t.Fatalf("want a failure and the gradients, got %+v", problems)
	}
	var freed int64
	for _, s := range problems[0].Postmortem.Savings {
		if s.Change == "gradients-freed-early" {
			freed = s.Bytes
		}
	}
	wantWithin(t, "what zero_grad would free", freed, truth.Gradients, 0.01)
}

// The copy has the sizes of gradients and calls no driver, so only its variable tells its line.
func TestCUDALineOfACopyInTheCache(t *testing.T) {
	useSmallGPU(t, 1024)
	var truth struct{ Live int64 }
	j := torchJob(testenv.TorchCUDA(t), "copies.py")
	r := readReport(t, faultInPause(t, j, noSecondWindow, "blocks listed", 1, &truth, `searched for holders .* failure=""`))
	problems, line := r.problems(), j.line(t, "copy")
	if len(problems) != 2 || problems[1].Site.Line != line || problems[1].Phase != "start_averaging" || !strings.Contains(problems[1].Holder, "trainer.average") {
		t.Fatalf("want a failure and the copy, got %+v", problems)
	}
	var lined int64
	for _, k := range problems[0].Postmortem.Held {
		if k.Site.Line == line {
			lined += k.Bytes
		}
	}
	if lined != truth.Live {
		t.Errorf("the copy has %d bytes, and the post-mortem %+v", truth.Live, problems[0].Postmortem.Held)
	}
}

// Memory fills up faster than a drain comes, and nothing catches the error, so only the search at the failure can name the holder.
func TestCUDAHolderOfAJobThatDies(t *testing.T) {
	const local = "results[*] (list of 33; a local of evaluate)"
	for fault, holder := range map[string]string{"attribute": "metric.results[*] (list of 33)", "local": local, "cleanup": local} {
		if leftForLong(fault, "attribute", "cleanup") {
			continue
		}
		t.Run(fault, func(t *testing.T) {
			useSmallGPU(t, 1024)
			r := readReport(t, faultInPause(t, torchJob(testenv.TorchCUDA(t), "dies.py", fault), noSecondWindow, "blocks listed", 1, new(struct{})))
			if problems := r.problems(); len(problems) != 2 || problems[1].Kind != "spike" || !strings.HasPrefix(problems[1].Holder, holder) {
				t.Errorf("want a failure and a spike that %s holds, got %+v", holder, problems)
			}
		})
	}
}

// The state that Adam makes for more parameters is new in the step that fails, but is no spike.
func TestCUDAFailureOnUnfreezing(t *testing.T) {
	tr := tracePaused(t, "unfreeze", 1)
	problems := tr.problems()
	if len(problems) != 1 || !strings.Contains(problems[0].Evidence, "optimizer's state") || !strings.Contains(problems[0].Advice, "8-bit") {
		t.Fatalf("want a failure that is put down to the optimizer's state, got %+v", problems)
	}
	tr.checkPostmortem(t, &problems[0].Postmortem, false)
}

// checkPostmortem compares a post-mortem with PyTorch's counters at the failure. inferable is set if the new blocks have left clues to their lines.
func (tr *pausedTrace) checkPostmortem(t *testing.T, m *postmortem, inferable bool) {
	byLayer, byLine := make(map[string]int64), make(map[int]int64)
	for _, k := range m.Held {
		if byLayer[k.Layer] += k.Bytes; k.Layer == "cuda-tensor" {
			byLine[k.Site.Line] += k.Bytes
		}
	}
	if tensors, cache := byLayer["cuda-tensor"], byLayer["cuda-cache"]; tensors != tr.truth.Live || tensors+cache != tr.truth.Reserved {
		t.Errorf("the post-mortem has %d of tensors and %d of cache, and torch %d allocated of %d", tensors, cache, tr.truth.Live, tr.truth.Reserved)
	}
	const weights = 20 * (1024*1024 + 1024) * 4
	if got := byLine[tr.line(t, "weights")]; got != weights {
		t.Errorf("the weights' line has %d bytes, want %d", got, weights)
	}
	// The last complete step may have left the cause behind, so the one before is the normal one.
	if isNew := tr.truth.Live - tr.truth.Ends[len(tr.truth.Ends)-2][0]; inferable && byLine[0] > max(isNew/10, tr.truth.Live/20) {
		t.Errorf("%d bytes have no line, and %d are new: %+v", byLine[0], isNew, m.Held)
	}
}
