package tracer_test

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
)

// levels holds the pools that CUDA's calls can change, unless they are empty.
type levels map[record.Pool]int64

func (tr *trace) expectLevels(pid int, want levels) {
	tr.t.Helper()
	layers := []layerOrView{record.CUDADriver, record.CUDACache, record.Managed, record.Imported, record.Pinned, record.Mmap, record.Shm}
	got := make(levels)
	for _, interval := range tr.history(pid).Intervals {
		for _, u := range interval.Usage {
			got[u.Pool] = u.Live
		}
	}
	maps.DeleteFunc(got, func(pool record.Pool, live int64) bool {
		return live == 0 || !slices.ContainsFunc(layers, func(layer layerOrView) bool { return isOf(pool, layer) })
	})
	if !maps.Equal(got, want) {
		tr.t.Errorf("the levels are %v, want %v", got, want)
	}
}

func onGPU(device int) record.Pool { return record.Pool{Layer: record.CUDADriver, Device: device} }

func onHost(layer record.Layer) record.Pool {
	return record.Pool{Layer: layer, Device: record.NoDevice}
}

// result calls a function of CUDA's, and returns what it puts in its first argument.
func (p *puppet) result(function string, args ...any) int64 {
	p.t.Helper()
	p.do(append([]any{"cuda", function, "@0"}, args...)...)
	return p.do("peek", 0)
}

func startOnTwoGPUs(t *testing.T) *puppet {
	cmd := exec.CommandContext(t.Context(), puppetPath(t))
	cmd.Env = append(os.Environ(), "STANDIN_GPUS=2")
	return start(t, cmd)
}

func (p *puppet) loadStandIn() {
	p.t.Helper()
	p.do("dlopen", filepath.Join(testenv.StandIn(p.t), "libcudart.so.12"))
}

// testCUDAFamily runs every case in one process, so each must free what it allocates.
func testCUDAFamily(t *testing.T, shared *trace) {
	p := shared.attach(startOnTwoGPUs(t))
	p.loadStandIn()
	shared.drain()
	defer p.exit(0)

	for _, test := range []struct {
		name string
		run  func(*trace, *puppet)
	}{
		{"turnover and failures", testTurnover},
		{"allocators", testAllocators},
		{"pitched", testPitched},
		{"registered", testRegistered},
		{"virtual memory", testVirtualMemory},
		{"imported pages", testImportedPages},
		{"IPC", testIPC},
		{"choice of device", testChoiceOfDevice},
	} {
		t.Run(test.name, func(t *testing.T) {
			tr := shared.in(t)
			test.run(tr, p.within(t))
			tr.expectLevels(p.pid, nil)
		})
	}
}

func testTurnover(tr *trace, p *puppet) {
	const size = 5<<30 + 1000
	for _, api := range []struct{ alloc, free string }{{"cudaMalloc", "cudaFree"}, {"cuMemAlloc_v2", "cuMemFree_v2"}} {
		first := p.do("device_alloc", api.alloc, size-1000)
		second := p.do("thread", "device_alloc", api.alloc, 1000)
		p.fail("device_alloc", api.alloc, 1<<50)
		tr.expect(p.pid, record.CUDADriver, size)
		p.do("thread", "device_free", api.free, first)
		tr.expect(p.pid, record.CUDADriver, 1000)
		p.do("device_free", api.free, second)
	}

	h := tr.history(p.pid)
	if got, want := usage(h, record.CUDADriver), (record.Usage{Allocated: 2 * size, Freed: 2 * size, Peak: size}); got != want {
		tr.t.Errorf("usage is %+v, want %+v", got, want)
	}
	if left := changes(h, record.CUDADriver); left != nil {
		tr.t.Errorf("all is freed, and the changes add up to %+v", left)
	}

	var calls []record.Call
	for _, interval := range h.Intervals {
		calls = record.AddCalls(calls, interval.Calls...)
	}
	for i, c := range calls {
		if calls[i].Time = 0; c.Time <= 0 {
			tr.t.Errorf("%s took %v", c.Function, c.Time)
		}
	}
	// A call of the runtime's counts once, as the driver's beneath it.
	if want := []record.Call{{Function: "cuMemAlloc_v2", Count: 6, Failed: 2}, {Function: "cuMemFree_v2", Count: 4}}; !slices.Equal(calls, want) {
		tr.t.Errorf("the calls are %+v, want %+v", calls, want)
	}
}

