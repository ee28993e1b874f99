package native

// A Rule leads from a frame to its caller's by way of the canonical frame
// address (CFA). That is the caller's stack pointer.
type Rule struct {
	Base   Base
	Offset int32
	// SavedBP says that the caller's frame pointer is at [CFA+SavedBP], or unchanged if it is 0.
	SavedBP int32
	// SavedIP says that the return address is at [CFA+SavedIP], or in the link register if it is 0.
	SavedIP int32
}

// A Base says how the CFA is found.
type Base uint8

const (
	// End marks the outermost frame, or one that no Rule can express, such as a signal's.
	End Base = iota
	// SP means that the CFA is the stack pointer plus Offset.
	SP
	// BP means that the CFA is the frame pointer plus Offset.
	BP
	// Realigned means that the CFA is at [rbp+Offset], and the caller's rbp at
	// [rbp]. gcc does this where it aligns a frame of variable size.
	Realigned
)

// FramePointer is the guess for code without unwind tables: Go, assembly, or a JIT's.
var FramePointer = Rule{BP, 16, -16, -8}
