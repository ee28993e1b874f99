package holders

import (
	"slices"
	"testing"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/objects"
)

func TestBlocksOutliveTheInferenceOfTheirLines(t *testing.T) {
	gpu := record.CUDATensor.On(0)
	inferredStack := func() *record.Stack {
		return &record.Stack{Frames: []record.Frame{{Function: &record.Function{Kind: record.Inference}}}}
	}
	seen, guess, better := new(record.Stack), inferredStack(), inferredStack()
	at := func(address uint64, stack *record.Stack) Block {
		return Block{Address: address, Origin: record.Origin{Pool: gpu, Stack: stack}, Bytes: 1024, Count: 1}
	}
	list := func(all ...Block) func(func(Block)) {
		return func(visit func(Block)) {
			for _, b := range all {
				visit(b)
			}
		}
	}

	b := newBlocks(list(at(1<<20, guess), at(2<<20, seen)), 10)
	for address := uint64(3 << 20); address <= 5<<20; address += 1 << 20 {
		b.of(objects.Data{Address: address, Size: 1000, Pool: gpu}, true)
	}
	// A seen block has died if its address has an inferred one, and a discovered one if its address has a seen one.
	survivors := b.survivors(list(at(1<<20, better), at(2<<20, guess), at(3<<20, guess), at(4<<20, seen)))
	if want := []bool{true, false, true, false, true}; !slices.Equal(survivors, want) {
		t.Errorf("the survivors are %v, want %v", survivors, want)
	}
	b.adopt([]Block{at(3<<20, better), at(5<<20, better)})
	if b.all[0].Stack != better || b.all[2].Stack != guess || b.all[4].Stack != better {
		t.Errorf("the blocks are %+v", b.all)
	}
}