func testAllocators(tr *trace, p *puppet) {
	const size = 3*mib + 512
	device, pinned := levels{onGPU(0): size}, levels{onHost(record.Pinned): size}
	managed := levels{onGPU(0): size, {View: record.Managed}: size}
	pool := p.result("cuDeviceGetDefaultMemPool", 0)
	for _, test := range []struct {
		alloc, free string
		third       int64
		want        levels
	}{
		{"cuMemAllocManaged", "cuMemFree_v2", 1, managed},
		{"cudaMallocManaged", "cudaFree", 1, managed},
		{"cuMemAllocAsync", "cuMemFreeAsync", 0, device},
		{"cuMemAllocAsync_ptsz", "cuMemFreeAsync_ptsz", 0, device},
		{"cudaMallocAsync", "cudaFreeAsync", 0, device},
		{"cuMemAllocFromPoolAsync", "cuMemFree_v2", pool, device},
		{"cuMemAllocFromPoolAsync_ptsz", "cuMemFreeAsync", pool, device},
		{"cudaMallocFromPoolAsync", "cudaFree", pool, device},
		{"cuMemHostAlloc", "cuMemFreeHost", 0, pinned},
		{"cuMemAllocHost_v2", "cuMemFreeHost", 0, pinned},
		{"cudaHostAlloc", "cudaFreeHost", 0, pinned},
		{"cudaMallocHost", "cudaFreeHost", 0, pinned},
	} {
		tr.t.Run(test.alloc, func(t *testing.T) {
			tr, p := tr.in(t), p.within(t)
			address := p.result(test.alloc, size, test.third)
			tr.expectLevels(p.pid, test.want)
			p.do("cuda", test.free, address)
			tr.expectLevels(p.pid, nil)
		})
	}
}

func testPitched(tr *trace, p *puppet) {
	const width, height = 1000, 300
	for _, alloc := range []string{"cuMemAllocPitch_v2", "cudaMallocPitch"} {
		address := p.result(alloc, "@1", width, height, 4)
		tr.expectLevels(p.pid, levels{onGPU(0): p.do("peek", 1) * height})
		p.do("cuda", "cudaFree", address)
	}
}

func testRegistered(tr *trace, p *puppet) {
	at := p.mmap(10 * page)
	for _, api := range [][2]string{{"cuMemHostRegister_v2", "cuMemHostUnregister"}, {"cudaHostRegister", "cudaHostUnregister"}} {
		p.do("cuda", api[0], at+page, 3*page, 0)
		p.fail("cuda", api[0], at+2*page, 3*page, 0)
		tr.expectLevels(p.pid, levels{onHost(record.Mmap): 7 * page, onHost(record.Pinned): 3 * page})
		p.do("cuda", api[1], at+page)
		tr.expectLevels(p.pid, levels{onHost(record.Mmap): 10 * page})
	}
	p.do("munmap", at, 10*page)
}

// From cuda.h.
const (
	locationDevice, locationHost = 1, 2
	shareByDescriptor            = 1
	granule                      = 2 * mib
)

// createPages returns the handle of one granule.
func (p *puppet) createPages(location, device int64) int64 {
	p.t.Helper()
	// The first two words of a CUmemAllocationProp.
	p.do("poke", 4, shareByDescriptor<<32|1)
	p.do("poke", 5, device<<32|location)
	return p.result("cuMemCreate", granule, "@4", 0)
}

func testVirtualMemory(tr *trace, p *puppet) {
	at := p.result("cuMemAddressReserve", 100*granule, 0, 0, 0)
	tr.expectLevels(p.pid, nil)
	handles := []int64{p.createPages(locationDevice, 0), p.createPages(locationDevice, 1), p.createPages(locationDevice, 1), p.createPages(locationHost, 0)}
	all := levels{onGPU(0): granule, onGPU(1): 2 * granule, onHost(record.Pinned): granule}
	tr.expectLevels(p.pid, all)

	for i, handle := range handles {
		p.do("cuda", "cuMemMap", at+int64(i)*granule, granule, 0, handle, 0)
		p.do("cuda", "cuMemRelease", handle)
	}
	tr.expectLevels(p.pid, all)

	retained := p.result("cuMemRetainAllocationHandle", at+granule+page)
	p.do("cuda", "cuMemUnmap", at, len(handles)*granule)
	tr.expectLevels(p.pid, levels{onGPU(1): granule})
	p.do("cuda", "cuMemRelease", retained)
	p.do("cuda", "cuMemAddressFree", at, 100*granule)
}

