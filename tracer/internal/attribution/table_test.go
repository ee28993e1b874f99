package attribution

import (
	"maps"
	"slices"
	"testing"

	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/caching"
)

const mib = 1 << 20

// The stacks of a made-up job.
const (
	setUp = 10 + iota
	forward
	backward
	leak
)

// A store has the stacks of blocks, by address.
type store map[uint64]uint32

func (s store) Add(b Block) bool { s[b.Address] = b.Stack; return true }
func (s store) Drop(b Block)     { delete(s, b.Address) }

func block(at uint64, size int64) caching.Block {
	return caching.Block{Address: at * mib, Size: size * mib, State: caching.Allocated}
}

// A rig is a table whose pause has just begun, with weights of 4 MiB, an activation of 2 and a leaked block of 3.
// Gradients of 4 MiB have come and gone.
type rig struct {
	Table
	store store
	time  uint64
}

var weights, activation, leaked = block(100, 4), block(200, 2), block(300, 3)

func newRig() *rig {
	r := &rig{store: make(store)}
	var stored []Block
	for stack, b := range map[uint32]caching.Block{setUp: weights, forward: activation, leak: leaked} {
		stored = append(stored, Block{b.Address, b.Size, Birth{Stack: stack}})
		r.store[b.Address] = stack
	}
	r.Pause(stored, []SizeCount{{4 * mib, backward, 5}}, func(b Birth) bool { return b.Stack != setUp })
	return r
}

func (r *rig) list(blocks ...caching.Block) {
	r.time += 10
	slices.SortFunc(blocks, func(a, b caching.Block) int { return int(a.Address) - int(b.Address) })
	r.Update(List{Blocks: blocks, Time: r.time, InPause: true}, r.store)
}

func (r *rig) want(t *testing.T, want store) {
	t.Helper()
	if !maps.Equal(r.store, want) {
		t.Errorf("the store has %x, want %x", r.store, want)
	}
}

func TestSurvivorsKeepTheirStacks(t *testing.T) {
	r := newRig()
	// The activation's address has another block by now.
	r.list(weights, block(200, 1), leaked)
	r.want(t, store{weights.Address: setUp, leaked.Address: leak})
	r.Abandon(r.store)
	r.want(t, store{})
}

func TestLastingBlocksGetInferredStacks(t *testing.T) {
	r := newRig()
	r.list(weights, leaked)
	more, gradient, strange := block(400, 3), block(500, 4), block(600, 7)
	r.list(weights, leaked, more, gradient, strange, block(700, 2))
	r.want(t, store{weights.Address: setUp, leaked.Address: leak})
	r.list(weights, leaked, more, gradient, strange)
	r.want(t, store{weights.Address: setUp, leaked.Address: leak, more.Address: leak | inferred, gradient.Address: backward | inferred})
}

func TestBlocksOfUnknownAgeGetNoStack(t *testing.T) {
	r := newRig()
	// These may be weights from before the attach, though they have the size of gradients.
	old := block(500, 4)
	for range 3 {
		r.list(old)
	}
	r.want(t, store{})
}

func TestSplitEvidenceGivesNoStack(t *testing.T) {
	if got := majorities([]SizeCount{{512, forward, 3}, {512, backward, 3}, {1024, forward, 2}, {1024, backward, 1}}); !maps.Equal(got, map[int64]uint32{1024: forward | inferred}) {
		t.Errorf("the majorities are %x", got)
	}
}

func TestExplainGoesByTheDriverAndThenBySize(t *testing.T) {
	r := newRig()
	r.list(weights)
	r.AddSegment(1000*mib, 50*mib, r.time+1, Birth{Stack: forward, Interval: 7})
	// The block that needed this segment has gone, and a small one has its place.
	r.AddSegment(2000*mib, 500*mib, r.time+1, Birth{Stack: forward, Interval: 7})
	// A page of an expandable segment is mapped for the block that runs into it.
	r.AddSegment(3020*mib, 20*mib, r.time+1, Birth{Stack: backward, Interval: 8})

	blocks := []caching.Block{weights, block(800, 50), block(900, 60), block(1000, 50), block(2000, 9), block(3000, 25), block(3025, 4)}
	births := make([]Birth, len(blocks))
	births[0].Stack = setUp
	r.Explain(blocks, births, Request{60 * mib, Birth{Stack: leak, Interval: 9}})
	want := []Birth{
		{setUp, 0}, {forward | inferred, 9}, {leak | inferred, 9}, {forward | inferred, 7}, {0, 9}, {backward | inferred, 8}, {backward | inferred, 9},
	}
	if !slices.Equal(births, want) {
		t.Errorf("the births are %x, want %x", births, want)
	}
}

