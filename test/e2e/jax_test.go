package e2e_test

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

func jitted(t *testing.T, mode, steps string) job {
	return torchJob(testenv.JAX(t), "jitted.py", mode, steps).with("STEP_SECONDS=0.03")
}

func TestJAXKeepsArrays(t *testing.T) {
	eachModeIfLong(t, func(t *testing.T, trace mode) {
		j := jitted(t, "keep", "150")
		tr := trace(t, j)
		// After an attach, nothing is compiled that could give the call a name.
		phase := "loop"
		if tr.job == tr.memphase {
			phase = "train_step"
			tr.main(t).wantPhases(t, "train_step/compile")
		}
		f := tr.wantLeak(t, j, "heap", phase, "trains")
		if !strings.HasPrefix(f.Holder, `history[*]["features"]`) {
			t.Errorf("the holder is %s", f.Holder)
		}
		tr.main(t).wantPhases(t, "get_batch", "wait")
		tr.wantAllSteps(t)
	})
}

func TestJAXSeldomWaits(t *testing.T) {
	eachModeIfLong(t, func(t *testing.T, trace mode) {
		tr := trace(t, torchJob(testenv.JAX(t), "dispatches.py", "300", "256"))
		tr.wantClean(t)
		tr.wantAllSteps(t)
	})
}

func TestJAXHolders(t *testing.T) {
	testenv.NeedRoot(t)
	job := torchJob(testenv.JAX(t), "arrays.py").start(t, "")
	job.awaitOutput("paused")
	var asked struct{ Holders inventory }
	check(t, json.Unmarshal([]byte(memphase(t, "holders", "--duration", "0", "--format", "json", job.pid()).wantStatus(0).stdout.String()), &asked))
	got := make(map[string]int64)
	for _, item := range asked.Holders.Items {
		if item.Bytes >= 1<<20 {
			got[item.Holder] = item.Bytes
		}
	}
	if want := map[string]int64{"computed": 3 << 20, "copied": 5 << 20, "heir": 7 << 20, "sharded": 8 << 20}; !maps.Equal(got, want) {
		t.Errorf("the holders are %v, want %v", got, want)
	}
}

func TestXLAPool(t *testing.T) {
	for name, flag := range map[string]string{"with symbols": "-O0", "stripped": "-s"} {
		t.Run(name, func(t *testing.T) {
			code, err := os.ReadFile(testenv.CompileC(t, "testdata/xla_plugin.cc", "-shared", "-fPIC", "-fvisibility=hidden", flag))
			check(t, err)
			plugin := filepath.Join(t.TempDir(), "xla_cuda_plugin.so")
			check(t, os.WriteFile(plugin, code, 0o755))
			setenv(t, testenv.SharedGPUs(t)...)
			tr := byRun(t, plainJob(t, "preallocates.py", plugin))

			gpu := only(t, tr.main(t).Ledgers, "gpu")
			if gpu.Figures["xla_pool_bytes"] != tr.truth.Reserved || gpu.line("cuda-driver").Bytes != tr.truth.Driver {
				t.Errorf("the ledger is %+v, and the job says %+v", gpu, tr.truth)
			}
			wantText(t, &tr.memphase.stderr, "PARTLY SEEN", "a pool that XLA takes")
			if strings.Contains(tr.memphase.stderr.String(), "NO LEAK FOUND") {
				t.Error("the verdict is clean")
			}
			wantText(t, &memphase(t, "report", tr.recording).wantStatus(0).stdout, "768 MiB of it is XLA's pool")
		})
	}
}
