package cuda

import (
	"strings"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/bpf"
)

// A call is a call into CUDA that has succeeded, or a release that is about to.
type call struct {
	*bpf.KernelDriverEvent
	table  *alloctable.Table
	device int
	stack  *record.Stack
}

type effect func(call)

func (c call) argumentRange() alloctable.Range {
	return alloctable.Range{Start: c.Args[0], Size: c.Args[1]}
}

func (c call) acquire(kind alloctable.Kind, size uint64) {
	// A request for no bytes gives no address.
	if c.Results[0] != 0 {
		c.table.Driver.Acquire(kind, alloctable.Range{Start: c.Results[0], Size: size}, c.device, c.stack)
	}
}

func frees(kind alloctable.Kind) effect {
	return func(c call) { c.table.Driver.Free(c.Args[0], kind, c.Busy) }
}

func allocates(kind alloctable.Kind) effect {
	return func(c call) { c.acquire(kind, c.Args[1]) }
}

func allocatesRows(c call) {
	pitch, height := c.Results[1], c.Args[3]
	c.acquire(alloctable.DeviceMemory, pitch*height)
}

func opens(c call) {
	c.acquire(alloctable.ImportedMemory, 0)
}

func registers(c call) {
	c.table.Driver.Acquire(alloctable.RegisteredMemory, c.argumentRange(), record.NoDevice, c.stack)
}

func createsPages(c call) {
	// This is the location in a CUmemAllocationProp.
	const onDevice = 1
	kind, location, device := alloctable.DeviceMemory, uint32(c.Results[2]), int(c.Results[2]>>32)
	if location != onDevice {
		kind = alloctable.PinnedMemory
	}
	c.table.Driver.CreateHandle(kind, c.Results[0], c.Args[1], device, c.stack)
}

func importsPages(c call) {
	c.table.Driver.CreateHandle(alloctable.ImportedMemory, c.Results[0], 0, c.device, c.stack)
}

// deviceRange returns the device memory to which a call has given an address, if it is of a kind that can be a segment.
func (c call) deviceRange(hook bpf.KernelHook) (r alloctable.Range, ok bool) {
	switch hook {
	case bpf.KernelHookHOOK_DEVICE_ALLOC:
		return alloctable.Range{Start: c.Results[0], Size: c.Args[1]}, true
	case bpf.KernelHookHOOK_DEVICE_MAP:
		return c.argumentRange(), true
	default:
		return r, false
	}
}

// release records a release, and notes who gave device memory back. An asynchronous
// free gives nothing back, as its pool keeps the memory.
func (c call) release(f *function) {
	before, _ := c.table.OnDevice()
	f.effect(c)
	if strings.Contains(f.Symbol, "Async") {
		return
	}
	after, _ := c.table.OnDevice()
	for device, bytes := range before {
		if bytes > after[device] {
			origin := record.Origin{Pool: record.Pool{View: record.Released, Device: device}, Stack: c.stack}
			c.table.Note(record.Change{Origin: origin, Bytes: bytes - after[device], Blocks: 1})
		}
	}
}
