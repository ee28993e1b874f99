package json

import (
	"fmt"
	"io"
	"time"

	"github.com/memphase/memphase/record"
)

type gpuMap struct {
	Device        int          `json:"device"`
	Time          time.Time    `json:"time"`
	Exact         bool         `json:"exact"`
	Allocated     int64        `json:"allocated_bytes"`
	Reserved      int64        `json:"reserved_bytes"`
	PeakAllocated int64        `json:"peak_allocated_bytes"`
	PeakReserved  int64        `json:"peak_reserved_bytes"`
	Segments      []mapSegment `json:"segments"`
}

// Addresses are text, as a reader's numbers may have only 53 bits.
type mapSegment struct {
	Address    string     `json:"address"`
	Bytes      int64      `json:"bytes"`
	Stream     string     `json:"stream"`
	Pool       [2]uint64  `json:"pool"`
	Type       string     `json:"type"`
	Expandable bool       `json:"expandable"`
	Blocks     []mapBlock `json:"blocks"`
}

type mapBlock struct {
	Address   string            `json:"address"`
	Bytes     int64             `json:"bytes"`
	Requested *int64            `json:"requested_bytes"`
	State     record.BlockState `json:"state"`
	tensorFields
}

// WriteSnapshot writes every segment and block of PyTorch's allocator.
func WriteSnapshot(w io.Writer, s *record.AllocatorSnapshot) error {
	return encode(w, struct {
		Schema int      `json:"schema"`
		PID    int      `json:"pid"`
		Name   string   `json:"name"`
		Notes  []string `json:"notes"`
		GPUs   []gpuMap `json:"gpus"`
	}{schema, s.PID, s.Name, append([]string{}, s.Notes...), each(s.GPUs, newGPUMap)})
}

func newGPUMap(m record.GPUMap) gpuMap {
	allocated, _ := m.Sum(record.BlockAllocated)
	return gpuMap{m.Device, m.Time.UTC(), m.Exact, allocated, m.Reserved(), m.PeakAllocated, m.PeakReserved, each(m.Segments, newMapSegment)}
}

func newMapSegment(s record.Segment) mapSegment {
	return mapSegment{fmt.Sprintf("%#x", s.Address), s.Size, fmt.Sprintf("%#x", s.Stream), s.Pool, s.Type(), s.Expandable, each(s.Blocks, newMapBlock)}
}

func newMapBlock(b record.Block) mapBlock {
	out := mapBlock{Address: fmt.Sprintf("%#x", b.Address), Bytes: b.Size, State: b.State, tensorFields: newTensorFields(b.Tensor)}
	if b.State == record.BlockAllocated {
		out.Requested = &b.Requested
	}
	return out
}
