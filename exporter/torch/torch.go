// Package torch writes the pickle of torch.cuda.memory._dump_snapshot, for PyTorch's own viewers.
package torch

import (
	"io"

	"github.com/memphase/memphase/exporter/internal/pickle"
	"github.com/memphase/memphase/exporter/internal/prose"
	"github.com/memphase/memphase/internal/printable"
	"github.com/memphase/memphase/record"
)

var states = map[record.BlockState]string{
	record.BlockAllocated: "active_allocated", record.BlockWaiting: "active_pending_free", record.BlockFree: "inactive",
}

// WriteSnapshot writes a snapshot with no history. In the place of a stack, a block has its shape, its holder and its role.
func WriteSnapshot(w io.Writer, s *record.AllocatorSnapshot) error {
	frames := make(framesByTensor)
	return write(w, s.GPUs, func(b *record.Block) any { return frames.of(b.Tensor) })
}

func write(w io.Writer, gpus []record.GPUMap, framesOf func(*record.Block) any) error {
	var segments, traces pickle.List
	for _, gpu := range gpus {
		// The viewer finds the GPUs by their traces.
		for len(traces) <= gpu.Device {
			traces = append(traces, pickle.List{})
		}
		for i := range gpu.Segments {
			segments = append(segments, segment(gpu.Device, &gpu.Segments[i], framesOf))
		}
	}
	_, err := w.Write(pickle.Marshal(pickle.Dict{"segments", segments, "device_traces", traces}))
	return err
}

func segment(device int, s *record.Segment, framesOf func(*record.Block) any) pickle.Dict {
	var blocks pickle.List
	var requested int64
	for _, b := range s.Blocks {
		requested += b.Requested
		blocks = append(blocks, pickle.Dict{
			"address", b.Address, "size", b.Size, "requested_size", b.Requested, "state", states[b.State], "frames", framesOf(&b),
		})
	}
	allocated, _ := s.Sum(record.BlockAllocated)
	waiting, _ := s.Sum(record.BlockWaiting)
	return pickle.Dict{
		"device", device, "address", s.Address, "total_size", s.Size,
		"allocated_size", allocated, "active_size", allocated + waiting, "requested_size", requested,
		"stream", s.Stream, "segment_type", s.Type(), "segment_pool_id", pickle.Tuple{s.Pool[0], s.Pool[1]}, "is_expandable", s.Expandable,
		"frames", pickle.List{}, "blocks", blocks,
	}
}

type framesByTensor map[*record.Tensor]pickle.List

// of returns frames that are innermost first, so that a flame graph goes by role, then by holder, and then by shape.
func (known framesByTensor) of(t *record.Tensor) pickle.List {
	if t == nil || known[t] != nil {
		return known[t]
	}
	for _, frame := range [][2]string{{"<shape>", t.Shape.String()}, {"<holder>", prose.TensorHolder(t)}, {"<role>", string(t.Role)}} {
		if frame[1] != "" {
			known[t] = append(known[t], pickle.Dict{"filename", frame[0], "line", 0, "name", printable.String(frame[1])})
		}
	}
	return known[t]
}
