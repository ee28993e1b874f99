package holders

import (
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/caching"
)

// startMoving returns moving.py, as a process that is not traced.
func startMoving(t *testing.T, torch testenv.Torch) *subject {
	s := start(t, torch, "moving.py")
	s.target.Blocks, s.target.Late, s.target.Thorough = nil, true, false
	return s
}

// onlyBreakdown returns the breakdown of a search, and the bytes of each part by its summary.
func onlyBreakdown(t *testing.T, result record.Search) (record.Breakdown, map[string]int64) {
	t.Helper()
	if len(result.Breakdowns) != 1 {
		t.Fatalf("the breakdowns are %+v; %s", result.Breakdowns, result.Note)
	}
	b, sizes := result.Breakdowns[0], make(map[string]int64)
	rest := b.Allocated
	for _, p := range b.Parts {
		name := summary(&record.Holding{Holder: p.Holder, Role: p.Role})
		if p.Foreign {
			name += ", foreign"
		} else {
			rest.Bytes, rest.Blocks = rest.Bytes-p.Bytes, rest.Blocks-p.Blocks
		}
		sizes[name] += p.Bytes
	}
	if rest.Bytes < 0 || rest.Blocks < 0 || (rest.Bytes == 0) != (rest.Blocks == 0) {
		t.Errorf("the rest is %+v, after %v", rest, sizes)
	}
	return b, sizes
}

func wantSizes(t *testing.T, got, want map[string]int64) {
	t.Helper()
	for name, bytes := range want {
		if got[name] != bytes {
			t.Errorf("%s has %d bytes, want %d, among %v", name, got[name], bytes, got)
		}
	}
}

// checkBrokenDownForms fails unless each form of tensors.py that is on the GPU has its blocks in the breakdown.
func checkBrokenDownForms(t *testing.T, s *subject, result record.Search) {
	t.Helper()
	const rounding = 512
	want := make(map[string]int64)
	for form, blocks := range s.Blocks {
		for _, b := range blocks {
			if b.Layer == record.CUDATensor {
				want[tensorForms[form]] += (b.Size + rounding - 1) / rounding * rounding
			}
		}
	}
	_, sizes := onlyBreakdown(t, result)
	for name, bytes := range want {
		// A holder may have results too, of which the script does not tell.
		if sizes[name] < bytes {
			t.Errorf("%s has %d bytes, want at least %d, among %v", name, sizes[name], bytes, sizes)
		}
	}
}

func TestBreakdown(t *testing.T) {
	// The allocator does not split a large block for less than this.
	const slack = 1 << 20
	s := startMoving(t, testenv.TorchCUDA(t))
	steady := map[string]int64{
		"model as parameter": s.Sizes["parameters"], "optimizer.state as optimizer-state": s.Sizes["state"],
		"kept[*]": s.Sizes["kept"], "borrowed, foreign": 3000,
	}
	named := 0
	for range busySearches {
		result := s.search(t)
		if strings.Contains(result.Note, "does not lay") {
			t.Errorf("a known PyTorch has the note: %s", result.Note)
		}
		_, sizes := onlyBreakdown(t, result)
		wantSizes(t, sizes, steady)
		if bytes, ok := sizes["logits"]; ok && (bytes < s.Sizes["logits"] || bytes > s.Sizes["logits"]+slack) {
			t.Errorf("logits has %d bytes, want %d", bytes, s.Sizes["logits"])
		} else if ok {
			named++
		}
		if sizes["gradient model as gradient"] > s.Sizes["parameters"]+slack || sizes["loss"] > 512 || sizes["recent[*]"] > 512 {
			t.Errorf("a holder has more than it ever had: %v", sizes)
		}
	}
	t.Logf("logits was named in %d of %d searches", named, busySearches)
	if 2*named <= busySearches {
		t.Error("logits is missing too often")
	}

	s.resume(t)
	b, sizes := onlyBreakdown(t, s.search(t))
	wantSizes(t, sizes, steady)
	wantSizes(t, sizes, map[string]int64{"logits": s.Sizes["logits"], "gradient model as gradient": s.Sizes["gradients"], "loss": 512, "recent[*]": 512})
	if b.Bytes != s.Sizes["allocated"] || b.Blocks != s.Sizes["blocks"] {
		t.Errorf("%d bytes are allocated in %d blocks, and PyTorch says %v", b.Bytes, b.Blocks, s.Sizes)
	}

	s.target.Allocator = func() (uint64, error) { return s.Runtime, nil }
	if result := s.search(t); result.Breakdowns != nil || result.Holdings == nil {
		t.Errorf("with no allocator, there are %d breakdowns and %d holdings", len(result.Breakdowns), len(result.Holdings))
	}
}

func TestTotalHasRoomForEveryListedBlock(t *testing.T) {
	live := []caching.Block{{Size: 512}, {Size: 1024}}
	listed := record.Allocated{Bytes: 1536, Blocks: 2}
	for counted, want := range map[record.Allocated]record.Allocated{
		listed:                   listed,
		{Bytes: 4096, Blocks: 3}: {Bytes: 4096, Blocks: 3},
		{Bytes: 4096, Blocks: 1}: listed,
		{Bytes: 1024, Blocks: 3}: listed,
	} {
		var counters caching.Counters
		counters.Allocated.Current, counters.Allocations.Current = counted.Bytes, counted.Blocks
		if got := totalOf(live, &counters); got != want {
			t.Errorf("beside counters of %+v the total is %+v, want %+v", counted, got, want)
		}
	}
}

func TestReusedAddressesMakeNoWrongHolding(t *testing.T) {
	torches := map[string]func(testing.TB) testenv.Torch{"CUDA": testenv.TorchCUDA}
	if long {
		torches["cpu"] = testenv.TorchCPU
	}
	for name, torch := range torches {
		t.Run(name, func(t *testing.T) {
			s := startMoving(t, torch(t))
			s.target.Allocator = nil
			most := map[string]int64{"logits": s.Sizes["logits"], "loss": 4, "recent[*]": 4, "gradient model as gradient": s.Sizes["parameters"]}
			for range busySearches {
				for _, h := range s.search(t).Holdings {
					name := summary(&h)
					if bytes, ok := most[name]; ok && h.Bytes > bytes || name == "logits" && h.Bytes != bytes {
						t.Errorf("%s has %d bytes, and had %d when full", name, h.Bytes, bytes)
					}
				}
			}
		})
	}
}
