package text

import (
	"io"

	"github.com/memphase/memphase/exporter/internal/prose"
	"github.com/memphase/memphase/record"
)

// WriteSnapshot says what PyTorch's allocator holds: by role, by holder, by tensor, by pool and by segment.
func (s Style) WriteSnapshot(w io.Writer, snapshot *record.AllocatorSnapshot) error {
	return s.write(w, prose.Snapshot(snapshot))
}
