//go:build long

package standin_test

import (
	"bytes"
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

func TestPyTorch(t *testing.T) {
	if testenv.RealGPU() {
		t.Skip("the stand-in is not in use")
	}
	torch := testenv.TorchCUDA(t)

	for _, test := range []struct{ name, env, workloads string }{
		{
			"default allocator",
			"STANDIN_MB=1024",
			"accounting out_of_memory pinned loader training transformer mixed_precision convolution streams",
		},
		{
			"expandable segments",
			"STANDIN_MB=1024 PYTORCH_ALLOC_CONF=expandable_segments:True,pinned_use_cuda_host_register:True",
			"accounting out_of_memory pinned training",
		},
		{
			"stream-ordered allocator",
			"STANDIN_MB=1024 PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync",
			"accounting out_of_memory pinned training",
		},
		{
			"two devices and real copies",
			"STANDIN_GPUS=2 STANDIN_COPY=4096",
			"two_devices copies data_parallel",
		},
		{
			"renumbered devices",
			"STANDIN_GPUS=3 CUDA_VISIBLE_DEVICES=2,0",
			"renumbered two_devices",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			args := append([]string{"testdata/workloads.py"}, strings.Fields(test.workloads)...)
			cmd := exec.CommandContext(t.Context(), torch.Python, args...)
			cmd.Env = slices.Concat(os.Environ(), torch.Env, strings.Fields(test.env))
			run(t, cmd)
		})
	}
}

func TestPyTorchSendsTensor(t *testing.T) {
	if testenv.RealGPU() {
		t.Skip("the stand-in is not in use")
	}
	torch := testenv.TorchCUDA(t)

	for _, allocator := range []string{"expandable_segments:False", "expandable_segments:True"} {
		t.Run(allocator, func(t *testing.T) {
			cmd := exec.CommandContext(t.Context(), torch.Python, "testdata/workloads.py", "sent_tensor")
			cmd.Env = slices.Concat(os.Environ(), torch.Env, testenv.SharedGPUs(t),
				[]string{"STANDIN_CONTEXT_MB=100", "PYTORCH_ALLOC_CONF=" + allocator})
			run(t, cmd)
		})
	}
}

func TestCalls(t *testing.T) {
	if testenv.RealGPU() {
		t.Skip("the stand-in is not in use")
	}
	for _, name := range []string{
		"competition", "race", "forked_child", "context", "visible_devices", "pitched", "pools", "handles", "ipc",
		"latency",
	} {
		t.Run(name, func(t *testing.T) {
			cmd := exec.CommandContext(t.Context(), testenv.Python(t, "3.11"), "testdata/calls.py", name)
			cmd.Env = slices.Concat(os.Environ(), testenv.SharedGPUs(t), []string{"STANDIN_MB=1000", "STANDIN_GPUS=3"})
			run(t, cmd)
		})
	}
}

func TestRuntimeLoadsAlone(t *testing.T) {
	runtime := filepath.Join(testenv.StandIn(t), "libcudart.so.12")
	run(t, exec.CommandContext(t.Context(), testenv.Python(t, "3.11"), "testdata/runtime_alone.py", runtime))
}

// Probes on the driver only see the runtime's allocations if it really calls there.
func TestRuntimeImportsDriver(t *testing.T) {
	runtime, err := elf.Open(filepath.Join(testenv.StandIn(t), "libcudart.so.12"))
	if err != nil {
		t.Fatal(err)
	}
	defer runtime.Close()

	imports, err := runtime.ImportedSymbols()
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"cuMemAlloc_v2", "cuMemFree_v2"} {
		if !slices.ContainsFunc(imports, func(s elf.ImportedSymbol) bool { return s.Name == name }) {
			t.Errorf("%s is not imported", name)
		}
	}
}

// run also fails on a call to an unsupported function, which the caller may have shrugged off.
func run(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil || bytes.Contains(out, []byte("standin:")) {
		t.Fatalf("%v: %v\n%s", cmd, cmd.ProcessState, out)
	}
}
