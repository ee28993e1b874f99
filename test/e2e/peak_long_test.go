//go:build long

package e2e_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

// tolerance is how far an estimate may be from a real run.
const tolerance = 0.1

// transformer runs a model of Transformers' on the stand-in. The library is pure Python, and comes from the environment for the CPU.
func transformer(t *testing.T, args ...string) job {
	libraries, err := filepath.Glob(filepath.Join(filepath.Dir(testenv.TorchCPU(t).Python), "../lib/python3.??/site-packages"))
	if err != nil || libraries == nil {
		t.Fatalf("found no site-packages: %v", err)
	}
	return languageModel(testenv.TorchCUDA(t), append([]string{"--libraries", libraries[0]}, args...)...)
}

// changed runs a job by itself with more arguments, and reports whether it fits.
func changed(t *testing.T, j job, args ...string) (truth modelTruth, fits bool) {
	t.Helper()
	steps := "3"
	if slices.Contains(j.args, "--vary") {
		steps = "60"
	}
	j.args = slices.Concat(j.args, args, []string{"--steps", steps})
	p := j.start(t, "")
	if p.wait() != 0 {
		wantText(t, &p.stderr, "OutOfMemoryError")
		return truth, false
	}
	check(t, json.Unmarshal([]byte(p.lastLine()), &truth))
	return truth, true
}

func (p peak) estimate(t *testing.T, change string) estimate {
	t.Helper()
	i := slices.IndexFunc(p.Estimates, func(e estimate) bool { return e.Change == change })
	if i < 0 {
		t.Fatalf("no estimate for %s among %+v", change, p.Estimates)
	}
	return p.Estimates[i]
}

// changeArgs make each change to language_model.py, but for those of the batch.
var changeArgs = map[string][]string{
	"none": nil, "activation-checkpointing": {"--checkpointing"}, "8-bit-optimizer": {"--optimizer", "8-bit"},
	"sharded-optimizer": {"--optimizer", "sharded"}, "gradients-freed-early": {"--no-keep-gradients"},
}

func TestEstimatesAgainstChangedJobs(t *testing.T) {
	if testenv.RealGPU() {
		t.Skip("it would fill the GPU")
	}
	all := []string{"none", "activation-checkpointing", "8-bit-optimizer", "sharded-optimizer"}
	for _, c := range []struct {
		args    string
		batch   int
		changes []string
	}{
		{"--model llama", 8, all},
		{"--model llama", 1, all},
		{"--model llama --autocast", 8, all[:2]},
		{"--model llama --keep-gradients --keep-output", 8, []string{"none", "activation-checkpointing", "gradients-freed-early"}},
		{"--model llama --micro-batches 2", 8, all[:2]},
		{"--model llama --checkpointing", 8, all[:1]},
		{"--model gpt2 --optimizer fused", 8, all[:3]},
		{"--model gpt2 --length 1024", 2, all[:2]},
		{"--model llama --vary --steps 30", 8, all[:1]},
		{"--wrap fsdp", 8, all[:2]},
		{"--wrap compile", 8, all[:1]},
	} {
		t.Run(fmt.Sprint(c.args, " --batch ", c.batch), func(t *testing.T) {
			shareGPUs(t)
			batch := func(times float64) []string { return []string{"--batch", fmt.Sprint(int(times * float64(c.batch)))} }
			j := transformer(t, append(strings.Fields(c.args), batch(1)...)...)
			tr := attachToModel(t, j)
			// FSDP gathers more parameters than a rank keeps.
			if got := tr.peak.Roles.of("parameter"); !strings.Contains(c.args, "fsdp") || got < tr.model.Parameters {
				wantWithin(t, "parameters", got, tr.model.Parameters, rounding)
			}
			wantWithin(t, "optimizer state", tr.peak.Roles.of("optimizer-state"), tr.model.State, rounding)

			j = j.with("STEP_SECONDS=0")
			twice, _ := changed(t, j, batch(2)...)
			wantWithin(t, "twice the batch", tr.peak.estimate(t, "double-batch").Bytes, twice.Peak, tolerance)
			for _, change := range c.changes {
				e, args := tr.peak.estimate(t, change), changeArgs[change]
				if args != nil {
					truth, _ := changed(t, j, args...)
					wantWithin(t, change, e.Bytes, truth.Peak, tolerance)
				}
				t.Logf("%s: the largest batch is %.2f to %.2f times this one", change, e.LargestBatch, e.Unfragmented)
				if _, fits := changed(t, j, slices.Concat(args, batch(e.LargestBatch))...); !fits {
					t.Errorf("%s: the largest batch does not fit", change)
				}
				// Reports give the second figure only if it is further from the first than half the tolerance.
				shown, allocator := e.LargestBatch, j
				if e.LargestBatch < (1-tolerance/2)*e.Unfragmented {
					shown, allocator = e.Unfragmented, j.with("PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True")
					if _, fits := changed(t, allocator, slices.Concat(args, batch(shown))...); !fits {
						t.Errorf("%s: the largest batch with expandable segments does not fit", change)
					}
				}
				if _, fits := changed(t, allocator, slices.Concat(args, batch(shown/(1-tolerance)+1/float64(c.batch)))...); fits {
					t.Errorf("%s: a batch that is larger by more than the tolerance fits too", change)
				}
			}
		})
	}
}

