package books

import (
	"testing"

	"github.com/memphase/memphase/record"
)

func TestDevice(t *testing.T) {
	const thread, otherThread, gpu, address, size = 7, 8, 1, 0x7000_0000, 2 << 20
	ofA, ofB, old := origin(record.CUDADriver, stackA), origin(record.CUDADriver, stackB), origin(record.CUDADriver, nil)
	cache := record.Origin{Pool: record.Pool{Layer: record.CUDACache, Device: gpu}}
	// Each case starts with one allocation by stack A.
	for _, test := range []struct {
		name  string
		calls func(*Account)
		want  balance
	}{
		{"free", func(a *Account) { a.DeviceFree(address) }, nil},
		{"free in the runtime, then the driver", func(a *Account) {
			a.DeviceFree(address)
			a.DeviceFree(address)
		}, nil},
		{"free from before the attach", func(a *Account) {
			a.DeviceFree(address + size)
			a.DeviceFree(address + size)
		}, balance{ofA: {size, 1}, old: {0, -1}}},
		{"address reused after an unseen free", func(a *Account) { a.DeviceAlloc(thread, Range{address, 100}, stackB) },
			balance{ofB: {100, 1}}},
		{"a segment counts as cache", func(a *Account) { a.Reserved(thread, gpu, size, address+512) },
			balance{cache: {size, 0}}},
		{"empty_cache", func(a *Account) {
			a.Reserved(thread, gpu, 3*size, address)
			a.DeviceFree(address)
		}, balance{cache: {2 * size, 0}}},
		{"a tensor elsewhere claims nothing", func(a *Account) { a.Reserved(thread, gpu, 512, address+size) },
			balance{ofA: {size, 1}, cache: {512, 0}}},
		{"another thread claims nothing", func(a *Account) { a.Reserved(otherThread, gpu, 512, address) },
			balance{ofA: {size, 1}, cache: {512, 0}}},
		{"what is freed cannot be claimed", func(a *Account) {
			a.DeviceFree(address)
			a.Reserved(thread, gpu, 512, address)
		}, balance{cache: {512, 0}}},
	} {
		t.Run(test.name, func(t *testing.T) {
			var a Account
			a.DeviceAlloc(thread, Range{address, size}, stackA)
			test.calls(&a)
			balance{}.post(&a).expect(t, test.want)
		})
	}
}
