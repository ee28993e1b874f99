package elfprobe

import "debug/elf"

// Machine is the only one whose files are read.
const Machine = elf.EM_AARCH64

const relativeRelocation = uint32(elf.R_AARCH64_RELATIVE)

// Place returns a function's start. The kernel emulates little but branches, and
// by the first of those a prologue has changed the stack and signed the return address.
func (*File) Place(function Symbol, _ int) Placement {
	return Placement{Offset: function.Offset}
}

// PlaceWithReturn is Place for a function that gets a return probe too.
func (f *File) PlaceWithReturn(function Symbol, args int) Placement {
	return f.Place(function, args)
}
