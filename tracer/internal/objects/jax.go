package objects

import (
	"regexp"

	"github.com/memphase/memphase/record"
)

// An xlaPart is one of the C++ objects between a jax.Array and its data. Like PyTorch's, they are known by their type information.
type xlaPart uint8

const (
	notXLA xlaPart = iota
	// An xlaArray has a vector of buffers, one for each device.
	xlaArray
	xlaBuffer
	// An xlaLink leads from a buffer to its memory, or to another link.
	xlaLink
	// An xlaMemory has the address and the size of data on the host.
	xlaMemory
)

var xlaClasses = map[xlaPart]*regexp.Regexp{
	xlaArray:  regexp.MustCompile(`^N3xla4ifrt\d+PjRtArrayE$`),
	xlaBuffer: regexp.MustCompile(`^N3xla\d+\w*(PjRt|Cpu)Buffer(Impl)?E$`),
	xlaLink:   regexp.MustCompile(`^N3xla\d+(Tracked\w*Cpu\w*|CpuRaw)BufferE$`),
	xlaMemory: regexp.MustCompile(`^N3xla\w+AlignedMemoryE$`),
}

// xlaPartNamed takes the mangled name of a class.
func xlaPartNamed(name string) xlaPart {
	for part, class := range xlaClasses {
		if class.MatchString(name) {
			return part
		}
	}
	return notXLA
}

// xlaReach is how much of an object is searched for the next part.
const xlaReach = 256

// jaxData visits the memory of a jax.Array on the CPU. One that is still being computed, or has been donated, has none.
func (h *Heap) jaxData(o Object, visit func(Data)) {
	const mostShards, sharedPointer = 256, 16
	array := h.firstPart(o.Address+objectSize, min(o.Type.size-objectSize, xlaReach), xlaArray)
	if array == 0 {
		return
	}
	// The vector starts with twice its length, plus one if its items lie elsewhere.
	for at := array; at < array+xlaReach; at += 8 {
		shards, items := h.word(at)>>1, at+8
		if h.word(at)&1 != 0 {
			items = h.word(items)
		}
		if shards == 0 || shards > mostShards || h.classes.of(h.word(items)).xla != xlaBuffer {
			continue
		}
		for i := range shards {
			if data, ok := h.bufferData(h.word(items + i*sharedPointer)); ok {
				visit(data)
			}
		}
		return
	}
}

func (h *Heap) bufferData(buffer uint64) (Data, bool) {
	const mostLinks, linkReach, memoryData, memorySize, maxSize = 4, 32, 8, 16, 1 << 46
	link := h.firstPart(buffer, xlaReach/2, xlaLink)
	for range mostLinks {
		if next := h.firstPart(link, linkReach, xlaLink); next != 0 {
			link = next
		}
	}
	// The last link points to a future, which has no type information.
	for at := link + 8; link != 0 && at < link+linkReach; at += 8 {
		future := h.word(at)
		if h.classes.of(future) != noClass {
			continue
		}
		if memory := h.firstPart(future+futureValue, 16, xlaMemory); memory != 0 {
			data := Data{h.word(memory + memoryData), int64(h.word(memory + memorySize)), record.Heap.OnHost()}
			return data, data.Address != 0 && 0 < data.Size && data.Size <= maxSize
		}
	}
	return Data{}, false
}

// futureValue is the offset of the value in a tsl::AsyncValue.
const futureValue = 64

// firstPart returns the first word in some memory that points to a part, or zero.
func (h *Heap) firstPart(start, size uint64, part xlaPart) uint64 {
	for at := start; at < start+size; at += 8 {
		if to := h.word(at); h.classes.of(to).xla == part {
			return to
		}
	}
	return 0
}
