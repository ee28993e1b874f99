package kernel

import (
	"errors"
	"math"
	"math/bits"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/tracer/internal/bpf"
)

// maxTableShift leaves a ring of 2 MiB, and room for 131,072 tensors. The rest would hardly shrink further.
const maxTableShift = 4

// leastSegments is enough for 256 GiB: a job's GPUs can be far larger than its limit on the host.
const leastSegments = 1 << 17

// fitTables halves the large tables, all together, until they are within a budget or as small as is useful.
func fitTables(spec *ebpf.CollectionSpec, budget int64) error {
	var shift uint32
	for ; shift < maxTableShift && emptySizeOfAll(spec) > budget; shift++ {
		for name, table := range spec.Maps {
			if table.InnerMap != nil {
				table = table.InnerMap
			}
			if table.MaxEntries > leastEntries(name, table) {
				table.MaxEntries /= 2
			}
		}
	}
	if memory, _, err := proc.MachineMemory(); err == nil {
		fitToMachine(spec, memory)
	}
	return errors.Join(spec.Variables[bpf.KernelVarTableShift].Set(shift), spec.Variables[bpf.KernelVarRingSize].Set(spec.Maps[bpf.KernelMapEvents].MaxEntries))
}

// fitToMachine shrinks the tables whose full sizes are for eight ranks on the largest GPUs, on a machine with too little memory to be such a one.
func fitToMachine(spec *ebpf.CollectionSpec, memory int64) {
	const (
		leastRing, memoryPerRingByte = 16 << 20, 2048
		// An entry is for 2 MiB, and no machine has GPUs of over eight times its own memory.
		memoryPerSegmentEntry = 2 << 20 / 8
	)
	shrink := func(table *ebpf.MapSpec, needed int64) {
		for int64(table.MaxEntries/2) >= needed {
			table.MaxEntries /= 2
		}
	}
	shrink(spec.Maps[bpf.KernelMapEvents], max(leastRing, memory/memoryPerRingByte))
	shrink(spec.Maps[bpf.KernelMapSegments], max(leastSegments, memory/memoryPerSegmentEntry))
}

// leastEntries returns the size below which a table is not halved.
func leastEntries(name string, table *ebpf.MapSpec) uint32 {
	switch {
	case name == bpf.KernelMapSegments && table.Flags&unix.BPF_F_NO_PREALLOC != 0:
		return leastSegments
	case name == bpf.KernelMapStacks || name == bpf.KernelMapGenerations || name == bpf.KernelMapUnwindRules:
		return 1 << 15 // Each process takes thousands, just to import PyTorch.
	case table.Type == ebpf.LRUHash:
		return 1 << 13 // These evict, and have no counter of losses.
	case table.Type == ebpf.Hash || table.Type == ebpf.RingBuf:
		return 1 << 12
	}
	return math.MaxUint32
}

func emptySizeOfAll(spec *ebpf.CollectionSpec) (bytes int64) {
	for _, table := range spec.Maps {
		if bytes += EmptySize(table); table.InnerMap != nil {
			bytes += int64(len(Kernel{}.changeTables)) * EmptySize(table.InnerMap)
		}
	}
	return bytes
}

// These are the kernel's struct bucket and struct htab_elem.
const bucketSize, entryHeaderSize = 16, 48

// EmptySize estimates what the kernel allocates as it creates a table.
func EmptySize(table *ebpf.MapSpec) int64 {
	entries := int64(table.MaxEntries)
	switch table.Type {
	case ebpf.RingBuf:
		return entries
	case ebpf.Hash, ebpf.LRUHash:
		buckets := int64(bucketSize) << bits.Len32(table.MaxEntries-1)
		if table.Flags&unix.BPF_F_NO_PREALLOC != 0 {
			return buckets
		}
		return buckets + entries*(entryHeaderSize+Padded(table.KeySize)+Padded(table.ValueSize))
	}
	return entries * Padded(table.ValueSize)
}

// entrySize estimates what one more entry adds to a hash table.
func entrySize(table *ebpf.Map) int64 {
	if table.Flags()&unix.BPF_F_NO_PREALLOC == 0 {
		return 0
	}
	return entryHeaderSize + Padded(table.KeySize()) + Padded(table.ValueSize())
}

// Padded rounds the size of a key or value up as the kernel does.
func Padded(size uint32) int64 { return (int64(size) + 7) &^ 7 }
