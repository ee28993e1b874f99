package rules_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/memphase/memphase/phase/internal/rules"
	"github.com/memphase/memphase/record"
)

// builtins panics if a file does not parse.
func builtins() []*rules.Set {
	return append([]*rules.Set{rules.Base()}, rules.Frameworks()...)
}

func TestBuiltinsAreNamed(t *testing.T) {
	seen := make(map[string]bool)
	for _, set := range builtins() {
		if set.Name == "" || strings.HasSuffix(set.Name, ".rules") || seen[set.Name] {
			t.Errorf("%q needs a framework line with a name of its own", set.Name)
		}
		seen[set.Name] = true
	}
}

// With one vocabulary, a report reads the same whatever the framework.
func TestBuiltinVocabulary(t *testing.T) {
	vocabulary := strings.Fields("rollout logprob ref_logprob train forward backward optimizer sync offload checkpoint eval data log " +
		"generate reward recompute compile compile_worker wait")
	for _, set := range builtins() {
		for _, rule := range set.Rules {
			if rule.Kind == rules.Phase && !slices.Contains(vocabulary, rule.Phase) {
				t.Errorf("%s, line %d: %q is not one of %v", set.Name, rule.Line, rule.Phase, vocabulary)
			}
		}
	}
}

// All built-in rules are active in every job, so none may match the job's own
// code, even if that lies in a clone of the framework.
func TestBuiltinsLeaveOwnCodeAlone(t *testing.T) {
	folders := strings.Fields(`/app /app/trainer /app/utils /app/models/policy /app/workers /app/actors
		/src/verl/examples /src/trl/examples /src/megatron /src/deepspeed /src/vllm/examples /src/torchtitan/scripts`)
	files := strings.Fields("train.py trainer.py training.py engine.py worker.py policy.py optimizer.py checkpoint.py utils.py")
	for _, set := range builtins() {
		for _, rule := range set.Rules {
			if rule.File == "" {
				t.Errorf("%s, line %d: %v names no file", set.Name, rule.Line, rule)
				continue
			}
			anyFunction := rules.Pattern{File: rule.File, Function: "*"}
			for _, folder := range folders {
				for _, file := range files {
					if f := (record.Function{File: folder + "/" + file, Name: "f"}); anyFunction.Matches(&f) {
						t.Errorf("%s, line %d: %v reaches into %s", set.Name, rule.Line, rule, f.File)
					}
				}
			}
		}
	}
}
