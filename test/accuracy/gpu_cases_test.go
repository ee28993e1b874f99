package accuracy_test

import (
	"fmt"
	"strings"
)

// gpus gives the variables for so many stand-in GPUs, of so many MiB each.
func gpus(count, mib int, more ...string) []string {
	return append([]string{
		fmt.Sprintf("STANDIN_GPUS=%d", count), fmt.Sprintf("STANDIN_MB=%d", mib), "OMP_NUM_THREADS=1",
	}, more...)
}

// cudaOOM is the failure of a tensor's allocation, on a line that ends in "# fails".
func cudaOOM(phase string) Want {
	return Want{Kinds: []string{"oom"}, Layers: []string{"cuda-tensor", "cuda-cache"}, Phase: phase, Line: "fails"}
}

// gpuWant is a finding of one kind in one layer, on a line that ends in "# culprit".
func gpuWant(kind, layer, phase string, ranks ...int) Want {
	return Want{Kinds: []string{kind}, Layers: []string{layer}, Phase: phase, Line: "culprit", Ranks: ranks}
}

// saying returns the Want with words that it must say. Those that start with a minus it must not.
func (w Want) saying(words ...string) Want {
	for _, word := range words {
		if omitted, ok := strings.CutPrefix(word, "-"); ok {
			w.Omits = append(w.Omits, omitted)
		} else {
			w.Says = append(w.Says, word)
		}
	}
	return w
}

// engineOOM is the failure of an engine as it wakes after the first faulty step of its trainer.
var engineOOM = Want{
	Kinds: []string{"oom"}, Layers: []string{"cuda-tensor", "cuda-cache"}, Phase: "wake_up", Line: "fails",
	Says: []string{"is not the cause"}, SaysEarly: []string{"step 2"},
}

var slowGPUs = gpus(2, 4096, "STANDIN_CALL_US=6000", "STANDIN_GIB_US=20000")

var gpuCases = []Case{
	{
		Name: "incident-gradients", Script: "incident_gradients.py", Python: TorchCUDA, Env: gpus(1, 1024),
		Fails: true,
		Wants: []Want{
			engineOOM,
			gpuWant("held-across-phase", "cuda-tensor", "train_policy/backward").saying("zero_grad", "was missing"),
		},
	},
	{
		Name: "incident-collector", Script: "incident_collector.py", Python: TorchCUDA, Env: gpus(1, 4096),
		Attach: true,
		Wants: []Want{
			{
				Kinds: []string{"waiting-for-gc"}, Layers: []string{"cuda-tensor"},
				Phase: "train_policy/forward", Line: "culprit in the trainer", Says: []string{"collector is off", "gc.collect"},
			},
			{
				Kinds: []string{"waiting-for-gc"}, Layers: []string{"cuda-tensor"},
				Phase: "score_reference/forward", Line: "culprit in the actor", Says: []string{"collector is off"},
			},
		},
	},
	{
		Name: "incident-cache", Script: "incident_cache.py", Python: TorchCUDA, Env: gpus(1, 4096),
		Fails: true,
		Wants: []Want{
			engineOOM,
			gpuWant("cached-not-returned", "cuda-cache", "reference_pass").saying("empty_cache would return", "is fragmented"),
		},
	},
	{
		Name: "incident-checkpoint", Script: "incident_checkpoint.py", Python: TorchCUDA, Env: slowGPUs,
		Wants: []Want{gpuWant("costly-release", "cuda-cache", "save_shard", 0, 1).saying("would have fitted", "expandable_segments")},
	},
	{
		Name: "incident-checkpoint-no-room", Script: "incident_checkpoint.py", Python: TorchCUDA, Env: slowGPUs,
		Args:  []string{"--no-room"},
		Notes: []Want{gpuWant("costly-release", "cuda-cache", "save_shard").saying("would not have fitted")},
	},
	{
		Name: "fault-decorator", Script: "fault_decorator.py", Python: TorchCUDA, Env: gpus(1, 4096),
		Attach: true, Fails: true,
		Wants: []Want{cudaOOM("train_step/backward"), gpuWant("waiting-for-gc", "cuda-tensor", "train_step/forward").saying("collector is on")},
	},
	{
		Name: "fault-hooks", Script: "fault_hooks.py", Python: TorchCUDA, Env: gpus(1, 4096),
		Attach: true,
		Wants:  []Want{gpuWant("leak", "cuda-tensor", "train_step/forward")},
	},
	{
		Name: "fault-evaluation", Script: "fault_evaluation.py", Python: TorchCUDA, Env: gpus(1, 4096),
		Attach: true,
		Wants:  []Want{gpuWant("spike", "cuda-tensor", "evaluate").saying("the peak holds")},
	},
	{
		Name: "fault-fragments", Script: "fault_fragments.py", Python: TorchCUDA, Env: gpus(1, 4096),
		Fails: true,
		Wants: []Want{cudaOOM("validate"), gpuWant("fragmented", "cuda-cache", "train_step/forward").saying("expandable_segments", "-empty_cache()")},
	},
	{
		Name: "fault-device-zero", Script: "fault_device_zero.py", Python: TorchCUDA, Env: gpus(3, 1024),
		InSetUp: true, Fails: true,
		Wants: []Want{cudaOOM("train_step/forward"), gpuWant("held-across-phase", "cuda-tensor", "checkpoint", 1, 2).saying("does not train on", "map_location"),
			gpuWant("held-across-phase", "cuda-tensor", "checkpoint", 0).saying("set-up loaded")},
	},
	{
		Name: "fault-pinned", Script: "fault_pinned.py", Python: TorchCUDA, Env: gpus(1, 2048),
		MemoryLimit: 1200 << 20, Fails: true,
		Wants: []Want{{Kinds: []string{"oom"}, Layers: []string{"pinned"}, Phase: "offload"}, gpuWant("spike", "pinned", "offload").saying("power of two")},
	},
	{Name: "healthy-lengths", Script: "healthy_lengths.py", Python: TorchCUDA, Env: gpus(1, 4096), Attach: true},
	{Name: "healthy-evaluation", Script: "healthy_evaluation.py", Python: TorchCUDA, Env: gpus(1, 2048), Attach: true},
	{
		Name: "healthy-recovers", Script: "healthy_recovers.py", Python: TorchCUDA, Env: gpus(1, 2048),
		Notes: []Want{cudaOOM("forward")},
	},
}
