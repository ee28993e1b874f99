//go:build long

package e2e_test

import "testing"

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
