package python

import (
	"encoding/binary"
	"io"
	"slices"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/redact"
)

// maxStores is more than a function that was written by hand has.
const maxStores = 512

// A store is an instruction that sets a variable of its function.
type store struct {
	storePlace
	// slot is the variable's place among the function's. Before 3.11, cells are counted apart.
	slot int
	cell bool
}

// A storePlace has indexes into the bytecode.
type storePlace struct {
	// index is the store's, and run that of the first of the stores that it follows directly.
	index, run int
	// floor is the earliest at which its statement can begin.
	floor int
}

// addStores notes the variables that an instruction sets, and reports whether it sets any.
func (f *flow) addStores(r *release, op byte, argument int, at storePlace) bool {
	var slots []int
	switch {
	case slices.Contains(r.storeFast, op) || op == r.storeCell:
		slots = []int{argument}
	case slices.Contains(r.storeAndLoad, op):
		slots = []int{argument >> 4}
	case slices.Contains(r.storeTwo, op):
		slots = []int{argument >> 4, argument & 15}
	}
	for _, slot := range slots {
		if len(f.stores) < maxStores {
			f.stores = append(f.stores, store{at, slot, op == r.storeCell})
		}
	}
	return slots != nil
}

// assignments returns, for each store, the code that computes its value: all that comes
// straight before it and is on its statement's first line, or on a later one.
func (f *flow) assignments(order order, lines lineTable, nameOf func(store) string) (all []record.Assignment) {
	for _, s := range f.stores {
		// Names that are unpacked can be on lines of their own, below the statement's first.
		line := min(lines.at(s.index), lines.at(s.run-1))
		first := max(s.floor, lines.since(s.run-1, line))
		if s.run > f.cold {
			first = max(first, f.cold)
		}
		// The head of a loop can be compiled after its body.
		headsLoop := slices.ContainsFunc(f.jumps, func(j jump) bool { return first < j.to && j.to <= s.index && s.index <= j.from })
		if first >= s.run || headsLoop {
			continue
		}
		if name := nameOf(s); name != "" && name != "_" {
			all = append(all, record.Assignment{First: order.position(first), Last: order.position(s.run - 1), Variable: name})
		}
	}
	return all
}

// variableNames returns a function that names the variable of a store, or gives "" if the name cannot be read.
func (in *Interpreter) variableNames(memory io.ReaderAt, header codeHeader) func(store) string {
	items := func(offset int) []byte {
		tuple := header.word(offset)
		data, _ := read(memory, tuple+uint64(in.tupleItems), 8*readWord(memory, tuple+objectSize), 8*maxName)
		return data
	}
	var locals, cells []byte
	names := make(map[uint64]string)
	return func(s store) string {
		if locals == nil {
			locals = items(in.names[1])
			cells = locals
			if in.Layout.Minor < 11 {
				cells = append(items(in.names[3]), items(in.names[2])...)
			}
		}
		list := locals
		if s.cell {
			list = cells
		}
		if s.slot >= len(list)/8 {
			return ""
		}
		address := binary.LittleEndian.Uint64(list[8*s.slot:])
		if _, ok := names[address]; !ok {
			name, _ := in.ReadText(memory, address, redact.MaxName)
			names[address] = redact.FunctionName(name)
		}
		return names[address]
	}
}
