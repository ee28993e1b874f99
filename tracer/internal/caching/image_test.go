package caching

import (
	"encoding/binary"
	"io"
	"math"
	"slices"
	"testing"
)

// An image is the memory of a made-up allocator, with one GPU and one segment.
type image struct {
	data []byte
	// read counts the bytes that have been read.
	read int
}

// Where an image has its parts.
const (
	imageBase = 0x10000
	// The variable of Symbol comes first.
	imageObject, imageDevices, imageDevice = imageBase + 0x100, imageBase + 0x300, imageBase + 0x400
	imageSlots, imageNodes, imageBlocks    = imageBase + 0x1000, imageBase + 0x1400, imageBase + 0x1800
	imageSize                              = 0x2000
	imageSegment                           = 0x7f0000000000
)

var imageSizes = []int64{512, 1024, 2048, 4096, 1<<21 - 7680}

func (m *image) Forget() {}

func (m *image) ReadAt(into []byte, at int64) (int, error) {
	m.read += len(into)
	if at < imageBase || at-imageBase > int64(len(m.data)-len(into)) {
		return 0, io.EOF
	}
	return copy(into, m.data[at-imageBase:]), nil
}

func (m *image) put(at uint64, words ...uint64) {
	for i, w := range words {
		binary.LittleEndian.PutUint64(m.data[int(at-imageBase)+8*i:], w)
	}
}

// newImage lays out an allocator with gaps of some size before the counters, between their runs, and in a block.
// Its odd blocks are allocated.
func newImage(gap uint64) (*image, Layout) {
	m := &image{data: make([]byte, imageSize)}
	l := Layout{Devices: []uint64{imageDevice}, Stats: 40 + gap, BlockSize: 48 + gap}
	l.ActiveBytes = l.Stats + firstArrays*arrayBytes + gap
	// The large pool is empty. The flag that tells the two apart follows a pool's set.
	emptyTree := imageDevice + l.ActiveBytes + secondArrays*arrayBytes + 64
	tree := emptyTree + 64
	m.put(emptyTree, 0, 0, emptyTree, emptyTree, 0, 0)
	l.ActiveSet = tree + 64 - imageDevice
	m.put(imageBase, imageObject)
	m.put(imageObject+0x80, imageDevices, imageDevices+8, imageDevices+8)
	m.put(imageDevices, imageDevice)

	const allocated, reserved = 1024 + 4096, 1 << 21
	putArrays := func(at uint64, values ...uint64) {
		for i, v := range values {
			m.put(imageDevice+at+uint64(i)*arrayBytes, v, v, v, 0, v, v, v, 0)
		}
	}
	putArrays(l.Stats, 2, 1, 2, 3, allocated, reserved)
	putArrays(l.ActiveBytes, allocated, reserved-allocated, allocated)
	if gap > 0 {
		m.put(imageDevice+l.ActiveBytes-gap, imageSlots)
	}

	const slots, lookups = 8, 4
	m.put(imageDevice+l.ActiveSet, imageSlots, slots-1, uint64(math.Float32bits(0.5))<<32|lookups<<8, 2)
	for i := range uint64(slots + lookups) {
		m.put(imageSlots+16*i, 0xff)
	}
	m.put(tree, 0, imageNodes, imageNodes, imageNodes, 3, 1)
	address, parent := uint64(imageSegment), tree
	for i, size := range imageSizes {
		n := uint64(i)
		block := imageBlocks + 0x100*n
		m.put(block+l.BlockSize, uint64(size), uint64(size), tree-8, address, 0x100|n%2, min(n, 1)*(block-0x100))
		if i+1 < len(imageSizes) {
			m.put(block+l.BlockSize+8*blockNext, block+0x100)
		}
		if node := imageNodes + 0x20*n; n%2 == 1 {
			m.put(imageSlots+16*n, 0, block)
		} else {
			m.put(node, 1, parent, 0, 0, block)
			if parent != tree {
				m.put(parent+8*nodeRight, node)
			}
			parent = node
		}
		address += uint64(size)
	}
	return m, l
}

// No release that can be installed for the tests has a table between the runs of counters, as PyTorch 2.13's header does.
func TestFindsPartsThatHaveMoved(t *testing.T) {
	for _, gap := range []uint64{0, 8, 32} {
		m, want := newImage(gap)
		layout, err := Find(m, imageBase)
		check(t, err)
		wantEqual(t, "layout", want, layout)
		s, err := New(m, layout).Snapshot(0)
		check(t, err)
		wantEqual(t, "blocks", len(imageSizes), len(s.Blocks))
		gpu, err := New(m, layout).Map(0)
		check(t, err)
		wantEqual(t, "segments", 1, len(gpu.Segments))
		wantEqual(t, "blocks of the segment", len(imageSizes), len(gpu.Segments[0].Blocks))
	}
}

