package attribution

import (
	"maps"
	"testing"

	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/caching"
)

// Each of six layers keeps two blocks of 32 MiB and one of 8. The gradients have 4 MiB.
func TestAFailedBackwardPassLeavesActivationsTheirLines(t *testing.T) {
	const up, gelu, down = 20, 21, 22
	var p Profile
	for range 3 {
		for stack, size := range map[uint32]int64{up: 32 * mib, gelu: 32 * mib, down: 8 * mib} {
			p.Add(stack, &bpf.KernelChange{Born: 6, Allocated: 6 * size})
		}
		p.Add(backward, &bpf.KernelChange{Born: 30, Allocated: 12*4*mib + 18*24*mib, Died: 18, Freed: 18 * 24 * mib})
	}
	lines := p.Lines(func(stack uint32) uint32 { return stack / up }, backward)

	for name, c := range map[string]struct {
		blocks map[int64]int
		wanted int64
		want   map[uint32]int
	}{
		"the usual batch":        {map[int64]int{32: 14, 8: 6}, 32, map[uint32]int{up: 6, gelu: 6, down: 6, backward: 2}},
		"a longer one":           {map[int64]int{48: 15, 12: 6}, 48, map[uint32]int{up: 6, gelu: 6, down: 6, backward: 3}},
		"a small request":        {map[int64]int{48: 12, 12: 7}, 12, map[uint32]int{up: 6, gelu: 6, down: 6, backward: 1}},
		"half way through":       {map[int64]int{48: 6, 12: 3, 4: 6}, 4, map[uint32]int{up: 3, gelu: 3, down: 3, backward: 6}},
		"at the end of the pass": {map[int64]int{48: 2, 4: 12}, 48, map[uint32]int{backward: 14}},
	} {
		r := newRig()
		r.LineOf = func(stack uint32) Line { return lines[stack&^inferred] }
		r.list()
		var blocks []caching.Block
		for size, count := range c.blocks {
			for range count {
				blocks = append(blocks, block(uint64(1000+100*len(blocks)), size))
			}
		}
		births := make([]Birth, len(blocks))
		r.Explain(blocks, births, Request{c.wanted * mib, Birth{Stack: backward}})
		got := make(map[uint32]int)
		for _, b := range births {
			got[b.Stack&^inferred]++
		}
		if !maps.Equal(got, c.want) {
			t.Errorf("%s: the lines have %v blocks, want %v", name, got, c.want)
		}
	}
}
