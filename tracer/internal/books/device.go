package books

import "github.com/memphase/memphase/record"

type deviceBook struct {
	byAddress map[uint64]*deviceBlock
	// latest holds each thread's last allocation, until PyTorch may have claimed it.
	latest map[uint32]*deviceBlock
	// reserved is what PyTorch's allocator holds, by device.
	reserved map[int]int64
	// lastFreed tells the driver's free from the runtime's call that led to it.
	lastFreed uint64
}

type deviceBlock struct {
	Range
	// birth is nil if the block is a segment of PyTorch's allocator on device.
	birth  *Entry
	device int
}

// DeviceAlloc books a successful cudaMalloc or cuMemAlloc.
func (a *Account) DeviceAlloc(thread uint32, r Range, stack *record.Stack) {
	d := &a.device
	if d.byAddress == nil {
		d.byAddress, d.latest = make(map[uint64]*deviceBlock), make(map[uint32]*deviceBlock)
	}
	if d.byAddress[r.Start] != nil {
		// It went in a way that is not probed, such as a reset of the device.
		a.DeviceFree(r.Start)
	}
	block := &deviceBlock{Range: r, birth: a.book(origin(record.CUDADriver, stack), int64(r.Size), 1)}
	d.byAddress[r.Start], d.latest[thread] = block, block
}

// DeviceFree books a cudaFree or cuMemFree.
func (a *Account) DeviceFree(address uint64) {
	d := &a.device
	block := d.byAddress[address]
	switch {
	case block == nil && address != d.lastFreed:
		a.book(origin(record.CUDADriver, nil), 0, -1)
	case block == nil:
	case block.birth != nil:
		a.book(block.birth.Origin, -int64(block.Size), -1)
	default:
		// empty_cache makes no report of its own.
		a.reserve(block.device, d.reserved[block.device]-int64(block.Size))
	}
	delete(d.byAddress, address)
	d.lastFreed = address
}

// Reserved books what PyTorch's allocator says that it holds, after it put a
// tensor at an address. If that lies in what the thread has just allocated,
// the allocation is a segment, and counts as tensors and cache instead.
func (a *Account) Reserved(thread uint32, device int, reserved int64, tensor uint64) {
	d := &a.device
	if block := d.latest[thread]; block != nil && d.byAddress[block.Start] == block && tensor-block.Start < block.Size {
		a.strike(block.birth)
		block.birth, block.device = nil, device
	}
	delete(d.latest, thread)
	a.reserve(device, reserved)
}

// reserve books reserved bytes as cache. Whoever reads the journal subtracts the tensors.
func (a *Account) reserve(device int, reserved int64) {
	d := &a.device
	if d.reserved == nil {
		d.reserved = make(map[int]int64)
	}
	a.book(record.Origin{Pool: record.Pool{Layer: record.CUDACache, Device: device}}, reserved-d.reserved[device], 0)
	d.reserved[device] = reserved
}
