package testenv

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// pythons names the environment that brings each version of Python.
var pythons = map[string]string{
	"3.9":   "python39",
	"3.10":  "python310",
	"3.11":  "python311",
	"3.12":  "torch-cpu",
	"3.13":  "torch-cuda",
	"3.14":  "python314",
	"3.14t": "python314t",
	"3.15":  "python315",
}

// ShortPythonVersions has one for each way in which the kernel walks frames.
var ShortPythonVersions = []string{"3.10", "3.14"}

// PythonVersions lists those whose stacks can be read, or under -short a few. The oldest and the newest need the long tag.
func PythonVersions() []string {
	if testing.Short() {
		return ShortPythonVersions
	}
	return AllPythonVersions()
}

// AllPythonVersions is PythonVersions, whether or not -short is set.
func AllPythonVersions() []string {
	versions := []string{"3.10", "3.11", "3.12", "3.13", "3.14"}
	if long {
		return append(versions, "3.9", "3.15")
	}
	return versions
}

// Python returns the path of a CPython interpreter: "3.9" to "3.15", or the
// free-threaded "3.14t". Only its standard library can be relied on.
func Python(t testing.TB, version string) string {
	t.Helper()
	part, ok := pythons[version]
	if !ok {
		t.Fatalf("no environment provides Python %s", version)
	}
	return provisioned(t, part, part+"/bin/python"+version)
}

// Torch is a way to run PyTorch.
type Torch struct {
	// Python is the path of an interpreter that can import torch.
	Python string
	// Env holds the variables to add to its environment, as NAME=value.
	Env []string
}

// TorchCPU returns a CPU build of PyTorch, with NumPy and Transformers.
func TorchCPU(t testing.TB) Torch {
	t.Helper()
	return Torch{Python: provisioned(t, "torch-cpu", "torch-cpu/bin/python")}
}

// OtherTorchReleases lists the releases for [OtherTorchCPU], which need the long tag.
func OtherTorchReleases() []string {
	if long {
		return []string{"2.1", "2.3", "2.4", "2.14"}
	}
	return nil
}

// OtherTorchCPU returns a CPU build of another release of PyTorch, with NumPy.
func OtherTorchCPU(t testing.TB, release string) Torch {
	t.Helper()
	part := "torch-" + release
	return Torch{Python: provisioned(t, part, part+"/bin/python")}
}

// TorchCUDA returns a CUDA build of PyTorch that runs on the stand-in.
//
// If [RealGPU] is true it returns the machine's own instead: MEMPHASE_PYTHON,
// or else python3. The test then fails unless that sees a GPU.
func TorchCUDA(t testing.TB) Torch {
	t.Helper()
	if RealGPU() {
		python, err := exec.LookPath(cmp.Or(os.Getenv("MEMPHASE_PYTHON"), "python3"))
		if err != nil {
			t.Fatal(err)
		}
		needGPU(t, python)
		return Torch{Python: python}
	}

	return onStandIn(t, "torch-cuda")
}

// OlderTorchCUDA returns a CUDA build of PyTorch 2.5, on the stand-in.
func OlderTorchCUDA(t testing.TB) Torch {
	t.Helper()
	return onStandIn(t, "torch-cuda-2.5")
}

func onStandIn(t testing.TB, part string) Torch {
	t.Helper()
	python := provisioned(t, part, part+"/bin/python")
	dir := StandIn(t)
	return Torch{Python: python, Env: []string{
		// PyTorch's DT_RPATH beats the search path, which only serves dlopen.
		"LD_PRELOAD=" + filepath.Join(dir, "libcudart.so.12") + ":" + filepath.Join(dir, "libcublas-standin.so"),
		"LD_LIBRARY_PATH=" + dir,
	}}
}

// RealGPU reports whether MEMPHASE_REAL_GPU=1 asks for real hardware.
func RealGPU() bool {
	return os.Getenv("MEMPHASE_REAL_GPU") == "1"
}

// seesGPU holds the interpreters that have passed needGPU, which takes seconds.
var seesGPU sync.Map

func needGPU(t testing.TB, python string) {
	t.Helper()
	if _, ok := seesGPU.Load(python); ok {
		return
	}
	cmd := exec.CommandContext(t.Context(), python, "-c", "import torch; torch.cuda.init()")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("MEMPHASE_REAL_GPU is set, but torch sees no GPU in %s: %v\n%s", python, err, out)
	}
	seesGPU.Store(python, true)
}
