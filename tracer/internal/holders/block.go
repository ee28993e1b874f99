package holders

import (
	"cmp"
	"slices"
	"sort"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/objects"
)

// A Block is memory that the kernel knows to be live.
type Block struct {
	Address uint64
	// Reach is zero unless an object may point into the block, and not only at it.
	Reach uint64
	record.Origin
	// For a sample of the heap, Bytes and Count are the estimates that it stands for.
	Bytes int64
	Count int32
	// Born is the number of the interval in which the block was allocated.
	Born uint32
}

type blockID int32

const noBlock blockID = -1

// blocks holds the blocks that the tracer knows, and then the tensors and arrays whose birth was not seen.
type blocks struct {
	all       []Block
	known     int
	byAddress map[uint64]blockID
	// wide are the blocks with a Reach, by address.
	wide []blockID
	// onHeap is set if any block is not a tensor.
	onHeap bool
	// most bounds all, and partial is set if known ones were left out for that.
	most    int
	partial bool
	// fits says whether the tensor that was found at a block fits into it.
	fits map[blockID]bool
	// newborn has the blocks that seemed to be from before the attach, until the kernel was asked again.
	newborn map[blockID]bool
	// misread is set if most tensors do not fit, though their blocks have not changed.
	misread bool
}

func newBlocks(list func(func(Block)), most int) *blocks {
	b := &blocks{byAddress: make(map[uint64]blockID), most: most, fits: make(map[blockID]bool), newborn: make(map[blockID]bool)}
	list(func(block Block) {
		_, taken := b.byAddress[block.Address]
		b.partial = b.partial || len(b.all) == most
		if b.partial || taken {
			return
		}
		id := b.add(block)
		if block.Reach > 0 {
			b.wide = append(b.wide, id)
		}
		b.onHeap = b.onHeap || !block.Pool.Layer.IsTensors()
	})
	b.known = len(b.all)
	slices.SortFunc(b.wide, func(x, y blockID) int { return cmp.Compare(b.all[x].Address, b.all[y].Address) })
	return b
}

func (b *blocks) add(block Block) blockID {
	id := blockID(len(b.all))
	b.all, b.byAddress[block.Address] = append(b.all, block), id
	return id
}

func (b *blocks) at(address uint64) blockID {
	if id, ok := b.byAddress[address]; ok {
		return id
	}
	if i := sort.Search(len(b.wide), func(i int) bool { return b.all[b.wide[i]].Address > address }) - 1; i >= 0 {
		if block := &b.all[b.wide[i]]; address-block.Address < block.Reach {
			return b.wide[i]
		}
	}
	return noBlock
}

// of returns the block of some data. If discover is set, that may be a new one.
func (b *blocks) of(data objects.Data, discover bool) blockID {
	id := b.at(data.Address)
	switch {
	case id == noBlock && data.Size > 0 && discover && !b.partial && len(b.all) < b.most:
		return b.add(Block{Address: data.Address, Origin: record.Origin{Pool: data.Pool}, Bytes: data.Size, Count: 1})
	case b.reused(id, data):
		return noBlock
	case id == noBlock || !b.all[id].Pool.Layer.IsTensors():
	case data.Pool.Layer.IsTensors():
		b.fits[id] = data.Pool == b.all[id].Pool && data.Size <= b.all[id].Bytes
		if !b.fits[id] {
			return noBlock
		}
	default:
		// A stale pointer.
		return noBlock
	}
	return id
}

// reused reports whether some data has taken the address of a block that a walk has discovered.
func (b *blocks) reused(id blockID, data objects.Data) bool {
	return int(id) >= b.known && (data.Size != b.all[id].Bytes || data.Pool != b.all[id].Pool)
}

// isStill reports whether the kernel's entry for a block's address is of the same block. The tracer may have inferred a stack for it meanwhile.
func (b *blocks) isStill(id blockID, now Block) bool {
	// The allocator does not split a block for less than this.
	const mostSpare = 1<<20 + 512
	was := &b.all[id]
	fits := now.Bytes == was.Bytes || int(id) >= b.known && was.Bytes < now.Bytes && now.Bytes < was.Bytes+mostSpare
	return *was == now || now.Stack.Inferred() && (was.Stack == nil || was.Stack.Inferred()) && now.Pool == was.Pool && fits
}

