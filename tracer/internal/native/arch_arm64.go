package native

// DWARF's numbers for the registers that a Rule is about.
const (
	framePointer  = 29
	returnAddress = 30
	stackPointer  = 31
)

// hasLinkRegister is whether a call leaves its return address in a register.
const hasLinkRegister = true

// CodeAddress returns where a return address points. Its top bits may hold a signature.
func CodeAddress(address uint64) uint64 { return address & (1<<48 - 1) }
