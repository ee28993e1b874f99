package tracer_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

// libraryNamed compiles a library, under a name that the tracer looks into.
func libraryNamed(t *testing.T, name, source string, flags ...string) string {
	code, err := os.ReadFile(testenv.CompileC(t, source, append([]string{"-Wall", "-Werror", "-shared", "-fPIC"}, flags...)...))
	check(t, err)
	library := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(library, code, 0o600))
	return library
}

func TestProbeAgreesWithModel(t *testing.T) {
	tr, p := newTrace(t, tracer.Options{}), startPuppet(t)
	for _, library := range []string{hogLibrary(t), libraryNamed(t, "libcuda.so.1", "testdata/driver.c"), libraryNamed(t, "libmodel.so", "testdata/model.c", "-pthread")} {
		p.do("dlopen", library)
	}
	tr.attach(p)
	seeds, turns := 12, 2000
	if testing.Short() {
		seeds, turns = 2, 200
	}
	for seed := 0; seed < seeds && !t.Failed(); seed++ {
		p.do("call", "churn", seed, turns)
		for kind, layer := range []record.Layer{record.Mmap, record.CPUTensor, record.CUDADriver} {
			tr.expect(p.pid, layer, p.do("call", "live", kind))
		}
	}
}
