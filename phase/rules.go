// Package phase finds the steps and phases of a job in its stacks.
package phase

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/memphase/memphase/record"
)

// The phases of plain PyTorch.
const (
	forward    = "forward"
	backward   = "backward"
	optimizer  = "optimizer"
	data       = "data"
	checkpoint = "checkpoint"
)

type rule struct {
	phase string
	pattern
	// text is the rule as the user gave it.
	text string
}

// optimizerStep wraps the step method of every optimizer.
var optimizerStep = pattern{"torch/optim/optimizer.py", "Optimizer.profile_hook_step.<locals>.wrapper"}

// childStart is the outermost frame of its own that a forked child has.
var childStart = pattern{"multiprocessing/process.py", "BaseProcess._bootstrap"}

// workerLoops belong to libraries, but are all the loop that a worker process has.
var workerLoops = []pattern{
	{"torch/utils/data/_utils/worker.py", "_worker_loop"},
	{"multiprocessing/pool.py", "worker"},
	{"concurrent/futures/process.py", "_process_worker"},
}

var torchRules = []rule{
	{phase: forward, pattern: pattern{"torch/nn/modules/module.py", "Module._wrapped_call_impl"}},
	{phase: forward, pattern: pattern{"torch/nn/modules/module.py", "Module._call_impl"}},
	{phase: backward, pattern: pattern{"torch/_tensor.py", "Tensor.backward"}},
	{phase: backward, pattern: pattern{"torch/autograd/__init__.py", "backward"}},
	{phase: backward, pattern: pattern{"torch/autograd/__init__.py", "grad"}},
	{phase: optimizer, pattern: optimizerStep},
	{phase: optimizer, pattern: pattern{"torch/optim/optimizer.py", "Optimizer.zero_grad"}},
	{phase: data, pattern: pattern{"torch/utils/data/dataloader.py", "DataLoader.__iter__"}},
	{phase: data, pattern: pattern{"torch/utils/data/dataloader.py", "_BaseDataLoaderIter.__next__"}},
	{phase: data, pattern: pattern{"torch/utils/data/_utils/worker.py", "_worker_loop"}},
	{phase: data, pattern: pattern{"torch/utils/data/_utils/pin_memory.py", "_pin_memory_loop"}},
	{phase: checkpoint, pattern: pattern{"torch/serialization.py", "save"}},
	{phase: checkpoint, pattern: pattern{"torch/serialization.py", "load"}},
	{phase: checkpoint, pattern: pattern{"torch/distributed/checkpoint/state_dict_saver.py", "*save"}},
	{phase: checkpoint, pattern: pattern{"torch/distributed/checkpoint/state_dict_loader.py", "load"}},
}

// Rules say which functions are phases, and which is the step. They are safe
// for concurrent use.
type Rules struct {
	phases []rule
	step   *rule
	// roles caches a *role for each *record.Function.
	roles sync.Map
}

// NewRules parses the user's rules: phases as NAME=PATTERN, and the step as a
// PATTERN or empty. A PATTERN is [FILE:]FUNCTION.
func NewRules(phases []string, step string) (*Rules, error) {
	r := &Rules{}
	for _, text := range phases {
		name, glob, ok := strings.Cut(text, "=")
		name = strings.TrimSpace(name)
		if !ok || slices.Contains(strings.Split(name, "/"), "") || strings.ContainsFunc(name, unicode.IsControl) {
			return nil, fmt.Errorf("--phase %q lacks a name: write NAME=[FILE:]FUNCTION, as in rollout=worker.py:generate", text)
		}
		p, err := parsePattern(glob)
		if err != nil {
			return nil, fmt.Errorf("--phase %q: %w: write NAME=[FILE:]FUNCTION, as in rollout=worker.py:generate", text, err)
		}
		r.phases = append(r.phases, rule{name, p, text})
	}
	if step != "" {
		p, err := parsePattern(step)
		if err != nil {
			return nil, fmt.Errorf("--step %q: %w: write [FILE:]FUNCTION, as in train.py:Trainer.step", step, err)
		}
		r.step = &rule{pattern: p, text: step}
	}
	return r, nil
}

// A role is what the rules make of a function.
type role struct {
	// user is the first of the user's phase rules that matches.
	user *rule
	// torchPhase is the phase of plain PyTorch that the function is.
	torchPhase      string
	isStep          bool
	isOptimizerStep bool
	startsChild     bool
	// serves is set for a worker's loop, whose source counts as a package.
	serves bool
	source source
}

func (r *Rules) role(f *record.Function) *role {
	if cached, ok := r.roles.Load(f); ok {
		return cached.(*role) //nolint:forcetypeassert // Nothing else is stored.
	}
	ro := &role{
		isStep:          r.step != nil && r.step.matches(f),
		isOptimizerStep: optimizerStep.matches(f),
		source:          sourceOf(f),
		startsChild:     childStart.matches(f),
		serves:          slices.ContainsFunc(workerLoops, func(p pattern) bool { return p.matches(f) }),
	}
	if ro.serves {
		ro.source = installedPackage
	}
	matches := func(rule rule) bool { return rule.matches(f) }
	if i := slices.IndexFunc(r.phases, matches); i >= 0 {
		ro.user = &r.phases[i]
	}
	if i := slices.IndexFunc(torchRules, matches); i >= 0 {
		ro.torchPhase = torchRules[i].phase
	}
	r.roles.Store(f, ro)
	return ro
}
