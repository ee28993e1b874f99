package tracer

import (
	"errors"

	"github.com/cilium/ebpf/ringbuf"

	"github.com/memphase/memphase/tracer/internal/books"
	"github.com/memphase/memphase/tracer/internal/bpf"
)

// readEvents runs until the ring is closed.
func (t *Tracer) readEvents() {
	defer close(t.caughtUp)
	var sample ringbuf.Record
	for {
		switch err := t.ring.ReadInto(&sample); {
		case errors.Is(err, ringbuf.ErrFlushed):
			t.caughtUp <- struct{}{}
		case err != nil:
			return
		default:
			t.mu.Lock()
			t.handle(sample.RawSample)
			t.mu.Unlock()
		}
	}
}

// catchUp returns once every event sent so far has been handled.
func (t *Tracer) catchUp() error {
	if err := t.ring.Flush(); err != nil {
		return err
	}
	if _, ok := <-t.caughtUp; !ok {
		return errors.New("the reader of the kernel's events has stopped")
	}
	return nil
}

func (t *Tracer) handle(event []byte) {
	h := bpf.View[bpf.KernelEventHeader](event)
	switch h.Kind {
	case bpf.KernelEventKindEVENT_FORK, bpf.KernelEventKindEVENT_VFORK:
		t.onFork(bpf.View[bpf.KernelProcessEvent](event))
		return
	case bpf.KernelEventKindEVENT_EXEC:
		t.onExec(bpf.View[bpf.KernelProcessEvent](event))
		return
	}

	p := t.processes[h.Process]
	if p == nil || p.Ending != "" {
		return
	}
	p.account.At(books.Moment{Time: h.Time, Interval: h.Interval})
	switch h.Kind {
	case bpf.KernelEventKindEVENT_STACK:
		t.onStack(p, bpf.View[bpf.KernelStackEvent](event))
	case bpf.KernelEventKindEVENT_INTERVAL:
		p.intervals.open(h.Interval, h.Time, int(h.Thread), t.stack(p, h.Stack))
	case bpf.KernelEventKindEVENT_EXIT:
		t.onExit(p, bpf.View[bpf.KernelProcessEvent](event))
	case bpf.KernelEventKindEVENT_LIBRARY, bpf.KernelEventKindEVENT_UNLINK, bpf.KernelEventKindEVENT_SHM_CREATE,
		bpf.KernelEventKindEVENT_SHM_RESIZE, bpf.KernelEventKindEVENT_SHM_MAP:
		t.onFile(p, bpf.View[bpf.KernelFileEvent](event))
	default:
		t.onMemory(p, bpf.View[bpf.KernelMemoryEvent](event))
	}
}

func (t *Tracer) onMemory(p *process, event *bpf.KernelMemoryEvent) {
	h := &event.Header
	r := books.Range{Start: event.Address, Size: event.Size}
	switch h.Kind {
	case bpf.KernelEventKindEVENT_MAP:
		if event.Uncounted {
			p.account.MapUncounted(r, event.Fixed)
		} else {
			p.account.Map(r, event.Fixed, t.stack(p, h.Stack))
		}
	case bpf.KernelEventKindEVENT_UNMAP:
		p.account.Unmap(r)
	case bpf.KernelEventKindEVENT_REMAP:
		p.account.Remap(books.Range{Start: event.OldAddress, Size: event.OldSize}, r, event.Fixed, t.stack(p, h.Stack))
	case bpf.KernelEventKindEVENT_MAPPED_TENSOR:
		p.account.ClaimForTensor(event.Address)
	case bpf.KernelEventKindEVENT_DEVICE_ALLOC:
		p.account.DeviceAlloc(h.Thread, r, t.stack(p, h.Stack))
	case bpf.KernelEventKindEVENT_DEVICE_FREE:
		p.account.DeviceFree(event.Address)
	case bpf.KernelEventKindEVENT_RESERVED:
		p.account.Reserved(h.Thread, int(event.Device), int64(event.Size), event.Address)
	}
}

func (t *Tracer) onFile(p *process, event *bpf.KernelFileEvent) {
	h := &event.Header
	file := books.File{
		Inode:  books.Inode{Filesystem: event.Filesystem, Number: event.Inode},
		Name:   bpf.String(event.Name[:]),
		Size:   event.FileSize,
		Linked: event.Linked,
	}
	switch h.Kind {
	case bpf.KernelEventKindEVENT_LIBRARY:
		if interesting(file.Name) {
			t.scan(p)
		}
	case bpf.KernelEventKindEVENT_SHM_CREATE:
		t.segments.Create(&p.account, file, t.stack(p, h.Stack))
	case bpf.KernelEventKindEVENT_SHM_RESIZE:
		t.segments.Resize(&p.account, file, t.stack(p, h.Stack))
	case bpf.KernelEventKindEVENT_SHM_MAP:
		t.segments.Map(&p.account, file, books.Range{Start: event.Address, Size: event.Size}, event.Fixed, t.stack(p, h.Stack))
	case bpf.KernelEventKindEVENT_UNLINK:
		t.segments.Unlink(&p.account, file.Name)
	}
}
