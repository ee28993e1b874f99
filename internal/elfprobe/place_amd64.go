package elfprobe

import (
	"bytes"
	"debug/elf"
	"slices"

	"golang.org/x/arch/x86/x86asm"
)

// Machine is the only one whose files are read.
const Machine = elf.EM_X86_64

const relativeRelocation = uint32(elf.R_X86_64_RELATIVE)

// maxFunction bounds how much code is searched for jumps into a prologue.
const maxFunction = 1 << 20

// Place returns the first emulated instruction that every call of a function
// reaches exactly once, with its first args arguments still in their registers.
// If there is none, it returns the function's start.
func (f *File) Place(function Symbol, args int) Placement {
	if code, err := f.Contents(function, maxFunction); err == nil && function.Size <= maxFunction {
		if at, ok := firstEmulated(code, args); ok {
			return Placement{function.Offset + uint64(at), true}
		}
	}
	return Placement{Offset: function.Offset}
}

// PlaceWithReturn is Place for a function that gets a return probe too, which
// needs the return address on top of the stack.
func (f *File) PlaceWithReturn(function Symbol, args int) Placement {
	place := f.Place(function, args)
	code, _ := f.Contents(function, place.Offset-function.Offset) // Place has read it.
	for len(code) > 0 {
		inst, _ := decode(code)
		if inst.Args[0] == x86asm.RSP {
			return Placement{Offset: function.Offset}
		}
		code = code[inst.Len:]
	}
	return place
}

func firstEmulated(code []byte, args int) (int, bool) {
	for at := 0; at < len(code); {
		inst, ok := decode(code[at:])
		switch {
		case !ok:
			return 0, false
		case emulated(code[at:], inst):
			return at, at == 0 || !jumpsInto(code, at)
		case !harmless(inst, args):
			return 0, false
		}
		at += inst.Len
	}
	return 0, false
}

func decode(code []byte) (x86asm.Inst, bool) {
	if endbr64 := []byte{0xf3, 0x0f, 0x1e, 0xfa}; bytes.HasPrefix(code, endbr64) {
		return x86asm.Inst{Op: x86asm.NOP, Len: len(endbr64)}, true
	}
	inst, err := x86asm.Decode(code, 64)
	return inst, err == nil && inst.Op != 0
}

// emulated mirrors arch_uprobe_analyze_insn, as of the oldest supported kernel.
func emulated(code []byte, inst x86asm.Inst) bool {
	const nop, rexB, push, call, jmp, jmpShort, jccShort, jcc = 0x90, 0x41, 0x50, 0xe8, 0xe9, 0xeb, 0x70, 0x80
	switch op := code[0]; op {
	case rexB:
		return inst.Len == 2 && code[1]&^7 == push
	case 0x0f:
		return code[1]&^15 == jcc
	default:
		return op == nop || op&^7 == push || op == call || op == jmp || op == jmpShort || op&^15 == jccShort
	}
}

// argumentRegisters holds every name of each register that passes an argument.
var argumentRegisters = [][]x86asm.Reg{
	{x86asm.RDI, x86asm.EDI, x86asm.DI, x86asm.DIB},
	{x86asm.RSI, x86asm.ESI, x86asm.SI, x86asm.SIB},
	{x86asm.RDX, x86asm.EDX, x86asm.DX, x86asm.DL, x86asm.DH},
	{x86asm.RCX, x86asm.ECX, x86asm.CX, x86asm.CL, x86asm.CH},
	{x86asm.R8, x86asm.R8L, x86asm.R8W, x86asm.R8B},
	{x86asm.R9, x86asm.R9L, x86asm.R9W, x86asm.R9B},
}

// harmless reports whether inst falls through and spares the arguments. It
// knows only what prologues are made of; anything else ends the search.
func harmless(inst x86asm.Inst, args int) bool {
	switch inst.Op {
	case x86asm.NOP, x86asm.CMP, x86asm.TEST:
		return true
	case x86asm.MOV, x86asm.MOVZX, x86asm.MOVSX, x86asm.MOVSXD, x86asm.MOVQ, x86asm.MOVD, x86asm.LEA,
		x86asm.ADD, x86asm.SUB, x86asm.AND, x86asm.OR, x86asm.XOR, x86asm.PXOR:
		written, _ := inst.Args[0].(x86asm.Reg)
		return !slices.ContainsFunc(argumentRegisters[:args], func(names []x86asm.Reg) bool {
			return slices.Contains(names, written)
		})
	default:
		return false
	}
}

// jumpsInto reports whether the function may loop back to or before offset at,
// other than to its very start, which is a call of itself.
func jumpsInto(code []byte, at int) bool {
	for next := 0; next < len(code); {
		inst, ok := decode(code[next:])
		if !ok {
			return true
		}
		next += inst.Len
		if rel, ok := inst.Args[0].(x86asm.Rel); ok {
			if target := next + int(rel); 0 < target && target <= at {
				return true
			}
		}
	}
	return false
}
