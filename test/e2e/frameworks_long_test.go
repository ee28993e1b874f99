//go:build long

package e2e_test

import (
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

func TestAttachToHuggingFaceTrainer(t *testing.T) { huggingFaceJob(t).wantLeaks(t, byAttach) }
func TestAttachToLightning(t *testing.T)          { lightningJob(t).wantLeaks(t, byAttach) }
func TestAttachToTorchrun(t *testing.T)           { torchrunJob(t).wantLeaks(t, byAttach) }
func TestAttachToRayActors(t *testing.T)          { rayJob(t).wantLeaks(t, byAttach) }

// With no accumulation, every forward pass is inside the optimizer's step.
func TestLightningUnderItsOlderName(t *testing.T) {
	lightningJobWith(t, "pytorch_lightning", 1).wantLeaks(t, byRun)
}

func TestHealthyFrameworks(t *testing.T) {
	for name, prepare := range map[string]func(*testing.T) frameworkJob{
		"huggingface": huggingFaceJob,
		"lightning":   lightningJob,
		"torchrun":    torchrunJob,
		"ray":         rayJob,
	} {
		t.Run(name, func(t *testing.T) {
			eachMode(t, func(t *testing.T, by mode) {
				j := prepare(t)
				j.job = j.with("LEAKS=0")
				tr, _ := j.trace(t, by)
				tr.wantClean(t)
			})
		})
	}
}

func TestTorchrun(t *testing.T)  { torchrunJob(t).wantLeaks(t, byRun) }
func TestLightning(t *testing.T) { lightningJob(t).wantLeaks(t, byRun) }
func TestRayActors(t *testing.T) { rayJob(t).wantLeaks(t, byRun) }

// With PEFT, the reference is the policy itself, with its adapter off.
func TestTRL(t *testing.T) {
	for _, reference := range []string{"copy", "peft"} {
		t.Run(reference, func(t *testing.T) {
			frameworkJob{
				torchJob(isolated(t, testenv.TRL(t)), "frameworks/trl_dpo.py", reference),
				map[string]plantedLeaks{"": {"policy": "train/forward", "reference": "train/forward/ref_logprob"}},
			}.wantLeaks(t, byRun)
		})
	}
}

// With an empty cache the compiler runs, whose processes grow and must get no finding.
func TestCompiledAndCheckpointed(t *testing.T) {
	frameworkJob{
		torchJob(isolated(t, testenv.Frameworks(t)), "frameworks/compiled.py").with("TORCHINDUCTOR_CACHE_DIR=" + t.TempDir()),
		map[string]plantedLeaks{"": {"compiled": "forward", "recompute": "backward/recompute"}},
	}.wantLeaks(t, byRun)
}
