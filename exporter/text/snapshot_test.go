package text_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/memphase/memphase/exporter/text"
	"github.com/memphase/memphase/record"
)

func snapshotText(t *testing.T, s *record.AllocatorSnapshot) string {
	var out strings.Builder
	if err := (text.Style{}).WriteSnapshot(&out, s); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

// wantLines compares lines by their words.
func wantLines(t *testing.T, out string, wants ...string) {
	t.Helper()
	lines := make(map[string]bool)
	for line := range strings.Lines(out) {
		lines[strings.Join(strings.Fields(line), " ")] = true
	}
	for _, want := range wants {
		if !lines[want] {
			t.Errorf("no line %q in:\n%s", want, out)
		}
	}
}

func heldBlock(address uint64, size int64, name string, role record.Role) record.Block {
	h := record.Holder{Kind: record.ByReference, Path: []record.Link{{Text: name}}}
	tensor := &record.Tensor{Holder: h, Role: role, Shape: record.Shape{Sizes: []int64{2, size / 8}, DType: "float32"}}
	return record.Block{Address: address, Size: size, Requested: size, State: record.BlockAllocated, Tensor: tensor, Owner: &h}
}

func TestSnapshotAccountsForAllThatIsReserved(t *testing.T) {
	const mib = 1 << 20
	out := snapshotText(t, &record.AllocatorSnapshot{PID: 7, Name: "job\x1b[2J", Notes: []string{"holders are missing"}, GPUs: []record.GPUMap{{Segments: []record.Segment{
		{Address: 100 * mib, Size: 40 * mib, Blocks: []record.Block{
			heldBlock(100*mib, 4*mib, "w\x1b[2J", record.Parameter),
			{Address: 104 * mib, Size: 30 * mib, State: record.BlockFree},
			{Address: 134 * mib, Size: 5 * mib, State: record.BlockAllocated},
			{Address: 139 * mib, Size: mib, State: record.BlockWaiting},
		}},
		{Address: 200 * mib, Size: 2 * mib, Small: true, Stream: 16, Pool: [2]uint64{0, 3}, Blocks: []record.Block{{Address: 200 * mib, Size: 2 * mib, State: record.BlockFree}}},
	}}}})
	if strings.Contains(out, "\x1b") || !strings.Contains(out, "9.00 MiB allocated, 42.0 MiB reserved") || !strings.Contains(out, "the job was busy") {
		t.Errorf("the text is %q", out)
	}
	wantLines(t, out,
		"note holders are missing", "4.00 MiB 1 parameters", "5.00 MiB 1 allocated, holder not found: the step under way, or native code",
		"1.00 MiB 1 freed, but waiting for another stream", "30.0 MiB 1 free, beside blocks in use", "2.00 MiB 1 free, as whole segments",
		`4.00 MiB 1 [2, 524288] float32 w\x1b[2J`,
		"40.0 MiB 9.00 MiB 30.0 MiB 1 large blocks, default stream", "2.00 MiB 0 B 2.00 MiB 1 small blocks, stream 0x10, private pool (0, 3)",
		"40.0 MiB 30.0 MiB 0x6400000 ####..............................######")
}

func TestSnapshotSumsUpWhatItLeavesOut(t *testing.T) {
	const mib = 1 << 20
	gpu := record.GPUMap{Exact: true}
	for n := range uint64(20) {
		block := heldBlock(n*2*mib, mib, fmt.Sprint("t", n), record.OtherRole)
		free := record.Block{Address: block.Address + mib, Size: mib, State: record.BlockFree}
		gpu.Segments = append(gpu.Segments, record.Segment{Address: block.Address, Size: 2 * mib, Stream: n, Blocks: []record.Block{block, free}})
	}
	wantLines(t, snapshotText(t, &record.AllocatorSnapshot{GPUs: []record.GPUMap{gpu}}),
		"20.0 MiB 20 other tensors", "13.0 MiB 13 13 smaller holders", "26.0 MiB 13.0 MiB 1.00 MiB 13 13 smaller pools", "... --format json has all")
}
