package e2e_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/memphase/memphase/internal/testenv"
)

// A frameworkJob leaks in every phase of a real framework at once.
type frameworkJob struct {
	job
	// leaks holds those of each process, under the job's name for it, or under
	// "" if there is only one.
	leaks map[string]plantedLeaks
}

// plantedLeaks holds the phase of each leak, under the comment that ends its line.
type plantedLeaks map[string]string

var trainerLeaks = plantedLeaks{
	"data":       "data",
	"forward":    "train/forward",
	"backward":   "train/backward",
	"optimizer":  "optimizer",
	"eval":       "eval",
	"checkpoint": "checkpoint",
	"log":        "log",
}

func huggingFaceJob(t *testing.T) frameworkJob {
	return frameworkJob{
		torchJob(isolated(t, testenv.Frameworks(t)), "frameworks/hf_trainer.py"),
		map[string]plantedLeaks{"": trainerLeaks},
	}
}

func lightningJob(t *testing.T) frameworkJob {
	return lightningJobWith(t, "lightning.pytorch", 3)
}

func lightningJobWith(t *testing.T, module string, accumulate int) frameworkJob {
	leaks := maps.Clone(trainerLeaks)
	leaks["optimizer"] = "train/optimizer"
	return frameworkJob{
		torchJob(isolated(t, testenv.Frameworks(t)), "frameworks/lightning_fit.py", module, fmt.Sprint(accumulate)),
		map[string]plantedLeaks{"": leaks},
	}
}

func torchrunJob(t *testing.T) frameworkJob {
	torch := testenv.Frameworks(t)
	torchrun := isolated(t, torch, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1",
		"--no-python", torch.Python)
	second := plantedLeaks{
		"data":      "data",
		"forward":   "forward",
		"backward":  "backward",
		"optimizer": "optimizer",
		"eval":      "evaluate",
		"log":       "report",
	}
	first := maps.Clone(second)
	first["checkpoint"] = "save"
	return frameworkJob{
		torchJob(torchrun, "frameworks/ddp.py").with("GLOO_SOCKET_IFNAME=lo"),
		map[string]plantedLeaks{"rank 0": first, "rank 1": second},
	}
}

func rayJob(t *testing.T) frameworkJob {
	return frameworkJob{
		torchJob(isolated(t, testenv.Ray(t)), "frameworks/ray_actors.py"),
		map[string]plantedLeaks{
			"policy":  {"act": "act/forward", "learn": "learn/backward", "save": "save"},
			"judge":   {"score": "score/forward"},
			"sampler": {"generate": "generate", "refresh": "refresh"},
			"critic":  {"estimate": "estimate/forward", "fit": "fit/backward"},
		},
	}
}

func TestHuggingFaceTrainer(t *testing.T) { huggingFaceJob(t).wantLeaks(t, byRun) }

// isolated returns a stand-in for an interpreter, which runs it with some first
// arguments in a network namespace that has only loopback. Ray and torchrun
// listen on every interface.
func isolated(t *testing.T, torch testenv.Torch, args ...string) testenv.Torch {
	t.Helper()
	// The path of t.TempDir is too long for Ray's sockets.
	dir, err := os.MkdirTemp("", "job") //nolint:usetesting // See above.
	check(t, err)
	temporary := "TMPDIR=" + dir
	t.Cleanup(func() {
		killHeirs(t, temporary)
		check(t, os.RemoveAll(dir))
	})

	words := slices.Concat([]string{
		testenv.Program(t, "unshare"), "--net", "sh", "-c", `"$0" link set lo up && exec "$@"`,
		testenv.Program(t, "ip"), torch.Python,
	}, args)
	for i, word := range words {
		words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	wrapper := filepath.Join(dir, "python")
	check(t, os.WriteFile(wrapper, fmt.Appendf(nil, "#!/bin/sh\nexec %s \"$@\"\n", strings.Join(words, " ")), 0o755))

	return testenv.Torch{Python: wrapper, Env: slices.Concat(torch.Env, []string{
		temporary,
		"PYTHONPATH=" + filepath.Join(testenv.Root(t), "test/e2e/testdata"),
		"PYTHONDONTWRITEBYTECODE=1",
	})}
}

// killHeirs ends the processes that have inherited a variable which is one job's
// alone. A test that gives up kills memphase, and the job would go on.
func killHeirs(t *testing.T, variable string) {
	t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		all, err := procfs.AllProcs()
		check(t, err)
		heirs := slices.DeleteFunc(all, func(p procfs.Proc) bool {
			environ, _ := p.Environ() // It may have ended since.
			return !slices.Contains(environ, variable)
		})
		if len(heirs) == 0 {
			return
		}
		for _, p := range heirs {
			_ = syscall.Kill(p.PID, syscall.SIGKILL)
		}
	}
	t.Errorf("processes with %s do not end", variable)
}

