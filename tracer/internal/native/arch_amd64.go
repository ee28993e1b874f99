package native

// DWARF's numbers for the registers that a Rule is about.
const (
	framePointer  = 6
	stackPointer  = 7
	returnAddress = 16
)

// hasLinkRegister is whether a call leaves its return address in a register.
const hasLinkRegister = false

// CodeAddress returns where a return address points.
func CodeAddress(address uint64) uint64 { return address }
