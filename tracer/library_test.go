package tracer

import "testing"

func TestInteresting(t *testing.T) {
	for name, want := range map[string]bool{
		"libc10.so":                 true,
		"libc10_cuda.so":            true,
		"libtorch_cpu.so":           true,
		"libcuda.so.570.86.15":      true,
		"libcudart.so.12":           true,
		"libcudart-9335f6a2.so.12":  true,
		"libcudart.so.12 (deleted)": true,
		"libpython3.12.so.1.0":      true,
		"libc.so.6":                 true,
		"libjemalloc.so.2":          true,
		"libm.so.6":                 false,
		"libcudadebugger.so.1":      false,
		"libtorch_python.so":        true,
		"python3":                   false,
		"":                          false,
	} {
		if got := interesting(name); got != want {
			t.Errorf("interesting(%q) = %t", name, got)
		}
	}
}
