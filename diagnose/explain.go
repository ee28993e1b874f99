package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// blurred reports whether steps came so fast that some may not have been counted.
func blurred(process *record.Process, timeline *phase.Timeline) bool {
	return process.Lost[record.LostInterval] > 0 && timeline.Duration < time.Duration(timeline.Count)*10*time.Millisecond
}

func confidence(t trend, process *record.Process, timeline *phase.Timeline) Confidence {
	doubts := 0
	for _, doubt := range []bool{
		len(t.rises) < 5,
		len(t.rises) < 8,
		!t.addsBlocks() || timeline.Windows,
		process.TotalLost() > 0 || blurred(process, timeline),
	} {
		if doubt {
			doubts++
		}
	}
	return []Confidence{High, Medium, Low}[min(doubts, 2)]
}

func evidence(t trend, process *record.Process, timeline *phase.Timeline) string {
	unit := "step"
	if timeline.Windows {
		unit = "window"
	}
	var text strings.Builder
	switch gaps := t.gaps(); {
	case slices.Max(gaps) == 1:
		fmt.Fprintf(&text, "grew in every %s", unit)
	case slices.Min(gaps) == slices.Max(gaps):
		fmt.Fprintf(&text, "jumped every %d %ss", gaps[0], unit)
	default:
		fmt.Fprintf(&text, "reached a lasting new high %d times", len(t.rises))
	}
	fmt.Fprintf(&text, " from %s %d to %d, of %d seen", unit, t.base.step+1, t.last().step, timeline.Count)

	if blocks := t.end.blocks - t.base.blocks; t.addsBlocks() && blocks > 0 {
		size := humanize.IBytes(uint64((t.end.bytes - t.base.bytes) / blocks))
		fmt.Fprintf(&text, "; %d blocks, of %s on average, are still live", blocks, size)
	} else {
		text.WriteString("; the blocks are no more in number, but ever larger")
	}
	if !t.released {
		text.WriteString("; it never shrank")
	}
	if lost := process.TotalLost(); lost > 0 {
		fmt.Fprintf(&text, "; %d events were lost", lost)
	}
	if blurred(process, timeline) {
		text.WriteString("; the steps were too fast to count them all")
	}
	return text.String()
}

func advice(f *Finding, t trend) string {
	if !t.addsBlocks() {
		return "this line builds a larger buffer each time, as concatenating onto an old result does: cap it, or write it out and start afresh"
	}
	switch f.Pool.Layer {
	case record.CUDADriver:
		return "call cudaFree (or close the handle that owns the memory) before the next step, or allocate once and reuse it"
	case record.Mmap:
		return "find what keeps this line's buffers, and close or drop them; large arrays and bytes objects are mappings too"
	case record.Shm:
		return "unlink each segment and close its mappings when done; if these are a loader's batches, keep a clone and not the batch"
	}
	if slices.Contains(strings.Split(f.Phase, "/"), "forward") {
		return "find the list, dict or running total that keeps this forward pass's output or its graph; keep .item() or .detach() of only what you need"
	}
	return "find the list, dict or attribute that keeps this line's tensors; keep .item() or a summary instead, or cap it with deque(maxlen=...)"
}