func TestATemporarysSegmentGoesToTheLinesThatKeepItsSize(t *testing.T) {
	const scores, softmax, dropout, elsewhere = 20, 21, 22, 23
	var p Profile
	for stack, size := range map[uint32]int64{softmax: 100 * mib, dropout: 100*mib + 512, elsewhere: 100 * mib, forward: 97 * mib} {
		p.Add(stack, &bpf.KernelChange{Born: 6, Allocated: 6 * size})
	}
	// This line keeps two small copies for each large temporary.
	p.Add(scores, &bpf.KernelChange{Born: 18, Allocated: 6*100*mib + 12*mib, Died: 6, Freed: 6 * 100 * mib})
	lines := p.Lines(func(stack uint32) uint32 { return stack / elsewhere }, 0)

	r := newRig()
	r.LineOf = func(stack uint32) Line { return lines[stack&^inferred] }
	r.list()
	var blocks []caching.Block
	for i := range uint64(4) {
		blocks = append(blocks, block(1000*(i+1), 400))
		r.AddSegment(blocks[i].Address, 400*mib, r.time+1, Birth{Stack: scores})
	}
	births := make([]Birth, len(blocks))
	r.Explain(blocks, births, Request{})
	if want := []Birth{{Stack: softmax | inferred}, {Stack: dropout | inferred}, {Stack: softmax | inferred}, {Stack: dropout | inferred}}; !slices.Equal(births, want) {
		t.Errorf("the births are %x, want %x", births, want)
	}

	// The last scores are still there when their softmax is refused.
	clear(births)
	r.Explain(blocks, births, Request{400 * mib, Birth{Stack: softmax}})
	if births[3].Stack != scores|inferred {
		t.Errorf("at a failure, the births are %x", births)
	}
}

func TestBlocksThatFitInTheCacheGoByProportion(t *testing.T) {
	const norm, projection, softmax = 20, 21, 22
	var p Profile
	for stack, size := range map[uint32]int64{norm: 8 * mib, projection: 8 * mib, softmax: 32 * mib, forward: 2 * mib} {
		p.Add(stack, &bpf.KernelChange{Born: 4, Allocated: 4 * size})
	}
	lines := p.Lines(func(uint32) uint32 { return 0 }, 0)
	for name, c := range map[string]struct {
		softmax, unlined int64
		want             [2]uint32
	}{
		"three times the length":                              {288, 24, [2]uint32{norm | inferred, projection | inferred}},
		"twice the batch":                                     {64, 16, [2]uint32{norm | inferred, projection | inferred}},
		"half the batch, at the usual size of a gradient":     {16, 4, [2]uint32{backward | inferred, backward | inferred}},
		"a quarter of it, at the usual size of an activation": {8, 2, [2]uint32{norm | inferred, projection | inferred}},
		"a size that no line has":                             {288, 40, [2]uint32{}},
	} {
		r := newRig()
		r.LineOf = func(stack uint32) Line { return lines[stack&^inferred] }
		r.list()
		r.AddSegment(1000*mib, c.softmax*mib, r.time+1, Birth{Stack: softmax})
		blocks := []caching.Block{block(400, c.unlined), block(500, c.unlined), block(1000, c.softmax)}
		births := make([]Birth, len(blocks))
		r.Explain(blocks, births, Request{})
		if got := [2]uint32{births[0].Stack, births[1].Stack}; got != c.want {
			t.Errorf("with %s the stacks are %x, want %x", name, got, c.want)
		}
	}
}

