package objects

import "github.com/memphase/memphase/tracer/internal/python"

// A rawReader reads CPython's structures by their layout alone. It looks at no
// type, so it can be used while a type is being loaded.
type rawReader struct {
	*Memory
	python *python.Interpreter
	layout *layout
}

// entries visits the entries in a dict's table of keys: all, or the newest so many if that is not zero.
// values is zero unless the table is split, and so keeps its values elsewhere.
func (r *rawReader) entries(keys, values, newest uint64, visit func(key, value uint64)) {
	const maxIndexBits = 36
	var first, count uint64
	size, keyAt := uint64(24), uint64(8)
	if r.layout.minor < 11 {
		slots, width := r.word(keys+8), uint64(1)
		for width < 8 && slots >= 1<<(8*width) {
			width *= 2
		}
		first, count = keys+40+slots*width, min(r.word(keys+32), slots)
	} else {
		slotBits, indexBits, stringsOnly := r.byte(keys+8), r.byte(keys+9), r.byte(keys+keysKind) != 0
		if indexBits > maxIndexBits || slotBits > indexBits {
			return
		}
		first, count = keys+32+1<<indexBits, min(r.word(keys+24), 1<<slotBits)
		if stringsOnly {
			size, keyAt = 16, 0
		}
	}
	if values != 0 && r.layout.minor >= 13 {
		values, count = values+valuesHeader, min(count, uint64(r.byte(values)))
	}
	var from uint64
	if newest != 0 {
		from = count - min(count, newest)
	}
	r.each(first, from, count, size, func(i, at uint64) {
		valueAt := at + keyAt + 8
		if values != 0 {
			valueAt = values + 8*i
		}
		if key, value := r.word(at+keyAt), r.word(valueAt); key != 0 && value != 0 {
			visit(key, value)
		}
	})
}

// lookUp returns the address of a dict's value under a string, or zero.
func (r *rawReader) lookUp(dict uint64, name string) (found uint64) {
	const most = 1 << 16
	if r.word(dict+objectSize) > most {
		return 0
	}
	r.entries(r.word(dict+dictKeys), r.word(dict+dictValues), 0, func(key, value uint64) {
		if found == 0 && r.word(key+objectSize) == uint64(len(name)) {
			if text, _ := r.python.ReadString(r.Memory, key); text == name {
				found = value
			}
		}
	})
	return found
}