// survivors tells which blocks have been the same since they were listed, and gives them their latest stacks.
func (b *blocks) survivors(list func(func(Block))) []bool {
	same := make([]bool, len(b.all))
	list(func(block Block) {
		switch id, ok := b.byAddress[block.Address]; {
		case !ok:
		case b.isStill(id, block):
			same[id], b.all[id].Stack, b.all[id].Born = true, block.Stack, block.Born
		case int(id) >= b.known:
			b.newborn[id] = true
		}
	})
	balance := 0
	for id, fits := range b.fits {
		if int(id) < b.known && same[id] && fits {
			balance++
		} else if int(id) < b.known && same[id] {
			balance--
		}
	}
	// A tensor that has no block is believed only if the tensors that have one look right.
	b.misread = balance < 0
	for id := b.known; id < len(b.all); id++ {
		same[id] = !b.misread && !b.newborn[blockID(id)]
	}
	return same
}

// adopt gives stacks to the discovered blocks that have none.
func (b *blocks) adopt(inferred []Block) {
	for _, block := range inferred {
		if id, ok := b.byAddress[block.Address]; ok && b.all[id].Stack == nil && b.isStill(id, block) {
			b.all[id].Stack, b.all[id].Born = block.Stack, block.Born
		}
	}
}

// isBlock reports whether an object that refers to nothing, such as a long string, is a block itself.
func (w *walk) isBlock(o objects.Object) bool {
	return w.blocks.onHeap && w.heap.Large(o) && w.blocks.at(o.Address) != noBlock
}

// nativeBlocks returns the blocks of the heap that an extension's object points to. Only a thorough search asks.
func (w *walk) nativeBlocks(o objects.Object) (addresses []uint64) {
	if !o.Type.Native || !w.Thorough || !w.blocks.onHeap {
		return nil
	}
	w.heap.NativePointers(o, func(address uint64) {
		id := w.blocks.at(address)
		if id == noBlock || int(id) >= w.blocks.known {
			return
		}
		// A pointer to the middle of a mapping may be to one of many things in it.
		const header = 128
		b := &w.blocks.all[id]
		if (b.Pool.Layer == record.Heap || b.Pool.View == record.HeapSample) && address-b.Address <= header {
			addresses = append(addresses, address)
		}
	})
	return addresses
}

// noteOwner notes the blocks that an object owns.
func (w *walk) noteOwner(i index, o objects.Object) {
	if kind := o.Type.Kind; !w.blocks.onHeap && kind != objects.StorageImpl && kind != objects.Array && kind != objects.JAXArray {
		return
	}
	for _, address := range w.nativeBlocks(o) {
		w.claim(i, o, objects.Data{Address: address})
	}
	w.heap.Data(o, func(data objects.Data) {
		w.claim(i, o, data)
		if data.Pool.Layer == record.CUDATensor && w.gpus != nil && len(w.storages) < w.blocks.most {
			w.storages = append(w.storages, w.storageAt(i, data))
		}
		// A sample stands for other blocks too, so an array counts again by itself.
		if id := w.blocks.at(data.Address); id != noBlock && data.Size > 0 && w.blocks.all[id].Pool.View == record.HeapSample {
			data.Address++
			w.claim(i, o, data)
		}
	})
}

func (w *walk) claim(i index, o objects.Object, data objects.Data) {
	const mostChecked = 1 << 14
	tensor := data.Pool.Layer.IsTensors()
	// Of a job that was seen to start, a tensor with no block is newer than the list.
	id := w.blocks.of(data, w.guide == nil && (w.Late || !tensor))
	if w.guide != nil {
		w.noteRenewal(i, o, data, id)
	}
	if _, owned := w.owners[id]; id == noBlock || owned {
		return
	}
	if w.guide != nil && int(id) >= w.blocks.known && tensor && w.roleOf(id) != record.Parameter && !w.entries.checkStorage(&w.nodes[i]) {
		return
	}
	w.owners[id] = i
	if w.guide != nil && o.Type.Kind == objects.StorageImpl && data.Size > 0 {
		w.forms[id] = w.formOf(i, data)
	}
	w.mark(i)
	if int(id) >= w.blocks.known && tensor && w.BlockAt != nil && w.checked < mostChecked {
		w.checked++
		if !w.blocks.newborn[id] {
			block, known := w.BlockAt(data.Address, data.Pool)
			w.blocks.newborn[id] = known && !w.blocks.isStill(id, block)
		}
	}
}