// To share such blocks out would give one line's leak the holder of another's.
func TestAPileOfSeveralLinesGivesNoStack(t *testing.T) {
	r := newRig()
	var stored []Block
	for step := range uint32(3) {
		for i, stack := range []uint32{forward, backward, leak} {
			stored = append(stored, Block{uint64(10*step+uint32(i)+1) << 30, 9 * mib, Birth{stack, step}})
		}
	}
	// One of the lines also makes most temporaries of that size.
	r.Pause(stored, []SizeCount{{9 * mib, backward, 5}}, func(Birth) bool { return true })
	clear(r.store)
	r.list()
	for range 3 {
		r.list(block(1000, 9), block(1010, 9))
	}
	r.want(t, store{})
}

func TestPartialListsDropOnlyWhatTheyLackTwice(t *testing.T) {
	r := newRig()
	partial := func(blocks ...caching.Block) { r.Update(List{Blocks: blocks, Partial: true, InPause: true}, r.store) }
	partial(weights)
	partial(weights, leaked)
	r.want(t, store{weights.Address: setUp, leaked.Address: leak})
}

func TestAPileCorrectsTheDriversLine(t *testing.T) {
	r := newRig()
	r.list(weights)
	// The backward pass has needed the segment for a temporary, and a leaked block has taken its place.
	r.AddSegment(1000*mib, 50*mib, r.time+1, Birth{Stack: backward})
	r.list(block(1000, 50))
	r.list(block(1000, 50))
	r.want(t, store{1000 * mib: backward | inferred})

	stored, blocks := []Block{{1000 * mib, 50 * mib, Birth{Stack: backward | inferred}}}, []caching.Block{block(1000, 50)}
	want := store{1000 * mib: leak | inferred}
	for step := range uint32(3) {
		b := block(2000+100*uint64(step), 50)
		stored, blocks = append(stored, Block{b.Address, b.Size, Birth{leak, step}}), append(blocks, b)
		r.store[b.Address], want[b.Address] = leak, leak
	}
	r.Pause(stored, nil, func(Birth) bool { return true })
	r.list(blocks...)
	r.want(t, want)
}

func TestBuffersThatAreMadeAnewKeepTheirLine(t *testing.T) {
	for name, c := range map[string]struct {
		born []caching.Block
		want store
	}{
		"as many":  {[]caching.Block{block(700, 9)}, store{700 * mib: setUp | inferred}},
		"more":     {[]caching.Block{block(700, 9), block(800, 9)}, store{}},
		"two such": {[]caching.Block{block(700, 9), block(800, 11)}, store{}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig()
			for range longLived {
				r.list(weights)
			}
			for range longLived + 1 {
				r.list(c.born...)
			}
			r.want(t, c.want)
		})
	}
}

func TestYoungBlocksFollowThoseThatAreSeen(t *testing.T) {
	r := newRig()
	r.list(weights)
	blocks := []caching.Block{block(1000, 9), block(1010, 9), block(1020, 9), block(1030, 9), block(1040, 9), block(1050, 9)}
	births := make([]Birth, len(blocks))
	births[4].Stack, births[5].Stack = forward, backward
	r.Explain(blocks, births, Request{})
	got := make(map[uint32]int)
	for _, b := range births {
		got[b.Stack]++
	}
	if want := map[uint32]int{forward: 1, backward: 1, forward | inferred: 2, backward | inferred: 2}; !maps.Equal(got, want) {
		t.Errorf("the lines have %x blocks, want %x", got, want)
	}
}

// A copy of the weights has called the driver, and the next forward pass makes blocks of the same size.
func TestBlocksOfAnotherPhaseDoNotFollowThoseThatAreSeen(t *testing.T) {
	var p Profile
	p.Add(forward, &bpf.KernelChange{Born: 1, Allocated: 9 * mib})
	lines := p.Lines(func(uint32) uint32 { return 0 }, 0)
	r := newRig()
	r.LineOf = func(stack uint32) Line { return lines[stack&^inferred] }
	r.list(weights)
	births := []Birth{{Stack: leak | inferred}, {Stack: forward}}
	r.Explain([]caching.Block{block(1000, 9), block(1010, 9)}, births, Request{})
	if births[0].Stack != leak|inferred {
		t.Errorf("the births are %x", births)
	}
}