func TestRefusesDamage(t *testing.T) {
	for name, c := range map[string]struct {
		damage func(*image, Layout)
		want   error
	}{
		"a cycle":            {func(m *image, _ Layout) { m.put(imageNodes+0x80+8*nodeLeft, imageNodes) }, ErrDamaged},
		"a node named twice": {func(m *image, _ Layout) { m.put(imageNodes+8*nodeLeft, imageNodes+0x40) }, ErrDamaged},
		"a lost block":       {func(m *image, _ Layout) { m.put(imageSlots+16, 0xff) }, ErrDamaged},
		"a wild pointer":     {func(m *image, _ Layout) { m.put(imageSlots+16, 0, 1<<63) }, ErrDamaged},
		"blocks that overlap": {
			func(m *image, l Layout) { m.put(imageBlocks+0x100+l.BlockSize+8*blockAddress, imageSegment) }, ErrDamaged,
		},
		"a huge table":  {func(m *image, l Layout) { m.put(imageDevice+l.ActiveSet+8, 1<<40-1) }, ErrTooMany},
		"a mutex taken": {func(m *image, _ Layout) { m.put(imageDevice, 1) }, ErrChanged},
	} {
		t.Run(name, func(t *testing.T) {
			m, layout := newImage(0)
			c.damage(m, layout)
			_, err := New(m, layout).Snapshot(0)
			wantError(t, err, c.want)
		})
	}
}

func TestRefusesBlocksThatDoNotAddUp(t *testing.T) {
	m, layout := newImage(0)
	m.put(imageBlocks+0x100+layout.BlockSize, 2048)
	_, err := Find(m, imageBase)
	wantError(t, err, ErrUnknownLayout)
}

func FuzzAllocator(f *testing.F) {
	sound, layout := newImage(0)
	f.Add(sound.data)
	f.Fuzz(func(t *testing.T, data []byte) {
		// Work is counted in bytes read, which the machine's load does not change.
		const mostRead = 64 << 20
		m := &image{data: data[:min(len(data), imageSize)]}
		layouts := []Layout{layout}
		if found, err := Find(m, imageBase); err == nil {
			layouts = append(layouts, found)
		}
		for _, l := range layouts {
			a := New(m, l)
			if live, err := a.Live(0); err == nil && !slices.IsSortedFunc(live, byAddress) {
				t.Error("the live blocks are out of order")
			}
			if s, err := a.Snapshot(0); err == nil {
				var sum int64
				for _, b := range s.Blocks {
					sum += b.Size
				}
				wantEqual(t, "sum of the blocks", s.Reserved.Current, sum)
			}
			gpu, _ := a.Map(0)
			for _, s := range gpu.Segments {
				var sum int64
				for _, b := range s.Blocks {
					sum += b.Size
				}
				wantEqual(t, "sum of a segment's blocks", s.Size, sum)
			}
		}
		if m.read > mostRead {
			t.Errorf("read %d bytes of an image of %d", m.read, len(m.data))
		}
	})
}

func TestTakesNoOtherTableForASetThatCannotBeRead(t *testing.T) {
	m, layout := newImage(0)
	const slots, lookups = 2, 2
	m.put(imageDevice+layout.ActiveSet+32, imageSlots+16*4, slots-1, uint64(math.Float32bits(0.5))<<32|lookups<<8, 0)
	m.put(imageDevice+layout.ActiveSet, imageBase+imageSize)
	_, err := Find(m, imageBase)
	wantError(t, err, ErrUnknownLayout)
}

func TestMapRefusesSegmentsThatDoNotAddUp(t *testing.T) {
	for name, damage := range map[string]func(*image, Layout){
		"a lost block":        func(m *image, _ Layout) { m.put(imageSlots+16, 0xff) },
		"a start within":      func(m *image, l Layout) { m.put(imageBlocks+0x100+l.BlockSize+8*blockPrevious, 0) },
		"an end within":       func(m *image, l Layout) { m.put(imageBlocks+0x100+l.BlockSize+8*blockNext, 0) },
		"an unknown pool":     func(m *image, l Layout) { m.put(imageBlocks+l.BlockSize+8*blockPool, imageBase) },
		"another GPU's block": func(m *image, _ Layout) { m.put(imageBlocks, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			m, layout := newImage(0)
			damage(m, layout)
			_, err := New(m, layout).Map(0)
			wantError(t, err, ErrDamaged)
		})
	}
}

// A job holds the mutex for as long as the driver takes, or for good if it hangs there.
func TestMapOfLockedAllocatorIsNotExact(t *testing.T) {
	m, layout := newImage(0)
	want, err := New(m, layout).Map(0)
	check(t, err)
	m.put(imageDevice, 1)
	got, err := New(m, layout).Map(0)
	check(t, err)
	wantEqual(t, "exact", [2]bool{true, false}, [2]bool{want.Exact, got.Exact})
	wantEqual(t, "segments", want.Segments, got.Segments)
}

func TestMapOutvotesAnOverwrittenStream(t *testing.T) {
	for n := range uint64(len(imageSizes)) {
		m, layout := newImage(0)
		m.put(imageBlocks+0x100*n+blockStream, 7)
		gpu, err := New(m, layout).Map(0)
		check(t, err)
		wantEqual(t, "stream", 0, gpu.Segments[0].Stream)
	}
}
