package tracer_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

func TestProbeDriver(t *testing.T) {
	standIn := testenv.StandIn(t)
	for name, opts := range map[string]tracer.Options{"best uprobes": {}, "perf uprobes": {PerfUprobes: true}} {
		t.Run(name, func(t *testing.T) {
			testDriver(t, newTrace(t, opts), standIn)
		})
	}
}

func testDriver(t *testing.T, shared *trace, standIn string) {
	runtime := filepath.Join(standIn, "libcudart.so.12")
	startCUDA := func(t *testing.T) *puppet {
		p := startPuppet(t)
		p.do("dlopen", runtime)
		return p
	}

	for _, api := range []struct{ alloc, free string }{{"cudaMalloc", "cudaFree"}, {"cuMemAlloc_v2", "cuMemFree_v2"}} {
		t.Run(api.alloc, func(t *testing.T) {
			tr := shared.in(t)
			p := tr.attach(startCUDA(t))
			first := p.do("device_alloc", api.alloc, 5<<30)
			second := p.do("thread", "device_alloc", api.alloc, 1000)
			p.fail("device_alloc", api.alloc, 1<<50)
			tr.expect(p.pid, record.CUDADriver, 5<<30+1000)

			p.do("thread", "device_free", api.free, first)
			tr.expect(p.pid, record.CUDADriver, 1000)

			p.do("device_free", api.free, second)
			h := tr.history(p.pid)
			want := record.Usage{Allocated: 5<<30 + 1000, Freed: 5<<30 + 1000, Peak: 5<<30 + 1000}
			if got := usage(h, record.CUDADriver); got != want {
				t.Errorf("usage is %+v, want %+v", got, want)
			}
			if left := changes(h, record.CUDADriver); left != nil {
				t.Errorf("all is freed, and the changes add up to %+v", left)
			}
		})
	}

	t.Run("loaded after the attach", func(t *testing.T) {
		tr := shared.in(t)
		p := tr.attach(startPuppet(t))
		if got := tr.history(p.pid).Process.CoverageOf(record.CUDADriver); got != record.Off {
			t.Errorf("coverage is %s with no library", got)
		}
		p.do("dlopen", runtime)
		// Once it has drained, the tracer has acted on all that went before.
		if got := tr.history(p.pid).Process.CoverageOf(record.CUDADriver); got != record.Exact {
			t.Errorf("coverage is %s with the library", got)
		}
		p.do("device_alloc", "cudaMalloc", 3*mib)
		p.do("thread", "device_alloc", "cuMemAlloc_v2", 4*mib)
		tr.expect(p.pid, record.CUDADriver, 7*mib)
	})

	t.Run("forked child", func(t *testing.T) {
		tr := shared.in(t)
		p := tr.attach(startCUDA(t))
		child := int(p.do("fork"))
		tr.drain()
		p.do("device_alloc", "cudaMalloc", 3*mib)
		p.do("exit", 0)
		p.do("device_alloc", "cudaMalloc", 4*mib)
		tr.expect(child, record.CUDADriver, 3*mib)
		tr.expect(p.pid, record.CUDADriver, 4*mib)
	})

	t.Run("after exec", func(t *testing.T) {
		tr := shared.in(t)
		p := tr.attach(startCUDA(t))
		p.do("device_alloc", "cudaMalloc", 3*mib)
		p.do("exec", puppetPath(t))
		p.do("dlopen", runtime)
		tr.drain()
		p.do("device_alloc", "cudaMalloc", 4*mib)
		tr.expect(p.pid, record.CUDADriver, 4*mib)
	})

	// This comes last, for it closes the tracer.
	t.Run("code is changed only while traced", func(t *testing.T) {
		tr := shared.in(t)
		p, bystander := startCUDA(t), startCUDA(t)
		tr.attach(p).do("device_alloc", "cudaMalloc", mib)
		bystander.do("device_alloc", "cudaMalloc", mib)
		if patchedFiles(t, p.pid, standIn) == nil {
			t.Error("the target's code shows no probe")
		}
		if files := patchedFiles(t, bystander.pid, standIn); files != nil {
			t.Errorf("a process that is not traced has probes in %v", files)
		}

		check(t, tr.close())
		if files := patchedFiles(t, p.pid, standIn); files != nil {
			t.Errorf("probes are left in %v", files)
		}
		p.do("device_free", "cudaFree", p.do("device_alloc", "cudaMalloc", mib))
		p.exit(0)
	})
}

// patchedFiles lists the files in a folder whose code differs in a process's memory.
func patchedFiles(t *testing.T, pid int, folder string) (files []string) {
	folder, err := filepath.EvalSymlinks(folder)
	check(t, err)
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	check(t, err)
	defer memory.Close()

	for _, m := range mappings(t, pid) {
		if !m.Perms.Execute || !strings.HasPrefix(m.Pathname, folder) {
			continue
		}
		file, err := os.ReadFile(m.Pathname)
		check(t, err)
		code := make([]byte, min(int(m.EndAddr-m.StartAddr), len(file[m.Offset:])))
		_, err = memory.ReadAt(code, int64(m.StartAddr))
		check(t, err)
		if !bytes.HasPrefix(file[m.Offset:], code) {
			files = append(files, filepath.Base(m.Pathname))
		}
	}
	return files
}