func testImportedPages(tr *trace, p *puppet) {
	// The stand-in takes any descriptor for another process's pages.
	descriptor := p.do("open", os.DevNull, unix.O_RDWR)
	at, handle := p.result("cuMemAddressReserve", granule, 0, 0, 0), p.result("cuMemImportFromShareableHandle", descriptor, shareByDescriptor)
	p.do("cuda", "cuMemMap", at, granule, 0, handle, 0)
	p.do("cuda", "cuMemRelease", handle)
	tr.expectLevels(p.pid, levels{{View: record.Imported}: granule})
	p.do("cuda", "cuMemUnmap", at, granule)
}

func testIPC(tr *trace, p *puppet) {
	exporter := startOnTwoGPUs(tr.t)
	exporter.loadStandIn()
	exporter.do("cuda", "cuIpcGetMemHandle", "@8", exporter.result("cudaMalloc", 3*mib))
	for word := 8; word < 16; word++ {
		p.do("poke", word, exporter.do("peek", word))
	}
	expectImports := func(want int64) {
		var got int64
		for _, c := range changes(tr.history(p.pid), record.Imported) {
			got += c.Blocks
		}
		if got != want {
			tr.t.Errorf("%d imports are open, want %d", got, want)
		}
	}
	for _, api := range [][2]string{{"cuIpcOpenMemHandle_v2", "cuIpcCloseMemHandle"}, {"cudaIpcOpenMemHandle", "cudaIpcCloseMemHandle"}} {
		p.do("ipc_open", api[0])
		tr.expectLevels(p.pid, nil)
		expectImports(1)
		p.do("cuda", api[1], p.do("peek", 0))
		expectImports(0)
	}
}

func testChoiceOfDevice(tr *trace, p *puppet) {
	var blocks []int64
	want := make(levels)
	// The driver says which device the thread has.
	allocate := func(thread ...any) {
		tr.t.Helper()
		size := int64(mib) << len(blocks)
		blocks = append(blocks, p.do(append(thread, "device_alloc", "cuMemAlloc_v2", size)...))
		p.do("poke", 0, 0)
		p.do(append(thread, "cuda", "cuCtxGetDevice", "@0")...)
		want[onGPU(int(p.do("peek", 0)))] += size
		tr.expectLevels(p.pid, want)
	}

	p.do("cuda", "cudaSetDevice", 1)
	allocate()
	allocate("thread")
	p.do("thread", "cuda", "cuCtxSetCurrent", p.result("cuDevicePrimaryCtxRetain", 1))
	allocate("thread")
	p.do("cuda", "cuCtxSetCurrent", p.result("cuDevicePrimaryCtxRetain", 0))
	allocate()
	p.fail("cuda", "cudaSetDevice", 5)
	allocate()
	if len(want) != 2 {
		tr.t.Errorf("the driver has used %v", want)
	}
	for _, block := range blocks {
		p.do("cuda", "cudaFree", block)
	}
}

// A runtime that is linked statically shows only its calls to the driver. It has a device's
// context from a private interface, and sets it before it retains it.
func testStaticRuntime(t *testing.T, shared *trace) {
	tr, p := shared.in(t), startOnTwoGPUs(t)
	defer p.exit(0)
	p.loadStandIn()
	first, second := p.result("cuDevicePrimaryCtxRetain", 0), p.result("cuDevicePrimaryCtxRetain", 1)
	tr.attach(p)

	p.do("cuda", "cuCtxSetCurrent", second)
	p.do("thread", "cuda", "cuCtxSetCurrent", second)
	p.result("cuDevicePrimaryCtxRetain", 1)
	p.do("device_alloc", "cuMemAlloc_v2", mib)
	p.do("thread", "device_alloc", "cuMemAlloc_v2", 2*mib)
	p.do("cuda", "cuCtxSetCurrent", first)
	p.result("cuDevicePrimaryCtxRetain", 0)
	p.do("device_alloc", "cuMemAlloc_v2", 4*mib)
	tr.expectLevels(p.pid, levels{onGPU(0): 4 * mib, onGPU(1): 3 * mib})
}
