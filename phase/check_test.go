package phase_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

func TestCheckRules(t *testing.T) {
	got := phase.CheckRules(rules(t, "", "store=save", "never=missing"), &twoCalls(5, record.ByCall).History)
	want := &phase.RuleCheck{
		Process:   got.Process,
		Source:    "the loop at train.py:10",
		Notes:     []string{"--phase never=missing matched no function"},
		Matched:   []phase.Match{{Origin: "your rules", Rules: []string{"phase store = save"}}},
		Suggested: []string{"step = train.py:load", "phase load = train.py:load"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

// Some frameworks' updates are functions of other packages, which any script may call.
func TestCheckNamesOnlyFrameworksThatRun(t *testing.T) {
	const (
		optimizer  = "/env/torch/optim/optimizer.py:Optimizer.profile_hook_step.<locals>.wrapper"
		accelerate = "/env/accelerate/optimizer.py:AcceleratedOptimizer.step "
		deepspeed  = "/env/deepspeed/runtime/engine.py:DeepSpeedEngine._take_model_step "
	)
	for calls, want := range map[string][]string{
		optimizer:              {"the rules for PyTorch"},
		accelerate + optimizer: {"the rules for Accelerate", "the rules for PyTorch"},
		deepspeed + optimizer:  {"the rules for DeepSpeed", "the rules for PyTorch"},
		"/env/nemo_rl/models/policy/worker.py:train " + optimizer: {"the rules for NeMo-RL", "the rules for PyTorch"},
	} {
		job := jobtest.New()
		job.Loop(5, func(int) { job.Call(calls, 1, 1) })
		var got []string
		for _, match := range phase.CheckRules(rules(t, ""), &job.History).Matched {
			got = append(got, match.Origin)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s:\n%s", calls, diff)
		}
	}
}
