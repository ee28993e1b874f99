package tracer_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

// A perf uprobe takes a tenth of a second to close, and the stand-in gets some
// fifty. So one process has that, and the others a driver of two functions.
func TestProbeDriver(t *testing.T) {
	for name, opts := range map[string]tracer.Options{"best uprobes": {}, "perf uprobes": {PerfUprobes: true}} {
		t.Run(name, func(t *testing.T) {
			shared := newTrace(t, opts)
			testCUDAFamily(t, shared)
			if !opts.PerfUprobes {
				testStaticRuntime(t, shared)
			}
			testDriverLife(t, shared)
		})
	}
}

// smallDriver returns the path of a libcuda that only allocates and frees.
func smallDriver(t *testing.T) string {
	code, err := os.ReadFile(testenv.CompileC(t, "testdata/driver.c", "-Wall", "-Werror", "-shared", "-fPIC"))
	check(t, err)
	path := filepath.Join(t.TempDir(), "libcuda.so.1")
	check(t, os.WriteFile(path, code, 0o600))
	return path
}

func testDriverLife(t *testing.T, shared *trace) {
	const alloc, free = "cuMemAlloc_v2", "cuMemFree_v2"
	driver := smallDriver(t)
	startCUDA := func(t *testing.T) *puppet {
		p := startPuppet(t)
		p.do("dlopen", driver)
		return p
	}

	t.Run("loaded before the attach", func(t *testing.T) {
		tr, p := shared.in(t), startCUDA(t)
		old := p.do("device_alloc", alloc, mib)
		tr.attach(p).do("device_alloc", alloc, 3*mib)
		p.do("device_free", free, old)
		// The thread may have chosen its GPU unseen.
		tr.expectLevels(p.pid, levels{{Layer: record.CUDADriver, Device: record.NoDevice}: 3 * mib})
	})

	t.Run("loaded after the attach", func(t *testing.T) {
		tr := shared.in(t)
		p := tr.attach(startPuppet(t))
		if got := tr.history(p.pid).Process.CoverageOf(record.CUDADriver); got != record.Off {
			t.Errorf("coverage is %s with no library", got)
		}
		p.do("dlopen", driver)
		// Once it has drained, the tracer has acted on all that went before.
		if got := tr.history(p.pid).Process.CoverageOf(record.CUDADriver); got != record.Exact {
			t.Errorf("coverage is %s with the library", got)
		}
		p.do("device_alloc", alloc, 3*mib)
		p.do("thread", "device_alloc", alloc, 4*mib)
		tr.expect(p.pid, record.CUDADriver, 7*mib)
	})

	t.Run("forked child", func(t *testing.T) {
		tr := shared.in(t)
		p := tr.attach(startCUDA(t))
		child := int(p.do("fork"))
		tr.drain()
		p.do("device_alloc", alloc, 3*mib)
		p.do("exit", 0)
		p.do("device_alloc", alloc, 4*mib)
		tr.expect(child, record.CUDADriver, 3*mib)
		tr.expect(p.pid, record.CUDADriver, 4*mib)
	})

	t.Run("after exec", func(t *testing.T) {
		tr := shared.in(t)
		p := tr.attach(startCUDA(t))
		p.do("device_alloc", alloc, 3*mib)
		p.do("exec", puppetPath(t))
		p.do("dlopen", driver)
		tr.drain()
		p.do("device_alloc", alloc, 4*mib)
		tr.expect(p.pid, record.CUDADriver, 4*mib)
	})

	// This comes last, for it closes the tracer.
	t.Run("code is changed only while traced", func(t *testing.T) {
		tr := shared.in(t)
		p, bystander := startCUDA(t), startCUDA(t)
		tr.attach(p).do("device_alloc", alloc, mib)
		bystander.do("device_alloc", alloc, mib)
		if testenv.PatchedFiles(t, p.pid, driver) == nil {
			t.Error("the target's code shows no probe")
		}
		if files := testenv.PatchedFiles(t, bystander.pid, driver); files != nil {
			t.Errorf("a process that is not traced has probes in %v", files)
		}

		check(t, tr.close())
		if files := testenv.PatchedFiles(t, p.pid, driver); files != nil {
			t.Errorf("probes are left in %v", files)
		}
		p.do("device_free", free, p.do("device_alloc", alloc, mib))
		p.exit(0)
	})
}