func TestPostmortemRanksChanges(t *testing.T) {
	if testenv.RealGPU() {
		t.Skip("it needs a small GPU")
	}
	testenv.NeedRoot(t)
	shareGPUs(t)
	t.Setenv("STANDIN_MB", "1500")
	j := transformer(t, "--model", "llama")
	p := start(t, command(t, j.Env, append([]string{"run", "-o", "job.db", "--"}, j.argv(t)...)...)).wantStatus(1)
	wantText(t, &p.stderr, "activation checkpointing", "enough for this request")
	problems := readReport(t, filepath.Join(p.cmd.Dir, "job.db")).problems()
	if len(problems) != 1 || len(problems[0].Postmortem.Savings) < 2 {
		t.Fatalf("want one failure with savings, got %+v", problems)
	}
	args := maps.Clone(changeArgs)
	args["half-batch"] = []string{"--batch", "4"}
	var before int64
	for _, s := range problems[0].Postmortem.Savings {
		truth, fits := changed(t, j, args[s.Change]...)
		t.Logf("%s frees %d MiB, and the job then peaks at %d MiB", s.Change, s.Bytes>>20, truth.Peak>>20)
		if fits != s.MakesRoom || fits && truth.Peak < before {
			t.Errorf("the job fits: %v, with a peak of %d, against %d for the change before %+v", fits, truth.Peak, before, s)
		}
		before = truth.Peak
	}
}

// The failure comes early in a long batch's forward pass, so what is missing by then says little.
func TestPostmortemOfLongBatch(t *testing.T) {
	if testenv.RealGPU() {
		t.Skip("it needs a small GPU")
	}
	testenv.NeedRoot(t)
	shareGPUs(t)
	t.Setenv("STANDIN_MB", "2300")
	j := transformer(t, "--model", "llama")
	failing := transformer(t, "--model", "llama", "--longer-at-step", "8")
	p := start(t, command(t, j.Env, append([]string{"run", "-o", "job.db", "--"}, failing.argv(t)...)...)).wantStatus(1)
	wantText(t, &p.stderr, "the whole of the step that failed")
	m := readReport(t, filepath.Join(p.cmd.Dir, "job.db")).problems()[0].Postmortem
	var held int64
	for _, r := range m.Roles {
		held += r.Bytes
	}
	wantText(t, &memphase(t, "report", "--fail-on-peak", fmt.Sprint(held+m.Wanted-1), filepath.Join(p.cmd.Dir, "job.db")).wantStatus(3).stderr, "ran out of memory")

	j.args = append(j.args, "--length", "1024")
	args := maps.Clone(changeArgs)
	args["half-batch"] = []string{"--batch", "4"}
	for _, s := range m.Savings {
		if _, fits := changed(t, j, args[s.Change]...); fits != s.MakesRoom {
			t.Errorf("the job fits: %v, against %+v", fits, s)
		}
	}
	if len(m.Estimates) < 3 {
		t.Fatalf("the estimates are %+v", m.Estimates)
	}
	shareGPUs(t)
	t.Setenv("STANDIN_MB", "8192")
	for _, e := range m.Estimates {
		truth, _ := changed(t, j, args[e.Change]...)
		wantWithin(t, e.Change, e.Bytes, truth.Peak, tolerance)
	}
}

// The job's peak comes while its tensors have no probes.
func TestPeakByRoleInPause(t *testing.T) {
	testenv.NeedRoot(t)
	shareGPUs(t)
	j := languageModel(testenv.TorchCUDA(t), "--steps", "100000", "--longer-at-input").with("STEP_SECONDS=0")
	job, recording := j.start(t, "3"), filepath.Join(t.TempDir(), "job.db")
	job.awaitOutput("paused")
	tracer := attach(t, job, recording, "--credit", "0s", "--max-overhead", noSecondWindow)
	job.resume()
	tracer.await("it had searched the job, and paused", func() bool {
		return slices.ContainsFunc(readReport(t, recording).Processes, func(p reportedProcess) bool { return p.Holders != nil && p.Overhead.GapSteps > 20 })
	})
	job.resume()
	var truth modelTruth
	p := conclude(t, job, tracer, recording).main(t).Peaks[0]
	check(t, json.Unmarshal([]byte(job.lastLine()), &truth))
	if p.Bytes != truth.Peak || p.Roles.of() != p.Bytes {
		t.Errorf("the peak is %+v, and PyTorch says %d", p, truth.Peak)
	}
	wantWithin(t, "parameters", p.Roles.of("parameter"), truth.Parameters, rounding)
	wantWithin(t, "optimizer state", p.Roles.of("optimizer-state"), truth.State, rounding)
	if got := p.Roles.of("activation"); got < truth.Saved*3/4 || got > truth.Peak-truth.Parameters-truth.State {
		t.Errorf("the roles are %+v, and autograd saves %d", p.Roles, truth.Saved)
	}
	longer, _ := changed(t, languageModel(testenv.TorchCUDA(t)), "--length", "1024", "--checkpointing")
	wantWithin(t, "checkpointing", p.estimate(t, "activation-checkpointing").Bytes, longer.Peak, tolerance)
}

func TestPausedPeakIsNotInExit(t *testing.T) {
	tr := byRun(t, torchJob(testenv.TorchCPU(t), "lingers.py"), "--credit", "0s", "--max-overhead", "1%")
	p := tr.main(t)
	if len(p.Peaks) != 1 || p.Overhead.Gaps == nil {
		t.Fatalf("the peaks are %+v, and the overhead is %+v", p.Peaks, p.Overhead)
	}
	if peak := p.Peaks[0]; peak.Phase == "exit" || peak.Bytes < tr.truth.Live*9/10 {
		t.Errorf("the peak is %+v, and the job says %+v", peak, tr.truth)
	}
}

func TestCUDALinesOfSummedLosses(t *testing.T) {
	testLinesOfActivations(t, "backward() on each", "summed")
}