// frameworkTruth is what a frameworkJob says of itself.
type frameworkTruth struct {
	// TotalSteps includes those before an attach.
	TotalSteps int `json:"total_steps"`
	// Kept is the bytes of each leak in one process, after all the steps.
	Kept map[string]int64
	PIDs map[string]int
}

// trace runs the job, and checks that each process took the framework's own number of steps.
func (j frameworkJob) trace(t *testing.T, by mode) (*trace, frameworkTruth) {
	t.Helper()
	tr := by(t, j.job)
	var truth frameworkTruth
	check(t, json.Unmarshal([]byte(tr.job.lastLine()), &truth))
	if truth.PIDs == nil {
		truth.PIDs = map[string]int{"": tr.main(t).PID}
	}

	want, least := tr.truth.Steps, tr.truth.Steps
	if tr.job != tr.memphase {
		least-- // The step that an attach lands in counts only if one of its micro-batches is seen to begin.
	}
	for name := range j.leaks {
		i := slices.IndexFunc(tr.Processes, func(p reportedProcess) bool { return p.PID == truth.PIDs[name] })
		if i < 0 {
			t.Fatalf("process %q, pid %d, is not in the report", name, truth.PIDs[name])
		}
		if got := tr.Processes[i].Steps; got < least || got > want {
			t.Errorf("counted %d steps in process %q, want %d", got, name, want)
		}
	}
	return tr, truth
}

// wantLeaks checks that the findings are the planted leaks, once each.
func (j frameworkJob) wantLeaks(t *testing.T, by mode) {
	t.Helper()
	// Periodic leaks and short groups of batches make a rate depend on where it is measured.
	const tolerance = 0.15

	tr, truth := j.trace(t, by)
	rest := slices.Clone(tr.Findings)
	for name, leaks := range j.leaks {
		for comment, phase := range leaks {
			line := j.line(t, comment)
			i := slices.IndexFunc(rest, func(f finding) bool {
				return f.PID == truth.PIDs[name] && f.Layer == "cpu-tensor" && f.Site.File == j.path(t) && f.Site.Line == line
			})
			if i < 0 {
				t.Errorf("process %q: found nothing on line %d, # %s", name, line, comment)
				continue
			}
			f := rest[i]
			rest = slices.Delete(rest, i, i+1)
			if f.Kind != "leak" || f.Severity != "problem" || f.Phase != phase {
				t.Errorf("process %q, # %s: found %s (%s) in %s, want a leak in %s", name, comment, f.Kind, f.Severity, f.Phase, phase)
			}
			if want := float64(truth.Kept[comment]) / float64(truth.TotalSteps); math.Abs(float64(f.BytesPerStep)-want) > tolerance*want {
				t.Errorf("process %q, # %s: found %d bytes a step, and the job says %.0f", name, comment, f.BytesPerStep, want)
			}
		}
	}
	for _, f := range rest {
		t.Errorf("pid %d: %s of %s in %s at %+v was not planted", f.PID, f.Kind, f.Layer, f.Phase, f.Site)
	}
}
