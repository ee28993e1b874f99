package resident

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/memphase/memphase/internal/proc"
)

// An image is a made-up heap, for the layouts and the damage that no glibc here would make.
type image struct {
	bytes []byte
	read  int
	// forbidden is not resident.
	forbidden span
	t         testing.TB
}

const imageBase = 0x7f00_0000_0000

func (im *image) ReadAt(p []byte, off int64) (int, error) {
	if s := (span{uint64(off), uint64(off) + uint64(len(p))}); s.start < im.forbidden.end && im.forbidden.start < s.end {
		im.t.Fatalf("read of %x, which is not resident", s)
	}
	n := copy(p, im.bytes[off-imageBase:])
	im.read += n
	return n, nil
}

func (im *image) put(offset uint64, words ...uint64) {
	for i, w := range words {
		binary.NativeEndian.PutUint64(im.bytes[offset+8*uint64(i):], w)
	}
}

const (
	imageSize   = 256 * kib
	imageChunks = 1000
)

// newImage lays out an arena with chunks of 64 bytes. Of each four, one is
// free and one is in a fastbin.
func newImage(t testing.TB, infoSize uint64, maskedLinks bool) (im *image, first uint64) {
	im = &image{bytes: make([]byte, imageSize), t: t}
	im.put(0, imageBase+infoSize, 0, imageSize, imageSize)
	first = alignChunk(infoSize + arenaSize)
	var link uint64
	for i := range uint64(imageChunks) {
		at := first + 64*i
		im.put(at, 0, 64|nonMainArena|previousInUse)
		switch i % 4 {
		case 0:
			if maskedLinks {
				link ^= (imageBase + at + 16) >> 12
			}
			im.put(at+16, link)
			link = imageBase + at
		case 1:
			im.put(at, 0, 64|previousInUse)
		case 2:
			im.put(at, 64, 64|nonMainArena)
		}
	}
	im.put(infoSize+arenaFastbins+2*8, link)
	top := first + 64*imageChunks
	im.put(top, 0, (imageSize-top)|previousInUse)
	return im, first
}

func (im *image) count() (inUse, kept int64) {
	whole := span{imageBase, imageBase + imageSize}
	t := tally{runs: []run{{whole, ownPage}}}
	t.take(allPages, claim{im.forbidden, noLine})
	mem := newMemory(im, t.runs, func(uint64) bool { return false })
	mem.budget = maxHeapReads
	countHeaps(mem, findArenaHeaps(mem, []mapping{{span: whole, perms: proc.Perms{Read: true, Write: true}}}), &t, nil, false)
	return t.lines[Heap], t.lines[HeapKept]
}

func TestLayoutsOfEachGlibc(t *testing.T) {
	for _, tc := range []struct {
		name     string
		infoSize uint64
		masked   bool
	}{{"2.28", 32, false}, {"2.32", 32, true}, {"2.35", 48, true}} {
		im, first := newImage(t, tc.infoSize, tc.masked)
		inUse, kept := im.count()
		near(t, tc.name+": in use", inUse, int64(first)+64*imageChunks/2, 0)
		near(t, tc.name+": all", inUse+kept, imageSize, 0)
	}
}

func TestFastbinCycle(t *testing.T) {
	im, first := newImage(t, 32, false)
	im.put(first+16, imageBase+first+64*400)
	inUse, _ := im.count()
	near(t, "in use", inUse, int64(first)+64*imageChunks/2, 0)
}

func TestSwappedPagesAreNotRead(t *testing.T) {
	im, _ := newImage(t, 48, true)
	im.forbidden = span{imageBase + 4*page, imageBase + 6*page}
	inUse, kept := im.count()
	near(t, "what was walked", inUse+kept, imageSize-2*page, 128)
}

func FuzzDamagedHeap(f *testing.F) {
	for seed := range uint64(200) {
		f.Add(seed, uint16(seed*seed))
	}
	f.Fuzz(func(t *testing.T, seed uint64, damage uint16) {
		im, first := newImage(t, 48, true)
		r := rand.New(rand.NewPCG(seed, 0))
		from := []uint64{0, first}[seed%2]
		for range damage {
			words := []uint64{r.Uint64(), r.Uint64N(256), r.Uint64N(imageSize), imageBase + r.Uint64N(imageSize)&^15}
			im.put(from+r.Uint64N(imageSize-from)&^7, words[r.IntN(len(words))])
		}
		inUse, kept := im.count()
		if inUse < 0 || kept < 0 || inUse+kept > imageSize {
			t.Errorf("%d bytes in use and %d kept, of %d", inUse, kept, imageSize)
		}
		if im.read > 32*imageSize {
			t.Errorf("read %d bytes of a heap of %d", im.read, imageSize)
		}
	})
}
