package books

import (
	"maps"
	"testing"

	"github.com/memphase/memphase/record"
)

const (
	gpu    = 1
	handle = 77
	// granule is the size of the blocks in these tests.
	granule = 2 << 20
)

func granules(first, count uint64) Range { return Range{first * granule, count * granule} }

func onGPU(layer record.Layer, stack *record.Stack) record.Origin {
	return record.Origin{Pool: record.Pool{Layer: layer, Device: gpu}, Stack: stack}
}

// mapPages creates pages and maps them, and keeps their handle.
func mapPages(a *Account, r Range, handle uint64, stack *record.Stack) {
	a.CreateHandle(DeviceMemory, handle, r.Size, gpu, stack)
	a.MapHandle(r, handle)
}

func expectOnGPU(t *testing.T, a *Account, want int64) {
	t.Helper()
	got, ok := a.OnDevice()
	maps.DeleteFunc(got, func(device int, bytes int64) bool { return device != gpu && bytes == 0 })
	if !ok || got[gpu] != want || len(got) > 1 {
		t.Errorf("the GPUs hold %v (known: %t), want %d on GPU %d", got, ok, want, gpu)
	}
}

func TestDevice(t *testing.T) {
	at := granules(10, 1)
	ofA, ofB, old := onGPU(record.CUDADriver, stackA), onGPU(record.CUDADriver, stackB), origin(record.CUDADriver, nil)
	// Each case starts with one allocation by stack A.
	for _, test := range []struct {
		name  string
		calls func(*Account)
		want  balance
	}{
		{"free", func(a *Account) { a.Free(at.Start, record.CUDADriver, false) }, nil},
		{"free from before the attach", func(a *Account) { a.Free(at.end(), record.CUDADriver, false) },
			balance{ofA: {granule, 1}, old: {0, -1}}},
		{"free of pinned memory from before the attach", func(a *Account) { a.Free(at.end(), record.Pinned, false) },
			balance{ofA: {granule, 1}, origin(record.Pinned, nil): {0, -1}}},
		{"free of an inner address", func(a *Account) { a.Free(at.Start+1, record.CUDADriver, false) }, balance{ofA: {granule, 1}}},
		{"address reused after an unseen free", func(a *Account) { a.Acquire(DeviceMemory, Range{at.Start, 100}, gpu, stackB) },
			balance{ofB: {100, 1}}},
		{"one block over two unseen frees", func(a *Account) {
			a.Acquire(DeviceMemory, granules(11, 2), gpu, stackA)
			a.Acquire(DeviceMemory, granules(9, 3), gpu, stackB)
		}, balance{ofB: {3 * granule, 1}}},
	} {
		t.Run(test.name, func(t *testing.T) {
			var a Account
			a.Acquire(DeviceMemory, at, gpu, stackA)
			test.calls(&a)
			balance{}.post(&a).expect(t, test.want)
		})
	}
}
