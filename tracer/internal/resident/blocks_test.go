package resident

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestPriorBlocks(t *testing.T) {
	// One mapping has an arena of Python's, a block that is full, and a block of which two pages are.
	const start, arena, full, unfilled = 1 << 20, 1 << 20, 2 << 20, 32 << 20
	image := make([]byte, start+arena+full+unfilled)
	binary.NativeEndian.PutUint64(image[start+arena+8:], full|isMmapped)
	binary.NativeEndian.PutUint64(image[start+arena+full+8:], unfilled|isMmapped)
	touched := span{start, start + arena + full + 2*pageSize}
	scan := &pageScan{runs: []run{{touched, anonPages}}}

	blocks := priorBlocks(newMemory(bytes.NewReader(image), scan.runs, func(uint64) bool { return false }), []claim{{span{start, uint64(len(image))}, BeforeAttach}})
	want := []span{{start + arena, start + arena + full}, {start + arena + full, uint64(len(image))}}
	if diff := cmp.Diff(want, blocks, cmp.AllowUnexported(span{})); diff != "" {
		t.Error(diff)
	}
	if ofHeap, ofOthers := scan.untouchedIn(nil, blocks); ofHeap != 0 || ofOthers != int64(unfilled-2*pageSize) {
		t.Errorf("%d bytes of the heap's are untouched, and %d of others", ofHeap, ofOthers)
	}
}
