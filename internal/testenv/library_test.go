package testenv_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

func TestAllocatorsReplaceMalloc(t *testing.T) {
	const script = `
import ctypes, os
address = lambda name: ctypes.cast(ctypes.CDLL(name).malloc, ctypes.c_void_p).value
assert address(None) == address(os.environ["LD_PRELOAD"]) != address("libc.so.6")
`
	for _, name := range []string{"jemalloc", "tcmalloc", "mimalloc"} {
		t.Run(name, func(t *testing.T) {
			cmd := exec.CommandContext(t.Context(), testenv.Python(t, "3.11"), "-c", script)
			cmd.Env = append(os.Environ(), "LD_PRELOAD="+testenv.Allocator(t, name))
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
		})
	}
}

func TestNVIDIALibrariesLoad(t *testing.T) {
	const script = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).cuMemAlloc_v2; ctypes.CDLL(sys.argv[2]).cudaMalloc"
	libcuda, libcudart := testenv.NVIDIALibraries(t)
	cmd := exec.CommandContext(t.Context(), testenv.Python(t, "3.11"), "-c", script, libcuda, libcudart)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}
